package inboxstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
)

// A Parked is a row of postroom.parked.
type Parked struct {
	ID        int64
	Consumer  string
	MessageID string
	Topic     string
	Partition int
	Offset    int64
	Timestamp sql.NullTime
	Replay    int32
	KeyID     uuid.UUID
	State     state.State
	Reason    state.Reason
	Attempts  int
	Forgiven  int
	Redrives  int
	// Stalls is how often in a row it has met a fault of the deployment.
	Stalls int
	// Failing is how long ago it first failed since its last redrive, by the database's clock.
	Failing   time.Duration
	Operation string
	LastError string
	Key       Bytes
	Headers   Headers
	Payload   Bytes
	// Since is a time by which it is known to have existed.
	Since time.Time
	// Undecoded is whether its claim has no content yet.
	Undecoded bool
	// Undecided is whether it has yet to prove a duplicate or a conflict. It must not be applied.
	Undecided bool
	// Unplaced is whether it has yet to be known which shard it belongs to.
	Unplaced bool
	// Again is [Effect.Again]. Corrected is the digest of the record if a person has replaced its payload, and else zero.
	Again, Corrected int64
	// Abandoned is whether [Replica.LeaseDue] took it from a process that never gave it back.
	Abandoned bool
}

const parkedColumns = `p.id, p.consumer, p.message_id, p.topic, p.partition, p.record_offset, p.record_time, p.replay_id,
	p.lane::text, p.state, coalesce(p.reason, ''), p.attempts, p.forgiven, p.redrives, p.stalls,
	coalesce(extract(epoch FROM clock_timestamp() - p.first_failed_at) * 1e9, 0)::bigint,
	coalesce(p.operation, ''), p.last_error, p.key, p.headers::text, p.payload,
	coalesce(p.fingerprint << 24 = 0, false), coalesce(p.old_since, p.parked_at), p.undecided, p.unplaced,
	coalesce((SELECT ` + againSQL + ` FROM postroom.replay WHERE replay.id = p.replay_id), -p.replay_id),
	CASE WHEN p.corrected THEN p.digest ELSE 0 END`

func (p *Parked) columns() []any {
	return []any{&p.ID, &p.Consumer, &p.MessageID, &p.Topic, &p.Partition, &p.Offset, &p.Timestamp, &p.Replay,
		&p.KeyID, &p.State, &p.Reason, &p.Attempts, &p.Forgiven, &p.Redrives, &p.Stalls, &p.Failing,
		&p.Operation, &p.LastError, &p.Key, &p.Headers, &p.Payload, &p.Undecoded, &p.Since, &p.Undecided, &p.Unplaced, &p.Again, &p.Corrected}
}

func scanParked(row pgtx.Row) (p Parked, err error) {
	err = row.Scan(p.columns()...)
	return p, err
}

// Record returns the message as the broker delivered it, but for a payload that a person has corrected.
func (p *Parked) Record() transport.Record {
	r := transport.Record{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Key: p.Key, Payload: p.Payload, Timestamp: p.Timestamp.Time}
	for _, h := range p.Headers {
		r.Headers = append(r.Headers, transport.Header{Name: string(h.Name), Value: h.Value})
	}
	return r
}

// Bytes scans a bytea, keeping NULL and empty apart whatever the driver does.
type Bytes []byte

// Scan implements sql.Scanner.
func (b *Bytes) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*b = nil
	case []byte:
		*b = append([]byte{}, v...)
	case string:
		*b = append([]byte{}, v...)
	default:
		return fmt.Errorf("cannot scan %T as bytes", src)
	}
	return nil
}

// A Header is a record's header, as postroom.parked stores it.
type Header struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

// Headers scans the column of that name.
type Headers []Header

// Scan implements sql.Scanner.
func (h *Headers) Scan(src any) error {
	var b Bytes
	*h = nil
	if err := b.Scan(src); err != nil || b == nil {
		return err
	}
	return json.Unmarshal(b, (*[]Header)(h))
}

const getParkedSQL = `SELECT ` + parkedColumns + ` FROM postroom.parked p WHERE p.id = $1`

// Get returns a parked message, or sql.ErrNoRows.
func (s *Store) Get(ctx context.Context, tx *sqlx.Tx, id int64) (Parked, error) {
	return scanParked(tx.QueryRowContext(ctx, s.sql(getParkedSQL), id))
}

const openParkedSQL = `SELECT ` + parkedColumns + ` FROM postroom.parked p WHERE p.consumer = $1 AND p.closed_at IS NULL ORDER BY p.id`

// Open returns the parked messages that are not closed. It is for package inboxtest, and has no bound.
func (r *Replica) Open(ctx context.Context) ([]Parked, error) {
	return transact(ctx, r, func(s step) ([]Parked, error) { return rows(s, scanParked, openParkedSQL, r.cfg.Consumer) })
}

const openBesidesSQL = `SELECT id FROM postroom.parked WHERE consumer = $1 AND state IN ('retrying', 'waiting') AND id <> $2`

// OpenBesides returns the rows other than id that can fall due. It is for package flowtest, and has no bound.
func (r *Replica) OpenBesides(ctx context.Context, id int64) ([]int64, error) {
	return transact(ctx, r, func(s step) ([]int64, error) {
		return rows(s, func(row pgtx.Row) (other int64, err error) {
			err = row.Scan(&other)
			return other, err
		}, openBesidesSQL, r.cfg.Consumer, id)
	})
}
