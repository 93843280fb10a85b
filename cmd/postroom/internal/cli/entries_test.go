package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func FuzzParseValues(f *testing.F) {
	for _, seed := range []string{
		"postgres://u:p@h/db", "shop=postgres://h/db", "shop:events=postgres://h/db?a=b", "a=postgres://h/1\nb=postgres://h/2",
		"host=h password='x y=z://'", "a=postgres://u:p w@h/db", " ", "", "eu:t_*=postgres://h/db direct=postgres://d/db # note",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		found := parseValues([]string{given}, "default", "flag")
		if len(found) == 0 {
			t.Fatalf("%q was dropped", given)
		}
		for _, e := range append(found, parseFile(given, "file", "default")...) {
			if e.Schema == "" || e.wrong == nil && !strings.Contains(given, e.url) {
				t.Fatalf("%q gives %+v", given, e)
			}
			if strings.ContainsAny(e.Name+e.Schema, ":/@= ") { // a name is shown, so it must hold no part of a URL
				t.Fatalf("%q gives the name %q and the schema %q", given, e.Name, e.Schema)
			}
		}
	})
}

// A listRig is an App whose list is in a file. Nothing in these tests connects.
type listRig struct {
	*App
	t   *testing.T
	log strings.Builder
}

func newListRig(t *testing.T, content string) *listRig {
	r := &listRig{t: t, App: &App{Getenv: func(string) string { return "" }}}
	r.Log, r.Database.Schema, r.Database.File = slog.New(slog.NewTextHandler(&r.log, nil)), "postroom", filepath.Join(t.TempDir(), "list")
	r.write(content)
	return r
}

func (r *listRig) write(content string) {
	testenv.Must(r.t, os.WriteFile(r.Database.File, []byte(content), 0o600))
}

func describe(entries []Entry) string {
	var words []string
	for _, e := range entries {
		if words = append(words, fmt.Sprintf("%s:%s=%s", e.Name, e.Schema, e.DB)); e.Direct != nil {
			words = append(words, "direct="+e.Direct.String())
		}
	}
	return strings.ReplaceAll(strings.Join(words, " "), "127.0.0.1:", "")
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	const (
		clean = "# shards\n\neu:tenant_*=postgres://u:a#b@127.0.0.1:1/eu direct=postgres://127.0.0.1:2/eu # pooled\nvip:big=postgres://u:a#b@127.0.0.1:1/eu\nus=postgres://127.0.0.1:1/us\n"
		want  = "eu:tenant_*=1/eu direct=2/eu vip:big=1/eu direct=2/eu us:postroom=1/us"
	)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	testenv.Must(t, err)
	for _, content := range []string{
		clean, "\ufeff" + clean, utf16, strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, "\n", " \t\n  "), strings.Replace(clean, "us=postgres://127.0.0.1:1/us", `us = "postgres://127.0.0.1:1/us"`, 1),
	} {
		l, err := newListRig(t, content).List()
		if err != nil || describe(l.Entries) != want || l.Entries[0].DB != l.Entries[1].DB {
			t.Errorf("%q gives %+v, %v", content, l, err)
		}
	}
}

func TestAWrongEntryIsRefusedByNameAndWithoutItsPassword(t *testing.T) {
	const good = "ok:t_*=postgres://127.0.0.1:1/ok"
	for entry, want := range map[string]string{
		"bad=postgres://u:hunter2/x@127.0.0.1/d":                                          "entry bad: pgio: ",
		"bad=mysql://u:hunter2@127.0.0.1/d":                                               "entry bad: ",
		"bad=u:hunter2@127.0.0.1/d":                                                       "",
		"bad=host=127.0.0.1 password=hunter2":                                             "entry bad: write NAME=",
		"bad:hunter2;=postgres://127.0.0.1/d":                                             "entry bad: a schema name",
		"bad:u:hunter2=postgres://127.0.0.1/d":                                            "entry bad: write NAME=",
		"bad=postgres://u:x hunter2@127.0.0.1/d":                                          "entry bad: ",
		"bad=postgres://127.0.0.1/d?sslmod=hunter2":                                       "entry bad: ",
		"postgres://u:hunter2@127.0.0.1/d":                                                "give each of several databases a name",
		"u:hunter2@127.0.0.1/d?a=postgres://":                                             "write NAME=",
		"ok=postgres://u:hunter2@127.0.0.1/d":                                             "two databases are named ok",
		"ok.t_1=postgres://u:hunter2@127.0.0.1/d":                                         "entry ok.t_1: the pattern of ok",
		"bad=postgres://127.0.0.1/d direct=x://u:hunter2@h":                               "",
		"bad=postgres://u:x@y hunter2=z@127.0.0.1/d":                                      "entry bad: ",
		"bad=postgres://u:x/y hunter2=z w@127.0.0.1/d":                                    "entry bad: ",
		"bad=postgres://127.0.0.1/d?password=x hunter2=z":                                 "entry bad: ",
		"bad=postgres://127.0.0.1/d,b=postgres://u:hunter2@127.0.0.1/d":                   "entry bad: a second URL",
		"bad=postgres://127.0.0.1/d?application_name=xb=postgres://u:hunter2@127.0.0.1/d": "entry bad: a second URL",
	} {
		r := newListRig(t, "# two\n"+good+"\n"+entry+"\n")
		_, inFile := r.List()
		r.Database.File, r.Database.urls = "", []string{good + "\n" + entry}
		_, inVariable := r.List()
		for _, err := range []error{inFile, inVariable} {
			if !errors.As(err, new(usageError)) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s gives %v, want %q", entry, err, want)
			}
		}
		if !strings.Contains(fmt.Sprint(inFile), "list:3: ") {
			t.Errorf("%s: no line in %v", entry, inFile)
		}
	}
}

func TestANamedEntryOfPairsIsToldToUseAURL(t *testing.T) {
	r := newListRig(t, "")
	for _, entry := range []string{"bad=host=127.0.0.1 password=hunter2", `bad:t_*="dbname=d password='x hunter2=y'"`} {
		r.Database.File, r.Database.urls = "", []string{entry}
		if _, err := r.List(); !strings.Contains(fmt.Sprint(err), "entry bad: write NAME=") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", entry, err)
		}
	}
}

func TestPickingNeverListsEveryName(t *testing.T) {
	var content strings.Builder
	for i := range 500 {
		fmt.Fprintf(&content, "s%d:t_*=postgres://127.0.0.1:1/d%d\n", i, i)
	}
	r := newListRig(t, content.String())
	for name, want := range map[string]string{"s7": "s7:t_*=1/d7", "s7.t_1": "s7.t_1:t_1=1/d7"} {
		r.Database.Only = name
		if l, err := r.List(); err != nil || describe(l.Entries) != want {
			t.Errorf("--database %s gives %+v, %v", name, l, err)
		}
	}
	for _, name := range []string{"", "s7.other", "nobody"} {
		r.Database.Only = name
		if err := r.WithAdmin(nil, nil); err == nil || len(err.Error()) > 200 {
			t.Errorf("--database %q gives %v", name, err)
		}
	}
}

func TestOnlyAWholeFileChangesTheRunningList(t *testing.T) {
	const a, b, c = "a=postgres://127.0.0.1:1/a\n", "b=postgres://127.0.0.1:1/b10\n", "c=postgres://u:hunter2@127.0.0.1:1/c\n"
	r := newListRig(t, a+b)
	l, err := r.List()
	testenv.Must(t, err)
	running, refused := l.Entries, false
	f := &follower{List: l, seen: l.content, judged: true, refused: func(now bool) { refused = now }, apply: func(entries []Entry) error {
		if entries[0].DB != running[0].DB {
			t.Error("an unchanged entry has a new connector")
		}
		running = entries
		return nil
	}}
	expect := func(looks, entries int, refusal string) {
		t.Helper()
		r.log.Reset()
		for range looks {
			f.look()
		}
		log := r.log.String()
		if len(running) != entries || refused != (refusal != "") || !strings.Contains(log, refusal) || strings.Count(log, "\n") > 1 || strings.Contains(log, "hunter2") {
			t.Fatalf("running %s, refused %v, and the log has:\n%s", describe(running), refused, log)
		}
	}
	for _, bad := range [][2]string{
		{"", "has no entry"}, {a + b[:len(b)-2], "half-written"}, {a + b + "c=postgres://u:hunter2", "list:3: entry c"}, {a + "\xff", "not UTF-8"},
	} {
		r.write(bad[0])
		expect(3*readsToRemove, 2, bad[1])
	}
	testenv.Must(t, os.Remove(r.Database.File))
	expect(3*readsToRemove, 2, "no such file")

	// As Kubernetes does it: the path is a link through another link, which is replaced.
	dir := filepath.Dir(r.Database.File)
	publish := func(version, content string) {
		testenv.Must(t, errors.Join(os.Mkdir(filepath.Join(dir, version), 0o700), os.WriteFile(filepath.Join(dir, version, "list"), []byte(content), 0o600),
			os.Symlink(version, filepath.Join(dir, "next")), os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "..data"))))
	}
	testenv.Must(t, os.Symlink("..data/list", r.Database.File))
	publish("v1", a+b+c)
	expect(readsToSettle, 3, "")
	publish("v2", a+b) // a writer that stalls between two lines, or a removal
	expect(readsToRemove-1, 3, "")
	expect(1, 2, "")
	publish("v3", a+b+"# end\n")
	expect(readsToSettle, 2, "")
	publish("v4", a)
	expect(3*readsToRemove, 2, "half-written")
}
