// Package compat holds what each release promised, and the tests that keep the promises.
//
// testdata/releases has a folder for each release, which `scripts/compat record` writes and which never
// changes afterwards: its Go API, flags, JSON, metrics, the checksums of its migrations, and a database
// that it left behind. testdata/generated has output of outboxgen that is never generated again.
// shown has the Go names in each release's manual, from which apicheck works out what part of the API is promised.
package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Recording returns the folder of the release that is being recorded, or "".
func Recording(t testing.TB) string {
	t.Helper()
	name := os.Getenv("POSTROOM_RECORD")
	if name == "" {
		return ""
	}
	return filepath.Join(releasesDir(t), name)
}

// Releases returns the folder of each recorded release.
func Releases(t testing.TB) []string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(releasesDir(t), "v*"))
	if err != nil || len(found) == 0 {
		t.Fatalf("no release is recorded; see scripts/compat (%v)", err)
	}
	return found
}

func releasesDir(t testing.TB) string {
	t.Helper()
	for up := "."; len(up) < 30; up = filepath.Join(up, "..") {
		if _, err := os.Stat(filepath.Join(up, "go.mod")); err == nil {
			return filepath.Join(up, "internal", "compat", "testdata", "releases")
		}
	}
	t.Fatal("the test does not run inside the module")
	return ""
}

// Keep fails the test for each line that a release has in its file of that name, and that is not among lines.
func Keep(t testing.TB, file string, lines []string) {
	t.Helper()
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	if dir := Recording(t); dir != "" {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, dir := range Releases(t) {
		released, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.SplitSeq(strings.TrimSpace(string(released)), "\n") {
			if !slices.Contains(lines, line) {
				t.Errorf("%s has released this, so it cannot change or go; add to it instead:\n\t%s", filepath.Base(dir), line)
			}
		}
	}
}
