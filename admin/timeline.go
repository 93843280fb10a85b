package admin

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// An Event is one step in the history of a message or an operation.
type Event struct {
	At time.Time `json:"at"`
	// Place is outbox, relay, kafka, consumer, operation or person. Name is the topic, consumer or operation.
	Place string `json:"place"`
	Name  string `json:"name"`
	// ID is the message id or the operation's key, and Ref its case, if it has one.
	ID  string `json:"id"`
	Ref string `json:"ref"`
	// What is a short code: enqueued, scheduled, published, held, refused, parked, failed, dead, applied,
	// discarded or conflict; an operation's new state, or note; or a person's [Action].
	What string `json:"what"`
	// Summary says it in words, without users' content.
	Summary string `json:"summary"`
	// Attempt counts from 1, and is 0 where there is none.
	Attempt int `json:"attempt"`
	// WaitSeconds is the wait that was chosen before the next attempt.
	WaitSeconds float64 `json:"wait_seconds"`
	// Error is the error or the response.
	Error string `json:"error"`
	// Who is the person or the process, and Why the person's reason.
	Who     string `json:"who"`
	Why     string `json:"why"`
	TraceID string `json:"trace_id"`
}

// The values of [Event.Place] and [Sighting.Place] that this package sets.
const (
	placeOutbox    = "outbox"
	placeRelay     = "relay"
	placeKafka     = "kafka"
	placeConsumer  = "consumer"
	placeOperation = "operation"
)

// timeline returns the last events of these cases and of others. Events of one time keep the order in which
// a message meets them, and others come last.
func timeline(tx *session.Tx, rows []cases.Row, others []cases.Event) ([]Event, error) {
	var events []cases.Event
	for _, kind := range []caseKind{conflicts, floods, gaps, ignored, held, parked, operations} {
		if own := ofKind(rows, codeOf(kind)); len(own) > 0 {
			history, err := kind.history(tx, own)
			if err != nil {
				return nil, err
			}
			events = append(events, history...)
		}
	}
	events = append(events, others...)
	slices.SortStableFunc(events, func(a, b cases.Event) int { return a.At.Compare(b.At) })
	return convert(events[max(0, len(events)-cases.MaxEvents):], func(e cases.Event) Event { return Event(e) }), nil
}

func ofKind(rows []cases.Row, code state.Kind) []cases.Row {
	return slices.DeleteFunc(slices.Clone(rows), func(r cases.Row) bool { return r.Ref.Kind != code })
}
