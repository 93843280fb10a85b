package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/internal/testing/testenv"
)

var (
	// A call is a line of a shell block, up to a comment, pipe or redirection, or a span of inline code.
	manualCall = regexp.MustCompile("(?m)(^|`)postroom ([^`\n#|>]+)")
	shellWord  = regexp.MustCompile(`"[^"]*"|\S+`)
)

func TestManualsCommandsAreValidCalls(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../../docs/*.md")
	testenv.Must(t, err)
	checked := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		testenv.Must(t, err)
		for _, call := range manualCall.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", ""), -1) {
			args, whole := shellWord.FindAllString(call[2], -1), call[1] == ""
			if slices.Contains(args, "--help") {
				continue
			}
			root := root()
			root.InitDefaultCompletionCmd()
			cmd, rest, err := root.Find(args)
			// Prose may name a command, or one of its flags, and leave out the rest.
			if last := len(rest) - 1; !whole && last >= 0 && cmd.Flag(strings.TrimPrefix(rest[last], "--")) != nil {
				rest = rest[:last]
			}
			if err == nil {
				err = cmd.ParseFlags(rest)
			}
			if err == nil && (whole || len(cmd.Flags().Args()) > 0) {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil || !cmd.HasParent() {
				t.Errorf("%s: postroom %s is no valid call: %v", filepath.Base(page), call[2], err)
			}
			checked++
		}
	}
	if checked < 100 {
		t.Errorf("only %d calls were found", checked)
	}
}

// It goes through the whole tree, so that a new command cannot forget either.
func TestEveryCommandHasAnExampleAndEveryChangeADryRun(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/commands.md")
	testenv.Must(t, err)
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
		if cmd.HasSubCommands() || cmd.Name() == "version" {
			return
		}
		if !strings.Contains(cmd.Example, "postroom ") {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		if top := strings.Fields(cmd.CommandPath())[1]; !strings.Contains(string(manual), "`"+top) {
			t.Errorf("docs/commands.md leaves out %s", top)
		}
		if flags := cmd.Flags(); flags.Lookup("why") != nil && (flags.Lookup("dry-run") == nil || flags.Lookup("json") == nil) {
			t.Errorf("%s lacks --dry-run or --json", cmd.CommandPath())
		}
	}
	walk(root())
}
