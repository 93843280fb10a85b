package inboxstore

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/wire/text"
)

// A Reason is why a message is a dead letter.
type Reason string

// The reasons.
const (
	ReasonPermanent   Reason = "permanent"
	ReasonAttempts    Reason = "attempts"
	ReasonTimeLimit   Reason = "time_limit"
	ReasonDeadline    Reason = "deadline"
	ReasonBudget      Reason = "budget"
	ReasonUndecodable Reason = "undecodable"
	ReasonNoID        Reason = "no_id"
	ReasonConflict    Reason = "conflict"
	ReasonTooOld      Reason = "too_old"
	ReasonCrashed     Reason = "crashed"
)

// A Header is a record's header, as postroom.parked stores it.
type Header struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

// A Setback is why a message cannot be applied now.
type Setback struct {
	// Reason makes it a dead letter. Without one it runs again after Wait.
	Reason Reason
	Wait   time.Duration
	// Attempted counts an attempt, and adds it to the history.
	Attempted bool
	Error     string
	Code      string
	// Operation and OperationKey name what it waits for, if anything.
	Operation, OperationKey string
	// Fingerprint, unless zero, is that of an undecided message which has proved to be a conflict.
	Fingerprint Fingerprint
}

// Stored text is cut at these lengths.
const (
	maxError = 8 << 10
	maxCause = 200
)

var particulars = regexp.MustCompile(`"(?:[^"\\]|\\.?)*"?|\B'[^']*'?|\S*@\S*|[\w.:-]*\d[\w-]*`)

// Cause returns the first line of an error without what varies from one message to the next:
// quoted values, addresses and words with digits. The code, such as sql:23505, goes in front.
func Cause(code, err string) string {
	line, _, _ := strings.Cut(text.Storable(err[:min(len(err), 4*maxCause)], 4*maxCause), "\n")
	line = particulars.ReplaceAllLiteralString(line, "…")
	line = strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, line)
	if code != "" {
		line = "[" + code + "] " + line
	}
	return text.Storable(line, maxCause)
}

// An Entry is a message to be parked.
type Entry struct {
	Claim
	Topic        string
	Timestamp    time.Time
	Type         string
	Key, Payload []byte
	Headers      []Header
	TraceID      string
	// Setback is nil for a message that is to be parked only if something stands in its way.
	Setback *Setback
}

// Rules are a consumer's settings for parking.
type Rules struct {
	Consumer int32
	Owner    string
	// Hold is whether a dead letter holds its key.
	Hold bool
	// Conflicts is whether a conflict is a dead letter, and not a duplicate.
	Conflicts bool
	// Flood is how many too-old dead letters a partition may have.
	Flood int
}

// An Outcome is what became of an [Entry]. postroom.inbox_park_v2 describes them.
type Outcome struct {
	Kind   string `db:"o_outcome"`
	ID     int64  `db:"o_id"`
	Reason Reason `db:"o_reason"`
}

// The kinds of outcome.
const (
	OutcomeParked    = "parked"
	OutcomeDead      = "dead"
	OutcomeDuplicate = "duplicate"
	OutcomeFree      = "free"
	OutcomeAllowed   = "allowed"
	OutcomeFlood     = "flood"
	OutcomeLater     = "later"
)

type entryJSON struct {
	MessageID    string    `json:"message_id"`
	Packed       string    `json:"packed"`
	Topic        string    `json:"topic"`
	Partition    int       `json:"partition"`
	Offset       int64     `json:"record_offset"`
	RecordTime   *int64    `json:"record_time"`
	MessageTime  *int64    `json:"message_time"`
	Type         string    `json:"type"`
	Version      int       `json:"version"`
	Digest       int64     `json:"digest"`
	Fingerprint  int64     `json:"fingerprint"`
	Upgraded     int64     `json:"upgraded,omitempty"`
	Scope        int32     `json:"scope"`
	Replay       int32     `json:"replay"`
	Again        bool      `json:"again"`
	Lane         uuid.UUID `json:"lane"`
	Key          []byte    `json:"key"`
	Payload      []byte    `json:"payload"`
	Headers      []Header  `json:"headers"`
	OnlyBehind   bool      `json:"only_behind"`
	Reason       Reason    `json:"reason,omitempty"`
	Attempted    bool      `json:"attempted"`
	Wait         string    `json:"wait,omitempty"`
	Error        string    `json:"error"`
	Cause        string    `json:"cause"`
	Code         string    `json:"code"`
	TraceID      string    `json:"trace_id"`
	Operation    string    `json:"operation,omitempty"`
	OperationKey string    `json:"operation_key,omitempty"`
}

const parkSQL = `SELECT o_outcome, coalesce(o_id, 0) AS o_id, coalesce(o_reason, '') AS o_reason
FROM postroom.inbox_park_v2($1, $2, $3, $4, $5, $6::text::jsonb)`

// Park parks entries, in order, and returns an outcome for each.
func (s *Store) Park(ctx context.Context, tx *sqlx.Tx, r Rules, replay Replay, entries []Entry) ([]Outcome, error) {
	rows := make([]entryJSON, len(entries))
	for i, e := range entries {
		rows[i] = entryJSON{
			MessageID: e.ID, Packed: pack(e.ID), Topic: e.Topic, Partition: e.Partition, Offset: e.Offset,
			RecordTime: micros(e.Timestamp), MessageTime: micros(e.Time), Type: e.Type, Version: e.version(),
			Digest: e.Digest, Fingerprint: int64(e.Fingerprint), Upgraded: e.Upgraded,
			Scope: e.Scope, Replay: replay.ID, Again: replay.Again, Lane: e.Lane,
			Key: e.Key, Payload: e.Payload, Headers: e.Headers, OnlyBehind: e.Setback == nil, TraceID: e.TraceID,
		}
		if row := &rows[i]; e.Setback != nil {
			b := e.Setback.storable()
			row.Reason, row.Attempted, row.Wait = b.Reason, b.Attempted, interval(b.Wait).String
			row.Error, row.Cause, row.Code = b.Error, Cause(b.Code, b.Error), b.Code
			row.Operation, row.OperationKey = b.Operation, b.OperationKey
			if err := s.encoding.Fit(ctx, tx, &row.Error, &row.Cause); err != nil {
				return nil, err
			}
		}
	}
	encoded, err := json.Marshal(rows)
	if err != nil {
		return nil, err
	}
	return list[Outcome](ctx, s, tx, parkSQL, r.Consumer, r.Owner, r.Hold, r.Conflicts, r.Flood, string(encoded))
}

func (b Setback) storable() Setback {
	b.Error, b.Code = text.Storable(b.Error, maxError), text.Storable(b.Code, 64)
	b.Operation, b.OperationKey = text.Storable(b.Operation, maxError), text.Storable(b.OperationKey, maxError)
	return b
}

// Flooded reports whether a partition is paused for a decision on messages that are too old.
func (s *Store) Flooded(ctx context.Context, tx *sqlx.Tx, consumer, topic string, partition int) (bool, error) {
	return get[bool](ctx, s, tx, `SELECT EXISTS (SELECT FROM postroom.inbox_flood
		WHERE (consumer, topic, partition) = ($1, $2, $3) AND decision IS NULL)`, consumer, topic, partition)
}

// Paused reports whether a person has paused a consumer.
func (s *Store) Paused(ctx context.Context, tx *sqlx.Tx, consumer string) (bool, error) {
	return get[bool](ctx, s, tx, `SELECT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL)`, consumer)
}
