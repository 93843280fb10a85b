package oncestore

import (
	"cmp"
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
)

// An Update changes one row under its lock.
type Update struct {
	Name, Key string
	// Apply changes the row, and reports whether to save it.
	Apply func(*Row) (save bool)
	// Hook, if set, runs in the same transaction after the row is saved, if the row is due for it.
	Hook func(context.Context, pgtx.Tx, *Row) error
	// Token, if set, names an attempt. Unless that attempt plainly holds the lease, [Row.TokenEvents] counts its events:
	// 0 if its lease never committed, 1 if only the lease did, and more once its outcome is recorded.
	// That settles a commit whose answer was lost.
	Token string
	// Then, if set with a Token, may be given a due row in the same commit, and never in another.
	Then *Taker
}

const tokenEventsSQL = `SELECT count(*) FROM postroom.operation_event WHERE name = $1 AND key = $2 AND token = $3`

// Update runs u, which has no hook, in a transaction of the store's own. If u has a token, others may share that.
func (d *DB) Update(ctx context.Context, u Update) (r *Row, err error) {
	if req := (&request{update: &u, taker: u.Then}); u.Token != "" && d.share(ctx, u.Name, req) {
		return req.row, req.err
	}
	if u.Then != nil {
		u.Then.Begun() // so it forgets any row that it was given
	}
	err = d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) (err error) {
		r, err = d.update(ctx, tx, u)
		return err
	})
	return r, err
}

// UpdateWithHook runs u in a durable transaction on the application's pool.
// What the hook sets reaches neither the commit nor the connection's next user.
func (d *DB) UpdateWithHook(ctx context.Context, u Update, timeout time.Duration) (r *Row, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = pgtx.Transact(ctx, d.app, func(tx pgtx.Tx) error {
		before, err := pgtx.TakeSnapshot(ctx, tx, "")
		if err != nil {
			return err
		}
		settings := pgtx.Settings{Idle: timeout, LockWait: timeout, Durable: true}
		if err := settings.Apply(ctx, tx); err != nil {
			return err
		}
		if r, err = d.update(ctx, tx, u); err != nil {
			return err
		}
		return before.RestoreLast(ctx, tx, settings)
	})
	return r, err
}

// UpdateIn runs u in a caller's transaction. The caller goes on with it, and so gets its settings back after the hook.
// That covers only a [pgtx.Session], since a reset would also clear the custom settings of the caller.
func (s *Store) UpdateIn(ctx context.Context, tx pgtx.Tx, u Update) (*Row, error) {
	if hook := u.Hook; hook != nil {
		u.Hook = func(ctx context.Context, tx pgtx.Tx, r *Row) error {
			session, err := pgtx.Save(ctx, tx)
			if err != nil {
				return err
			}
			undo, err := undoSettingsSQL(ctx, tx, r.Baggage)
			if err != nil {
				return err
			}
			return cmp.Or(hook(ctx, tx, r), session.RestoreLocal(ctx, tx, pgtx.ThenSet(task.SeedSetting, r.outerSeed)+undo))
		}
	}
	return s.update(ctx, tx, u)
}

func (s *Store) update(ctx context.Context, tx pgtx.Tx, u Update) (*Row, error) {
	r, err := s.lock(ctx, tx, lockSQL, u.Name, u.Key)
	if err == nil && u.Token != "" && !r.plainlyLeasedTo(u.Token) {
		err = tx.QueryRow(ctx, s.sql(tokenEventsSQL), u.Name, u.Key, u.Token).Scan(&r.TokenEvents)
	}
	if err != nil || !u.Apply(r) {
		return r, err
	}
	// In a database that is not adopted, the hook of a new result stays due.
	runHook := u.Hook != nil && (r.History.Adopted || !r.JustFinished()) && r.takeHook()
	if err := s.save(ctx, tx, r); err != nil || !runHook {
		return r, err
	}
	return r, u.Hook(ctx, tx, r)
}
