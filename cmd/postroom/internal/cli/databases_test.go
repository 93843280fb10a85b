package cli

import (
	"strings"
	"testing"
)

func FuzzParseDatabases(f *testing.F) {
	for _, seed := range []string{
		"postgres://u:p@h/db", "shop=postgres://h/db", "shop:events=postgres://h/db?a=b", "a=postgres://h/1\nb=postgres://h/2",
		"host=h password='x y=z://'", "a=postgres://u:p w@h/db", " ", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		found := parseDatabases([]string{given}, "default")
		if len(found) == 0 {
			t.Fatalf("%q was dropped", given)
		}
		for _, d := range found {
			if d.schema == "" || !strings.Contains(given, d.url) || d.name == "" && (d.url != given || d.schema != "default") {
				t.Fatalf("%q gives %+v", given, d)
			}
			if strings.ContainsAny(d.name+d.schema, ":/@= ") { // a name is shown, so it must hold no part of a URL
				t.Fatalf("%q gives the name %q and the schema %q", given, d.name, d.schema)
			}
		}
	})
}
