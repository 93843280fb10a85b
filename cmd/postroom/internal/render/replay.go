package render

import (
	"fmt"
	"strings"

	"github.com/postroom/postroom/admin"
)

// ReplayRequested writes the outcome of asking for a replay. waiting means that the command goes on to wait for it.
func (p *Page) ReplayRequested(out admin.ReplayOutcome, waiting bool) {
	r := out.Replay
	what := fmt.Sprintf("%s, and run %s", describeRange(r), map[bool]string{true: "all of it again", false: "what it missed"}[r.Again])
	switch {
	case out.Changed == 0:
		p.Line("Nothing to do: %s.", out.Skipped[0].Why)
	case out.DryRun:
		p.Line("Dry run: consumer %s would read %s.", r.Consumer, what)
		if r.Total != nil {
			p.Line("The range has %s.", Count(*r.Total, "offset"))
		}
	default:
		p.Line("Replay %d: consumer %s will read %s.%s", r.ID, r.Consumer, what, entryNote(out.Outcome))
	}
	if !waiting && !out.DryRun && r.ID != 0 {
		p.Step("Follow it with `postroom replay wait %d`.", r.ID)
	}
}

func describeRange(r admin.Replay) string {
	parts := []string{"topic " + r.Topic}
	if r.Partition != nil {
		parts = append(parts, "partition "+Number(*r.Partition))
	}
	if r.FromOffset != nil {
		parts = append(parts, "from offset "+Number(*r.FromOffset))
	}
	if r.ToOffset != nil {
		parts = append(parts, "before offset "+Number(*r.ToOffset))
	}
	return strings.Join(parts, " ") + When(r.From != nil, " from "+optionalStamp(r.From)) + When(r.To != nil, " before "+optionalStamp(r.To)) +
		When(r.Type != "", " for type "+r.Type) + When(r.ByKey, " for one key")
}

// Replays writes a table of replays.
func (p *Page) Replays(replays []admin.Replay) {
	rows := make([][]string, len(replays))
	for i, r := range replays {
		read := "0"
		if r.Total != nil {
			read = fmt.Sprintf("%d of %d", r.Read, *r.Total)
		}
		rows[i] = []string{Number(r.ID), r.Consumer, r.State, read, Number(r.Handled), map[bool]string{true: "again", false: "missed"}[r.Again], describeRange(r), Clip(r.Fault, 80)}
	}
	p.table("REPLAY,CONSUMER,STATE,READ,HANDLED,RUNS,RANGE,FAULT", rows)
}
