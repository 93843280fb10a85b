package inboxadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
)

// A Subscription is a consumer's reading of one topic.
type Subscription struct {
	Consumer, Topic string
	Paused, Running bool
	// Faulty means that a running replica reports a fault.
	Faulty bool
	// Types are those that it has handlers for, and "" for any. It is nil for a consumer without handlers, which uses Claim.
	Types pq.StringArray
	// Lag is by the running replicas' own word, or nil.
	Lag *int64
	// Sharded means that it takes only its shard's messages.
	Sharded bool
}

// A replica with a source knows its topics. Without one, what the consumer has read before stands in.
const subscriptionsSQL = `
WITH worker AS MATERIALIZED (SELECT * FROM postroom.inbox_worker WHERE seen_at > now() - interval '15 seconds'),
route AS MATERIALIZED (
    SELECT consumer, split_part(route, '/', 1) AS topic, substr(route, strpos(route, '/') + 1) AS type
    FROM (SELECT *, max(seen_at) OVER (PARTITION BY consumer) AS last FROM postroom.inbox_route) r WHERE seen_at > last - interval '5 minutes'),
lag AS (
    SELECT consumer, topic, sum(behind)::bigint AS lag FROM (
        SELECT DISTINCT ON (consumer, p.topic, p.partition) consumer, p.topic, greatest(p."end" - p.next, 0) AS behind
        FROM worker, jsonb_to_recordset(CASE jsonb_typeof(partitions) WHEN 'array' THEN partitions END) p (topic text, partition integer, next bigint, "end" bigint)
        ORDER BY consumer, p.topic, p.partition, seen_at DESC) l GROUP BY 1, 2),
pair AS (
    SELECT consumer, unnest(topics) AS topic FROM worker
    UNION SELECT consumer, topic FROM route
    UNION SELECT * FROM (
        SELECT c.name AS consumer, s.topic FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id
        UNION SELECT consumer, topic FROM postroom.inbox_position) past
    WHERE consumer NOT IN (SELECT consumer FROM worker WHERE group_id <> ''))
SELECT p.consumer, p.topic, EXISTS (SELECT FROM postroom.consumer WHERE name = p.consumer AND paused_at IS NOT NULL) AS paused,
    p.consumer IN (SELECT consumer FROM worker) AS running, p.consumer IN (SELECT consumer FROM worker WHERE fault <> '') AS faulty,
    CASE WHEN p.consumer IN (SELECT consumer FROM route)
        THEN ARRAY(SELECT type FROM route r WHERE r.consumer = p.consumer AND r.topic IN (p.topic, '')) END AS types, lag.lag,
    p.consumer IN (SELECT consumer FROM postroom.inbox_shard) AS sharded
FROM pair p LEFT JOIN lag USING (consumer, topic) WHERE p.topic <> '' ORDER BY 1, 2 LIMIT 5000`

// Subscriptions returns the first 5,000, by consumer and topic.
func Subscriptions(tx *session.Tx) ([]Subscription, error) {
	return session.All[Subscription](tx, subscriptionsSQL)
}

// A Progress is how far a consumer has got in a partition. Every record from Floor to before Next has been settled.
type Progress struct {
	Consumer, Topic string
	Partition       int
	Floor, Next     int64
	// Flooded means that a flood has paused the partition.
	Flooded bool
}

const progressSQL = `
SELECT DISTINCT ON (consumer, topic, partition) consumer, topic, partition, floor_offset AS floor, next_offset AS next,
    EXISTS (SELECT FROM postroom.inbox_flood f WHERE (f.consumer, f.topic, f.partition) = (q.consumer, q.topic, q.partition) AND decision IS NULL) AS flooded
FROM postroom.inbox_position q ORDER BY consumer, topic, partition, written_at DESC LIMIT 50000`

// Progresses returns the first 50,000 positions, each in the group and cluster that wrote it last.
func Progresses(tx *session.Tx) ([]Progress, error) { return session.All[Progress](tx, progressSQL) }

// A Horizon is the time of the newest message of a type, or "*", whose claim a consumer has purged.
type Horizon struct {
	Consumer, Topic, Type string
	Through               time.Time
}

const horizonsSQL = `
SELECT c.name AS consumer, s.topic, s.type, s.purged_through AS through FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id
WHERE s.purged_through BETWEEN '0001-01-01Z' AND '9999-12-31Z'`

// Horizons returns one for each scope that has been purged.
func Horizons(tx *session.Tx) ([]Horizon, error) { return session.All[Horizon](tx, horizonsSQL) }

// An IgnoredRange is the offsets [From, To) in which a consumer ignored a type, or "*".
type IgnoredRange struct {
	Consumer, Topic, Type string
	Partition             int
	From, To              int64
}

const ignoredRangesSQL = `
SELECT consumer, topic, type, o.key::integer AS partition, (o.value ->> 0)::bigint AS "from", (o.value ->> 1)::bigint AS "to"
FROM postroom.inbox_ignored, jsonb_each(offsets) o LIMIT 50000`

// IgnoredRanges returns the first 50,000.
func IgnoredRanges(tx *session.Tx) ([]IgnoredRange, error) {
	return session.All[IgnoredRange](tx, ignoredRangesSQL)
}

// A ParkedCount is a consumer's open parked messages of one topic. Capped means that there may be more.
type ParkedCount struct {
	Consumer, Topic string
	Dead, Others    int64
	Capped          bool
}

const parkedByTopicSQL = `
SELECT c.name AS consumer, p.topic, count(*) FILTER (WHERE s.state = 'dead') AS dead, count(*) FILTER (WHERE s.state <> 'dead') AS others,
    bool_or(p.n = $1) AS capped
FROM postroom.consumer c, unnest('{dead,retrying,waiting,queued}'::text[]) s (state), LATERAL (
    SELECT topic, count(*) OVER () AS n FROM (
        SELECT topic FROM postroom.parked p WHERE p.consumer = c.name AND p.closed_at IS NULL AND (p.state, p.id) > (s.state, 0) AND p.state <= s.state
        ORDER BY p.state, p.id LIMIT $1) first) p
GROUP BY 1, 2`

// ParkedByTopic counts among the first limit of each consumer and state.
func ParkedByTopic(tx *session.Tx, limit int) ([]ParkedCount, error) {
	return session.All[ParkedCount](tx, parkedByTopicSQL, limit)
}
