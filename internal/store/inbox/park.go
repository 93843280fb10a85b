package inboxstore

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
)

// A Parking is why a message cannot be applied now. It converts from the inbox's decide.Parking, which describes the fields.
type Parking struct {
	Reason                  state.Reason
	Wait                    time.Duration
	Attempted, Stalled      bool
	Error, Code             string
	Operation, OperationKey string
}

// An Entry is a message to be parked.
type Entry struct {
	Claim
	// Record is the message as it came.
	Record        transport.Record
	Type, TraceID string
	// Parking is nil for a message that is to be parked only if something stands in its way.
	Parking *Parking
	// Derived is whether its id was derived from its cause.
	Derived bool
	// Keep leases it to this replica, so that no other runs it.
	Keep bool
	// Unplaced is [Parked.Unplaced].
	Unplaced bool
}

// isRerun reports whether a dead letter for this reason is only what its producer wrote on running again after a
// restore. The first copy has had the effect, so this one holds no key.
func (e *Entry) isRerun(reason state.Reason) bool { return e.Derived && reason == state.DeadConflict }

// An Outcome is what became of an [Entry].
type Outcome struct {
	Kind OutcomeKind
	// Parking is the entry's own, or else has the reason for which the database made it a dead letter.
	Parking *Parking
	row     int64
}

// An OutcomeKind is one of the words that postroom.inbox_park_v2 describes.
type OutcomeKind string

// The kinds of outcome.
const (
	OutcomeParked    OutcomeKind = "parked"
	OutcomeDead      OutcomeKind = "dead"
	OutcomeDuplicate OutcomeKind = "duplicate"
	OutcomeFree      OutcomeKind = "free"
	OutcomeAllowed   OutcomeKind = "allowed"
	OutcomeFlood     OutcomeKind = "flood"
	OutcomeLater     OutcomeKind = "later"
)

type entryJSON struct {
	Packed       string       `json:"packed"`
	Topic        string       `json:"topic"`
	Partition    int          `json:"partition"`
	Offset       int64        `json:"record_offset"`
	RecordTime   *int64       `json:"record_time"`
	MessageTime  *int64       `json:"message_time"`
	Type         string       `json:"type"`
	Version      int          `json:"version"`
	Digest       int64        `json:"digest"`
	Fingerprint  int64        `json:"fingerprint"`
	Upgraded     int64        `json:"upgraded,omitempty"`
	Conversation int64        `json:"conversation,omitempty"`
	Scope        int32        `json:"scope"`
	Replay       int32        `json:"replay"`
	Again        bool         `json:"again"`
	KeyID        uuid.UUID    `json:"lane"`
	Key          []byte       `json:"key"`
	Payload      []byte       `json:"payload"`
	Headers      []Header     `json:"headers"`
	Derived      bool         `json:"derived"`
	OnlyBehind   bool         `json:"only_behind"`
	Reason       state.Reason `json:"reason,omitempty"`
	Attempted    bool         `json:"attempted"`
	Wait         string       `json:"wait,omitempty"`
	Error        string       `json:"error"`
	Cause        string       `json:"cause"`
	Code         string       `json:"code"`
	TraceID      string       `json:"trace_id"`
	Operation    string       `json:"operation,omitempty"`
	OperationKey string       `json:"operation_key,omitempty"`
}

const (
	parkSQL       = `SELECT o_outcome, coalesce(o_reason, ''), coalesce(o_id, 0) FROM postroom.inbox_park_v2($1, $2, $3, $4, $5, $6::text::jsonb)`
	noteParkedSQL = `UPDATE postroom.parked SET stalls = $2::boolean::integer, lease = CASE WHEN $3 THEN $4::bigint END WHERE id = $1`
)

// Park parks one or more entries with their claims, in order, and returns an outcome for each.
func (r *Replica) Park(ctx context.Context, replay Replay, entries []Entry) ([]Outcome, error) {
	return transactWithin(ctx, r, entries[0].Scope.fence, pgtx.Bounded(r.cfg.Timeout), func(s step) ([]Outcome, error) {
		encoded, err := s.encodeEntries(replay, entries)
		if err != nil {
			return nil, err
		}
		outcomes, err := rows(s, func(row pgtx.Row) (o Outcome, err error) {
			o.Parking = new(Parking)
			err = row.Scan(&o.Kind, &o.Parking.Reason, &o.row)
			return o, err
		}, parkSQL, entries[0].Scope.consumer, r.cfg.Owner, r.cfg.DeadLettersHold, !r.cfg.IgnoreConflicts, r.cfg.TooOldLimit, string(encoded))
		if err == nil {
			err = wantAnswers("park", len(outcomes), len(entries))
		}
		for i := 0; err == nil && i < len(entries); i++ {
			o := &outcomes[i]
			if o.Parking = withReason(entries[i].Parking, o.Parking.Reason); o.Kind == OutcomeDead {
				err = r.copyDeadLetter(s, &entries[i], o.Parking)
			} else if stalled := o.Parking != nil && o.Parking.Stalled; o.Kind == OutcomeParked && (stalled || entries[i].Keep) {
				_, err = s.exec(noteParkedSQL, o.row, stalled, entries[i].Keep, r.id)
			}
			// What is replayed again may have been applied here, and must keep its claim.
			if err == nil && entries[i].Unplaced && !replay.Again && (o.Kind == OutcomeParked || o.Kind == OutcomeDead) {
				_, err = s.exec(markUnplacedSQL, o.row)
			}
		}
		return outcomes, err
	})
}

// withReason returns p, unless the database found another reason.
func withReason(p *Parking, found state.Reason) *Parking {
	if found == "" || p != nil && p.Reason == found {
		return p
	}
	return &Parking{Reason: found, Error: string(found), Attempted: p != nil && p.Attempted}
}

func (s step) encodeEntries(replay Replay, entries []Entry) ([]byte, error) {
	all := make([]entryJSON, len(entries))
	for i, e := range entries {
		row := &all[i]
		*row = entryJSON{
			Packed: pack(e.ID), Topic: e.Record.Topic, Partition: e.Partition, Offset: e.Offset,
			RecordTime: micros(e.Record.Timestamp), MessageTime: micros(e.Time), Type: hexText(e.Type), Version: e.version(),
			Digest: e.Digest, Fingerprint: int64(e.Fingerprint), Upgraded: e.Upgraded, Conversation: int64(e.Conversation),
			Scope: e.Scope.scope, Replay: replay.ID, Again: replay.Again, KeyID: e.KeyID,
			Key: e.Record.Key, Payload: e.Record.Payload, OnlyBehind: e.Parking == nil, TraceID: e.TraceID, Derived: e.Derived,
		}
		for _, h := range e.Record.Headers {
			row.Headers = append(row.Headers, Header{Name: []byte(h.Name), Value: h.Value})
		}
		if e.Parking == nil {
			continue
		}
		p, cause, err := s.storable(*e.Parking)
		if err != nil {
			return nil, err
		}
		row.Reason, row.Attempted, row.Wait = p.Reason, p.Attempted, interval(p.Wait)
		row.Error, row.Cause, row.Code = p.Error, cause, p.Code
		row.Operation, row.OperationKey = p.Operation, p.OperationKey
	}
	return json.Marshal(all)
}

const (
	floodedSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_flood WHERE (consumer, topic, partition) = ($1, $2, $3) AND decision IS NULL)`
	pausedSQL  = `SELECT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL)`
)

// Flooded reports whether a partition is paused for a decision on messages that are too old.
func (r *Replica) Flooded(ctx context.Context, topic string, partition int) (bool, error) {
	return transactShort(ctx, r, func(s step) (bool, error) { return value[bool](s, floodedSQL, r.cfg.Consumer, topic, partition) })
}

// Paused reports whether a person has paused the consumer.
func (r *Replica) Paused(ctx context.Context) (bool, error) {
	return transactShort(ctx, r, func(s step) (bool, error) { return value[bool](s, pausedSQL, r.cfg.Consumer) })
}
