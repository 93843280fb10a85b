package oncestore

import (
	"context"
	"errors"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
)

// A Search says where a worker looks for a row, when the one that has been due for longest waits for a call.
type Search int

// The searches.
const (
	// TakeFirst takes that row.
	TakeFirst Search = iota
	// FindProbe takes one of the rows that a pause holds back.
	FindProbe
	// FindUnheld takes a row that is not held back.
	FindUnheld
	// FindDecided takes a row that no undecided failover holds back.
	FindDecided
	// TakeNothing leaves all rows alone.
	TakeNothing
)

// A Taker is a worker that looks for a row of one operation.
type Taker struct {
	Name string
	// Incarnation is the one that its process has checked. In any other, it gets [history.ErrChanged].
	Incarnation string
	// TimeLimit is how long a round of attempts may last.
	TimeLimit time.Duration
	// Begun is called when the transaction has a connection, before any row is read. If it is called again,
	// the earlier transaction has been rolled back.
	Begun func()
	// Search is given the row that has been due for longest, if that waits for a call.
	Search func(first *Row) Search
	// Take changes the locked row, and reports whether to save it.
	Take func(*Row) (save bool)
}

const lockFirstSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND NOT local ORDER BY next_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED`

// These statements read all of an operation's due rows, which nothing rewrites during a pause or an undecided failover.
const (
	waitsForCall = `state IN ('received', 'retryable_failed') AND attention IS NULL AND NOT reports
    AND NOT in_doubt AND (sent = 0 OR round_attempts = 0)`
	// Of the rows that wait for a call, this finds only those that are at risk, past their deadline or time limit,
	// restarted by a person since the last probe, or new since then and due for a probe.
	lockUnheldSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND NOT local AND (NOT (` + waitsForCall + `)
    OR deadline <= now() OR round_at <= now() - $2::float8 * interval '1 second'
    OR cause IN ('resend', 'reopen') AND changed_at > $3
    OR $4::timestamptz <= now() AND attempts = 0 AND created_at > $3)
ORDER BY next_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED`
	lockDecidedSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND NOT local
    AND (state NOT IN ('received', 'retryable_failed') OR reports OR ` + existedAt + ` > (SELECT since FROM postroom.history WHERE one))
ORDER BY next_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED`
	// Chance picks the probe, so that a run of inputs that the target cannot take does not stand for all.
	lockProbeSQL = selectRow + `WHERE name = $1 AND next_at <= now() AND key = (
    SELECT key FROM postroom.operation WHERE name = $1 AND next_at <= now() AND NOT local AND ` + waitsForCall + `
    ORDER BY sent, random() LIMIT 1)
FOR NO KEY UPDATE SKIP LOCKED`
)

// TakeDue gives t a due row that nobody has locked, if there is one.
func (d *DB) TakeDue(ctx context.Context, t Taker) error {
	if req := (&request{taker: &t}); d.share(ctx, t.Name, req) {
		return req.err
	}
	return d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) error {
		t.Begun()
		r, err := d.lockDue(ctx, tx, t)
		if errors.Is(err, ErrNoRecord) {
			return nil
		}
		if err != nil {
			return err
		}
		return d.take(ctx, tx, r, t.Incarnation, t.Take)
	})
}

func (s *Store) lockDue(ctx context.Context, tx pgtx.Querier, t Taker) (*Row, error) {
	first, err := s.lock(ctx, tx, lockFirstSQL, t.Name)
	if err != nil || !first.Waiting() {
		return first, err
	}
	if err := s.readOutage(ctx, tx, first, getOutageSQL); err != nil {
		return nil, err
	}
	switch t.Search(first) {
	case TakeNothing:
		return nil, ErrNoRecord
	case FindUnheld:
		return s.lock(ctx, tx, lockUnheldSQL, t.Name, t.TimeLimit.Seconds(), nullTime(first.Outage.ProbedAt), nullTime(first.Outage.NewKeyProbeAt))
	case FindDecided:
		return s.lock(ctx, tx, lockDecidedSQL, t.Name)
	case FindProbe:
		if probe, err := s.lock(ctx, tx, lockProbeSQL, t.Name); !errors.Is(err, ErrNoRecord) {
			return probe, err
		}
	}
	return first, nil
}

// TakeKey finds the row for in, or adds it, and gives it to take if a caller has something to do for it.
// If only the lock fails, the row is returned with the error.
func (d *DB) TakeKey(ctx context.Context, in Intent, incarnation string, take func(*Row) (save bool)) (found Found, err error) {
	err = d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) (err error) {
		if found, err = d.find(ctx, tx, in, true); found.Row == nil {
			return err
		}
		if r := found.Row; r.Attention != state.OperationFailed && (!r.Due() || r.State.Final()) {
			return nil
		}
		if err := d.lockFound(ctx, tx, &found); err != nil {
			return err
		}
		return d.take(ctx, tx, found.Row, incarnation, take)
	})
	return found, err
}

// take gives a locked row to decide, with its outage, and saves what that changed.
func (s *Store) take(ctx context.Context, tx pgtx.Querier, r *Row, incarnation string, decide func(*Row) (save bool)) (err error) {
	if incarnation == "" || r.History.Incarnation != incarnation {
		return history.ErrChanged
	}
	if r.Waiting() || r.Reports {
		err = s.readOutage(ctx, tx, r, getOutageSQL)
	}
	// Of all who see that a probe is due, the first to get this lock makes it.
	if err == nil && r.Outage.ProbeDue(r) {
		err = s.readOutage(ctx, tx, r, lockOutageSQL)
	}
	if err != nil || !decide(r) {
		return err
	}
	if r.Probe {
		if err := s.saveOutage(ctx, tx, r.Outage); err != nil {
			return err
		}
	}
	return s.save(ctx, tx, r)
}
