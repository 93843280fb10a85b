package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
)

const (
	// A batch holds its locks until it commits, and consumers wait for those.
	batchSize = 200
	// listSize is how many refs are read at once. Finding a key's cases costs a pass over all of them.
	listSize  = 100 * batchSize
	overtaken = "it changed while this ran, or a handler was running it"
	// publishing is why the relay's store passes over a held message.
	publishing = "the relay may be publishing it; if it stays held, pause its topic and try again"
)

// write calls fn in a transaction, again if it lost a race for locks. So fn must leave its results
// where the next call overwrites them. Unless the error is [ErrUnknownOutcome], nothing was committed.
func (a *Admin) write(ctx context.Context, fn func(*session) error) error {
	pause := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for try := 1; ; try++ {
		committing := false
		err := a.checked(ctx, changing, func(s *session) error {
			if err := fn(s); err != nil {
				return err
			}
			committing = ctx.Err() == nil
			return ctx.Err()
		})
		switch state := sqlstate.Of(err); {
		case err != nil && committing && !rolledBack(state):
			return fmt.Errorf("%w (%w); the audit log has it if it was", ErrUnknownOutcome, err)
		case state == "55P03" && try >= 3:
			return fmt.Errorf("%w (a running handler or an open transaction holds the row; try again)", err)
		case state != "40P01" && state != "40001" && state != "55P03", try == 5, !pause.Sleep(ctx):
			return err
		}
	}
}

// rolledBack reports whether a commit that failed with this SQLSTATE is known not to have taken effect.
// A server that is shutting down or out of resources can fail after the commit's record is written.
func rolledBack(state string) bool {
	return state != "40003" && slices.ContainsFunc([]string{"22", "23", "25", "40", "42", "55", "P0"}, func(class string) bool {
		return strings.HasPrefix(state, class)
	})
}

// lastFirst reports whether the request takes a key's messages from the last to the first. Removing the first
// lets the others go, so it goes last: wherever the change stops, what it has yet to reach is still held.
func (r request) lastFirst() bool { return r.action == Discard || r.action == actionErase }

// changeAll goes through q once, so a message that fails again at once is not taken twice.
func (a *Admin) changeAll(ctx context.Context, q *selection, b bulk, total int64, out *Outcome) error {
	for rest := q; ; {
		var refs []ref
		err := a.checked(ctx, snapshot, func(s *session) (err error) {
			refs, err = rest.refs(s, listSize, b.lastFirst())
			return err
		})
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(refs, batchSize) {
			if err := a.commitBatch(ctx, q, b, batch, out); err != nil {
				return err
			}
			if b.Progress != nil {
				b.Progress(out.Matched, max(total, out.Matched))
			}
		}
		if len(refs) < listSize {
			return nil
		}
		if last := refs[len(refs)-1]; b.lastFirst() {
			rest = q.before(last)
		} else {
			rest = q.after(last)
		}
	}
}

// commitBatch changes the cases that refs name, and adds to out only what has committed.
func (a *Admin) commitBatch(ctx context.Context, q *selection, b bulk, refs []ref, out *Outcome) error {
	var batch Outcome
	err := a.write(ctx, func(s *session) error {
		batch, s.seen = Outcome{Entry: out.Entry}, b.Seen
		return q.withLocks(s, refs, b.Seen, func(locked []caseRow) error {
			batch.skip(overtaken, int64(len(refs)-len(locked)))
			return b.changeBatch(s, b.sift(q, locked, &batch), &batch)
		})
	})
	if err != nil {
		out.doubt(err, batch.Changed)
		return err
	}
	out.Matched, out.Changed, out.Entry = out.Matched+int64(len(refs)), out.Changed+batch.Changed, batch.Entry
	out.sample(batch.Sample...)
	for _, o := range batch.Skipped {
		out.skip(o.Why, o.Count)
	}
	return nil
}

func (b bulk) changeBatch(s *session, cases []Case, batch *Outcome) error {
	if len(cases) == 0 {
		return nil
	}
	records, err := b.apply(s, cases)
	if err != nil {
		return err
	}
	why := overtaken
	if cases[0].Kind == KindHeld {
		why = publishing
	}
	batch.Changed = int64(len(records))
	batch.skip(why, int64(len(cases)-len(records)))
	batch.sample(slices.DeleteFunc(cases, func(c Case) bool {
		return !slices.ContainsFunc(records, func(r record) bool { return r.ref == c.Ref })
	})...)
	batch.Entry, err = audit(s, b.action, b.Intent, batch.Entry, records...)
	return err
}

// withLocks takes the locks that the cases' store asks for, and calls fn with those that q still picks.
// So two people who make one decision at once make it once.
func (q *selection) withLocks(s *session, refs []ref, seen time.Time, fn func([]caseRow) error) error {
	only := &selection{table: q.table}
	only.byRefs(refs)

	var (
		lanes pq.StringArray
		rows  []caseRow
		err   error
	)
	switch q.table {
	case parkedTable:
		lanes, err = all[string](s, `SELECT l.lane::text FROM (SELECT DISTINCT c.lane, c.consumer, c.topic`+only.sql()+` ORDER BY 1) l,
    LATERAL postroom.inbox_lock(l.lane, l.consumer, l.topic)`, only.args...)
		if err == nil {
			// A retry changes its own row without the lane, so only the row's lock keeps it as it is read.
			refs, err = s.lockParked(refs)
		}
	case formerlyHeldTable: // allows nothing
	case conflictTable:
		err = s.exec(`SELECT FROM postroom.operation WHERE (name, key) IN (SELECT c.name, c.key`+only.sql()+`) ORDER BY name, key FOR NO KEY UPDATE`, only.args...)
	default:
		err = s.exec(`SELECT`+only.sql()+` ORDER BY `+q.order()+` FOR NO KEY UPDATE`, only.args...)
	}
	if err == nil && len(refs) > 0 {
		rows, err = q.among(refs).rows(s, len(refs), seen)
	}
	if err == nil {
		err = fn(rows)
	}
	if err == nil && len(lanes) > 0 {
		err = s.exec(`SELECT postroom.inbox_advance(lane) FROM unnest($1::uuid[]) lane`, lanes)
	}
	return err
}

// lockParked returns the refs without those that a handler is running.
func (s *session) lockParked(refs []ref) ([]ref, error) {
	ids := make([]int64, len(refs))
	for i, r := range refs {
		ids[i] = r.number(0)
	}
	busy, err := s.inbox().LockOpen(s.ctx, s.tx, ids...)
	return slices.DeleteFunc(slices.Clone(refs), func(r ref) bool { return slices.Contains(busy, r.number(0)) }), err
}
