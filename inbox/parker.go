package inbox

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// A parker stores messages that cannot be applied now, and reports their outcomes.
type parker struct {
	store           *inboxstore.Replica
	reporter        *reporter
	dispatcher      *dispatcher
	leftBehind      *leftBehind
	held            *heldKeys
	due             dueSignal
	deadLettersHold bool
}

// park parks new messages of one topic, but for those that turn out to have nothing in their way.
func (p *parker) park(j *job, ds []*delivery) error {
	if len(ds) == 0 {
		return nil
	}
	outcomes, err := p.storeNew(j, ds)
	if err != nil {
		// A timeout that cannot be recorded may have been this same outage, so it is not counted.
		for _, d := range ds {
			if d.parking.Ran() && d.parking.Code == decide.CodeTimeout && retry.SQL(err).Class != retry.ClassContention {
				d.parking = nil
			}
		}
		return err
	}
	for i, d := range ds {
		switch o := outcomes[i]; o.Kind {
		case inboxstore.OutcomeDuplicate:
			p.reporter.settled(j, d, Duplicate, nil)
		case inboxstore.OutcomeFree, inboxstore.OutcomeAllowed:
			d.obstructed, d.allowed = false, o.Kind == inboxstore.OutcomeAllowed
			p.held.set(d.entry.Key, false)
		case inboxstore.OutcomeFlood:
			err = p.floodFault(d.Topic, d.Partition)
		case inboxstore.OutcomeParked, inboxstore.OutcomeDead:
			parking := (*decide.Parking)(o.Parking)
			result := Result(parking.State())
			rerun := result == Dead && d.derived() && parking.Reason == state.DeadConflict
			p.held.set(d.entry.Key, result != Dead || p.deadLettersHold && !rerun)
			p.countFailure(d, parking)
			if parking != nil && result != Dead {
				p.due.wakeAfter(parking.Wait)
			}
			p.reporter.settled(j, d, result, parking)
		case inboxstore.OutcomeLater:
		}
	}
	return err
}

// countFailure tells the breaker of a message that was parked after its first run. One that could not
// be read, like one that never ran, says nothing about its handler.
func (p *parker) countFailure(d *delivery, parking *decide.Parking) {
	if parking != nil && (parking.Attempted || parking.Stalled) && parking.Reason != state.DeadUndecodable {
		p.dispatcher.failed(d, parking.Stalled)
	}
}

// entry keeps a message with this replica for as long as a run of it lives here.
func (p *parker) entry(d *delivery) inboxstore.Entry {
	e := d.storeEntry()
	e.Keep = p.leftBehind.has(d.ID)
	return e
}

func (p *parker) storeNew(j *job, ds []*delivery) ([]inboxstore.Outcome, error) {
	if err := completeClaims(j.stop, p.store, ds); err != nil {
		return nil, err
	}
	entries := make([]inboxstore.Entry, len(ds))
	for i, d := range ds {
		entries[i] = p.entry(d)
	}
	return p.store.Park(j.work, j.replay, entries)
}

func (p *parker) floodFault(topic string, partition int) *fault {
	where := fmt.Sprintf("topic %s, partition %d", topic, partition)
	return &fault{
		part:  "old messages on " + where,
		text:  where + " " + state.Flooded,
		lasts: func(ctx context.Context) (bool, error) { return p.store.Flooded(ctx, topic, partition) },
	}
}

// repark records the parkings of messages that were already parked, unless a person has changed them meanwhile.
// The first is leased. Any others shared a transaction with it that leaked, and are not charged an attempt.
func (p *parker) repark(j *job, ds ...*delivery) error {
	all := make([]inboxstore.Reparked, len(ds))
	for i, d := range ds {
		d.parking.Attempted = d.parking.Attempted && i == 0
		all[i] = inboxstore.Reparked{Row: d.row, Entry: p.entry(d), Conflict: d.conflict}
	}
	changed, err := p.store.Repark(j.work, all[0], all[1:]...)
	for _, d := range ds {
		if slices.Contains(changed, d.row.ID) {
			if neverRan(d.row) {
				p.countFailure(d, d.parking)
			} else if d.parking.Stalled {
				p.dispatcher.stillStalled(d)
			}
			p.due.wakeAfter(d.parking.Wait)
			p.reporter.settled(j, d, Result(d.parking.State()), d.parking)
		}
	}
	return err
}

// heldKeys are the keys that a parked message held when this process last looked. They only save a claim that
// would be rolled back: the database decides.
type heldKeys struct {
	mu   sync.RWMutex
	keys map[schedule.KeyID]struct{}
}

// At maxHeldKeys all are forgotten.
const maxHeldKeys = 50_000

func (h *heldKeys) has(key schedule.KeyID) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	_, ok := h.keys[key]
	return ok
}

func (h *heldKeys) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keys = nil
}

func (h *heldKeys) set(key schedule.KeyID, held bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !held {
		delete(h.keys, key)
		return
	}
	if h.keys == nil || len(h.keys) >= maxHeldKeys {
		h.keys = map[schedule.KeyID]struct{}{}
	}
	h.keys[key] = struct{}{}
}
