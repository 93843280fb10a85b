package inboxadmin

import (
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
)

// A Consumer is one consumer, over all its replicas. admin.ConsumerStatus describes the fields.
type Consumer struct {
	Name, Owner, Group                                  string
	Paused                                              bool
	Running, Silent                                     int
	Topics, Faults                                      pq.StringArray
	Lag                                                 *int64
	DeadLetters, Retrying, Waiting, Queued, BlockedKeys int64
	OverdueSeconds                                      float64
	// RanLately means within a week. One that has not is taken for retired.
	RanLately bool
}

// Consumers' dead letters share pages, so one pass counts them all. Only if that reaches the limit
// is each consumer counted by itself, since none may be left out.
const consumersSQL = `
WITH blocked AS (SELECT consumer, count(*) AS n FROM (SELECT consumer FROM postroom.inbox_key LIMIT $1::bigint) k GROUP BY consumer),
dead AS (SELECT consumer, count(*) AS n FROM (SELECT consumer FROM postroom.parked WHERE state = 'dead' LIMIT $1) d GROUP BY consumer),
worker AS (SELECT *, seen_at > now() - interval '15 seconds' AS alive FROM postroom.inbox_worker)
SELECT c.name, c.paused_at IS NOT NULL AS paused, w.*,
    EXISTS (SELECT FROM postroom.inbox_route WHERE consumer = c.name AND seen_at > now() - interval '7 days') AS ran_lately,
    ARRAY(SELECT unnest(topics) FROM worker WHERE consumer = c.name
          UNION SELECT topic FROM postroom.inbox_scope WHERE consumer_id = c.id AND topic <> '' AND w.running = 0 ORDER BY 1) AS topics,
    (SELECT sum(behind)::bigint FROM (
        SELECT DISTINCT ON (p.topic, p.partition) greatest(p."end" - p.next, 0) AS behind
        FROM worker, jsonb_to_recordset(CASE jsonb_typeof(partitions) WHEN 'array' THEN partitions END) p (topic text, partition integer, next bigint, "end" bigint)
        WHERE consumer = c.name AND alive ORDER BY p.topic, p.partition, seen_at DESC) l) AS lag,
    CASE WHEN (SELECT sum(n) FROM dead) < $1 THEN coalesce((SELECT n FROM dead WHERE consumer = c.name), 0) ELSE
        (SELECT count(*) FROM (SELECT FROM postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND p.state = 'dead' LIMIT $1) n) END AS dead_letters,
    (SELECT count(*) FROM (SELECT FROM postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND p.state = 'retrying' LIMIT $1) n) AS retrying,
    (SELECT count(*) FROM (SELECT FROM postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND p.state = 'waiting' LIMIT $1) n) AS waiting,
    (SELECT count(*) FROM (SELECT FROM postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND p.state = 'queued' LIMIT $1) n) AS queued,
    coalesce((SELECT n FROM blocked WHERE consumer = c.name), 0) AS blocked_keys, extract(epoch FROM now() - least(now(),
        (SELECT due_at FROM postroom.parked p WHERE p.consumer = c.name AND p.state IN ('retrying', 'waiting') ORDER BY due_at LIMIT 1)))::float8 AS overdue_seconds
FROM postroom.consumer c, LATERAL (
    SELECT count(*) FILTER (WHERE alive) AS running, count(*) FILTER (WHERE NOT alive) AS silent,
        coalesce((array_agg(owner ORDER BY seen_at DESC))[1], '') AS owner,
        coalesce((array_agg(group_id ORDER BY seen_at DESC) FILTER (WHERE group_id <> ''))[1], '') AS "group",
        coalesce(array_agg(DISTINCT fault) FILTER (WHERE alive AND fault <> ''), '{}') AS faults
    FROM worker WHERE consumer = c.name) w
ORDER BY c.name`

// Consumers returns every consumer. Each count stops at limit.
func Consumers(tx *session.Tx, limit int) ([]Consumer, error) {
	return session.All[Consumer](tx, consumersSQL, limit)
}

const pausedSQL = `SELECT paused_at IS NOT NULL FROM postroom.consumer WHERE name = $1`

// Paused reports whether a consumer is paused. It returns nil if there is no such consumer.
func Paused(tx *session.Tx, consumer string) (*bool, error) {
	return session.Optional[bool](tx, pausedSQL, consumer)
}

// Activity says whether a consumer runs its parked messages.
type Activity struct{ Paused, Running bool }

const activitySQL = `
SELECT EXISTS (SELECT FROM postroom.consumer WHERE name = $1 AND paused_at IS NOT NULL) AS paused,
    EXISTS (SELECT FROM postroom.inbox_worker WHERE consumer = $1 AND seen_at > now() - interval '15 seconds') AS running`

// ReadActivity reads one consumer's.
func ReadActivity(tx *session.Tx, consumer string) (Activity, error) {
	return session.One[Activity](tx, activitySQL, consumer)
}

const namesSQL = `SELECT name FROM postroom.consumer ORDER BY name LIMIT $1`

// ConsumerNames returns the first consumers' names.
func ConsumerNames(tx *session.Tx, limit int) ([]string, error) {
	return session.All[string](tx, namesSQL, limit)
}

const consumerTopicsSQL = `
SELECT topic FROM postroom.inbox_scope WHERE topic <> '' AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)
UNION SELECT unnest(topics) FROM postroom.inbox_worker WHERE consumer = $1 ORDER BY 1`

// ConsumerTopics returns the topics that a consumer reads, or has read.
func ConsumerTopics(tx *session.Tx, consumer string) ([]string, error) {
	return session.All[string](tx, consumerTopicsSQL, consumer)
}

const topicsInUseSQL = `SELECT DISTINCT unnest(topics) FROM postroom.inbox_worker ORDER BY 1 LIMIT $1`

// TopicsInUse returns the first topics that consumers' heartbeats name.
func TopicsInUse(tx *session.Tx, limit int) ([]string, error) {
	return session.All[string](tx, topicsInUseSQL, limit)
}

// A Retention is the shortest time for which a consumer remembers a topic's messages.
type Retention struct {
	Consumer, Topic string
	Seconds         float64
}

// A consumer that has handled nothing yet has only its heartbeat.
const retentionsSQL = `
SELECT consumer, topic, extract(epoch FROM min(retention))::float8 AS seconds FROM (
    SELECT c.name AS consumer, s.topic, s.retention FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE s.topic <> ''
    UNION ALL
    SELECT w.consumer, t.topic, w.retention FROM postroom.inbox_worker w, unnest(w.topics) t (topic) WHERE NOT EXISTS (
        SELECT FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE c.name = w.consumer AND s.topic = t.topic)) r
WHERE retention IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 1000`

// Retentions returns the retentions that end.
func Retentions(tx *session.Tx) ([]Retention, error) {
	return session.All[Retention](tx, retentionsSQL)
}
