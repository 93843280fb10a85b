package admin

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
)

// A Trace is the one story that several databases and Kafka tell of a message, a key or an operation.
type Trace struct {
	// Summary says in a few sentences how it stands or, if nothing was found, what was searched and what that can mean.
	Summary string `json:"summary"`
	// Journeys has each message with its steps, the oldest first.
	Journeys []Journey `json:"journeys"`
	// Partial means that something could not be searched, or not all of it. Errors and Notes say what.
	Partial bool     `json:"partial"`
	Notes   []string `json:"notes"`
	// Databases has the part of each that answered, and Errors the others.
	Databases []Story         `json:"databases"`
	Errors    []DatabaseError `json:"errors"`
}

// A DatabaseError is why a database gave no answer.
type DatabaseError struct {
	Database string `json:"database"`
	Error    string `json:"error"`
	Err      error  `json:"-"`
}

// Found reports whether anything is known of it.
func (t *Trace) Found() bool {
	return slices.ContainsFunc(t.Databases, func(s Story) bool { return s.Found() })
}

// Redact clears users' content: keys and the text of errors. Journeys, the summary and the notes have none.
func (t *Trace) Redact() {
	for i := range t.Databases {
		t.Databases[i].Redact()
	}
}

// Timeline merges those of the databases, by their own clocks. If several were asked, each name says where it is.
func (t *Trace) Timeline() []Event {
	events, enqueued := []Event{}, map[string]bool{}
	for _, s := range t.Databases {
		for _, e := range s.Timeline {
			switch first := e.What == state.Enqueued; {
			case first && enqueued[e.ID]: // each consumer's database knows that
				continue
			case first:
				enqueued[e.ID] = true
			case e.Place != placeKafka && len(t.Databases)+len(t.Errors) > 1:
				e.Name += " in " + s.Database
			}
			events = append(events, e)
		}
	}
	sortEvents(events)
	return events
}

func sortEvents(events []Event) {
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
}

// A Journey is one message's way from its commit to its effects. One without an ID has the operations that no message asked for.
type Journey struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	Type  string `json:"type"`
	// CausedBy is the id of an earlier message that led to it, or empty.
	CausedBy string `json:"caused_by"`
	// Steps are its commit, its publishing, each consumer, and the operations that it asked for.
	Steps []Sighting `json:"steps"`
}

// A Story is one database's part of a [Trace].
type Story struct {
	Database string `json:"database"`
	// Messages say where each message stands, in each place that knows of it.
	Messages []Sighting `json:"messages"`
	// Cases are the parked and held messages, operations and conflicts, settled ones too.
	Cases []Case `json:"cases"`
	// Timeline has the last 200 events, the oldest first.
	Timeline []Event `json:"timeline"`
	// Unreached names up to 1,000 operations and messages that may belong to the story, and may be another's.
	Unreached []Unreached `json:"unreached"`
	// Notes say what the search may have missed.
	Notes []string `json:"notes"`
}

func newStory(database string) Story {
	return Story{Database: database, Messages: []Sighting{}, Cases: []Case{}, Timeline: []Event{}, Unreached: []Unreached{}, Notes: []string{}}
}

// Found reports whether the database knows anything of it.
func (s *Story) Found() bool {
	return len(s.Messages)+len(s.Cases)+len(s.Timeline)+len(s.Unreached) > 0
}

// Redact clears users' content: keys and the text of errors.
func (s *Story) Redact() { redact(s.Timeline, s.Cases) }

// A Sighting is where a message stands in one place or, among a journey's steps, an operation.
type Sighting struct {
	// ID is the message id or the operation's key.
	ID    string `json:"id"`
	Topic string `json:"topic"`
	Type  string `json:"type"`
	// Place is outbox, relay, kafka, consumer or operation. Name is the topic, the consumer or the operation.
	Place string `json:"place"`
	Name  string `json:"name"`
	// Database is empty for Kafka, and where it is not known.
	Database string `json:"database"`
	// State is that of its case, if it has one. Otherwise it is committed, enqueued, scheduled, published, applied,
	// imported, or unseen for a place that has no record of it.
	State string `json:"state"`
	// Reason, unless empty, is why it is not further on: no_relay, unpublished, paused, stopped, fault, lagging, behind,
	// no_handler, ignored, before_start, expired or not_known.
	Reason string `json:"reason"`
	// Summary says how it stands in words, without users' content.
	Summary string `json:"summary"`
	// At is when it came to that state, or when a scheduled message falls due.
	At  *time.Time `json:"at"`
	Ref string     `json:"ref"`
	// WaitsFor is the ref of the case that must be settled first, or empty.
	WaitsFor string `json:"waits_for"`
	// Location is set where this place knows the message's record.
	Location *Location `json:"location"`
}

// A Location is a record's place in its topic. The offset is negative if Kafka did not say.
type Location struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
}
