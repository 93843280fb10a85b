package inbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// park parks ds, but for those that turn out to have nothing in their way.
func (in *Inbox) park(j *job, ds []*delivery) error {
	if len(ds) == 0 {
		return nil
	}
	breaker, ran := in.breaker(ds[0].Topic), func(d *delivery) bool {
		return d.setback != nil && (d.setback.Attempted || d.setback.Operation != "")
	}
	if !slices.ContainsFunc(ds, ran) {
		if err := in.pass(j, breaker); err != nil {
			return err
		}
	}
	outcomes, err := in.storeParked(j, ds)
	if err != nil {
		// A timeout that cannot be recorded may have been this same outage, so it is not counted.
		for _, d := range ds {
			if ran(d) && d.setback.Code == codeTimeout && retry.SQL(err).Class != retry.ClassContention {
				d.setback = nil
			}
		}
		return err
	}
	for i, d := range ds {
		switch o := outcomes[i]; o.Kind {
		case inboxstore.OutcomeDuplicate:
			in.settled(j, d, Duplicate, nil)
		case inboxstore.OutcomeFree, inboxstore.OutcomeAllowed:
			d.doubtful, d.allowed = false, o.Kind == inboxstore.OutcomeAllowed
			in.held.set(d.claim.Lane, false)
		case inboxstore.OutcomeFlood:
			err = in.flooded(d)
		case inboxstore.OutcomeParked, inboxstore.OutcomeDead:
			b := storedSetback(d, o)
			result := resultOf(b)
			in.held.set(d.claim.Lane, result != Dead || !in.cfg.GoOnPastDeadLetters)
			if result != Waiting && o.Reason != inboxstore.ReasonTooOld && (b == nil || result != Queued) {
				breaker.failed(d.claim.Lane)
			}
			if b != nil && result != Dead {
				in.wakeAfter(b.Wait)
			}
			in.settled(j, d, result, b)
		}
	}
	return err
}

// storedSetback is d's setback, with the reason that the database may have found instead.
func storedSetback(d *delivery, o inboxstore.Outcome) *inboxstore.Setback {
	if o.Reason == "" || d.setback != nil && d.setback.Reason == o.Reason {
		return d.setback
	}
	return &inboxstore.Setback{Reason: o.Reason, Error: string(o.Reason), Attempted: d.setback != nil && d.setback.Attempted}
}

func (in *Inbox) storeParked(j *job, ds []*delivery) ([]inboxstore.Outcome, error) {
	consumer, err := in.resolve(j.stop, ds)
	if err != nil {
		return nil, err
	}
	entries := make([]inboxstore.Entry, len(ds))
	for i, d := range ds {
		entries[i] = inboxstore.Entry{
			Claim: d.claim, Topic: d.Topic, Timestamp: d.raw.Timestamp, Type: d.Type,
			Key: d.raw.Key, Payload: d.raw.Payload, TraceID: d.raw.traceID(), Setback: d.setback,
		}
		for _, h := range d.raw.Headers {
			entries[i].Headers = append(entries[i].Headers, inboxstore.Header{Name: []byte(h.Name), Value: h.Value})
		}
	}
	// Invariant NoStall: parks that wait for locks may have all the places, so this one waits only so long.
	patience, cancel := context.WithTimeout(j.work, time.Second)
	defer cancel()
	if take(patience, in.gate.parks) {
		defer func() { <-in.gate.parks }()
	}
	return ask(j.work, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Outcome, error) {
		outcomes, err := in.store.Park(ctx, tx, in.rules(consumer), j.replay, entries)
		if err == nil && len(outcomes) != len(ds) {
			err = fmt.Errorf("park: %d answers for %d messages", len(outcomes), len(ds))
		}
		for i := 0; err == nil && i < len(ds); i++ {
			if outcomes[i].Kind == inboxstore.OutcomeDead {
				err = in.copyDeadLetter(ctx, tx, ds[i], storedSetback(ds[i], outcomes[i]))
			}
		}
		return outcomes, err
	})
}

func (in *Inbox) rules(consumer int32) inboxstore.Rules {
	return inboxstore.Rules{Consumer: consumer, Owner: in.cfg.Owner, Hold: !in.cfg.GoOnPastDeadLetters,
		Conflicts: !in.cfg.IgnoreConflicts, Flood: in.cfg.TooOldLimit}
}

func (in *Inbox) flooded(d *delivery) *holdup {
	topic, partition := d.Topic, d.Partition
	where := fmt.Sprintf("topic %s, partition %d", topic, partition)
	return &holdup{
		kind: "old messages on " + where,
		text: where + " is paused: its messages are older than what the inbox remembers, so a person must choose to skip or apply them",
		lasts: func(ctx context.Context, tx *sqlx.Tx) (bool, error) {
			return in.store.Flooded(ctx, tx, in.name, topic, partition)
		},
	}
}
