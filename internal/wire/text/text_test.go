package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Storable("é\x00\xff\n\ufffd", 100), "é\\x00\\xff\n\ufffd"},
		{Storable("ééééé", 8), "éé…"},
		{Printable("é \x1b[2J\n\u202e\xff"), `é \x1b[2J\n\u202e\xff`},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add("a\x00\xf0\x9f😀\x9b", uint8(5))
	f.Fuzz(func(t *testing.T, s string, n uint8) {
		limit := int(n) + 3
		if got := Storable(s, limit); len(got) > limit || !utf8.ValidString(got) || strings.Contains(got, "\x00") {
			t.Errorf("Storable(%q, %d) = %q", s, limit, got)
		}
		if got := Printable(s); !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("Printable(%q) = %q", s, got)
		}
	})
}
