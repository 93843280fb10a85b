package admin

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

const (
	// A batch holds its locks until it commits, and consumers wait for those.
	batchSize = 200
	// listSize is how many refs are read at once. Finding a key's cases costs a pass over all of them.
	listSize = 1000 * batchSize

	changedMeanwhile = "it changed while this ran, or a handler was running it"
	// publishing is why the relay's store passes over a held message.
	publishing = "the relay may be publishing it; if it stays held, pause its topic and try again"
)

// A bulkRun carries out a plan, one batch in each transaction.
type bulkRun struct {
	db *session.DB
	change
	// total is how many cases the plan matched.
	total int64
	// out counts only what has committed.
	out Outcome
}

func (a *Admin) newBulkRun(p plan) *bulkRun {
	run := &bulkRun{db: a.db, change: p.change, total: p.matched, out: a.outcome(p.action, p.Intent)}
	run.out.At = p.at
	return run
}

// A batchResult is what one transaction did.
type batchResult struct {
	// records has one for each thing that changed, and changed has those that are cases.
	records []audit.Record
	changed []cases.Row
	skipped obstacles
}

// changeAll goes through q once, so a message that fails again at once is not taken twice.
//
// Removing a key's first message lets the others go, so a change that removes messages goes from the last
// to the first. Wherever it stops, what it has yet to reach is still held.
func (r *bulkRun) changeAll(ctx context.Context, q selection) error {
	for rest := q.Selection; ; {
		var refs []cases.Ref
		err := r.db.Read(ctx, func(tx *session.Tx) (err error) {
			refs, err = rest.Refs(tx, listSize, r.removes())
			return err
		})
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(refs, batchSize) {
			err := r.commit(ctx, len(batch), func(tx *session.Tx) (batchResult, error) { return r.changeBatch(tx, q, batch) })
			if err != nil {
				return err
			}
		}
		if len(refs) < listSize {
			return nil
		}
		if last := refs[len(refs)-1]; r.removes() {
			rest = q.Before(last)
		} else {
			rest = q.After(last)
		}
	}
}

// changeBatch locks the cases that refs name, reads them again, and changes those that q still picks and that
// still allow it. So two people who make one decision at once make it once.
func (r *bulkRun) changeBatch(tx *session.Tx, q selection, refs []cases.Ref) (b batchResult, err error) {
	err = q.kind.Lock(tx, refs, func(locked []cases.Ref) error {
		rows, err := q.Among(locked).FirstSince(tx, len(locked), r.Seen)
		if err != nil {
			return err
		}
		allowed, blocked := r.partition(rows)
		b.skipped = append(obstacles{}.plus(changedMeanwhile, int64(len(refs)-len(rows))), blocked...)
		if len(allowed) == 0 {
			return nil
		}
		notes, err := notesOnWaiters(tx, q.kind, allowed[:min(len(allowed), max(maxListed-int(r.out.Changed), 0))])
		if err != nil {
			return err
		}
		if b.records, err = q.kind.apply(tx, r.change, allowed); err != nil {
			return err
		}
		for _, record := range b.records {
			maps.Copy(record.Detail, notes[record.Ref])
		}
		why := changedMeanwhile
		if q.Kind == state.KindHeld {
			why = publishing
		}
		b.skipped = b.skipped.plus(why, int64(len(allowed)-len(b.records)))
		b.changed = slices.DeleteFunc(allowed, func(row cases.Row) bool {
			ref := row.Ref.String()
			return !slices.ContainsFunc(b.records, func(record audit.Record) bool { return record.Ref == ref })
		})
		return nil
	})
	return b, err
}

// commit runs a batch of so many things in one transaction with its audit entries (Audited), and then counts it.
func (r *bulkRun) commit(ctx context.Context, size int, batch func(*session.Tx) (batchResult, error)) error {
	var (
		b     batchResult
		entry int64
	)
	err := r.db.Write(ctx, func(tx *session.Tx) (err error) {
		if b, err = batch(tx); err == nil {
			entry, err = audit.Add(tx, r.decision(r.action, r.out.Entry), b.records...)
		}
		return err
	})
	if errors.Is(err, ErrUnknownOutcome) {
		r.out.Unknown += int64(len(b.records))
	}
	if err != nil {
		return err
	}
	r.out.Matched += int64(size)
	r.out.Changed += int64(len(b.records))
	r.out.Entry, r.out.Sample = entry, sampled(r.out.Sample, b.changed)
	for _, o := range b.skipped {
		r.out.skip(o.Why, o.Count)
	}
	if r.Progress != nil {
		r.Progress(r.out.Matched, max(r.total, r.out.Matched))
	}
	return nil
}
