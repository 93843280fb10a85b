package inboxstore

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/task"
)

// A Pass goes from a parked message that has been applied to the one behind it. Neither has run before.
type Pass struct {
	From, To *Parked
	Scope    ScopeID
	// Ahead asks for To's transaction too, with this seed and so much time for its handler.
	Ahead    bool
	Seed     task.Seed
	Handlers time.Duration
}

const (
	passSQL     = `;CALL postroom.inbox_pass('%s',%d,%d,'%s',%d,%d,'%s')`
	takeNextSQL = `SELECT postroom.inbox_take_next(%d,%d,%d,%s) WHERE postroom.inbox_seal_v2(%d,'%s') <> ''`
)

// CommitAndPass does the work of [HandlerTx.TakeBack] and [HandlerTx.Finish], and commits, in one round trip.
// The error may be of any of them. It leases p.To only if that is next and unchanged, which taking it shows.
// The result is for [Replica.ResumeParked], and may be nil.
func (t *HandlerTx) CommitAndPass(ctx context.Context, p Pass) (*Ahead, error) {
	r := t.replica
	last := t.cursors.RestoreSQL() + unsealSQL + fmt.Sprintf(r.store.sql(passSQL),
		p.From.KeyID, p.From.ID, p.Scope.consumer, pack(p.From.MessageID), p.To.ID, r.id, interval(r.cfg.Lease))
	if !p.Ahead || !t.MayClaimAhead() {
		return nil, t.CommitAfter(ctx, last)
	}
	begun, err := t.CommitAndBegin(ctx, last, fmt.Sprintf(r.store.sql(takeNextSQL),
		p.To.ID, r.id, p.Scope.consumer, p.Scope.fence.literal(), idleMillis(r.idleFor(p.Handlers)), p.Seed))
	if begun == nil {
		return nil, err
	}
	ahead := &Ahead{begun: begun, taken: t.taken}
	if begun.Answer != "taken" {
		r.RollBack(ctx, ahead)
		return nil, nil
	}
	return ahead, nil
}

// ResumeParked is [Replica.BeginParked] for a message that [HandlerTx.CommitAndPass] has taken.
func (r *Replica) ResumeParked(ctx context.Context, a *Ahead, seed task.Seed, handlers time.Duration) (*HandlerTx, error) {
	return r.resume(ctx, a, handlers, func(tx *HandlerTx, _ string) error {
		tx.Seed, tx.single = seed, true
		return nil
	})
}
