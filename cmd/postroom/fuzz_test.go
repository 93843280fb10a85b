package main

import (
	"strings"
	"testing"
	"time"
)

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-03-01T09:30:00Z", "2026-03-01T09:30:00+23:59", "2026-03-01", "0001-01-01", "90m", "-1h", "2d", "99999d", "2562047h", ""} {
		f.Add(seed)
	}
	now := time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, given string) {
		got, err := parseTime(given, now)
		if err != nil {
			return
		}
		// The zero time would widen a filter to everything.
		if year := got.UTC().Year(); got.IsZero() || year < 1 || year > 9999 {
			t.Fatalf("%q gives %v", given, got)
		}
		if ago := !strings.Contains(given, "-"); ago && got.After(now) {
			t.Fatalf("%q gives %v, which is in the future", given, got)
		}
	})
}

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
