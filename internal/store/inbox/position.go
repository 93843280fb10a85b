package inboxstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/transport"
)

// A PositionKey names one of the consumer's positions.
type PositionKey struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Group     string `json:"group_id"`
	Cluster   string `json:"cluster_id"`
}

// A StoredPosition converts to the inbox's position.Stored, which describes the fields.
type StoredPosition struct {
	transport.Position
	TopicID string
	Floor   int64
	Chosen  bool
	Serial  int64
	Since   time.Time
	InStep  bool
}

// An Age converts to the inbox's position.Age.
type Age struct {
	Below int64
	Since time.Time
}

// A FoundPosition is what the database knows of a partition. The inbox's position.Facts describes the fields.
type FoundPosition struct {
	Now time.Time
	// Stored is nil if there is no position.
	Stored    *StoredPosition
	Age       Age
	Taken     bool
	WrittenAt time.Time

	Reached                  *int64
	ClaimsFrom, ReadingSince time.Time
}

const positionSQL = `SELECT clock_timestamp(), next_offset, leader_epoch, topic_id, floor_offset, floor_chosen, serial, since, in_step,
	old_below, old_since, incarnation = postroom.history_incarnation(), written_at
FROM postroom.inbox_position WHERE (consumer, topic, partition, group_id, cluster_id) = ($1, $2, $3, $4, $5)`

// What was written in this incarnation, or since the first position, says nothing of where a backup stood.
const beforePositionsSQL = `SELECT clock_timestamp(),
	least((SELECT (p ->> 'next')::bigint FROM postroom.inbox_worker w, jsonb_array_elements(w.partitions) p
			WHERE (w.consumer, p ->> 'topic', (p ->> 'partition')::integer, w.group_id) = ($1, $2, $3, $4)
			  AND w.seen_at < (SELECT since FROM postroom.history) ORDER BY w.seen_at DESC LIMIT 1),
		(SELECT min(next_offset) FROM postroom.inbox_position WHERE (topic, partition, group_id, cluster_id) = ($2, $3, $4, $5))),
	(SELECT min(greatest(i.at, s.purged_through + interval '1 millisecond')) FROM postroom.inbox_scope s, LATERAL (
			SELECT coalesce(message_time, handled_at) AS at, handled_at FROM postroom.inbox WHERE scope_id = s.id ORDER BY kept_from LIMIT 1000) i
		WHERE s.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) AND s.topic = $2
		  AND i.handled_at < (SELECT coalesce(min(since), 'infinity') FROM postroom.inbox_position WHERE (consumer, topic) = ($1, $2))),
	(SELECT min(since) FROM postroom.inbox_position WHERE (consumer, topic, group_id) = ($1, $2, $4) AND (cluster_id <> $5 OR partitions <= $3))`

// FindPosition reads a position, or else what stands in for one.
func (r *Replica) FindPosition(ctx context.Context, k PositionKey) (FoundPosition, error) {
	return transactShort(ctx, r, func(s step) (f FoundPosition, err error) {
		p, key := new(StoredPosition), []any{r.cfg.Consumer, k.Topic, k.Partition, k.Group, k.Cluster}
		err = s.tx.QueryRow(s.ctx, r.store.sql(positionSQL), key...).Scan(&f.Now, &p.Next, &p.Epoch, &p.TopicID, &p.Floor, &p.Chosen,
			&p.Serial, &p.Since, &p.InStep, &f.Age.Below, &f.Age.Since, &f.Taken, &f.WrittenAt)
		if !errors.Is(err, sql.ErrNoRows) {
			f.Stored, p.InStep = p, p.InStep && f.Taken
			return f, err
		}
		var claimsFrom, readingSince sql.NullTime
		err = s.tx.QueryRow(s.ctx, r.store.sql(beforePositionsSQL), key...).Scan(&f.Now, &f.Reached, &claimsFrom, &readingSince)
		f.ClaimsFrom, f.ReadingSince = claimsFrom.Time, readingSince.Time
		return f, err
	})
}

// A Taking is the first write of a partition's new owner.
type Taking struct {
	PositionKey
	StoredPosition
	Age        Age
	Partitions int
	Lease      int64
	// Found is the serial that the start was decided from, or 0.
	Found int64
	// Why, if set, is audited with From, the offset that the consumer had been taken to be at.
	Why  string
	From int64
	// Remade forgets the offsets of the messages that the partition's old topic had ignored.
	Remade bool
}

const takePositionSQL = `INSERT INTO postroom.inbox_position AS q (consumer, topic, partition, group_id, cluster_id, partitions,
	next_offset, leader_epoch, topic_id, floor_offset, floor_chosen, serial, since, in_step, lease, old_below, old_since, incarnation)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, postroom.history_incarnation())
ON CONFLICT (consumer, topic, partition, group_id, cluster_id) DO UPDATE
SET next_offset = $7, leader_epoch = $8, topic_id = $9, floor_offset = $10, floor_chosen = $11, serial = $12, in_step = $14, lease = $15,
	old_below = $16, old_since = $17, incarnation = excluded.incarnation, written_at = now()
WHERE q.serial = $18`

const auditStartSQL = `SELECT postroom.inbox_audit_start($1, $2, $3, $4, $5, $6)`

// TakePosition stores a start, and fences the earlier owners. It returns false if the position has changed since it was found.
func (r *Replica) TakePosition(ctx context.Context, t Taking) (bool, error) {
	if !r.short.Take(ctx) {
		return false, ctx.Err()
	}
	defer r.short.Release()
	return transactDurably(ctx, r, func(s step) (bool, error) {
		n, err := s.exec(takePositionSQL, r.cfg.Consumer, t.Topic, t.Partition, t.Group, t.Cluster, t.Partitions, t.Next, t.Epoch, t.TopicID,
			t.Floor, t.Chosen, t.Serial, t.Since, t.InStep, t.Lease, t.Age.Below, t.Age.Since, t.Found)
		if err == nil && n > 0 && t.Why != "" {
			_, err = s.exec(auditStartSQL, r.cfg.Consumer, t.Topic, t.Partition, t.From, t.Next, t.Why)
		}
		if err == nil && n > 0 && t.Remade {
			err = r.forgetIgnored(s, t.Topic, t.Partition)
		}
		if from := t.Next; err == nil && n > 0 {
			if t.Remade {
				from = 0
			}
			err = r.forgetPassed(s, t.Topic, t.Partition, from)
		}
		return n > 0, err
	})
}

// A PositionWrite moves a position that was taken with Lease.
type PositionWrite struct {
	PositionKey
	Lease  int64 `json:"lease"`
	Next   int64 `json:"next_offset"`
	Epoch  int32 `json:"leader_epoch"`
	InStep bool  `json:"in_step"`
	// Serial is new, and Known the last one that the owner knows to have been stored.
	Serial  int64   `json:"serial"`
	Known   int64   `json:"known"`
	Ignored []Tally `json:"-"`
	Passed  Offsets `json:"-"`
	// Renames is never taken back, since the claims stay under those names.
	Renames bool `json:"renames"`
}

// A serial above the known one is that of a write whose answer was lost. One below it shows that a write is gone.
const writePositionsSQL = `UPDATE postroom.inbox_position q
SET next_offset = w.next_offset, leader_epoch = w.leader_epoch, in_step = w.in_step, serial = w.serial, written_at = now(),
	renames = q.renames OR w.renames
FROM jsonb_to_recordset($2::text::jsonb) AS w (topic text, partition integer, group_id text, cluster_id text,
	lease bigint, next_offset bigint, leader_epoch integer, in_step boolean, serial bigint, known bigint, renames boolean)
WHERE (q.consumer, q.topic, q.partition, q.group_id, q.cluster_id, q.lease) = ($1, w.topic, w.partition, w.group_id, w.cluster_id, w.lease)
  AND q.serial BETWEEN w.known AND w.serial
RETURNING q.lease`

// WritePositions stores positions with what was ignored or passed over on the way. It returns the leases that still held.
func (r *Replica) WritePositions(ctx context.Context, writes []PositionWrite) (held []int64, err error) {
	encoded, err := json.Marshal(writes)
	if err != nil {
		return nil, err
	}
	var ignored []Tally
	for _, w := range writes {
		ignored = append(ignored, w.Ignored...)
	}
	return transactDurably(ctx, r, func(s step) ([]int64, error) {
		held, err := rows(s, column[int64], writePositionsSQL, r.cfg.Consumer, string(encoded))
		if err == nil {
			err = r.countIgnored(s, ignored...)
		}
		var passed []Passed
		for _, w := range writes {
			if len(w.Passed) > 0 && slices.Contains(held, w.Lease) {
				passed = append(passed, Passed{w.Topic, w.Partition, w.Passed})
			}
		}
		if err == nil {
			err = r.notePassed(s, passed...)
		}
		return held, err
	})
}

// transactDurably is for what Kafka will be told of. If a crash could take that back, it would look like a restore.
func transactDurably[T any](ctx context.Context, r *Replica, fn func(step) (T, error)) (T, error) {
	settings := pgtx.Bounded(r.cfg.Timeout)
	settings.Durable = true
	return transactWithin(ctx, r, r.fence.Load(), settings, fn)
}

const senioritySQL = `SELECT coalesce(min(since), now()), pg_postmaster_start_time() FROM postroom.inbox_position WHERE (consumer, group_id) = ($1, $2)`

// Seniority returns when the consumer first had a position in the group, or else the present, and when the server started.
func (r *Replica) Seniority(ctx context.Context, group string) (since, started time.Time, err error) {
	_, err = transact(ctx, r, func(s step) (bool, error) {
		return true, s.tx.QueryRow(s.ctx, r.store.sql(senioritySQL), r.cfg.Consumer, group).Scan(&since, &started)
	})
	return since, started, err
}

// A position that nobody takes, as when its partition is the previous release's, holds purging up for a day.
// One that has stopped moving does so for a week.
const catchingUpSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_position q
	WHERE q.consumer = $1
	  AND EXISTS (SELECT FROM postroom.inbox_worker w WHERE w.consumer = $1 AND q.topic = ANY (w.topics) AND w.group_id IN (q.group_id, ''))
	  AND CASE WHEN q.incarnation = postroom.history_incarnation()
		THEN q.next_offset < q.old_below AND q.written_at > now() - interval '7 days'
			AND EXISTS (SELECT FROM postroom.history_loss WHERE detected_at > q.old_since)
		ELSE (SELECT since FROM postroom.history) > now() - interval '1 day' END)`

// CatchingUp reports whether some partition is reading again what a loss took, or has yet to find out whether it must.
func (r *Replica) CatchingUp(ctx context.Context) (bool, error) {
	return transact(ctx, r, func(s step) (bool, error) { return value[bool](s, catchingUpSQL, r.cfg.Consumer) })
}

const hasPositionSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_position WHERE (consumer, topic, partition) = ($1, $2, $3))`

// HasPosition reports whether the consumer reads a partition through a source, so that it could read it again.
func (r *Replica) HasPosition(ctx context.Context, topic string, partition int) (bool, error) {
	return transact(ctx, r, func(s step) (bool, error) { return value[bool](s, hasPositionSQL, r.cfg.Consumer, topic, partition) })
}
