package inboxadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
)

const claimedTypedIDsSQL = `
SELECT id FROM (SELECT DISTINCT type || ':' || $1 AS id FROM postroom.inbox_scope LIMIT 2000) t
WHERE EXISTS (SELECT FROM postroom.inbox i WHERE i.id = convert_to(t.id, 'UTF8') OFFSET 0) ORDER BY id`

// ClaimedTypedIDs returns those ids of the form TYPE:KEY that a consumer has claimed.
func ClaimedTypedIDs(tx *session.Tx, key string) ([]string, error) {
	return session.All[string](tx, claimedTypedIDsSQL, key)
}

// A Claim is a consumer's record of a message id.
type Claim struct {
	ID, Topic, Type, Consumer string
	HandledAt                 *time.Time
	// MessageTime is when the message says that it was enqueued, if it does.
	MessageTime *time.Time
	// Imported means that the consumer never saw the message, and Parked that it has it among its parked ones.
	Imported, Parked bool
	// ReplayID is the replay that applied it, or 0.
	ReplayID int
	// Digest is 0 for an imported id.
	Digest int64
}

const claimsSQL = `
SELECT m.id, s.topic, s.type, c.name AS consumer, i.handled_at, i.digest IS NULL AS imported, i.replay_id, coalesce(i.digest, 0) AS digest,
    CASE WHEN i.message_time BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN i.message_time END AS message_time,
    EXISTS (SELECT FROM postroom.parked p WHERE p.message_id = m.id AND p.consumer = c.name AND p.digest = i.digest
            AND p.scope_id = i.scope_id AND p.fingerprint IS NOT DISTINCT FROM i.fingerprint AND p.replay_id = i.replay_id OFFSET 0) AS parked
FROM unnest($1::text[]) WITH ORDINALITY m (id, n),
    LATERAL (SELECT * FROM postroom.inbox i WHERE i.id = postroom.inbox_pack(m.id) OFFSET 0) i,
    LATERAL (SELECT name FROM postroom.consumer WHERE id = i.consumer_id OFFSET 0) c,
    LATERAL (SELECT topic, type FROM postroom.inbox_scope WHERE id = i.scope_id OFFSET 0) s
ORDER BY m.n, c.name`

// Claims returns every consumer's claims of these ids, in their order.
func Claims(tx *session.Tx, ids []string) ([]Claim, error) {
	return session.All[Claim](tx, claimsSQL, pq.StringArray(ids))
}

// KeyMatches are the claims of one scope whose digests fit a key, as do one in 16 million others.
type KeyMatches struct {
	// IDs has the newest first.
	IDs pq.StringArray
	// CutAt, unless nil, is the time before which claims were not read.
	CutAt *time.Time
}

const keyMatchesSQL = `
WITH scope AS MATERIALIZED (
    SELECT id, ` + keyBits + ` AS bits, greatest($2 / count(*) OVER (), 100) AS share FROM postroom.inbox_scope WHERE topic <> '')
SELECT m.ids, CASE WHEN m.n > s.share THEN least(m.oldest, now()) END AS cut_at FROM scope s, LATERAL (
    SELECT count(*) AS n, min(kept_from) AS oldest,
        (array_agg(postroom.inbox_unpack(id) ORDER BY kept_from DESC) FILTER (WHERE digest >> 40 & 16777215 = s.bits))[:$3] AS ids
    FROM (SELECT id, digest, kept_from FROM postroom.inbox WHERE scope_id = s.id ORDER BY kept_from DESC LIMIT s.share + 1) i) m
WHERE m.ids IS NOT NULL OR m.n > s.share`

// RecentKeyMatches reads about so many of the newest claims, shared evenly among the scopes, and returns up to limit ids of each.
func RecentKeyMatches(tx *session.Tx, key []byte, claims, limit int) ([]KeyMatches, error) {
	return session.All[KeyMatches](tx, keyMatchesSQL, key, claims, limit)
}

// A Standing is where a parked message came from, and what it waits for.
type Standing struct {
	Number    int64
	Partition int
	Offset    int64
	// Head is the first message of its key, if it is queued behind one, and HeadState that one's state.
	Head      int64
	HeadState string
	// Operation is the name of the operation that it waits for, and OperationKey its key.
	Operation, OperationKey string
}

const standingsSQL = `
SELECT p.id AS number, p.partition, p.record_offset AS "offset", coalesce(h.id, 0) AS head, coalesce(h.state, '') AS head_state,
    coalesce(p.operation, '') AS operation, coalesce(p.operation_key, '') AS operation_key
FROM postroom.parked p LEFT JOIN LATERAL (
    SELECT id, state FROM postroom.parked h
    WHERE p.state = 'queued' AND h.holds AND (h.lane, h.id) > (p.lane, 0) AND (h.lane, h.id) < (p.lane, p.id) ORDER BY h.lane, h.id LIMIT 1) h ON true
WHERE p.id = ANY ($1::bigint[])`

// Standings returns those of these parked messages.
func Standings(tx *session.Tx, ids []int64) ([]Standing, error) {
	return session.All[Standing](tx, standingsSQL, pq.Int64Array(ids))
}
