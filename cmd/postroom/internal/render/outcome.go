package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// seenHint ends a dry run's output.
func (p *Page) seenHint(out admin.Outcome) {
	p.Line("To change just these, replace --dry-run with: --seen %s --why REASON", out.At.Format(time.RFC3339Nano))
}

// Outcome writes what a change of cases did, or would do. failed means that it stopped part of the way.
func (p *Page) Outcome(out admin.Outcome, failed bool) {
	switch {
	case failed:
		p.Line("Stopped part of the way: %s %s.%s", Count(out.Changed, "case"), done(out.Action), entryNote(out))
	case out.Matched == 0:
		p.Line("No case matches.")
	case out.DryRun:
		p.Line("Dry run: %d of %s would be %s.", out.Changed, Count(out.Matched, "case"), done(out.Action))
	default:
		p.Line("%d of %s %s.%s", out.Changed, Count(out.Matched, "case"), done(out.Action), entryNote(out))
	}
	if out.Unknown > 0 {
		p.Step("  Unknown for %d more, whose commit got no answer; `postroom audit` shows whether they were.", out.Unknown)
	}
	for _, s := range out.Skipped {
		p.Line("  %d left alone: %s.", s.Count, s.Why)
	}
	p.Findings(out.Delays)
	if out.DryRun && out.Changed > 0 {
		p.Cases(out.Sample, out.At)
		if rest := out.Changed - int64(len(out.Sample)); rest > 0 {
			p.Line("and %d more", rest)
		}
		p.Gap()
		p.seenHint(out)
	}
}

// done is the action's past participle, for the middle of a sentence.
func done(action admin.Action) string { return strings.ToLower(state.Action(action).Info().Done) }

func entryNote(out admin.Outcome) string {
	return When(out.Entry != 0, fmt.Sprintf(" Audit entry %d.", out.Entry))
}

// ChangeOf writes the outcome of changing one thing, such as a topic.
func (p *Page) ChangeOf(thing string, out admin.Outcome) {
	switch {
	case out.Changed == 0:
		p.Line("Nothing to do for %s: %s.", thing, out.Skipped[0].Why)
	case out.DryRun:
		p.Line("Dry run: %s would be %s.", thing, done(out.Action))
	default:
		p.Line("Done: %s is %s.%s", thing, done(out.Action), entryNote(out))
	}
}
