package render

import (
	"github.com/postroom/postroom/admin"
)

// Blocked reports whether something is in the way. What is unreached counts as one more obstacle.
func Blocked(e admin.Erasure) bool { return len(e.Skipped) > min(len(e.Unreached), 1) }

// Erasure writes what an erasure did or would do, and what is in its way.
func (p *Page) Erasure(e admin.Erasure) {
	switch {
	case e.Matched == 0:
		p.Line("No content is stored for it.")
	case e.Changed == 0 && !Blocked(e):
		p.Line("No content is known to be its own.")
	case e.Changed == 0:
		p.Line("Nothing %s erased, since some of the content is still needed:", map[bool]string{true: "would be", false: "was"}[e.DryRun])
	case e.DryRun:
		p.Line("Dry run: the content of %s would be erased.", Count(e.Changed, "case"))
		p.Cases(e.Sample, e.At)
		p.seenHint(e.Outcome)
	default:
		p.Line("Erased the content of %s.%s Kafka still has its records.", Count(e.Changed, "case"), entryNote(e.Outcome))
	}
	for _, s := range e.Skipped {
		p.Line("  %s: %s.", Count(s.Count, "case"), s.Why)
	}
	p.Cases(e.Unfinished, e.At)
	p.unreached(e.Unreached)
}

func (p *Page) unreached(list []admin.Unreached) {
	var rows [][]string
	for _, u := range list {
		rows = append(rows, []string{u.ID, u.Kind + " " + u.Name, u.Why})
	}
	p.table("ID,MAY BELONG,WHY THAT IS NOT KNOWN", rows)
}
