package main

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

var (
	// A step is a command in backquotes or in a page's code element, or one on an indented line of its own.
	printedStep = regexp.MustCompile("`postroom ([a-z][^`]*)`|<code>postroom ([^<]+)</code>|(?m:^  postroom (.+)$)")
	placeholder = regexp.MustCompile(`%(\[\d\])?[sdqv]|%|\{\{[^}]*\}\}`)
)

// textsIn returns what a file of the product can print.
func textsIn(t *testing.T, path string) (texts []string) {
	source, err := os.ReadFile(path)
	testenv.Must(t, err)
	if filepath.Ext(path) != ".go" {
		return []string{regexp.MustCompile(`-- .*`).ReplaceAllString(string(source), "")}
	}
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
	for {
		switch _, kind, literal := s.Scan(); kind {
		case token.EOF:
			return texts
		case token.STRING:
			text, _ := strconv.Unquote(literal)
			texts = append(texts, text)
		}
	}
}

func TestEveryPrintedStepIsAWholeCall(t *testing.T) {
	t.Parallel()
	checked := 0
	testenv.Must(t, filepath.WalkDir("../..", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "testdata", "node_modules", "bench"}, d.Name()):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go") || !slices.Contains([]string{".go", ".html", ".sql"}, filepath.Ext(path)):
			return nil
		}
		for _, text := range textsIn(t, path) {
			for _, m := range printedStep.FindAllStringSubmatch(text, -1) {
				if call := m[1] + m[2]; call != "" {
					checked++
					if err := parseCall(shellWord.FindAllString(placeholder.ReplaceAllString(call, "1"), -1)); err != nil {
						t.Errorf("%s: postroom %s fails as printed: %v", path, call, err)
					}
				}
			}
		}
		return nil
	}))
	if checked < 40 {
		t.Errorf("only %d steps were found", checked)
	}
}

// parseCall makes every check that comes before a command runs.
func parseCall(args []string) error {
	cmd, rest, err := root().Find(args)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	if err := cmd.ValidateArgs(cmd.Flags().Args()); err != nil {
		return err
	}
	if cmd.HasSubCommands() && cmd.Example == "" { // it only says which subcommands it has
		return cmd.RunE(cmd, nil)
	}
	if cmd.PreRunE != nil {
		return cmd.PreRunE(cmd, cmd.Flags().Args())
	}
	return nil
}

// The steps go through a real shell, with two databases, a schema of another name and a consumer whose name needs quotes.
func TestPrintedStepsWorkAsPrinted(t *testing.T) {
	t.Parallel()
	db, other := testenv.DB(t), testenv.DB(t)
	testenv.Must(t, filler.Fill(t.Context(), db.DB, db.Name, 1000))
	db.Do(`UPDATE postroom.consumer SET name = 'Ann''s $HOME mail' WHERE name = 'mail'`)
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": "shop=" + db.URL + " other:" + other.Schema + "=" + other.URL})
	shop := []string{"--database", "shop", "--schema", db.Schema}
	follow := func(output string, want int) {
		t.Helper()
		ran := 0
		for _, m := range printedStep.FindAllStringSubmatch(output, -1) {
			words, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+m[1]+m[3]).Output()
			testenv.Must(t, err)
			if args := strings.Split(strings.TrimSpace(string(words)), "\n"); args[0] != "relay" {
				if ran++; m[3] != "" { // a case's commands exclude each other
					args = append(args, "--dry-run")
				}
				sh.Run(0, "", args...)
			}
		}
		if ran < want {
			t.Errorf("only %d steps in:\n%s", ran, output)
		}
	}
	for _, call := range [][]string{shop, shop[2:]} {
		sh.Run(0, "Done", append([]string{"pause", "consumer", "Ann's $HOME mail", "--why", "x"}, shop...)...)
		sh.Run(0, "Done", append([]string{"pause", "topic", "images", "--why", "x"}, shop...)...)
		follow(sh.Run(0, "is paused", append([]string{"status"}, call...)...), 3)
		if n := db.Int(`SELECT (SELECT count(*) FROM postroom.paused_topic) + count(paused_at) FROM postroom.consumer`); n != 0 {
			t.Errorf("%d are still paused", n)
		}
	}
	follow(sh.Run(0, "no worker", append([]string{"show", filler.OperationRef}, shop...)...), 3)
	sh.Run(0, "Done", append([]string{"pause", "consumer", "billing", "--why", "x"}, shop...)...)
	follow(sh.Run(0, "Consumer billing is paused", append([]string{"redrive", filler.DeadRef, "--why", "x"}, shop...)...), 1)
}
