package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Detail is all that is known of one case.
type Detail struct {
	Case
	// At is the database's time of this view. Give it as [Intent.Seen] to act only on what was seen.
	At time.Time `json:"at"`
	// Advice says what happened and what to do next.
	Advice string `json:"advice"`
	// Message is set for a parked or held message, and Operation for an operation or a conflict.
	Message   *Message   `json:"message"`
	Operation *Operation `json:"operation"`
	// Conflict is set for a conflict, and for a dead letter whose reason is conflict.
	Conflict *Conflict `json:"conflict"`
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
	// First and Second are the inputs or payloads. First is nil if it is no longer kept, as is usual for a message that was applied.
	First  Bytes `json:"first"`
	Second Bytes `json:"second"`
	// FirstAt is when the first was recorded, if that is still known.
	FirstAt  *time.Time `json:"first_at"`
	SecondAt time.Time  `json:"second_at"`
	// Differs is "input", "payload", "key or type", "source" or "topic".
	Differs string `json:"differs"`
	// NewKey is the key under which the second input runs, after the decision [Run].
	NewKey string `json:"new_key"`
}

// Redact clears users' content: keys, headers, payloads, inputs, results and the text of errors.
func (d *Detail) Redact() {
	d.Case.Redact()
	if m := d.Message; m != nil {
		m.Key, m.Headers, m.Payload, m.Original = nil, []Header{}, nil, nil
	}
	if o := d.Operation; o != nil {
		o.Input, o.Result = nil, nil
	}
	if c := d.Conflict; c != nil {
		c.First, c.Second = nil, nil
	}
	redact(d.Timeline, d.WaitsFor, d.Behind, d.Related)
}

func redact(events []Event, lists ...[]Case) {
	for i := range events {
		events[i].Error = ""
	}
	for _, cases := range lists {
		for i := range cases {
			cases[i].Redact()
		}
	}
}

const (
	maxListed = 20
	maxBehind = 100_000
)

// Case returns the case that ref names, or [ErrNotFound].
func (a *Admin) Case(ctx context.Context, ref string) (Detail, error) {
	d := Detail{WaitsFor: []Case{}, Behind: []Case{}, Related: []Case{}}
	named, err := parseRef(ref)
	if err != nil {
		return d, err
	}
	if d.At, err = a.settled(ctx, stampedFor(func(t *table) bool { return t.kind == named.kind })...); err != nil {
		return d, described("show "+ref, err)
	}
	err = a.read(ctx, "show "+ref, func(s *session) (err error) {
		if d.Case, err = oneCase(s, ref); err != nil {
			return err
		}
		switch d.Kind {
		case KindParked:
			err = d.readParked(s)
		case KindHeld:
			err = d.readHeld(s)
		case KindOperation, KindConflict:
			err = d.readOperation(s)
		}
		if err != nil {
			return err
		}
		d.Advice = d.advise()
		d.Timeline, err = timeline(s, []Case{d.Case}, `ref = $1 AND ref <> '' AND subject || '' = $2`, d.Ref, d.ID)
		return err
	})
	return d, err
}

func oneCase(s *session, ref string) (Case, error) {
	selections, err := Filter{Refs: []string{ref}}.selections(s)
	if err != nil {
		return Case{}, err
	}
	for _, q := range selections {
		if cases, err := q.cases(s, 1); err != nil {
			return Case{}, err
		} else if len(cases) > 0 {
			return cases[0], nil
		}
	}
	return Case{}, notFoundf("there is no %s: it has gone through or been purged, or is in another database", ref)
}

func (d *Detail) advise() string {
	switch {
	case d.NeedsPerson:
		return advice(d.Kind, d.Reason)
	case len(d.WaitsFor) > 0:
		return fmt.Sprintf("It waits for %s, and goes on by itself when that is settled.", d.WaitsFor[0].Ref)
	case d.Kind == KindHeld && d.State == "waiting":
		return "It is published by itself when its topic can take it; the status says why not yet."
	case slices.Contains([]string{"retrying", "waiting", "queued", "received", "processing", "retryable_failed", "unknown"}, d.State):
		return "It goes on by itself while a worker runs, and needs no person yet."
	}
	return "It is settled."
}

func (d *Detail) add(s *session, to *[]Case, q *selection, limit int) error {
	cases, err := q.cases(s, limit)
	*to = append(*to, cases...)
	return err
}

// readBehind takes the rows in the order of an index that the primary key cannot stand in for.
func (d *Detail) readBehind(s *session, t *table, order, condition string, values ...any) error {
	q := t.where(condition, values...)
	if err := s.get(&d.BehindCount, fmt.Sprintf("SELECT count(*) FROM (SELECT%s ORDER BY %s LIMIT %d) c", q.sql(), order, maxBehind), q.args...); err != nil {
		return err
	}
	return d.addFirst(s, &d.Behind, q, order, maxListed)
}

func (d *Detail) addFirst(s *session, to *[]Case, q *selection, order string, limit int) error {
	rows, err := all[caseRow](s, fmt.Sprintf("SELECT %s%s ORDER BY %s LIMIT %d", q.columns(""), q.sql(), order, limit), q.args...)
	for _, r := range rows {
		*to = append(*to, q.finish(r))
	}
	return err
}

var parkedSQL = `
SELECT partition, record_offset AS "offset", ` + inRange("message_time") + ` AS time, ` + inRange("record_time") + ` AS record_time,
    key, payload, erased_at IS NULL AND (state <> 'applied' OR corrected) AS payload_kept, corrected, original_payload AS original,
    holds AS holds_key, CASE WHEN state IN ('retrying', 'waiting') AND lease IS NULL THEN ` + inRange("due_at") + ` END AS next_at,
    coalesce(headers, '[]')::text AS stored_headers, lane::text, coalesce(operation, '') AS operation,
    coalesce(operation_key, '') AS operation_key, parked_at
FROM postroom.parked WHERE id = $1`

const firstClaimSQL = `
SELECT i.handled_at AS first_at, coalesce(NULLIF(postroom.inbox_difference(
        (SELECT topic FROM postroom.inbox_scope WHERE id = i.scope_id), i.digest, i.fingerprint, NULL, NULL,
        second.topic, second.digest, second.fingerprint, NULL, NULL), 'unknown'), 'payload') AS differs,
    (SELECT CASE WHEN p.corrected THEN p.original_payload ELSE p.payload END FROM postroom.parked p
     WHERE p.message_id = $2 AND p.consumer = $1 AND p.digest = i.digest AND p.id <> $3 LIMIT 1) AS first
FROM postroom.inbox i, postroom.parked second
WHERE second.id = $3 AND i.id = postroom.inbox_pack($2) AND i.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)`

func (d *Detail) readParked(s *session) error {
	var row struct {
		Message
		StoredHeaders   string `json:"stored_headers"`
		Lane, Operation string
		OperationKey    string    `json:"operation_key"`
		ParkedAt        time.Time `json:"parked_at"`
	}
	id := mustRef(d.Ref).number(0)
	if err := s.get(&row, parkedSQL, id); err != nil {
		return err
	}
	var headers []struct{ Name, Value []byte }
	if err := json.Unmarshal([]byte(row.StoredHeaders), &headers); err != nil {
		return fmt.Errorf("read its headers: %w", err)
	}
	d.Message, row.Headers = &row.Message, make([]Header, len(headers))
	for i, h := range headers {
		row.Headers[i] = Header{h.Name, h.Value}
	}
	if d.Reason == "conflict" {
		sides, err := all[Conflict](s, firstClaimSQL, d.Name, d.ID, id)
		if err != nil {
			return err
		}
		d.Conflict = &append(sides, Conflict{Differs: "payload"})[0]
		d.Conflict.Second, d.Conflict.SecondAt = row.Payload, row.ParkedAt
		if row.Corrected {
			d.Conflict.Second = row.Original
		}
	}
	const inLane = "c.holds AND (c.lane, c.id) > (%s::uuid, %s::bigint) AND (c.lane, c.id) < (%[1]s::uuid, %[3]s::bigint)"
	var err error
	switch d.State {
	case "queued":
		err = d.addFirst(s, &d.WaitsFor, parkedTable.where(inLane, row.Lane, 0, id), "c.lane, c.id", 1)
	case "waiting":
		err = d.add(s, &d.WaitsFor, operationTable.where("c.name = %s AND c.key = %s", row.Operation, row.OperationKey), 1)
	}
	if err == nil && row.HoldsKey {
		err = d.readBehind(s, parkedTable, "c.lane, c.id", inLane, row.Lane, id, int64(1<<63-1))
	}
	if err == nil {
		err = d.add(s, &d.Related, parkedTable.where("c.message_id = %s AND c.id <> %s", d.ID, id), maxListed)
	}
	if err == nil {
		err = d.add(s, &d.Related, operationTable.where("c.source = %s AND c.source <> ''", d.ID), maxListed)
	}
	return err
}

const heldSQL = `
WITH m AS (
    SELECT enqueued_at, key, headers, payload, true AS kept, gate, slot, 0 AS place FROM postroom.held WHERE id = $1
    UNION ALL
    (SELECT enqueued_at, key, headers, CASE action WHEN 'discarded' THEN payload END, action = 'discarded' AND NOT erased, '', 0, 1
     FROM postroom.held_original WHERE held_id = $1 AND message_id = $2 ORDER BY id DESC LIMIT 1)
), first AS (
    SELECT payload FROM postroom.held_original WHERE held_id = $1 AND message_id = $2 AND action = 'corrected' ORDER BY id LIMIT 1)
SELECT -1 AS partition, -1 AS "offset", enqueued_at AS time, key, payload, kept AS payload_kept,
    EXISTS (SELECT FROM first) AS corrected, (SELECT payload FROM first) AS original, place = 0 AND key IS NOT NULL AS holds_key,
    coalesce(headers::text, '{}') AS stored_headers, gate, slot
FROM m ORDER BY place LIMIT 1`

func (d *Detail) readHeld(s *session) error {
	var row struct {
		Message
		StoredHeaders string `json:"stored_headers"`
		Gate          string
		Slot          int64
	}
	id := mustRef(d.Ref).number(0)
	if err := s.get(&row, heldSQL, id, d.ID); err != nil {
		return err
	}
	d.Message, row.Headers = &row.Message, heldHeaders(row.StoredHeaders)
	if row.Gate == "" {
		return nil
	}
	const (
		order   = "c.topic, c.gate, c.slot, c.id"
		inQueue = "(" + order + ") > (%s, %s, %s::bigint, %s::bigint) AND (" + order + ") < (%[1]s, %[2]s, %[3]s::bigint, %[5]s::bigint)"
	)
	if row.Gate == "key" {
		if err := d.addFirst(s, &d.WaitsFor, heldTable.where(inQueue, d.Topic, row.Gate, row.Slot, 0, id), order, 1); err != nil {
			return err
		}
	}
	return d.readBehind(s, heldTable, order, inQueue, d.Topic, row.Gate, row.Slot, id, int64(1<<63-1))
}

// heldHeaders shows even headers that are not an object of strings, since that may be why the message is held.
func heldHeaders(stored string) []Header {
	var object map[string]string
	if json.Unmarshal([]byte(stored), &object) != nil {
		return []Header{{Bytes("(malformed)"), Bytes(stored)}}
	}
	headers := []Header{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		headers = append(headers, Header{Bytes(name), append(Bytes{}, object[name]...)})
	}
	return headers
}

var operationSQL = `
SELECT input, result, local, sent, in_doubt, consumer, created_at, ` + inRange("next_at") + ` AS next_at,
    CASE WHEN in_doubt AND now() < quiet_at THEN quiet_at END AS in_flight_until,
    CASE WHEN dedup_until > now() THEN ` + inRange("dedup_until") + ` END AS dedup_until, ` + inRange("deadline") + ` AS deadline
FROM postroom.operation WHERE name = $1 AND key = $2`

const conflictSQL = `
SELECT input AS second, created_at AS second_at, 'input' AS differs, coalesce(new_key, '') AS new_key
FROM postroom.operation_conflict WHERE id = $1`

func (d *Detail) readOperation(s *session) error {
	d.Operation = &Operation{}
	if err := s.get(d.Operation, operationSQL, d.Name, d.ID); err != nil {
		return err
	}
	if d.Kind == KindConflict {
		d.Conflict = &Conflict{First: d.Operation.Input, FirstAt: &d.Operation.CreatedAt}
		if err := s.get(d.Conflict, conflictSQL, mustRef(d.Ref).number(0)); err != nil {
			return err
		}
		return d.add(s, &d.Related, operationTable.where("c.name = %s AND c.key IN (%s, %s)", d.Name, d.ID, d.Conflict.NewKey), 2)
	}
	// The messages that wait for it, and those of their keys.
	const waiting = `c.holds AND c.lane = ANY (ARRAY(
    SELECT w.lane FROM postroom.parked w WHERE w.state = 'waiting' AND w.operation = %s AND w.operation_key = %s LIMIT 1000))`
	if err := d.readBehind(s, parkedTable, "c.lane, c.id", waiting, d.Name, d.ID); err != nil {
		return err
	}
	return d.add(s, &d.Related, conflictTable.where("c.name = %s AND c.key = %s", d.Name, d.ID), maxListed)
}
