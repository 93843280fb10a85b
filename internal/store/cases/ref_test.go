package cases

import (
	"slices"
	"strings"
	"testing"
)

func TestRefKeepsSeparatorsInNamesAndKeys(t *testing.T) {
	t.Parallel()
	for s, want := range map[string][]string{
		"operation:pay/v2:eu@user@example.com:7": {"pay/v2:eu", "user@example.com:7"},
		"flood:team@billing@orders@-1":           {"team@billing", "orders", "-1"},
		"gap:billing@orders@3@900":               {"billing", "orders", "3", "900"},
		"parked:12":                              {"12"},
		"parked:012":                             nil,
		"parked:1@2":                             nil,
		"flood:b@t@3000000000":                   nil,
		"operation:charge":                       nil,
		"message:1":                              nil,
	} {
		if r, ok := ParseRef(s); !slices.Equal(r.values, want) || ok != (want != nil) {
			t.Errorf("%q gave %q, %v; want %q", s, r.values, ok, want)
		}
	}
}

func FuzzParseRef(f *testing.F) {
	for _, seed := range []string{"", ":", "parked:1", "held:-3", "operation:a@b@c", "gap:a@b@c@1@2", "flood:@@", "conflict:9223372036854775808"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if r, ok := ParseRef(s); ok && string(r.Kind)+":"+strings.Join(r.values, "@") != s {
			t.Errorf("%q parsed as %v", s, r)
		}
	})
}
