package inboxstore

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// maxHold is how long transactions pass a connection on. Neither the pool nor a pooler can give it to others meanwhile.
const maxHold = 100 * time.Millisecond

// An Ahead is a message's transaction, which began and claimed in the round trip of another message's commit.
// It must go to [Replica.BeginClaimed] in that message's batch, or else be rolled back.
type Ahead struct {
	Claim Claim
	begun *pgtx.Begun
	taken time.Time
}

// MayClaimAhead reports whether [HandlerTx.CommitAndClaim] may be called.
func (t *HandlerTx) MayClaimAhead() bool {
	return t.single && t.Folded() && t.replica.cfg.Inline && time.Since(t.taken) < maxHold
}

// CommitAndClaim is [HandlerTx.TakeBackAndCommit], and in the same round trip does the work of [Replica.BeginClaimed]
// for one message that is not replayed again. The error is that of the commit. If only the claim failed, both results are nil.
func (t *HandlerTx) CommitAndClaim(ctx context.Context, next Batch, handlers time.Duration) (*Ahead, error) {
	r := t.replica
	begun, err := t.CommitAndBegin(ctx, t.cursors.RestoreSQL()+unsealSQL, r.claimOneStatement(next, r.idleFor(handlers)))
	if begun == nil {
		return nil, err
	}
	return &Ahead{*next.Claims[0], begun, t.taken}, nil
}

// resume is begin for a claim that was made ahead.
func (r *Replica) resume(ctx context.Context, a *Ahead, handlers time.Duration, claimed func(*HandlerTx, string) error) (*HandlerTx, error) {
	inner, err := a.begun.Resume(ctx)
	if err != nil {
		return nil, err
	}
	tx := r.newHandlerTx(inner, handlers, a.taken)
	if err := claimed(tx, a.begun.Answer); err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

// RollBack gives up a claim that was made ahead, or does nothing with nil.
func (r *Replica) RollBack(ctx context.Context, a *Ahead) {
	if a == nil {
		return
	}
	ctx, cancel := r.StepContext(ctx)
	defer cancel()
	if tx, err := a.begun.Resume(ctx); err == nil {
		_ = tx.Rollback() // if it fails, the connection is dropped, which rolls back too
	}
}
