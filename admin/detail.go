package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// A Detail is all that is known of one case.
type Detail struct {
	Case
	// At is the database's time of this view. Give it as [Intent.Seen] to act only on what was seen.
	At time.Time `json:"at"`
	// Advice says what happened and what to do next.
	Advice string `json:"advice"`
	// Delays say why it cannot go on, whatever is decided, such as a pause.
	Delays []Finding `json:"delays"`
	// Message is set for a parked or held message, and Operation for an operation or a conflict.
	Message   *Message   `json:"message"`
	Operation *Operation `json:"operation"`
	// Conflict is set for a conflict, and for a dead letter whose reason is conflict.
	Conflict *Conflict `json:"conflict"`
	Decoded  Decoded   `json:"decoded"`
	// Timeline has the last 200 events, the oldest first.
	Timeline []Event `json:"timeline"`
	// WaitsFor is what must be settled before it can go on: the first message of its key, or an operation.
	WaitsFor []Case `json:"waits_for"`
	// Behind has the first 20 of the messages that wait for it. BehindCount counts up to 100,000.
	Behind      []Case `json:"behind"`
	BehindCount int64  `json:"behind_count"`
	// Related has up to 20 of each: other messages with its id, operations that it asked for, and conflicts.
	Related []Case `json:"related"`
}

// A Message is a parked or held message's content.
type Message struct {
	// Partition and Offset are -1 for a message that has not come through Kafka.
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
	// Time is when it was enqueued, if it says, and RecordTime is Kafka's timestamp.
	Time       *time.Time `json:"time"`
	RecordTime *time.Time `json:"record_time"`
	Key        Bytes      `json:"key"`
	Headers    []Header   `json:"headers"`
	// Payload is nil for a tombstone, and also if PayloadKept is false: once applied or erased.
	Payload     Bytes `json:"payload"`
	PayloadKept bool  `json:"payload_kept"`
	// Original is the payload before a person corrected it.
	Corrected bool  `json:"corrected"`
	Original  Bytes `json:"original"`
	// HoldsKey is whether later messages of its key wait for it.
	HoldsKey bool `json:"holds_key"`
	// NextAt is when it is next tried, if that is planned.
	NextAt *time.Time `json:"next_at"`
}

// A Header is one of a message's headers.
type Header struct {
	Name  Bytes `json:"name"`
	Value Bytes `json:"value"`
}

// An Operation is an operation's content and timers.
type Operation struct {
	// Input and Result hold JSON.
	Input  Bytes `json:"input"`
	Result Bytes `json:"result"`
	// Local is whether the work stays in the database.
	Local bool `json:"local"`
	// Sent counts the attempts that the target may have acted on, and InDoubt is whether one may have taken effect.
	Sent    int  `json:"sent"`
	InDoubt bool `json:"in_doubt"`
	// Consumer is that of the message that asked for it.
	Consumer  string     `json:"consumer"`
	CreatedAt time.Time  `json:"created_at"`
	NextAt    *time.Time `json:"next_at"`
	// InFlightUntil is set while a request may still take effect. Until then it cannot be resent, nor resolved as failed.
	InFlightUntil *time.Time `json:"in_flight_until"`
	// DedupUntil is set while the target drops repeats of the key.
	DedupUntil *time.Time `json:"dedup_until"`
	Deadline   *time.Time `json:"deadline"`
}

// A Conflict has both sides of one id or key.
type Conflict struct {
	// First and Second are the inputs or payloads. First is nil if it is no longer kept, and Kafka did not give it.
	First  Bytes `json:"first"`
	Second Bytes `json:"second"`
	// FirstAt is when the first was recorded, if that is still known.
	FirstAt  *time.Time `json:"first_at"`
	SecondAt time.Time  `json:"second_at"`
	// FirstMessage is set for a message id, while the inbox remembers the first.
	FirstMessage *FirstMessage `json:"first_message"`
	// Differs is "input", "payload", "key or type", "source", "topic", or "unknown" once the first is forgotten.
	Differs string `json:"differs"`
	// NewKey is the key under which the second input runs, after the decision [Run].
	NewKey string `json:"new_key"`

	// firstHeaders may name the schema of First.
	firstHeaders map[string]string
}

// A FirstMessage is what is known of the message that had an id first. The inbox keeps only a digest of one that was never parked,
// so its record is read from Kafka if [Config.Kafka] is set.
type FirstMessage struct {
	Topic string `json:"topic"`
	// Type is empty if it is not known.
	Type string `json:"type"`
	// Key is known if the message was parked or its record was read, or if it is the second's. KeyDiffers is whether it is known to be another.
	Key        Bytes `json:"key"`
	KeyKnown   bool  `json:"key_known"`
	KeyDiffers bool  `json:"key_differs"`
	// Ref is empty unless it was parked. Partition and Offset are -1 if they are not known, and Unread then says why.
	Ref       string `json:"ref"`
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
	Unread    string `json:"unread"`
}

// Redact clears users' content: keys, headers, payloads, inputs, results and the text of errors.
func (d *Detail) Redact() {
	d.Case.Redact()
	d.Decoded = Decoded{}
	if m := d.Message; m != nil {
		m.Key, m.Headers, m.Payload, m.Original = nil, []Header{}, nil, nil
	}
	if o := d.Operation; o != nil {
		o.Input, o.Result = nil, nil
	}
	if c := d.Conflict; c != nil {
		if c.First, c.Second = nil, nil; c.FirstMessage != nil {
			c.FirstMessage.Key = nil
		}
	}
	redact(d.Timeline, d.WaitsFor, d.Behind, d.Related)
}

func redact(events []Event, lists ...[]Case) {
	for i := range events {
		events[i].Error = ""
	}
	for _, list := range lists {
		for i := range list {
			list[i].Redact()
		}
	}
}

// maxListed is how many related cases of each sort are shown.
const maxListed = 20

// Case returns the case that ref names, or [ErrNotFound].
func (a *Admin) Case(ctx context.Context, ref string) (Detail, error) {
	d := Detail{WaitsFor: []Case{}, Behind: []Case{}, Related: []Case{}, Delays: []Finding{}}
	named, err := parseRef(ref)
	if err != nil {
		return d, err
	}
	kind := kindOf(named.Kind)
	if d.At, err = a.settledTime(ctx, kind.StampedTables()); err != nil {
		return d, described("show "+ref, err)
	}
	err = a.read(ctx, "show "+ref, func(tx *session.Tx) error {
		row, err := findCase(tx, ref)
		if err != nil {
			return err
		}
		d.Case = caseOf(row)
		if err := kind.describe(tx, row, &d); err != nil {
			return err
		}
		if !row.State.Closed() || row.NeedsPerson || d.BehindCount > 0 {
			if d.Delays, err = a.delays(tx, append([]Case{d.Case}, d.Behind...)...); err != nil {
				return err
			}
		}
		d.Advice = advise(row, d.WaitsFor, len(d.Delays) > 0)
		decisions, err := audit.CaseEvents(tx, row)
		if err == nil {
			d.Timeline, err = timeline(tx, []cases.Row{row}, decisions)
		}
		return err
	})
	if c := d.Conflict; err == nil && c != nil && c.FirstMessage != nil && c.FirstMessage.Ref == "" {
		c.FirstMessage.Unread, err = a.readFirstRecord(ctx, d)
	}
	if err == nil {
		a.decode(ctx, &d)
	}
	return d, err
}

func findCase(tx *session.Tx, ref string) (cases.Row, error) {
	if rows, err := findCases(tx, []string{ref}); err != nil {
		return cases.Row{}, err
	} else if len(rows) > 0 {
		return rows[0], nil
	}
	return cases.Row{}, notFoundf("there is no %s: it has gone through or been purged, or is in another database", ref)
}

func advise(row cases.Row, waitsFor []Case, delayed bool) string {
	switch {
	case row.NeedsPerson:
		return row.Ref.Kind.Explain(row.Reason, row.Cause).Advice
	case len(waitsFor) > 0:
		return fmt.Sprintf("It waits for %s, and goes on by itself when that is settled.", waitsFor[0].Ref)
	case row.State.Closed():
		return "It is settled."
	case delayed:
		return "It needs no decision of its own, and goes on once nothing delays it."
	case row.Ref.Kind == state.KindHeld:
		return "It is published by itself when its topic can take it; the status says why not yet."
	}
	return "It goes on by itself while a worker runs, and needs no person yet."
}

// These three take a store's results as they come, and pass its error on.

func (d *Detail) addWaitsFor(rows []cases.Row, err error) error {
	d.WaitsFor = append(d.WaitsFor, convert(rows, caseOf)...)
	return err
}

func (d *Detail) addRelated(rows []cases.Row, err error) error {
	d.Related = append(d.Related, convert(rows, caseOf)...)
	return err
}

func (d *Detail) setBehind(w cases.Waiters, err error) error {
	d.Behind, d.BehindCount = convert(w.First, caseOf), w.Count
	return err
}
