package inboxstore

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/wire/text"
)

// A Heartbeat is a row of postroom.inbox_worker.
type Heartbeat struct {
	Routes     []string
	Host       string
	PID        int
	Group      string
	Topics     []string
	Retention  time.Duration
	CanReplay  bool
	Partitions []Position
	Fault      string
}

// A Position is how far a consumer has got in a partition.
type Position struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Next      int64  `json:"next"`
	End       int64  `json:"end"`
}

const beatSQL = `INSERT INTO postroom.inbox_worker
	(id, consumer, host, pid, owner, group_id, topics, retention, can_replay, partitions, fault, can_retry, checks_history)
VALUES ($1, $2, $3, $4, $5, $6, $7::text::text[], NULLIF($8::text, '')::interval, $9, $10::text::jsonb, $11, $12, true)
ON CONFLICT (id) DO UPDATE SET group_id = excluded.group_id, topics = excluded.topics, can_replay = excluded.can_replay,
	partitions = excluded.partitions, fault = excluded.fault, seen_at = now()`

// Rows that are fresh are not touched, so replicas seldom wait for each other here.
const registerSQL = `INSERT INTO postroom.inbox_route (consumer, route)
SELECT $1::text, r FROM unnest($2::text::text[]) r
WHERE NOT EXISTS (SELECT FROM postroom.inbox_route WHERE consumer = $1 AND route = r AND seen_at > now() - interval '30 seconds')
ORDER BY r ON CONFLICT (consumer, route) DO UPDATE SET seen_at = now()`

// Beat records that the replica is working, and tells the others what it handles.
// After an error, connected says whether it got as far as a transaction.
func (r *Replica) Beat(ctx context.Context, h Heartbeat) (connected bool, err error) {
	partitions, err := json.Marshal(append([]Position{}, h.Partitions...))
	if err != nil {
		return false, err
	}
	_, err = transactUnfenced(ctx, r, func(s step) (int64, error) {
		connected = true
		if _, err := s.exec(registerSQL, r.cfg.Consumer, pgtx.Array(h.Routes)); err != nil {
			return 0, err
		}
		fault := text.Storable(h.Fault, maxFault)
		if err := s.fit(&fault); err != nil {
			return 0, err
		}
		return s.exec(beatSQL, r.id, r.cfg.Consumer, Name(h.Host), h.PID, r.cfg.Owner, Name(h.Group), pgtx.Array(h.Topics),
			interval(h.Retention), h.CanReplay, string(partitions), fault, len(h.Routes) > 0)
	})
	return connected, err
}

const leaveSQL = `DELETE FROM postroom.inbox_worker WHERE id = $1`

// Leave removes the replica's heartbeat.
func (r *Replica) Leave(ctx context.Context) error {
	_, err := transactUnfenced(ctx, r, func(s step) (int64, error) { return s.exec(leaveSQL, r.id) })
	return err
}

const hasWorkerSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_worker
	WHERE consumer = $1 AND can_retry AND seen_at > now() - interval '15 seconds')`

// Register is for a replica without a heartbeat. It tells the others what this one handles,
// and reports whether any of them retries parked messages.
func (r *Replica) Register(ctx context.Context, routes []string) (hasWorker bool, err error) {
	return transactUnfenced(ctx, r, func(s step) (bool, error) {
		if _, err := s.exec(registerSQL, r.cfg.Consumer, pgtx.Array(routes)); err != nil {
			return false, err
		}
		return value[bool](s, hasWorkerSQL, r.cfg.Consumer)
	})
}

const routesSQL = `SELECT route FROM postroom.inbox_route WHERE consumer = $1 AND seen_at > now() - interval '5 minutes'`

// Routes returns what the consumer's replicas handle, or lately did.
func (r *Replica) Routes(ctx context.Context) ([]string, error) {
	return transactShort(ctx, r, func(s step) ([]string, error) { return rows(s, column[string], routesSQL, r.cfg.Consumer) })
}

const hasHandlersSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_route WHERE consumer = $1)`

// HasHandlers reports whether any replica has ever registered a handler. [Replica.Sweep] keeps the newest routes.
func (r *Replica) HasHandlers(ctx context.Context) (bool, error) {
	return transact(ctx, r, func(s step) (bool, error) { return value[bool](s, hasHandlersSQL, r.cfg.Consumer) })
}

const replicasSQL = `SELECT greatest(count(*), 1) FROM postroom.inbox_worker WHERE consumer = $1 AND seen_at > now() - interval '15 seconds'`

// Replicas counts the consumer's running processes, as at least one.
func (r *Replica) Replicas(ctx context.Context) (int64, error) {
	return transact(ctx, r, func(s step) (int64, error) { return value[int64](s, replicasSQL, r.cfg.Consumer) })
}

const recordGapSQL = `INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner)
VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`

// RecordGap notes that lost offsets before offset were never read.
func (r *Replica) RecordGap(ctx context.Context, topic string, partition int, offset, lost int64) error {
	return r.exec(ctx, recordGapSQL, r.cfg.Consumer, topic, partition, offset, lost, r.cfg.Owner)
}
