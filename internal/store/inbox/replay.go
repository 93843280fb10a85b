package inboxstore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
)

// A ReplayRequest asks a consumer to read old records again. Nil leaves a bound or a filter open,
// and ranges include their start and not their end.
type ReplayRequest struct {
	Consumer   string     `db:"consumer"`
	Topic      string     `db:"topic"`
	Partition  *int       `db:"partition"`
	FromTime   *time.Time `db:"from_time"`
	ToTime     *time.Time `db:"to_time"`
	FromOffset *int64     `db:"from_offset"`
	ToOffset   *int64     `db:"to_offset"`
	Type       *string    `db:"type"`
	// Key is stored only as its hash.
	Key []byte `db:"-"`
	// Again runs what was applied before too, and not only what was missed.
	Again bool `db:"again"`
}

const requestReplaySQL = `INSERT INTO postroom.replay
	(consumer, topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again)
SELECT name, $2, $3, $4, $5, $6, $7, $8, $9, $10 FROM postroom.consumer WHERE name = $1 RETURNING id`

// RequestReplay records a replay for a running consumer to carry out, and returns its id.
func (s *Store) RequestReplay(ctx context.Context, tx *sqlx.Tx, r ReplayRequest) (int32, error) {
	switch {
	case r.Topic == "" || r.Topic != Name(r.Topic):
		return 0, errors.New("a replay needs the name of a topic")
	case r.Partition != nil && *r.Partition < 0, r.FromOffset != nil && *r.FromOffset < 0, r.ToOffset != nil && *r.ToOffset < 0:
		return 0, errors.New("a replay's partition and offsets cannot be negative")
	case r.FromTime != nil && r.ToTime != nil && !r.FromTime.Before(*r.ToTime),
		r.FromOffset != nil && r.ToOffset != nil && *r.FromOffset >= *r.ToOffset:
		return 0, errors.New("a replay's range must start before it ends; the end is not included")
	}
	if r.Type != nil {
		r.Type = new(Name(*r.Type))
	}
	id, err := get[int32](ctx, s, tx, requestReplaySQL, r.Consumer, r.Topic, r.Partition, r.FromTime, r.ToTime,
		r.FromOffset, r.ToOffset, r.Type, nullable(KeyHash(r.Key)), r.Again)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, fmt.Errorf("consumer %q: %w", r.Consumer, ErrNotFound)
	}
	return id, err
}

// KeyHash returns a key as a replay's filter has it, or nil for no key.
func KeyHash(key []byte) []byte {
	if key == nil {
		return nil
	}
	sum := sha256.Sum256(key)
	return sum[:]
}

// CancelReplay stops a replay within a few seconds. It returns false if it had already ended.
func (s *Store) CancelReplay(ctx context.Context, tx *sqlx.Tx, id int32) (bool, error) {
	n, err := s.exec(ctx, tx, `UPDATE postroom.replay SET state = 'cancelled', finished_at = now(), lease = NULL
		WHERE id = $1 AND state IN ('pending', 'running')`, id)
	return n > 0, err
}
