package pgschema

import (
	"strings"
	"testing"
)

// A name that is accepted is spliced into identifiers, string literals and function bodies.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "postroom", "Shop-1", "pg_x", `a"b`, "a'b", "a$$", "a\n", "é", strings.Repeat("a", 63), strings.Repeat("a", 64)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		name, err := Parse(given)
		if err != nil || given == "" {
			return
		}
		if name.String() != given || len(given) > 63 || strings.ContainsFunc(given, func(r rune) bool {
			return r <= ' ' || r > '~' || strings.ContainsRune(`"'$\.;%`, r)
		}) {
			t.Fatalf("%q was accepted as %q", given, name)
		}
		if got := name.SQL("postroom.outbox"); strings.ReplaceAll(got, `"`, "") != given+".outbox" {
			t.Fatalf("%q gives %s", given, got)
		}
	})
}
