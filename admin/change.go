package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// An Intent goes with every change.
type Intent struct {
	// Who is the person, as authenticated by the caller. Empty means the database role.
	Who string
	// Why is required, except in a dry run. It is kept for ever and cannot be erased.
	Why string
	// DryRun counts what would change, and changes nothing.
	DryRun bool
	// Seen is the At of the [Detail] or the dry run that the person decided on. Only the cases that it counted
	// are changed, and only if they are still as they were, so a form sent twice cannot resend a payment twice.
	// Zero means now.
	Seen time.Time
	// Progress, if set, is called after each batch with how many cases have been looked at.
	Progress func(done, total int64)
}

func (in Intent) validate() error {
	switch {
	case strings.TrimSpace(in.Why) == "" && !in.DryRun:
		return invalidf("say why, for the audit log")
	case len(in.Why) > 2000 || len(in.Who) > 255:
		return invalidf("who and why may have at most 255 and 2,000 bytes")
	}
	return requireText(in.Who, in.Why)
}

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

func (a *Admin) outcome(action Action, in Intent) Outcome {
	return Outcome{Database: a.name, Action: action, DryRun: in.DryRun, Skipped: []Obstacle{}, Sample: []Case{}}
}

func (o *Outcome) skip(why string, n int64) {
	if i := slices.IndexFunc(o.Skipped, func(s Obstacle) bool { return s.Why == why }); i >= 0 {
		o.Skipped[i].Count += n
	} else if n > 0 {
		o.Skipped = append(o.Skipped, Obstacle{why, n})
	}
}

const maxSample = 10

func (o *Outcome) sample(cases ...Case) {
	o.Sample = append(o.Sample, cases[:min(len(cases), maxSample-len(o.Sample))]...)
}

// doubt counts n cases as unknown if err leaves them so.
func (o *Outcome) doubt(err error, n int64) {
	if errors.Is(err, ErrUnknownOutcome) {
		o.Unknown += n
	}
}

// A bulk is a change of the cases that a filter picks.
type bulk struct {
	request
	Intent
	// apply changes cases of one kind that allow the request, and returns the records of those that it did change.
	apply func(s *session, cases []Case) ([]record, error)
}

func (a *Admin) change(ctx context.Context, f Filter, b bulk) (Outcome, error) {
	out := a.outcome(b.action, b.Intent)
	if !f.narrows() && !f.All {
		return out, invalidf("the filter is empty, which never means all; name some cases, or ask for all outright")
	}
	if err := b.validate(); err != nil {
		return out, err
	}
	if _, err := f.validate(); err != nil {
		return out, err
	}
	var err error
	if b.Seen, err = a.asOf(ctx, b.Intent, stampedFor(func(t *table) bool { return f.mayPick(t, b.action) })...); err != nil {
		return out, described(string(b.action), err)
	}
	b.byDetail = f.readsDetail()
	var selections []*selection
	counted := out
	err = a.read(ctx, string(b.action), func(s *session) (err error) {
		if counted.At = s.now; b.DryRun {
			counted.At = b.Seen
		}
		if selections, err = f.asOf(b.Seen).selections(s); err != nil {
			return err
		}
		if len(f.Refs) == 0 && f.Group == "" && f.Kind == "" {
			selections = slices.DeleteFunc(selections, func(q *selection) bool { return !slices.Contains(q.actions, b.action) })
		}
		return b.preview(s, selections, &counted)
	})
	switch {
	case err != nil:
		return out, err
	case b.DryRun || counted.Changed == 0:
		return counted, nil
	}
	return a.carryOut(ctx, selections, b, counted)
}

func (a *Admin) carryOut(ctx context.Context, selections []*selection, b bulk, preview Outcome) (Outcome, error) {
	out := a.outcome(b.action, b.Intent)
	out.At = preview.At
	// A discard adds to the formerly held, so those are counted before it.
	if i := slices.IndexFunc(selections, func(q *selection) bool { return q.table == formerlyHeldTable }); i > 0 {
		selections = slices.Concat(selections[i:i+1], selections[:i], selections[i+1:])
	}
	for _, q := range selections {
		if err := a.changeAll(ctx, q, b, preview.Matched, &out); err != nil {
			return out, fmt.Errorf("%s, after changing %d of %d: %w", b.action, out.Changed, preview.Changed, err)
		}
	}
	return out, nil
}

// preview counts by the facts that decide what is allowed, so it costs one pass however many cases there are.
func (b bulk) preview(s *session, selections []*selection, out *Outcome) error {
	for _, q := range selections {
		counting := q.clone()
		flags := q.flagsSQL(counting.arg(b.Seen))
		rows, err := all[struct {
			State, Reason string
			Flags         int
			Count         int64
		}](s, fmt.Sprintf("SELECT %s AS state, %s AS reason, %s AS flags, count(*) AS count%s GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3",
			q.state, orEmpty(q.reason), flags, q.sql()), counting.args...)
		if err != nil {
			return err
		}
		before := out.Changed
		for _, r := range rows {
			out.Matched += r.Count
			if why := q.obstacle(b.request, facts{r.State, r.Reason, r.Flags}); why != "" {
				out.skip(why, r.Count)
			} else {
				out.Changed += r.Count
			}
		}
		if b.DryRun && out.Changed > before && len(out.Sample) < maxSample {
			first, err := q.rows(s, batchSize, b.Seen)
			if err != nil {
				return err
			}
			out.sample(b.sift(q, first, &Outcome{})...)
		}
	}
	return nil
}

// sift returns the cases that allow the request, and counts the others in out.
func (b bulk) sift(q *selection, rows []caseRow, out *Outcome) (allowed []Case) {
	for _, r := range rows {
		if why := q.obstacle(b.request, r.facts()); why != "" {
			out.skip(why, 1)
		} else {
			allowed = append(allowed, q.finish(r))
		}
	}
	return allowed
}
