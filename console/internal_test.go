package console

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/admin"
)

func TestRoutes_NoPageSharesANameWithTheAPI(t *testing.T) {
	for name := range apiRoutes {
		if _, both := pageRoutes[name]; both {
			t.Errorf("%q would be ambiguous under the prefix /api/", name)
		}
	}
}

func TestFormats(t *testing.T) {
	now := time.Now()
	for _, c := range [][2]string{
		{number(0), "0"}, {number(999), "999"}, {number(1234567), "1,234,567"}, {number(-123456), "-123,456"},
		{compact(500), "500"}, {compact(2000), "2k"}, {compact(1_500_000), "1.5M"},
		{span(1500 * time.Microsecond), "1 ms"}, {span(2 * time.Hour), "2 h"}, {span(150 * time.Minute), "2 h 30 min"}, {span(72 * time.Hour), "3 days"},
		{relative(now.Add(-90*time.Second), now), "1 min ago"}, {relative(now.Add(5*time.Second), now), "in 5 s"},
		{link("item", "ref", "a&b=#c d", "empty", ""), "item?ref=a%26b%3D%23c+d"}, {link(""), "./"},
		{visible("a\tb\r\n\x00\xff\u202eé\U000e0041"), "a\tb\\x0d\n\\x00\\xff\\u202eé\\U000e0041"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestChart_ShowsOneBesideAMillion(t *testing.T) {
	c := newChart("Dead letters", "", time.Unix(0, 0), time.Minute, []int64{1, 0, 1_000_000, 500_000})
	if len(c.Bars) != 3 || c.Bars[0].Height < 2 || c.Bars[1].Height != plotHeight || c.Bars[2].Height != plotHeight/2 ||
		c.Bars[1].X != "50.00%" || c.Grid[0].Label != "1M" || c.Bars[2].Label != "00:03 UTC: 500,000" {
		t.Errorf("%+v", c)
	}
}

func TestRender_KeepsJSONAsItWasWritten(t *testing.T) {
	var shown string
	for _, l := range render([]byte(`{"z":12345678901234567890.10,"a":1,"a":2}`), "").Lines {
		shown += strings.TrimSpace(l.Text)
	}
	if want := `{"z": 12345678901234567890.10,"a": 1,"a": 2}`; shown != want {
		t.Errorf("got %s, want %s", shown, want)
	}
	if r := render([]byte(strings.Repeat("[", 5000)+strings.Repeat("]", 5000)), formJSON); r.Form != formText {
		t.Errorf("deep nesting is shown as %s", r.Form)
	}
}

func FuzzRender(f *testing.F) {
	for _, seed := range []string{"", `{"a":[1,"\"]"]}`, "a\nb\nc", "\xff\x00\u202e", strings.Repeat("é\n", 30000)} {
		f.Add([]byte(seed), []byte("a\nc"), "text")
		f.Add([]byte(seed), []byte(seed), "")
	}
	f.Fuzz(func(t *testing.T, a, b []byte, want string) {
		sides := []rendering{render(a, form(want)), render(b, form(want))}
		markDifferences(sides[0].Lines, sides[1].Lines)
		var shared [2]strings.Builder
		for i, side := range sides {
			for _, l := range side.Lines {
				if !utf8.ValidString(l.Text) || strings.ContainsFunc(l.Text, func(r rune) bool { return r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf) }) {
					t.Fatalf("shows %q", l.Text)
				}
				if !l.Differs {
					shared[i].WriteString(l.Text + "\n")
				}
			}
			if len(side.Lines) > maxShownLines {
				t.Fatalf("%d lines", len(side.Lines))
			}
		}
		if shared[0].String() != shared[1].String() {
			t.Fatal("the unmarked lines differ")
		}
	})
}

func FuzzParseChange(f *testing.F) {
	for _, seed := range []string{"", "null", `{"action":"correct","payload":{"base64":"AA=="},"filter":{"refs":["parked:1"]}}`, `{"action":"pause","topic":"t"} x`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, c, err := parseChange(strings.NewReader(body))
		if err == nil && (c.intent.Who != "" || c.payload != nil && c.action != admin.Correct || c.onCases() && c.target != admin.Target{}) {
			t.Errorf("%q gives %+v", body, c)
		}
	})
}
