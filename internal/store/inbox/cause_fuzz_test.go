package inboxstore

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzCause(f *testing.F) {
	for _, seed := range []string{`order 1042: "one" <accounts@example.com>`, "first\nsecond", "\x00\xff", `it's 'open`, strings.Repeat("é", 500), ""} {
		f.Add("sql:23505", seed)
		f.Add("", seed)
	}
	f.Fuzz(func(t *testing.T, code, err string) {
		got := Cause(code, err)
		if len(got) > maxCause || !utf8.ValidString(got) || strings.Contains(got, "\x00") {
			t.Fatalf("%q cannot be stored", got)
		}
		if code == "" && strings.ContainsAny(got, "0123456789@\"\n") {
			t.Fatalf("%q keeps particulars of %q", got, err)
		}
	})
}
