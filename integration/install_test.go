//go:build install

package integration_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

const module = "github.com/postroom/postroom"

// TestInstall does what the manual's first pages say, outside the checkout: once with the working tree
// installed from a git URL, and once from a module zip. It needs the module proxy.
func TestInstall(t *testing.T) {
	clone := commitWorkingTree(t)
	first, second := readPage(t, "getting-started.md"), readPage(t, "two-services.md")
	var sums []string
	install := func(t *testing.T, from string) *pageReader {
		r := newPageReader(t, "REPO=file://"+clone, "CLONE="+clone)
		// Dependencies stay in the user's module cache, where the build cache knows them. Postroom does not.
		cache := r.run("go env GOMODCACHE")
		version := "v0.0.0-20000101000000-" + r.run(`git -C "$CLONE" rev-parse HEAD`)[:12]
		forget(t, cache, version)
		t.Cleanup(func() { forget(t, cache, version) })

		r.run(first.block(t, from))
		r.run(first.block(t, "module"))
		if got := r.run("postroom version"); !strings.Contains(got, version) {
			t.Fatalf("installed %q, want %s", got, version)
		}
		sums = append(sums, r.run("grep -F '"+module+" ' go.sum"))
		return r
	}

	t.Run("from git", func(t *testing.T) {
		if n := ownLines(first.block(t, "main.go")); n > 25 {
			t.Errorf("the first event takes %d lines, imports aside; the most is 25", n)
		}
		r := install(t, "from-git")
		r.follow(first)
		r.run(`test ! -e "$GIT_CONFIG_GLOBAL"`)
		db := r.database("POSTROOM_DATABASE_URL")

		// The same order is a duplicate, and another is not.
		script := r.last.script
		r.restart(script)
		testenv.Eventually(t, "the duplicate is counted", func() bool {
			return db.Int(`SELECT count(*) FROM postroom.stat WHERE metric = 'duplicate'`) > 0
		})
		r.restart(strings.Replace(script, "ORD-1042", "ORD-1043", 1))
		r.expect("billing ORD-1043")
		r.expectOnce("billing ORD-1042")
	})

	t.Run("from a zip", func(t *testing.T) {
		r := install(t, "from-zip")
		r.follow(second)
		billing := r.database("BILLING_URL")
		testenv.Eventually(t, "all three orders are paid", func() bool {
			return billing.Int(`SELECT count(*) FROM postroom.operation WHERE state = 'succeeded'`) == 3
		})
		r.expectOnce("cents for order:ORD-1", "cents for order:ORD-2", "cents for order:ORD-3")
	})

	if len(sums) == 2 && sums[0] != sums[1] {
		t.Errorf("go.sum from git:\n%s\nfrom the zip:\n%s", sums[0], sums[1])
	}
}

// commitWorkingTree returns a repository whose one commit is the working tree. The commit has a fixed
// author and date, so its version names its content, and what a killed run leaves in a cache is never stale.
func commitWorkingTree(t *testing.T) string {
	checkout, err := filepath.Abs("..")
	testenv.Must(t, err)
	sh := newShell(t, "CHECKOUT="+checkout, "GIT_AUTHOR_DATE=2000-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2000-01-01T00:00:00Z")
	sh.run(`git init -q postroom && cd postroom
git --work-tree="$CHECKOUT" add -A
git -c user.name=test -c user.email= commit -qm "The working tree"
git reset -q --hard`)
	return sh.dir
}

// forget takes a version of Postroom, and the clone that it came from, out of the module cache.
func forget(t *testing.T, cache, version string) {
	downloads := filepath.Join(cache, "cache/download", module, "@v")
	doomed, err := filepath.Glob(filepath.Join(downloads, version+".*"))
	testenv.Must(t, err)
	clones, err := filepath.Glob(filepath.Join(cache, "cache/vcs/*.info"))
	testenv.Must(t, err)
	for _, info := range clones {
		if origin, _ := os.ReadFile(info); strings.HasSuffix(string(origin), module) {
			clone := strings.TrimSuffix(info, ".info")
			doomed = append(doomed, clone, clone+".info", clone+".lock")
		}
	}
	for _, path := range append(doomed, filepath.Join(cache, module+"@"+version)) {
		testenv.Must(t, os.RemoveAll(path)) // -modcacherw left it writable
	}
	if list, err := os.ReadFile(filepath.Join(downloads, "list")); err == nil {
		rest := strings.ReplaceAll(string(list), version+"\n", "")
		testenv.Must(t, os.WriteFile(filepath.Join(downloads, "list"), []byte(rest), 0o644))
	}
}

func ownLines(src string) (n int) {
	src = regexp.MustCompile(`(?s)import \(.*?\)`).ReplaceAllString(src, "")
	for line := range strings.Lines(src) {
		if strings.TrimSpace(line) != "" {
			n++
		}
	}
	return n
}
