package inbox

import (
	"context"
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A worker that is about to commit one message takes its next turn early, if a message is waiting for it.
// That message's claim then travels with the COMMIT, which saves a round trip.

// maxFollowing is how long a follower waits for that commit, before it goes back to the scheduler.
const maxFollowing = 500 * time.Millisecond

// A follower is the turn that a worker takes after its present one. The dispatcher's lock guards it.
type follower struct {
	*turn
	since time.Time
}

// maxDecodeWait is how long a commit waits for its follower to be decoded, which the claim needs.
const maxDecodeWait = time.Millisecond

// commit commits the transaction of j's turn, and claims the worker's next message with that if it can.
func (r *runner) commit(ctx context.Context, j *job, tx *inboxstore.HandlerTx) (err error) {
	var next *earlyClaim
	if j.turn.mayBeFollowed && tx.MayClaimAhead() {
		r.dispatcher.follow(j.turn, func(f *turn) { next = r.earlyClaimOf(f) })
	}
	if next != nil && next.complete(r.store) {
		j.turn.claimedNext, err = tx.CommitAndClaim(ctx, next.Batch, next.handlers)
	} else {
		err = tx.TakeBackAndCommit(ctx)
	}
	if err != nil { // the worker is needed for this turn after all
		r.dispatcher.change(func(*scheduler) { r.dispatcher.dropFollower(j.turn) })
	}
	return err
}

// An earlyClaim is a copy of a follower's claim, since the message may pass to another worker at any time.
type earlyClaim struct {
	inboxstore.Batch
	// handlers is the time that its transaction needs for the handler.
	handlers time.Duration
	decoding *decoding
}

// earlyClaimOf returns nil if anything but decoding must come before the claim of t's message.
func (r *runner) earlyClaimOf(t *turn) *earlyClaim {
	d := t.Messages[0]
	if !t.isPlain() || d.parking != nil || d.obstructed || d.entry.Alone {
		return nil
	}
	claim, known := d.claim, false
	if claim.Scope, known = r.store.KnownScopeID(d.Topic, d.Type); !known {
		return nil
	}
	decodeEarly(d.partition.job.stop, t.Messages)
	return &earlyClaim{inboxstore.Batch{Claims: []*inboxstore.Claim{&claim}, Replay: d.partition.job.replay, Seed: soleSeed(r.store, t.Messages)},
		handlersTime(d.route.Timeout), d.decoding}
}

// complete adds the decoded content to the claim, and reports whether that could be done in time.
func (e *earlyClaim) complete(store *inboxstore.Replica) bool {
	claim := e.Claims[0]
	if e.decoding != nil {
		select {
		case <-e.decoding.tried:
		case <-time.After(maxDecodeWait):
			return false
		}
		secret := store.KnownSecret()
		if secret == nil {
			return false
		}
		*claim = e.decoding.complete(*claim, secret)
	}
	return claim.Fingerprint.Content() != inboxstore.Undecoded
}

// isPlain reports whether a partition's turn is one transaction for one message, without marks for crashes around it.
func (t *turn) isPlain() bool {
	d := t.Messages[0]
	j := &d.partition.job
	return len(t.Messages) == 1 && !d.entry.Group.Shared() && !j.replay.Again && (j.watch == nil || j.watch.left.Load() <= 0)
}

// takeAhead returns the transaction in which t's message was claimed, or nil. The caller must use it or roll it back.
func (t *turn) takeAhead() (ahead *inboxstore.Ahead) {
	ahead, t.ahead = t.ahead, nil
	return ahead
}

// follow gives t a follower, if there is one, and shows it to look under the lock.
func (x *dispatcher) follow(t *turn, look func(*turn)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	if next := x.scheduler.Follow(t.Turn, now); next != nil {
		f, first := follower{&turn{Turn: next}, now}, next.Messages[0]
		x.followers[t], first.turn = f, f.turn
		first.partition.running.Add(1)
		look(f.turn)
	}
}

// takeFollower returns t's follower, or nil. It needs the lock, and one of the two must be finished under it.
func (x *dispatcher) takeFollower(t *turn) *turn {
	f, found := x.followers[t]
	if found {
		delete(x.followers, t)
		x.scheduler.Unfollow(t.Turn)
	}
	return f.turn
}

// dropFollower gives t's follower, if it has one, back to the scheduler. It needs the lock.
func (x *dispatcher) dropFollower(t *turn) {
	if f := x.takeFollower(t); f != nil {
		p := f.Messages[0].partition
		x.scheduler.Finish(f.Turn, time.Now())
		p.running.Done()
	}
}

// dropLateFollowers needs the lock.
//
// Invariant NoStall: a commit that hangs keeps no other key waiting.
func (x *dispatcher) dropLateFollowers(now time.Time) {
	for t, f := range x.followers {
		if now.Sub(f.since) >= maxFollowing {
			x.dropFollower(t)
		}
	}
}
