package inboxstore

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Seal keeps a transaction from committing while handlers have it. [Store.Claim] and [Store.Hold] put it on.
type Seal struct {
	// Idle is how long the transaction may sit idle before the server ends it.
	Idle time.Duration
	// Session is filled in as the transaction is sealed.
	Session pgtx.Session
}

const unsealSQL = `CLOSE postroom_seal`

// SQLSTATEs of unsealing.
const (
	StateEnded   = "34000" // the transaction was ended since it was sealed
	StateAborted = "25P02" // a statement failed
)

// Unseal bounds the rest of tx by timeout, and leaves the handlers' settings in place.
func Unseal(ctx context.Context, tx *sqlx.Tx, timeout time.Duration) error {
	return unsealing(timeout, "").Apply(ctx, tx)
}

// The handlers' time comes off the idle timeout, so that a commit lost in a silent network frees its claims sooner.
func unsealing(timeout time.Duration, first string) pgtx.Settings {
	settings := pgtx.Bounded(timeout)
	settings.Also = first + unsealSQL
	return settings
}

// Lift is [Unseal] after handlers that succeeded. It also runs their deferred triggers and undoes their settings,
// as [pgtx.Session.Restore] does. more says that other statements are to come before the commit.
func (s *Seal) Lift(ctx context.Context, tx *sqlx.Tx, timeout time.Duration, more bool) error {
	if more {
		return s.Session.Restore(ctx, tx, unsealing(timeout, ""))
	}
	return unsealing(timeout, s.Session.RestoreSQL()).Apply(ctx, tx)
}

// Commit is [Seal.Lift] and a commit, in one round trip.
func (s *Seal) Commit(tx *sqlx.Tx, fold *pgtx.Fold) error {
	return fold.CommitAfter(tx, s.Session.RestoreSQL()+unsealSQL)
}
