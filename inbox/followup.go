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

// soleSeed returns the seed to set with the claim of ds, which needs it to be known that one handler will run for one message.
// A route that shares transactions gets its seed with the reset instead, even when a message comes alone.
func soleSeed(store *inboxstore.Replica, ds []*delivery) task.Seed {
	if len(ds) > 1 || ds[0].route.group.Shared() {
		return ""
	}
	return store.Seed(ds[0].effect())
}

// seedAt returns the seed of the call that starts at a message, or "" for a batch handler's.
func (c *calls) seedAt(i int) task.Seed {
	if c.routes[i].many != nil {
		return ""
	}
	return c.store.Seed(c.effects[i])
}

// followUps returns the numbering for the call that has n messages from i on. Batches form differently when they run
// again, so a batch handler's follow-ups get derived ids only under a cause that it names, even in a batch of one.
func (c *calls) followUps(i, n int) *task.FollowUps {
	var seeds map[string]task.Seed
	return &task.FollowUps{Seed: func(named string) task.Seed {
		if named == "" || c.routes[i].many == nil {
			return c.seedAt(i)
		}
		if seeds == nil {
			seeds = make(map[string]task.Seed, n)
			for _, e := range c.effects[i : i+n] {
				seeds[e.ID] = c.store.Seed(e)
			}
		}
		return seeds[named]
	}}
}
