package oncehttp

import (
	"strings"
	"testing"
)

var keysOnTheWire = map[string]string{ // "" means refused
	`order-1`:                "order-1",
	`"order-1"`:              "order-1",
	` "a b" `:                "a b",
	`"a\"b\\c,d"`:            `a"b\c,d`,
	`a\b`:                    `a\b`,
	strings.Repeat("k", 255): strings.Repeat("k", 255),
	strings.Repeat("k", 256): "",
	``:                       "",
	`""`:                     "",
	`" "`:                    "",
	`"`:                      "",
	`"a`:                     "",
	`"a\`:                    "",
	`"a\n"`:                  "",
	`"a", "b"`:               "",
	`"a";p=1`:                "",
	`a, b`:                   "",
	"a\x00":                  "",
	"é":                      "",
	"\xff":                   "",
}

func TestParseKey(t *testing.T) {
	for value, want := range keysOnTheWire {
		if got, err := parseKey(value); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q gives %q, %v; want %q", value, got, err, want)
		}
	}
}

func FuzzKey(f *testing.F) {
	for value := range keysOnTheWire {
		f.Add(value, true)
		f.Add(value, false)
	}
	f.Fuzz(func(t *testing.T, text string, quote bool) {
		if key, err := parseKey(text); err == nil {
			if _, err := formatKey(key, quote); err != nil {
				t.Fatalf("%q was accepted, and cannot be sent: %v", text, err)
			}
		}
		if value, err := formatKey(text, quote); err == nil {
			if key, err := parseKey(value); err != nil || key != text {
				t.Fatalf("%q was sent as %q, and read as %q, %v", text, value, key, err)
			}
		}
	})
}
