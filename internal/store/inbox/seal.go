package inboxstore

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
)

// The seal keeps a handler from committing a claim early. The transaction holds a cursor WITH HOLD whose query raises
// an error, and COMMIT runs such a cursor. The inbox closes it after the handler returns. If the cursor is gone by
// then, the handler ended the transaction. Unlike a deferred trigger this costs nothing per row, and SET CONSTRAINTS
// does not set it off. Sealing opens a second cursor, which holds the connection's role and settings. The inbox runs it
// to put them back. A shared commit opens a third, and moves it by one row between two handlers, which resets the role
// and all settings.
//
// docs/architecture-inbox.md counts the round trips. To save them, statements here have their arguments in their text.
// Those are numbers, hexadecimal digits and names, and never a key or a payload.

// A HandlerTx is a transaction for handlers. It is sealed, so it cannot commit until the inbox has taken it back.
// [Replica.BeginClaimed] and [Replica.BeginParked] return one.
type HandlerTx struct {
	pgtx.Tx
	// Seed, unless empty, was set for the follow-ups that the one handler enqueues from SQL.
	Seed    task.Seed
	replica *Replica
	// idle is how long the transaction may wait for its client before the server ends it.
	idle    time.Duration
	cursors pgtx.Cursors
	// single is whether it has claimed just one message.
	single bool
	// taken is when its connection left the pool.
	taken time.Time
}

// begin starts a transaction and calls seal, whose statement must seal it. After an error it has rolled back.
func (r *Replica) begin(ctx context.Context, handlers time.Duration, seal func(*HandlerTx) error) (*HandlerTx, error) {
	for begin := r.db.BeginFolded; ; begin = r.db.Begin { // unfolded, the pool passes over any other dead connection
		inner, err := begin(ctx)
		if err != nil {
			r.db.DropReadOnly(ctx, err)
			return nil, err
		}
		tx := r.newHandlerTx(inner, handlers, time.Now())
		if err = seal(tx); err == nil {
			return tx, nil
		}
		_ = tx.Rollback() // if it fails, the connection is dropped, which rolls back too
		r.db.DropReadOnly(ctx, err)
		if _, cut := errors.AsType[*net.OpError](err); !tx.Folded() || !cut && !errors.Is(err, driver.ErrBadConn) {
			return nil, err
		}
	}
}

func (r *Replica) newHandlerTx(tx pgtx.Tx, handlers time.Duration, taken time.Time) *HandlerTx {
	return &HandlerTx{Tx: tx, replica: r, idle: r.idleFor(handlers), taken: taken}
}

func (r *Replica) idleFor(handlers time.Duration) time.Duration { return handlers + r.cfg.Timeout }

// Fit is [pgtx.Fit].
func (t *HandlerTx) Fit(ctx context.Context, texts ...*string) error {
	return pgtx.Fit(ctx, t.Tx, &t.replica.store.encoding, texts...)
}

func idleMillis(d time.Duration) int64 { return min(max(d.Milliseconds(), 1), 1<<31-1) }

const openResetSQL = `SELECT postroom.inbox_open_reset`

// OpenReset prepares [HandlerTx.Reset], which must come between two handlers that share the transaction.
// It sets the first handler's seed.
func (t *HandlerTx) OpenReset(ctx context.Context, seed task.Seed) error {
	t.cursors.Shared = true
	_, err := t.ExecContext(ctx, fmt.Sprintf("%s(%d)%s", t.replica.store.sql(openResetSQL), idleMillis(t.idle), setSeedSQL(seed)))
	return err
}

// Reset is [pgtx.Reset], and sets the next handler's seed.
func (t *HandlerTx) Reset(ctx context.Context, seed task.Seed) error {
	return pgtx.Reset(ctx, t.Tx, setSeedSQL(seed))
}

func setSeedSQL(seed task.Seed) string { return pgtx.ThenSet(task.SeedSetting, string(seed)) }

const unsealSQL = `CLOSE postroom_seal`

// SQLSTATEs of unsealing.
const (
	StateEnded   = "34000" // the transaction was ended since it was sealed
	StateAborted = "25P02" // a statement failed
)

// The handlers' time comes off the idle timeout, so that a commit lost in a silent network frees its claims sooner.
func (t *HandlerTx) unsealing() pgtx.Settings {
	settings := pgtx.Bounded(t.replica.cfg.Timeout)
	settings.Also = unsealSQL
	return settings
}

// Unseal only takes the seal off. After a handler has failed, its error shows what state the transaction is in.
func (t *HandlerTx) Unseal(ctx context.Context) error { return t.unsealing().Apply(ctx, t.Tx) }

// TakeBack unseals after handlers that succeeded, for further statements of the inbox. It runs the handlers'
// deferred triggers and undoes their settings, as [pgtx.Cursors.Restore] does.
func (t *HandlerTx) TakeBack(ctx context.Context) error {
	return t.cursors.Restore(ctx, t.Tx, t.unsealing())
}

// TakeBackAndCommit is [HandlerTx.TakeBack] when only the commit follows. A batch unseals in a round trip of its own,
// which shortens the time for which a lost COMMIT would hold its many claims.
func (t *HandlerTx) TakeBackAndCommit(ctx context.Context) error {
	if t.single && t.Folded() {
		return t.CommitAfter(ctx, t.cursors.RestoreSQL()+unsealSQL)
	}
	if _, err := t.ExecContext(ctx, t.cursors.RestoreSQL()+t.unsealing().SQL()); err != nil {
		return err
	}
	return t.Commit(ctx)
}

// Abort frees the claims and locks even if Rollback is about to hang, as it does after a panic inside database/sql.
func (t *HandlerTx) Abort(ctx context.Context) { _, _ = t.ExecContext(ctx, "ROLLBACK AND CHAIN") }
