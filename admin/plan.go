package admin

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// A plan is what one snapshot shows that a change would do. Making it locks and writes nothing.
type plan struct {
	change
	// at becomes [Outcome.At].
	at time.Time
	// selections are those that have any case, in the order in which to change them.
	selections []selection
	// Of the matched cases, some are allowed and the others are blocked.
	matched, allowed int64
	blocked          obstacles
	// sample is filled only for a dry run.
	sample []Case
}

// newPlan returns an empty plan for c, whose Seen has been fixed.
func newPlan(tx *session.Tx, c change) plan {
	if c.DryRun {
		return plan{change: c, at: c.Seen}
	}
	return plan{change: c, at: tx.Now}
}

// report fills in the outcome of a dry run, or of a change that has nothing to do.
func (p plan) report(out Outcome) Outcome {
	out.At, out.Matched, out.Changed = p.at, p.matched, p.allowed
	out.Skipped, out.Sample = append(out.Skipped, p.blocked...), append(out.Sample, p.sample...)
	return out
}

func (a *Admin) planChange(ctx context.Context, f Filter, c change) (p plan, err error) {
	var stamped []string
	for _, kind := range kinds {
		if code := codeOf(kind); hasAction(code, c.action) && f.allowsKind(code) {
			stamped = append(stamped, kind.StampedTables()...)
		}
	}
	if c.Seen, err = a.asOf(ctx, c.Intent, stamped); err != nil {
		return p, err
	}
	c.byDetail = f.readsDetail()
	namesKinds := len(f.Refs) > 0 || f.Group != "" || f.Kind != ""
	err = a.db.Read(ctx, func(tx *session.Tx) error {
		p = newPlan(tx, c)
		selections, err := f.asOf(c.Seen).selections(tx)
		for _, q := range selections {
			if err == nil && (namesKinds || hasAction(q.Kind, c.action)) {
				err = p.add(tx, q)
			}
		}
		return err
	})
	// A discard adds to the formerly held, so those are counted before it.
	if i := slices.IndexFunc(p.selections, func(q selection) bool { return q.kind == formerlyHeld }); i > 0 {
		p.selections = slices.Concat(p.selections[i:i+1], p.selections[:i], p.selections[i+1:])
	}
	return p, err
}

// add counts by the facts that decide what is allowed, so it costs one pass however many cases there are.
func (p *plan) add(tx *session.Tx, q selection) error {
	counts, err := q.CountByFacts(tx, p.Seen)
	if err != nil || len(counts) == 0 {
		return err
	}
	p.selections = append(p.selections, q)
	before := p.allowed
	for _, n := range counts {
		p.count(p.obstacle(q.Kind, n.Facts), n.Count)
	}
	if !p.DryRun || p.allowed == before || len(p.sample) == maxSample {
		return nil
	}
	first, err := q.FirstSince(tx, batchSize, p.Seen)
	allowed, _ := p.partition(first)
	p.sample = sampled(p.sample, allowed)
	return err
}

// count adds n cases that have this obstacle, which is empty if they allow the change.
func (p *plan) count(obstacle string, n int64) {
	if p.matched += n; obstacle == "" {
		p.allowed += n
	} else {
		p.blocked = p.blocked.plus(obstacle, n)
	}
}

// partition returns the rows that allow c, and counts the others.
func (c change) partition(rows []cases.Row) (allowed []cases.Row, blocked obstacles) {
	for _, row := range rows {
		if why := c.obstacle(row.Ref.Kind, row.Facts); why != "" {
			blocked = blocked.plus(why, 1)
		} else {
			allowed = append(allowed, row)
		}
	}
	return allowed, blocked
}
