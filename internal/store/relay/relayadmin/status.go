package relayadmin

import (
	"time"

	"github.com/postroom/postroom/internal/store/session"
)

// Outbox is what has yet to be published. admin.OutboxStatus describes the fields.
type Outbox struct {
	Backlog, Scheduled               int64
	Estimated                        bool
	OldestAgeSeconds, OverdueSeconds float64
	// HadRelay means that a relay has been active at some time.
	HadRelay bool
}

// maxBacklog is how many rows of the outbox are counted. A longer backlog is estimated from the rows' numbers.
const maxBacklog = 100_000

const outboxSQL = `
SELECT CASE WHEN n > $2 THEN (SELECT seq FROM postroom.outbox ORDER BY seq DESC LIMIT 1) - first + 1 ELSE n END AS backlog, n > $2 AS estimated,
    EXISTS (SELECT FROM postroom.relay_lease WHERE acquired_at IS NOT NULL) AS had_relay,
    extract(epoch FROM now() - least(now(), (SELECT enqueued_at FROM postroom.outbox WHERE seq = first)))::float8 AS oldest_age_seconds,
    (SELECT count(*) FROM (SELECT FROM postroom.scheduled WHERE deliver_at < postroom.history_never() ORDER BY deliver_at LIMIT $1) n) AS scheduled,
    extract(epoch FROM now() - least(now(), (SELECT deliver_at FROM postroom.scheduled ORDER BY deliver_at LIMIT 1)))::float8 AS overdue_seconds
FROM (SELECT count(*) AS n, min(seq) AS first FROM (SELECT seq FROM postroom.outbox ORDER BY seq LIMIT $2::bigint + 1) o) b`

// ReadOutbox measures the outbox and the schedule. The count of scheduled messages stops at limit, and the backlog's at ten times that or sooner.
func ReadOutbox(tx *session.Tx, limit int) (Outbox, error) {
	return session.One[Outbox](tx, outboxSQL, limit, min(10*limit, maxBacklog))
}

// A Backlog is one topic's rows of the outbox. Capped means that there may be more.
type Backlog struct {
	Topic  string
	Rows   int64
	Capped bool
}

// The end is read only if the start is full, since an empty outbox may have many dead rows to step over.
const backlogsSQL = `
WITH head AS MATERIALIZED (SELECT seq, topic FROM postroom.outbox ORDER BY seq LIMIT $1)
SELECT topic, count(*) AS "rows", sum(count(*)) OVER () >= 2 * $1::bigint AS capped FROM (
    SELECT seq, topic FROM head
    UNION (SELECT seq, topic FROM postroom.outbox ORDER BY seq DESC LIMIT (SELECT CASE WHEN count(*) = $1 THEN $1 ELSE 0 END FROM head))) ends
GROUP BY topic`

// Backlogs counts among the first and the last limit rows.
func Backlogs(tx *session.Tx, limit int) ([]Backlog, error) {
	return session.All[Backlog](tx, backlogsSQL, limit)
}

// The states of a [Relay].
const (
	Active  = "active"
	Standby = "standby"
	Silent  = "silent"
)

// A Relay is one relay's heartbeat. admin.RelayStatus describes the fields.
type Relay struct {
	Name, State, Owner string
	StartedAt, SeenAt  time.Time
	Fenced             bool
	Doorbell, Fault    string
}

// A relay beats every second, and a live holder does not let its lease run out.
const relaysSQL = `
SELECT i.name, coalesce(i.owner, '') AS owner, i.started_at, i.seen_at, i.fenced, i.doorbell, coalesce(i.fault, '') AS fault,
    CASE WHEN l.expires_at > now() THEN 'active' WHEN l.one IS NULL AND i.seen_at > now() - interval '5 seconds' THEN 'standby' ELSE 'silent' END AS state
FROM postroom.relay_instance i LEFT JOIN postroom.relay_lease l ON l.holder = i.id
ORDER BY state, i.seen_at DESC LIMIT 100`

// Relays returns the relays that have been seen lately, the active one first.
func Relays(tx *session.Tx) ([]Relay, error) { return session.All[Relay](tx, relaysSQL) }

// A Topic is one that a relay has known, or that is paused. admin.TopicStatus describes the fields.
type Topic struct {
	Name          string
	Paused        bool
	Partitions    int
	Held, Refused int64
	Reason, Error string
	// Routed means that the active relay has found it in Kafka.
	Routed bool
}

// heldTopicsSQL steps through the topics of an index, so it reads one row of each.
const heldTopicsSQL = `
WITH RECURSIVE held_topic (name) AS (
    (SELECT topic FROM postroom.held ORDER BY topic LIMIT 1)
    UNION ALL
    SELECT (SELECT topic FROM postroom.held WHERE topic > d.name ORDER BY topic LIMIT 1) FROM held_topic d WHERE d.name IS NOT NULL)`

const topicsSQL = heldTopicsSQL + `,
relay AS (
    SELECT CASE jsonb_typeof(i.partitions) WHEN 'object' THEN i.partitions ELSE '{}' END AS partitions,
        CASE jsonb_typeof(i.waiting) WHEN 'array' THEN i.waiting ELSE '[]' END AS waiting
    FROM postroom.relay_instance i JOIN postroom.relay_lease l ON l.holder = i.id AND l.expires_at > now()),
waiting AS (
    SELECT DISTINCT ON (w.topic) w.topic AS name, w.reason, w.error
    FROM relay, jsonb_to_recordset(relay.waiting) w (topic text, partition integer, reason text, error text) ORDER BY w.topic, w.partition),
refused AS (SELECT topic AS name, count(*) AS n FROM postroom.held WHERE refused GROUP BY topic),
topic AS (
    SELECT name FROM held_topic WHERE name IS NOT NULL UNION SELECT topic FROM postroom.paused_topic
    UNION SELECT jsonb_object_keys(partitions) FROM relay UNION SELECT name FROM waiting
    UNION (SELECT topic FROM postroom.topic_size ORDER BY topic LIMIT 1000))
SELECT t.name, EXISTS (SELECT FROM postroom.paused_topic p WHERE p.topic = t.name) AS paused,
    coalesce((SELECT (partitions->>t.name)::integer FROM relay), (SELECT partitions FROM postroom.topic_size WHERE topic = t.name), 0) AS partitions,
    coalesce((SELECT (partitions->>t.name)::integer > 0 FROM relay), false) AS routed,
    (SELECT count(*) FROM (SELECT FROM postroom.held h WHERE h.topic = t.name ORDER BY h.topic, h.gate, h.slot LIMIT $1) n) AS held,
    coalesce(refused.n, 0) AS refused, coalesce(waiting.reason, '') AS reason, coalesce(waiting.error, '') AS error
FROM topic t LEFT JOIN waiting USING (name) LEFT JOIN refused USING (name) ORDER BY t.name`

// Topics returns the topics by name. Each count of held messages stops at limit.
func Topics(tx *session.Tx, limit int) ([]Topic, error) {
	return session.All[Topic](tx, topicsSQL, limit)
}

const pausedSQL = `SELECT EXISTS (SELECT FROM postroom.paused_topic WHERE topic = $1)`

// Paused reports whether a topic is paused.
func Paused(tx *session.Tx, topic string) (bool, error) {
	return session.One[bool](tx, pausedSQL, topic)
}

const topicsInUseSQL = heldTopicsSQL + `
SELECT name FROM held_topic WHERE name IS NOT NULL
UNION (SELECT topic FROM postroom.outbox ORDER BY seq LIMIT 10000)
UNION (SELECT topic FROM postroom.outbox ORDER BY seq DESC LIMIT 10000)
UNION (SELECT topic FROM postroom.scheduled ORDER BY deliver_at LIMIT 10000)
UNION SELECT jsonb_object_keys(partitions) FROM postroom.relay_instance
    WHERE jsonb_typeof(partitions) = 'object' AND seen_at > now() - interval '15 seconds'
ORDER BY 1 LIMIT $1`

// TopicsInUse returns the first topics that have messages waiting, or that a running relay has published to.
func TopicsInUse(tx *session.Tx, limit int) ([]string, error) {
	return session.All[string](tx, topicsInUseSQL, limit)
}

// A TopicSize is the number of partitions that a relay last saw.
type TopicSize struct {
	Topic                string
	Partitions, Previous int
	// ChangedAt is set for a week after a change.
	ChangedAt *time.Time
}

const sizesSQL = `
SELECT topic, partitions, coalesce(previous, 0) AS previous, CASE WHEN changed_at > now() - interval '7 days' THEN changed_at END AS changed_at
FROM postroom.topic_size ORDER BY topic LIMIT 1000`

// TopicSizes returns the sizes by topic.
func TopicSizes(tx *session.Tx) ([]TopicSize, error) { return session.All[TopicSize](tx, sizesSQL) }
