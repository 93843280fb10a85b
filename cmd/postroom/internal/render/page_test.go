package render

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Quote("parked:1"), "parked:1"}, {Quote("it's $x"), `'it'\''s $x'`},
		{Clip("abcdef", 4), "abc…"}, {Clip("éééé", 4), "éééé"},
		{Count(1, "case"), "1 case"}, {Count(0, "case"), "0 cases"},
		{span(-time.Second), "0s"}, {span(150 * time.Minute), "2h30m"}, {span(49 * time.Hour), "2d1h"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestTableLeavesOutEmptyColumns(t *testing.T) {
	var p Page
	p.table("A,B,C", [][]string{{"one", "", "x"}, {"three", "", ""}})
	if want := "A      C\none    x\nthree\n"; p.String() != want {
		t.Errorf("got %q, want %q", &p, want)
	}
}

func TestEveryKindAndActionHasItsWords(t *testing.T) {
	for _, kind := range state.Kinds {
		var (
			p Page
			d admin.Detail
		)
		d.Kind, d.Name = admin.Kind(kind.Code), "n"
		if p.Detail(d); !strings.HasPrefix(strings.ToLower(p.String()), kind.NamedBy+" ") {
			t.Errorf("a %s case is shown as:\n%s", kind.Code, &p)
		}
		for _, action := range kind.Actions {
			var p Page
			p.Outcome(admin.Outcome{Action: admin.Action(action), Matched: 1, Changed: 1}, false)
			if want := "1 of 1 case " + action.Info().Done + ".\n"; !strings.EqualFold(p.String(), want) {
				t.Errorf("got %q, want %q", &p, want)
			}
		}
	}
}
