package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/store/stats"
)

// A Period asks for counts over time. The zero value is the last hour, by the minute, of everything.
type Period struct {
	// Last is how far back to go, up to the 7 days that are kept. Zero means an hour.
	Last time.Duration
	// Step is rounded up to whole minutes, and so that there are at most 500 counts. Zero means Last / 60.
	Step time.Duration
	// Kind is "topic", "consumer" or "operation", and Name says which. Empty means all.
	Kind, Name string
}

// A Count is what happened from At until the next Count. A process that crashes loses its last few seconds.
type Count struct {
	At        time.Time `json:"at"`
	Published int64     `json:"published"`
	Held      int64     `json:"held"`
	// These count attempts of handlers and of operations.
	FirstSuccess int64 `json:"first_success"`
	RetrySuccess int64 `json:"retry_success"`
	FirstFailure int64 `json:"first_failure"`
	RetryFailure int64 `json:"retry_failure"`
	// DeadLetter also counts operations that came to need a person.
	DeadLetter int64 `json:"dead_letter"`
	Duplicate  int64 `json:"duplicate"`
	Ignored    int64 `json:"ignored"`
}

// Counts returns a count for each step, the oldest first, with no gaps. The last is still growing.
func (a *Admin) Counts(ctx context.Context, period Period) ([]Count, error) {
	if err := requireText(period.Kind, period.Name); err != nil {
		return nil, err
	}
	if period.Last < 0 || period.Step < 0 {
		return nil, invalidf("a period of time cannot be negative")
	}
	last := min(cmp.Or(period.Last, time.Hour), 7*24*time.Hour)
	step := min(max(cmp.Or(period.Step, last/60), last/500, 1), last)
	step = (step + time.Minute - 1).Truncate(time.Minute)
	counts := make([]Count, (last+step-1)/step)
	err := a.read(ctx, "read counts", func(tx *session.Tx) error {
		first := tx.Now.Truncate(step).Add(-time.Duration(len(counts)-1) * step)
		for i := range counts {
			counts[i].At = first.Add(time.Duration(i) * step)
		}
		rows, err := stats.Sums(tx, first, step, stats.Kind(period.Kind), period.Name)
		for _, r := range rows {
			c := &counts[min(int(r.At.Sub(first)/step), len(counts)-1)]
			if field := c.field(r.Metric); field != nil {
				*field += r.Count
			}
		}
		return err
	})
	return counts, err
}

func (c *Count) field(metric stats.Metric) *int64 {
	switch metric {
	case stats.Published:
		return &c.Published
	case stats.Held:
		return &c.Held
	case stats.FirstSuccess:
		return &c.FirstSuccess
	case stats.RetrySuccess:
		return &c.RetrySuccess
	case stats.FirstFailure:
		return &c.FirstFailure
	case stats.RetryFailure:
		return &c.RetryFailure
	case stats.DeadLetter:
		return &c.DeadLetter
	case stats.Duplicate:
		return &c.Duplicate
	case stats.Ignored:
		return &c.Ignored
	}
	return nil // written by a later release
}
