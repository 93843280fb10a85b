package inboxadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/session"
)

const readersSQL = `
SELECT consumer, topic FROM (
    SELECT consumer, topic FROM postroom.inbox_position
    UNION SELECT consumer, unnest(topics) FROM postroom.inbox_worker
    UNION SELECT c.name, s.topic FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE s.topic <> '') s
WHERE $1 IN (topic, '') ORDER BY topic, consumer`

// A Reader is a consumer that reads a topic, or has read it.
type Reader struct{ Consumer, Topic string }

// Readers returns those of a topic, or all if that is empty.
func Readers(tx *session.Tx, topic string) ([]Reader, error) {
	return session.All[Reader](tx, readersSQL, topic)
}

// A claim is the message's own if it has the same topic, key and type, as far as those are known. Of the parked messages
// with its id, one with its very content comes first, as a conflict is; then the one that the claim was made for.
const exceptionsSQL = `
SELECT DISTINCT ON (m.n) m.n - 1 AS index,
    CASE WHEN p.state IN ('applied', 'discarded') THEN p.state WHEN p.state IS NOT NULL THEN 'parked' WHEN i.own IS NULL THEN 'none' ELSE 'other' END AS claim
FROM (SELECT decode(unnest($3::text::text[]), 'hex'), unnest($4::text::bigint[]), generate_series(1, $5::integer)) m (id, digest, n)
    LEFT JOIN LATERAL (
        SELECT digest, scope_id, digest IS NULL OR (m.digest = 0 OR digest >> 40 = m.digest >> 40) AND (coalesce(fingerprint >> 40 & 1, 1) = 1
            OR scope_id = ANY (ARRAY(SELECT id FROM postroom.inbox_scope WHERE topic = $2))) AS own
        FROM postroom.inbox WHERE id = m.id AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) OFFSET 0) i ON true
    LEFT JOIN LATERAL (
        SELECT id, state, digest FROM postroom.parked WHERE message_id = postroom.inbox_unpack(m.id) AND consumer = $1
            AND ((digest, topic) = (m.digest, $2) OR i.own AND (digest, scope_id) = (i.digest, i.scope_id)) OFFSET 0) p ON true
WHERE i.own IS NOT TRUE OR p.state IS NOT NULL
ORDER BY m.n, p.digest = m.digest DESC, p.id DESC`

// An Exception is a message that was not simply applied. Its Claim is none, other, applied, parked or discarded.
type Exception struct {
	Index int
	Claim string
}

// Exceptions looks up messages by their ids and digests. A digest of zero is not compared.
func Exceptions(tx *session.Tx, consumer, topic string, ids []string, digests []int64) ([]Exception, error) {
	return session.All[Exception](tx, exceptionsSQL, consumer, topic, pgtx.Array(inboxstore.PackAll(ids)), pgtx.Array(digests), len(ids))
}

// A Reached is a consumer's position in a partition.
type Reached struct {
	Partition   int
	TopicID     string
	Next, Floor int64
	Epoch       int32
	Chosen      bool
	// Renames is about the whole topic.
	Renames bool
}

// A consumer that has changed its group has two. It is where the last one is, and began where the lowest did.
const reachedSQL = `
SELECT DISTINCT ON (partition) partition, topic_id, next_offset AS next, leader_epoch AS epoch, bool_or(renames) OVER () AS renames,
    first_value(floor_offset) OVER lowest AS floor, first_value(floor_chosen) OVER lowest AS chosen
FROM postroom.inbox_position WHERE (consumer, topic, cluster_id) = ($1, $2, $3)
WINDOW lowest AS (PARTITION BY partition, topic_id ORDER BY floor_offset) ORDER BY partition, written_at DESC`

// Positions returns a consumer's positions in a topic of one cluster.
func Positions(tx *session.Tx, consumer, topic, cluster string) ([]Reached, error) {
	return session.All[Reached](tx, reachedSQL, consumer, topic, cluster)
}

// A Noted is offsets of which a consumer has a record other than claims. Its Kind is ignored, replay or gap.
type Noted struct {
	Kind      string
	Partition int
	From, To  int64
	// Type is nil for all.
	Type *string
}

// What a person has dismissed stays ignored. Only its audit entry is left of it.
const notedSQL = `
SELECT * FROM (
    SELECT 'ignored' AS kind, o.key::integer AS partition, (o.value ->> 0)::bigint AS "from", (o.value ->> 1)::bigint AS "to", i.type
    FROM (SELECT type, offsets FROM postroom.inbox_ignored WHERE (consumer, topic) = ($1, $2)
        UNION ALL SELECT detail ->> 'type', (detail ->> 'offsets')::jsonb FROM postroom.audit
        WHERE ref <> '' AND ref > 'ignored' AND ref < 'ignoree' AND (action, name, detail ->> 'topic') = ('dismiss', $1, $2) AND at >= $4) i,
        jsonb_each(i.offsets) o
    UNION ALL SELECT 'replay', s.partition, s.next_offset, s.to_offset, r.type FROM postroom.replay r JOIN postroom.replay_span s ON s.replay_id = r.id
    WHERE (r.consumer, r.topic) = ($1, $2) AND r.state IN ('pending', 'running') AND r.key_hash IS NULL
    UNION ALL SELECT 'gap', partition, record_offset - lost, record_offset, NULL FROM postroom.inbox_gap WHERE (consumer, topic) = ($1, $2) AND at >= $4) n
WHERE partition = ANY ($3::integer[])`

// NotedRanges returns what a consumer has noted of some partitions. It leaves out what cannot be about records from since on.
func NotedRanges(tx *session.Tx, consumer, topic string, partitions []int64, since time.Time) ([]Noted, error) {
	return session.All[Noted](tx, notedSQL, consumer, topic, pq.Int64Array(partitions), since)
}

// A Handling is a type that a consumer handles or has handled on a topic, or "*" for all.
type Handling struct {
	Type string
	// Routed is false for a row that says only what was purged: that of imported ids, and those of a consumer without handlers.
	Routed bool
	// PurgedThrough is the newest message time that was purged, in Unix microseconds, or 0.
	PurgedThrough int64
	PurgedUndated bool
}

const handlingsSQL = `
SELECT CASE s.topic WHEN '' THEN '*' ELSE s.type END AS type, s.purged_ids > 0 AS purged_undated,
    coalesce(extract(epoch FROM greatest(s.purged_through, c.purged_through)) * 1000000, 0)::bigint AS purged_through,
    s.topic <> '' AND EXISTS (SELECT FROM postroom.inbox_route WHERE consumer = $1) AS routed
FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id WHERE c.name = $1 AND s.topic IN ($2, '')
UNION ALL SELECT coalesce(nullif(substr(route, strpos(route, '/') + 1), ''), '*'), false, 0, true
FROM postroom.inbox_route WHERE consumer = $1 AND split_part(route, '/', 1) IN ($2, '')`

// Handlings returns what a consumer's routes and claims show of a topic.
func Handlings(tx *session.Tx, consumer, topic string) ([]Handling, error) {
	return session.All[Handling](tx, handlingsSQL, consumer, topic)
}

const hasReplicaSQL = `SELECT EXISTS (SELECT FROM postroom.inbox_worker WHERE consumer = $1 AND seen_at > now() - interval '15 seconds')`

// HasReplica reports whether a consumer has a live replica.
func HasReplica(tx *session.Tx, consumer string) (bool, error) {
	return session.One[bool](tx, hasReplicaSQL, consumer)
}
