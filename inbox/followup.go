package inbox

import (
	"cmp"

	"github.com/postroom/postroom/internal/run/task"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
)

// effect has the record's own digest even after a correction, which a person may word differently after a restore.
func (d *delivery) effect() inboxstore.Effect {
	e := inboxstore.Effect{ID: d.ID, Topic: d.Topic, Time: d.Time, Digest: d.claim.Digest, Fingerprint: d.claim.Fingerprint, Again: d.again}
	if d.row != nil {
		e.Digest, e.Again = cmp.Or(d.row.Corrected, e.Digest), d.row.Again
	}
	return e
}

// derived reports whether the message is a follow-up whose id was derived from its cause.
func (d *delivery) derived() bool { return d.raw.Header(wire.Derived) != "" }

// followUpsOf returns the numbering for one call of a handler. Batches form differently when they run again,
// so a batch handler's follow-ups get derived ids only under a cause that it names, even in a batch of one.
func followUpsOf(store *inboxstore.Replica, effects []inboxstore.Effect, batch bool) *task.FollowUps {
	if !batch {
		return &task.FollowUps{Seed: func(string) task.Seed { return store.Seed(effects[0]) }}
	}
	var seeds map[string]task.Seed
	return &task.FollowUps{Seed: func(named string) task.Seed {
		if seeds == nil && named != "" {
			seeds = make(map[string]task.Seed, len(effects))
			for _, e := range effects {
				seeds[e.ID] = store.Seed(e)
			}
		}
		return seeds[named]
	}}
}
