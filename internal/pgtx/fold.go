package pgtx

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
)

// A folded transaction sends BEGIN with its first statement and COMMIT with its last, which saves two
// round trips. Only a connection from package pgio can do that. It is asked through contexts, which pass
// through database/sql and whatever wraps a driver.
type (
	foldKey struct{}
	lastKey struct{}
)

// BeginFolded begins a READ COMMITTED transaction, and reports whether it is folded. If so, a dead
// connection shows only at the first statement, where database/sql does not try another.
func BeginFolded(ctx context.Context, db Beginner) (tx *sqlx.Tx, folded bool, err error) {
	taken := new(atomic.Bool)
	tx, err = db.BeginTxx(context.WithValue(ctx, foldKey{}, taken), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	return tx, taken.Load(), err
}

// TakeFold reports whether ctx is that of [BeginFolded]. The driver that gets true must fold.
func TakeFold(ctx context.Context) bool {
	taken, ok := ctx.Value(foldKey{}).(*atomic.Bool)
	if ok {
		taken.Store(true)
	}
	return ok
}

// CommitAfter runs stmt and, if that succeeds, commits. The error may be of either.
func CommitAfter(ctx context.Context, tx *sqlx.Tx, stmt string) error {
	committed := new(atomic.Bool)
	if _, err := tx.ExecContext(context.WithValue(ctx, lastKey{}, committed), stmt); err != nil {
		return err
	}
	// This also gives the connection back. It fails if ctx has just ended, which undoes no commit.
	if err := tx.Commit(); err != nil && !committed.Load() {
		return err
	}
	return nil
}

// Last returns nil unless ctx is that of [CommitAfter]. A driver that commits with the statement sets the result.
func Last(ctx context.Context) (committed *atomic.Bool) {
	committed, _ = ctx.Value(lastKey{}).(*atomic.Bool)
	return committed
}
