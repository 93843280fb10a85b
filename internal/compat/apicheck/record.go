package main

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const (
	module      = "github.com/postroom/postroom"
	releasesDir = "internal/compat/testdata/releases"
	// shownDir has the words of each release's manual, since a shallow clone lacks the manual itself.
	shownDir = "internal/compat/shown"
)

var (
	notPublic = regexp.MustCompile(`^` + regexp.QuoteMeta(module) + `/(bench|cmd|docs|examples|integration)(/|$)|/internal(/|$)`)
	codeSpan  = regexp.MustCompile("(?ms)^```.*?^```$|`[^`\n]+`")
	codeWord  = regexp.MustCompile(`\b(?:([a-z]\w*)\.)?([A-Z]\w*)`)
)

// load returns packages of this tree and of its dependencies, by their paths.
func load(patterns ...string) (map[string]*types.Package, error) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, patterns...)
	if err != nil {
		return nil, err
	}
	byPath := map[string]*types.Package{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, fmt.Errorf("load %s: %w", p.PkgPath, p.Errors[0])
		}
		byPath[p.PkgPath] = p.Types
	}
	return byPath, nil
}

func record(version string) error {
	all, err := load("./...")
	if err != nil {
		return err
	}
	var names []string
	for path, pkg := range all {
		if notPublic.MatchString(path) {
			continue
		}
		names = append(names, pkg.Name())
		export := bytes.NewBufferString(path + "\n")
		if err := gcexportdata.Write(export, token.NewFileSet(), pkg); err != nil {
			return err
		}
		file := strings.ReplaceAll(strings.TrimPrefix(path, module+"/"), "/", ".") + ".export"
		if err := os.WriteFile(filepath.Join(releasesDir, version, "api", file), export.Bytes(), 0o644); err != nil {
			return err
		}
	}
	words, err := manualWords(names)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(shownDir, version+".txt"), []byte(strings.Join(words, "\n")+"\n"), 0o644)
}

// manualWords returns the exported names in the manual's code, with their package if that is given
// and public. It adds the names that generated code takes from the public packages.
func manualWords(public []string) ([]string, error) {
	words := map[string]bool{}
	for _, pattern := range []string{"README.md", "docs/*.md", "internal/gen/golden/*/*_gen.go"} {
		files, err := filepath.Glob(pattern)
		if err != nil || len(files) == 0 {
			return nil, fmt.Errorf("no file matches %s", pattern)
		}
		for _, file := range files {
			if strings.HasPrefix(filepath.Base(file), "architecture") { // it is for contributors
				continue
			}
			data, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			code, isPage := string(data), filepath.Ext(file) == ".md"
			if isPage {
				code = strings.Join(codeSpan.FindAllString(code, -1), "\n")
			}
			for _, m := range codeWord.FindAllStringSubmatch(code, -1) {
				if slices.Contains(public, m[1]) {
					words[m[0]] = true
				} else if isPage {
					words[m[2]] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(words)), nil
}

func readRelease(version string) (release, error) {
	words, err := os.ReadFile(filepath.Join(shownDir, version+".txt"))
	if err != nil {
		return release{}, err
	}
	r := release{words: strings.Fields(string(words))}
	files, err := filepath.Glob(filepath.Join(releasesDir, version, "api", "*.export"))
	if err != nil || len(files) == 0 {
		return release{}, fmt.Errorf("the API of %s is not recorded", version)
	}
	imports := map[string]*types.Package{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return release{}, err
		}
		path, export, _ := bytes.Cut(data, []byte("\n"))
		pkg, err := gcexportdata.Read(bytes.NewReader(export), token.NewFileSet(), imports, string(path))
		if err != nil {
			return release{}, fmt.Errorf("read %s: %w", file, err)
		}
		r.packages = append(r.packages, pkg)
	}
	return r, nil
}
