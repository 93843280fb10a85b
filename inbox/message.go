package inbox

import (
	"fmt"
	"strings"
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// ErrUndecodable, anywhere in the chain of a handler's error, makes the message a dead letter
// with the reason "undecodable". It can be redriven once a handler understands it.
var ErrUndecodable = outbox.ErrUndecodable

// A Message is a record, with what its [Extractor] found in it.
type Message struct {
	Record
	// ID is what the consumer deduplicates by. One that is not up to 255 bytes of plain text
	// is replaced by its start and a hash of the whole. So is such a Type.
	ID string
	// Type is empty for a message that has none.
	Type string
	// Version is that of Type's payload, from 1.
	Version     int
	ContentType string
	// Time is when the event was enqueued, or else the record's timestamp. It may be zero.
	Time time.Time
	// Deadline, unless zero, is when the message stops making sense.
	Deadline time.Time

	// Attempt counts from 1. Runs that were cut short by an outage, a stop or a neighbour's failure are not counted.
	Attempt int
	// Replay is whether an operator asked for the message to be read again. It may have been applied before.
	Replay bool

	// noData is set by an extractor that found an envelope with nothing in it.
	noData bool
	// decoding is nil unless the route has a decoder.
	decoding *decoding
}

// Header returns the value of the last header of that name, or "".
func (r Record) Header(name string) string { return string(r.header(name)) }

func (r *Record) header(name string) []byte {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Name == name {
			return r.Headers[i].Value
		}
	}
	return nil
}

// size is about what the record takes in memory while it waits.
func (r *Record) size() int {
	n := 600 + len(r.Key) + len(r.Payload)
	for _, h := range r.Headers {
		n += 40 + len(h.Name) + len(h.Value)
	}
	return n
}

// traceID returns the trace id in a W3C traceparent header, or "".
func (r *Record) traceID() string {
	h := r.header(wire.TraceParent)
	if len(h) < 55 || h[2] != '-' || h[35] != '-' {
		return ""
	}
	id := string(h[3:35])
	if strings.Trim(id, "0123456789abcdef") != "" || strings.Trim(id, "0") == "" {
		return ""
	}
	return id
}

// A delivery is a message on its way through the inbox. One goroutine has it at a time.
type delivery struct {
	Message
	raw   Record // as it came, which is what is parked
	claim inboxstore.Claim
	route *route // nil if this replica has no handler
	size  int

	// setback is set once it is known that the message is to be parked.
	setback *inboxstore.Setback
	// doubtful is set when the claim found something in its way, on which parking is to decide.
	doubtful bool
	// allowed is set when a person has let it through although it is too old.
	allowed bool
	// untimed lifts its deadlines, as a redrive does.
	untimed bool
	// suspect is set if a process died while running it. It then runs alone.
	suspect bool
	// stalledAt is its route's count of applied messages when it first met a fault of the deployment, or nil.
	stalledAt *int64
	// done is set once its offset may be committed.
	done bool

	// stretch and index are its place in its partition's feed.
	stretch *stretch
	index   int
}

func (d *delivery) key() routeKey { return routeKey{d.Topic, d.Type} }

// The nil UUID is what a producer sends when it forgot to make an id. Taken as an id, it would merge unrelated messages.
const nilUUID = "00000000-0000-0000-0000-000000000000"

// read identifies a record. One that cannot be identified gets a setback, and an id made from its position.
func (in *Inbox) read(r Record, extract Extractor) *delivery {
	r.Topic = inboxstore.Name(r.Topic)
	d := &delivery{Message: Message{Record: r}, raw: r, size: r.size()}
	err := extract(&d.Message)
	d.Topic, d.Partition, d.Offset, d.Attempt, d.Replay = r.Topic, r.Partition, r.Offset, 1, false
	d.ID, d.Type, d.Version = inboxstore.Name(d.ID), inboxstore.Name(d.Type), max(d.Version, 1)
	if d.Time.Unix() <= 0 {
		d.Time = r.Timestamp
	}
	if d.Time.Unix() <= 0 {
		d.Time = time.Time{}
	}
	missing := d.ID == "" || d.ID == nilUUID
	if missing {
		d.ID = inboxstore.Name(fmt.Sprintf("%s%s/%d/%d", noIDPrefix, r.Topic, r.Partition, r.Offset))
	}
	if err != nil {
		d.setback = &inboxstore.Setback{Reason: inboxstore.ReasonUndecodable, Error: err.Error()}
	} else if missing {
		d.setback = &inboxstore.Setback{Reason: inboxstore.ReasonNoID,
			Error: "the record has no message id; check Config.Extract, or redrive it to apply it without deduplication"}
	}
	d.route = in.routeFor(d.key())
	d.claim = inboxstore.Claim{
		ID: d.ID, Version: d.Version, Time: d.Time, Partition: r.Partition, Offset: r.Offset,
		Lane: inboxstore.LaneOf(in.name, d.Topic, d.Key, d.ID),
	}
	in.identify(d)
	return d
}

const noIDPrefix = "no-id:"

// overdue returns the setback of a message whose business deadline has passed, or nil.
func (d *delivery) overdue(now time.Time) *inboxstore.Setback {
	deadline := d.Deadline
	if after := d.route.Retry.Deadline; after > 0 && !d.Time.IsZero() && (deadline.IsZero() || d.Time.Add(after).Before(deadline)) {
		deadline = d.Time.Add(after)
	}
	if d.untimed || deadline.IsZero() || now.Before(deadline) {
		return nil
	}
	return &inboxstore.Setback{Reason: inboxstore.ReasonDeadline,
		Error: "its deadline passed at " + deadline.UTC().Format(time.RFC3339) + "; redrive it to apply it all the same"}
}
