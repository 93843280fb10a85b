package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// Surroundings are what runs on a database and how far it has got, which says why a message waits there.
// They are of the same snapshot as the claims, and a position is stored after the claims that it covers.
type surroundings struct {
	relayWorks    bool
	topics        []relayadmin.Topic
	published     []relayadmin.TopicSize
	subscriptions []inboxadmin.Subscription
	progress      []inboxadmin.Progress
	horizons      []inboxadmin.Horizon
	ignored       []inboxadmin.IgnoredRange
	workers       []onceadmin.Status
}

func (s *surroundings) readSurroundings(tx *session.Tx) error {
	return each(tx,
		func(tx *session.Tx) error {
			relays, err := relayadmin.Relays(tx)
			s.relayWorks = len(relays) > 0 && relays[0].State == relayadmin.Active && relays[0].Fault == ""
			return err
		},
		func(tx *session.Tx) (err error) { s.topics, err = relayadmin.Topics(tx, 1); return err },
		func(tx *session.Tx) (err error) { s.published, err = relayadmin.TopicSizes(tx); return err },
		func(tx *session.Tx) (err error) { s.subscriptions, err = inboxadmin.Subscriptions(tx); return err },
		func(tx *session.Tx) (err error) { s.progress, err = inboxadmin.Progresses(tx); return err },
		func(tx *session.Tx) (err error) { s.horizons, err = inboxadmin.Horizons(tx); return err },
		func(tx *session.Tx) (err error) { s.ignored, err = inboxadmin.IgnoredRanges(tx); return err },
		func(tx *session.Tx) (err error) { s.workers, err = onceadmin.Statuses(tx, 1); return err },
	)
}

func (s *surroundings) publishes(topic string) bool {
	return slices.ContainsFunc(s.published, func(t relayadmin.TopicSize) bool { return t.Topic == topic })
}

func (p Location) String() string {
	if p.Offset < 0 {
		return fmt.Sprintf("partition %d", p.Partition)
	}
	return fmt.Sprintf("partition %d offset %d", p.Partition, p.Offset)
}

func (m Sighting) because(reason state.TraceReason, format string, args ...any) Sighting {
	m.Reason, m.Summary = string(reason), fmt.Sprintf(format, args...)
	return m
}

func sightingOf(c Case, place string) Sighting {
	return Sighting{ID: c.ID, Topic: c.Topic, Type: c.Type, Place: place, Name: c.Name, State: c.State, At: &c.Since, Ref: c.Ref}
}

func headlineOf(c Case) string { return state.Kind(c.Kind).Reason(state.Reason(c.Reason)).Headline }

func (s *surroundings) explainUnpublished(m Sighting) Sighting {
	switch {
	case m.State == state.Scheduled:
		return m.because("", "It is published when it falls due.")
	case slices.ContainsFunc(s.topics, func(t relayadmin.Topic) bool { return t.Name == m.Topic && t.Paused }):
		return m.because(state.TracePaused, "It is in the outbox, and its topic is paused.")
	case !s.relayWorks:
		return m.because(state.TraceNoRelay, "It is in the outbox, and no relay is working.")
	}
	return m.because(state.TraceLagging, "It is in the outbox, and the relay has yet to reach it.")
}

func explainHeld(c Case) Sighting {
	m := sightingOf(c, placeRelay)
	switch state.State(c.State) {
	case state.Discarded:
		return m.because("", "A person discarded it before it was published.")
	case state.Published:
		return m.because("", "A person corrected it, and it was published.")
	case state.Refused:
		return m.because("", "%s. It needs a person.", headlineOf(c))
	}
	return m.because("", "The relay holds it. %s.", headlineOf(c))
}

func (s *surroundings) explainParked(c Case, at inboxadmin.Standing) Sighting {
	m := sightingOf(c, placeConsumer)
	if at.Partition >= 0 {
		m.Location = &Location{at.Partition, at.Offset}
	}
	switch state.State(c.State) {
	case state.Dead:
		return m.because("", "%s. It needs a person.", headlineOf(c))
	case state.Applied:
		return m.because("", "It was parked, and then applied.")
	case state.Discarded:
		return m.because("", "It was discarded, and took no effect.")
	case state.Waiting:
		m.WaitsFor = fmt.Sprintf("%s:%s@%s", KindOperation, at.Operation, at.OperationKey)
		m.Summary = "It waits for the result of operation " + at.Operation + "."
	case state.Retrying:
		if m.Summary = "It is the next of its key to run."; c.Attempts > 0 {
			m.Summary = fmt.Sprintf("It is due to run again, after %s.", plural(int64(c.Attempts), "failed attempt"))
		}
	default:
		m.Summary = "It is queued with its key's other messages."
	}
	if at.Head != 0 {
		m.WaitsFor = fmt.Sprintf("%s:%d", KindParked, at.Head)
		if m = m.because(state.TraceBehind, "It is queued behind an earlier message of its key."); at.HeadState == string(state.Dead) {
			m.Summary = "It is queued behind a dead letter of its key, which needs a person."
		}
	}
	if i := slices.IndexFunc(s.subscriptions, func(sub inboxadmin.Subscription) bool { return sub.Consumer == c.Name }); i >= 0 {
		if reason, words := standstill(s.subscriptions[i]); reason != "" {
			if m.Summary += " " + words; m.Reason == "" {
				m.Reason = string(reason)
			}
		}
	}
	return m
}

// standstill says why a consumer handles nothing, if that is so.
func standstill(sub inboxadmin.Subscription) (state.TraceReason, string) {
	switch {
	case sub.Paused:
		return state.TracePaused, "The consumer is paused."
	case !sub.Running:
		return state.TraceStopped, "The consumer is not running."
	}
	return "", ""
}

func (s *surroundings) explainOperation(c Case) Sighting {
	m := sightingOf(c, placeOperation)
	if c.Attempts > 0 {
		m.Summary = plural(int64(c.Attempts), "attempt") + "."
	}
	var worker onceadmin.Status
	if i := slices.IndexFunc(s.workers, func(w onceadmin.Status) bool { return w.Name == c.Name }); i >= 0 {
		worker = s.workers[i]
	}
	waits := c.State == string(state.Received) || c.State == string(state.RetryableFailed)
	switch {
	case c.NeedsPerson:
		return m.because("", "%s. It needs a person.", headlineOf(c))
	case c.Kind == KindConflict:
		return m.because("", "Another input came with its key.")
	case c.Reference != "" && c.State == string(state.Succeeded):
		return m.because("", "The target's reference is %s.", c.Reference)
	case waits && worker.Running == 0:
		return m.because(state.TraceStopped, "No worker of the operation is running.")
	case waits && worker.PausedBy != "":
		return m.because(state.TracePaused, "The operation is paused after calls with an unknown outcome.")
	}
	return m
}

// A passage is what all places together know of a message.
type passage struct {
	id, topic, eventType string
	// at is the message's own time, or nil.
	at *time.Time
	// location is that of its first record, or nil.
	location *Location
	// unpublished means that a relay has it still, or had it until it was discarded.
	unpublished, discarded bool
}

// explainUnseen says why a consumer of its topic has no record of a message.
func (s *surroundings) explainUnseen(sub inboxadmin.Subscription, p passage) Sighting {
	m := Sighting{ID: p.id, Topic: p.topic, Type: p.eventType, Place: placeConsumer, Name: sub.Consumer, State: state.Unseen}
	var (
		progress *inboxadmin.Progress
		offset   int64
	)
	if p.location != nil && p.location.Offset >= 0 {
		if i := slices.IndexFunc(s.progress, func(g inboxadmin.Progress) bool {
			return g.Consumer == sub.Consumer && g.Topic == p.topic && g.Partition == p.location.Partition
		}); i >= 0 {
			progress, offset = &s.progress[i], p.location.Offset
		}
	}
	same := func(consumer, topic, eventType string) bool {
		return consumer == sub.Consumer && topic == p.topic && (eventType == p.eventType || eventType == "*")
	}
	var (
		ahead   = progress != nil && offset >= progress.Next
		passed  = progress != nil && !ahead
		handled = sub.Types == nil || p.eventType == "" || slices.Contains(sub.Types, "") || slices.Contains(sub.Types, p.eventType)
		ignored = passed && slices.ContainsFunc(s.ignored, func(r inboxadmin.IgnoredRange) bool {
			return same(r.Consumer, r.Topic, r.Type) && r.Partition == p.location.Partition && r.From <= offset && offset < r.To
		})
		expired = !ahead && !p.unpublished && p.at != nil && slices.ContainsFunc(s.horizons, func(h inboxadmin.Horizon) bool {
			return same(h.Consumer, h.Topic, h.Type) && !p.at.After(h.Through)
		})
	)
	reason, stands := standstill(sub)
	switch {
	case passed && offset < progress.Floor:
		return m.because(state.TraceBeforeStart, "The consumer began at offset %d, after it.", progress.Floor)
	case ignored:
		return m.because(state.TraceIgnored, "The consumer had no handler for its type when it read it.")
	case expired:
		return m.because(state.TraceExpired, "It is older than what the consumer remembers, so it is not known whether it was applied. It is not parked.")
	case !handled:
		return m.because(state.TraceNoHandler, "The consumer has no handler for its type.")
	case p.discarded:
		return m.because(state.TraceUnpublished, "It was never published.")
	case p.unpublished && reason != "":
		return m.because(state.TraceUnpublished, "It has yet to be published. %s", stands)
	case p.unpublished:
		return m.because(state.TraceUnpublished, "It has yet to be published.")
	case passed && sub.Sharded:
		return m.because(state.TraceNotKnown, "This shard has passed it, and no shard that was searched has it. It may be another's, "+
			"which has yet to read it. A verification of the topic names what no shard took.")
	case passed:
		return m.because(state.TraceNotKnown, "The consumer has passed it, and has no record of this id. Its extractor may give it another, "+
			"or its offsets were moved. A verification of the topic names what is missing.")
	case reason != "" && ahead && offset == progress.Next:
		return m.because(reason, "%s This message is the next in its partition.", stands)
	case reason != "" && ahead:
		return m.because(reason, "%s It has yet to read this message, with %s before it.", stands, plural(offset-progress.Next, "offset"))
	case reason != "":
		return m.because(reason, "%s It has no record of this message.", stands)
	case ahead && progress.Flooded:
		return m.because(state.TraceFault, "Old messages have paused its partition until a person decides; see `postroom list --kind flood`.")
	case sub.Faulty:
		return m.because(state.TraceFault, "The consumer has no record of it, and reports a fault; `postroom status` shows it.")
	case ahead:
		return m.because(state.TraceLagging, "The consumer is running, with %s to finish before it.", plural(offset-progress.Next, "offset"))
	case p.location == nil:
		return m.because(state.TraceNotKnown, "The consumer is running and has no record of it. Its place in Kafka is not known, so it may be yet to come.")
	}
	return m.because(state.TraceNotKnown, "The consumer is running and has no record of it. It has stored no position in that partition, so it may be yet to come.")
}
