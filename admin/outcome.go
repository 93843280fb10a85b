package admin

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
)

// An Outcome says what a change did or, in a dry run, would do.
type Outcome struct {
	Database string `json:"database"`
	Action   Action `json:"action"`
	DryRun   bool   `json:"dry_run"`
	// At is the database's time at the start. A dry run counts the cases as of its At; give that, with all
	// its digits, as the real run's [Intent.Seen].
	At time.Time `json:"at"`
	// Matched counts what the filter picked, and Changed those of them that changed. After an error
	// both count only what had committed.
	Matched int64 `json:"matched"`
	Changed int64 `json:"changed"`
	// Unknown counts further cases that may have changed, after [ErrUnknownOutcome].
	Unknown int64 `json:"unknown"`
	// Skipped says why the others did not.
	Skipped []Obstacle `json:"skipped"`
	// Sample has up to 10 of the cases that changed, as they were before.
	Sample []Case `json:"sample"`
	// Delays say why the sample's cases cannot go on yet, such as a pause.
	Delays []Finding `json:"delays"`
	// Entry is the id of the change's first entry in the audit log, or 0.
	Entry int64 `json:"entry"`
}

// An Obstacle is one reason why some cases were left alone.
type Obstacle struct {
	Why   string `json:"why"`
	Count int64  `json:"count"`
}

// Redact clears users' content from the sample.
func (o *Outcome) Redact() { redact(nil, o.Sample) }

func (a *Admin) outcome(action state.Action, in Intent) Outcome {
	return Outcome{Database: a.name, Action: Action(action), DryRun: in.DryRun, Skipped: []Obstacle{}, Sample: []Case{}, Delays: []Finding{}}
}

// obstacles counts cases by why they are left alone, in the order in which the reasons first came.
type obstacles []Obstacle

func (list obstacles) plus(why string, n int64) obstacles {
	if i := slices.IndexFunc(list, func(o Obstacle) bool { return o.Why == why }); i >= 0 {
		list[i].Count += n
	} else if n > 0 {
		return append(list, Obstacle{why, n})
	}
	return list
}

func (o *Outcome) skip(why string, n int64) { o.Skipped = obstacles(o.Skipped).plus(why, n) }

const maxSample = 10

// sampled adds rows to a sample until that is full.
func sampled(sample []Case, rows []cases.Row) []Case {
	return append(sample, convert(rows[:min(len(rows), maxSample-len(sample))], caseOf)...)
}
