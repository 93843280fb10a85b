package render

import (
	"cmp"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
)

// Cases writes a table of cases, with their ages at now.
func (p *Page) Cases(cases []admin.Case, now time.Time) {
	rows := make([][]string, len(cases))
	for i, c := range cases {
		// An operation's ref has its key already.
		rows[i] = []string{p.ref(c.Ref), c.Name, c.State, When(c.Reason != c.State, c.Reason), span(now.Sub(c.Since).Round(time.Second)),
			When(c.Kind != admin.KindOperation, Clip(c.ID, 40)), Clip(string(c.Key), 24), Clip(cmp.Or(c.Error, c.Cause), 60)}
	}
	p.table("CASE,NAME,STATE,REASON,AGE,ID,KEY,ERROR", rows)
}

// Groups writes each group with its advice.
func (p *Page) Groups(list admin.GroupList) {
	if list.TotalCases == 0 {
		p.Line("No case matches and needs a person.")
		return
	}
	p.Line("For a person: %s in %s.", Count(list.TotalCases, "case"), Count(list.TotalGroups, "group"))
	for _, g := range list.Groups {
		p.Gap()
		p.Line("%s  %s  %s  %s  the oldest for %s", p.ref(g.ID), Count(g.Count, "case"), g.Name, g.Reason, span(time.Since(g.Oldest).Round(time.Second)))
		if g.Cause != "" {
			p.Line("  Cause:   %s", Clip(g.Cause, 200))
		}
		p.Line("  Advice:  %s", g.Advice)
		if len(g.Actions) > 0 {
			p.Line("  Actions: %s", actionNames(g.Actions))
		}
	}
	p.More(list.Next)
}

func actionNames(actions []admin.Action) string {
	names := make([]string, len(actions))
	for i, a := range actions {
		names[i] = string(a)
	}
	return strings.Join(names, ", ")
}
