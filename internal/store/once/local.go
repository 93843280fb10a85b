package oncestore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
)

// Local is work that commits with its key.
type Local struct {
	Intent
	Isolation       sql.IsolationLevel
	RecordConflicts bool
	// Work gets the row if it has yet to run, and finishes it. Its writes are kept only if the row has succeeded.
	// After an error nothing is stored.
	Work func(pgtx.Tx, *Row) error
}

// This lock on a key, which may have no committed row, only spares a second caller the wait.
// The primary key is what keeps the effect single.
// The statement also sets the idle timeout, unless $2 is 0, and returns what that was before.
const tryKeySQL = `
SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0)), current_setting('idle_in_transaction_session_timeout'),
    CASE WHEN $2::integer > 0 THEN set_config('idle_in_transaction_session_timeout', $2::integer::text, true) ELSE '' END`

// RunLocal finds the row for l, or adds it, and runs the work if that is due. It may return [ErrBusy].
func (d *DB) RunLocal(ctx context.Context, l Local) (found Found, err error) {
	err = pgtx.TransactAt(ctx, d.app, l.Isolation, func(tx pgtx.Tx) error {
		idle, err := d.tryKey(ctx, tx, l.Intent)
		if err != nil {
			return err
		}
		if found, err = d.find(ctx, tx, l.Intent, l.RecordConflicts); found.Row == nil || found.Row.State != state.Received {
			return err
		}
		if err := d.lockFound(ctx, tx, &found); err != nil || found.Row.State != state.Received {
			return err
		}
		before, err := pgtx.TakeSnapshot(ctx, tx, idle)
		if err != nil {
			return err
		}
		return d.runWork(ctx, tx, before, found.Row, l.Work)
	})
	return found, err
}

// tryKey returns [ErrBusy] if another transaction is working on the key. It has the server end tx after the deadline of ctx,
// and returns the idle timeout that the connection had.
func (s *Store) tryKey(ctx context.Context, tx pgtx.Querier, in Intent) (idle string, err error) {
	var (
		boundMillis int64
		locked      bool
	)
	if deadline, ok := ctx.Deadline(); ok {
		boundMillis = min(pgtx.Bounded(time.Until(deadline)).Idle.Milliseconds(), math.MaxInt32)
	}
	err = tx.QueryRow(ctx, tryKeySQL, s.schema.String()+" "+in.Name+" "+in.Key, boundMillis).Scan(&locked, &idle, new(string))
	if err != nil || locked {
		return idle, err
	}
	r, err := s.get(ctx, tx, in.Name, in.Key) // the holder may only be replaying
	if errors.Is(err, ErrNoRecord) || err == nil && !r.State.Final() {
		return "", ErrBusy
	}
	return idle, err
}

// The row is marked as unknown while its work runs. Saving the result replaces the mark,
// so others see it only if the work commits the transaction itself.
const unfinishedSQL = `
UPDATE postroom.operation SET state = 'unknown', cause = 'committed_early', in_doubt = true,
    attention = 'unknown', attention_at = clock_timestamp(), alerted_at = NULL
WHERE name = $1 AND key = $2
RETURNING postroom.operation_seed(name, key, 'succeeded', coalesce(task_created_at, created_at), retention)`

const (
	beginWorkSQL = `SAVEPOINT postroom_work`
	keepWorkSQL  = `RELEASE SAVEPOINT postroom_work`     // which also ends a READ ONLY that the work has set
	undoWorkSQL  = `ROLLBACK TO SAVEPOINT postroom_work` // which also undoes the work's settings
)

func (s *Store) runWork(ctx context.Context, tx pgtx.Tx, before pgtx.Snapshot, r *Row, work func(pgtx.Tx, *Row) error) error {
	if err := tx.QueryRow(ctx, s.sql(unfinishedSQL), r.Name, r.Key).Scan(&r.Seed); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, beginWorkSQL); err != nil {
		return err
	}
	if err := ApplySettings(ctx, tx, r.Baggage); err != nil {
		return err
	}
	err := work(tx, r)
	if err != nil {
		return err
	}
	if r.State != state.Succeeded {
		_, err = tx.ExecContext(ctx, undoWorkSQL)
	} else if _, err = tx.ExecContext(ctx, keepWorkSQL); err == nil {
		err = before.Restore(ctx, tx, pgtx.Bounded(Timeout))
	}
	if err != nil {
		return err
	}
	return s.save(ctx, tx, r)
}
