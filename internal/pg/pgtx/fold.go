package pgtx

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
)

// A Fold sends a transaction's BEGIN with its first query and its COMMIT with a last statement, which saves
// two round trips. Only a connection from package pgio can do that. It is asked through the context,
// which passes through database/sql and whatever wraps a driver.
type Fold struct {
	taken atomic.Bool
	last  atomic.Pointer[string]
}

type foldKey struct{}

// BeginFolded begins a READ COMMITTED transaction. The Fold is nil if the driver made an ordinary one.
// Otherwise a dead connection shows only at the first statement, where database/sql does not try another.
func BeginFolded(ctx context.Context, db Beginner) (*sqlx.Tx, *Fold, error) {
	f := new(Fold)
	tx, err := db.BeginTxx(context.WithValue(ctx, foldKey{}, f), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil || !f.taken.Load() {
		return tx, nil, err
	}
	return tx, f, nil
}

// CommitAfter runs stmt and, if that succeeds, commits. The error may be of either.
//
// The statement goes out from the driver's Commit, because only by then has database/sql closed any
// open rows. Before that, lib/pq could take their end for the statement's answer.
func (f *Fold) CommitAfter(tx *sqlx.Tx, stmt string) error {
	f.last.Store(&stmt)
	return tx.Commit()
}

// TakeFold returns nil unless ctx is that of [BeginFolded]. A driver that gets a Fold must fold.
func TakeFold(ctx context.Context) *Fold {
	f, _ := ctx.Value(foldKey{}).(*Fold)
	if f != nil {
		f.taken.Store(true)
	}
	return f
}

// Last returns the statement of [Fold.CommitAfter], or "".
func (f *Fold) Last() string {
	if last := f.last.Load(); last != nil {
		return *last
	}
	return ""
}
