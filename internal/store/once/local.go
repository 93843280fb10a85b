package oncestore

import (
	"context"
	"database/sql"
	"errors"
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
const tryKeySQL = `SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))`

// RunLocal finds the row for l, or adds it, and runs the work if that is due. It may return [ErrBusy].
func (d *DB) RunLocal(ctx context.Context, l Local) (found Found, err error) {
	err = pgtx.TransactAt(ctx, d.app, l.Isolation, func(tx pgtx.Tx) (err error) {
		if err := d.tryKey(ctx, tx, l.Intent); err != nil {
			return err
		}
		if found, err = d.find(ctx, tx, l.Intent, l.RecordConflicts); found.Row == nil || found.Row.State != state.Received {
			return err
		}
		if err := d.lockFound(ctx, tx, &found); err != nil || found.Row.State != state.Received {
			return err
		}
		session, err := pgtx.Save(ctx, tx)
		if err != nil {
			return err
		}
		return d.runWork(ctx, tx, session, found.Row, l.Work)
	})
	return found, err
}

// tryKey returns [ErrBusy] if another transaction is working on the key.
func (s *Store) tryKey(ctx context.Context, tx pgtx.Querier, in Intent) error {
	if deadline, ok := ctx.Deadline(); ok {
		if err := pgtx.Bounded(time.Until(deadline)).Apply(ctx, tx); err != nil {
			return err
		}
	}
	var locked bool
	if err := tx.QueryRow(ctx, tryKeySQL, s.schema.String()+" "+in.Name+" "+in.Key).Scan(&locked); err != nil || locked {
		return err
	}
	r, err := s.get(ctx, tx, in.Name, in.Key) // the holder may only be replaying
	if errors.Is(err, ErrNoRecord) || err == nil && !r.State.Final() {
		return ErrBusy
	}
	return err
}

// The row is marked as unknown while its work runs. Saving the result replaces the mark,
// so others see it only if the work commits the transaction itself.
const unfinishedSQL = `
UPDATE postroom.operation SET state = 'unknown', cause = 'committed_early', in_doubt = true,
    attention = 'unknown', attention_at = clock_timestamp(), alerted_at = NULL
WHERE name = $1 AND key = $2`

const (
	beginWorkSQL = `SAVEPOINT postroom_work`
	keepWorkSQL  = `RELEASE SAVEPOINT postroom_work`     // which also ends a READ ONLY that the work has set
	undoWorkSQL  = `ROLLBACK TO SAVEPOINT postroom_work` // which also undoes the work's settings
)

func (s *Store) runWork(ctx context.Context, tx pgtx.Tx, session pgtx.Session, r *Row, work func(pgtx.Tx, *Row) error) error {
	if _, err := s.count(ctx, tx, unfinishedSQL, r.Name, r.Key); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, beginWorkSQL); err != nil {
		return err
	}
	err := work(tx, r)
	if err != nil {
		return err
	}
	if r.State != state.Succeeded {
		_, err = tx.ExecContext(ctx, undoWorkSQL)
	} else if _, err = tx.ExecContext(ctx, keepWorkSQL); err == nil {
		err = session.Restore(ctx, tx, pgtx.Bounded(Timeout))
	}
	if err != nil {
		return err
	}
	return s.save(ctx, tx, r)
}
