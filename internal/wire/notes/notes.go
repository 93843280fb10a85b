// Package notes lets the inbox keep state of its own in an event.Message, out of users' sight.
package notes

import "time"

// Notes are what the inbox knows of a message beyond its fields.
type Notes struct {
	// NoData is set by an extractor that found an envelope with nothing in it.
	NoData bool
	// Decoding is nil unless the route has a decoder. Its type is the inbox's.
	Decoding any
	// Since is the message's task.Cause.Since.
	Since time.Time
	// Topic is its topic as Kafka and the database name it, in a message whose own Topic is bare.
	Topic string
	// Correlation and Causation, unless empty, are its follow-ups' ids as the database's encoding can hold them.
	Correlation, Causation string
}

// A Slot is embedded in a message. It adds nothing that is exported.
type Slot struct{ kept Notes }

func (s *Slot) notes() *Notes { return &s.kept }

// Of returns the notes of m.
func Of(m interface{ notes() *Notes }) *Notes { return m.notes() }
