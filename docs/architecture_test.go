package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	goFile  = regexp.MustCompile("`(\\w+\\.go)`")
	fileRow = regexp.MustCompile("(?m)^\\| (`[^|]*`) \\| (.*) \\|$")
	quoted  = regexp.MustCompile("`([^`]+)`")
)

// inboxFiles returns the paths of the product's files, relative to inbox.
func inboxFiles(t *testing.T) (files []string) {
	err := fs.WalkDir(os.DirFS("../inbox"), ".", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") && !strings.Contains(file, "testdata/") {
			files = append(files, file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// A row names files or folders. A folder stands for the files that its job names, or for all of them if that names none.
func TestArchitectureNamesEveryFileOfTheInbox(t *testing.T) {
	files, page := inboxFiles(t), read(t, "architecture.md")
	_, table, _ := strings.Cut(page, "\n## The inbox's files\n")
	table, _, _ = strings.Cut(table, "\n## ")

	var named []string
	for _, row := range fileRow.FindAllStringSubmatch(table, -1) {
		for _, m := range quoted.FindAllStringSubmatch(row[1], -1) {
			inFolder := goFile.FindAllStringSubmatch(row[2], -1)
			if strings.HasSuffix(m[1], ".go") || len(inFolder) == 0 {
				named = append(named, m[1])
				continue
			}
			for _, file := range inFolder {
				named = append(named, path.Join(m[1], file[1]))
			}
		}
	}
	for _, file := range files {
		if !slices.Contains(named, file) && !slices.Contains(named, path.Dir(file)) {
			t.Errorf("architecture.md does not give the job of inbox/%s", file)
		}
	}
	for _, name := range named {
		if !slices.ContainsFunc(files, func(file string) bool { return name == file || name == path.Dir(file) }) {
			t.Errorf("architecture.md lists inbox/%s, which does not exist", name)
		}
	}
	for _, m := range goFile.FindAllStringSubmatch(page, -1) {
		if !slices.ContainsFunc(files, func(file string) bool { return path.Base(file) == m[1] }) {
			t.Errorf("architecture.md names %s, which is no file of the inbox", m[1])
		}
	}
}
