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
	taken  atomic.Bool
	ending atomic.Pointer[Ending]
}

// An Ending is what travels with a COMMIT.
type Ending struct {
	// Last runs before it. Next, unless empty, runs in a new transaction after it.
	Last, Next string
	// Answer is set by the driver if Next succeeded. The connection's next folded transaction is then that one.
	Answer *string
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
func (f *Fold) CommitAfter(tx *sqlx.Tx, stmt string) error { return f.commit(tx, &Ending{Last: stmt}) }

// The statements go out from the driver's Commit, because only by then has database/sql closed any
// open rows. Before that, lib/pq could take their end for the answer.
func (f *Fold) commit(tx *sqlx.Tx, e *Ending) error {
	f.ending.Store(e)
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

// Ending is for the driver's Commit. It is empty if that was called directly.
func (f *Fold) Ending() *Ending {
	if e := f.ending.Load(); e != nil {
		return e
	}
	return new(Ending)
}
