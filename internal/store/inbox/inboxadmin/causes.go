package inboxadmin

import (
	"encoding/base64"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

const typedIDsSQL = `SELECT DISTINCT type || ':' || $1 FROM postroom.inbox_scope WHERE $2 IN ('', topic)`

// TypedIDs returns TYPE:KEY for each type that a consumer has seen, in topic unless that is empty.
func TypedIDs(tx *session.Tx, key, topic string) ([]string, error) {
	return session.All[string](tx, typedIDsSQL, key, topic)
}

const parkedIDsSQL = `SELECT DISTINCT message_id FROM postroom.parked WHERE sha256(key) = sha256($1) AND $2 IN ('', topic)`

// ParkedIDs returns the ids of the parked messages with this key, open or closed.
func ParkedIDs(tx *session.Tx, key []byte, topic string) ([]string, error) {
	return session.All[string](tx, parkedIDsSQL, key, topic)
}

// keyBits are the top 24 bits of a digest, which cover a scope's type and the key $1.
const keyBits = `('x' || encode(substring(sha256(convert_to(type, 'UTF8') || decode('0001', 'hex') || $1) FOR 3), 'hex'))::bit(24)::bigint`

const likelyIDsSQL = `
WITH head AS MATERIALIZED (
    SELECT id, ` + keyBits + ` AS bits
    FROM postroom.inbox_scope WHERE $2 IN ('', topic)
), hit AS MATERIALIZED (
    SELECT id, scope_id, digest >> 40 & 16777215 AS bits FROM postroom.inbox
    WHERE digest >> 40 & 16777215 = ANY (ARRAY(SELECT DISTINCT bits FROM head)))
SELECT DISTINCT postroom.inbox_unpack(hit.id) FROM hit JOIN head ON (head.id, head.bits) = (hit.scope_id, hit.bits)`

// LikelyIDs returns the ids of the claimed messages with this key, and of one in 16 million others. It reads every claim.
func LikelyIDs(tx *session.Tx, key []byte, topic string) ([]string, error) {
	return session.All[string](tx, likelyIDsSQL, key, topic)
}

// A Commit is the messages of one topic that a consumer applied in one transaction.
type Commit struct {
	Consumer, Topic string
	IDs             pq.StringArray
}

// One transaction's claims have one handled_at, and are kept from the next second unless their own time is later.
// Messages that a person discarded together are no commit of a handler.
const commitsSQL = `
WITH own AS MATERIALIZED (
    SELECT i.consumer_id, s.topic, i.handled_at, i.xid, array_agg(i.id) AS ids FROM unnest($1::text[]) m (id),
        LATERAL (SELECT i.*, i.xmin::text AS xid FROM postroom.inbox i WHERE i.id = postroom.inbox_pack(m.id) OFFSET 0) i,
        LATERAL (SELECT topic FROM postroom.inbox_scope WHERE id = i.scope_id OFFSET 0) s
    WHERE i.digest IS NOT NULL GROUP BY 1, 2, 3, 4)
SELECT c.name AS consumer, own.topic, ARRAY(
    SELECT m.id FROM (
        SELECT postroom.inbox_unpack(id) FROM unnest(own.ids) id
        UNION SELECT postroom.inbox_unpack(i.id) FROM postroom.inbox_scope s, LATERAL (
            SELECT id FROM postroom.inbox i WHERE i.scope_id = s.id AND i.kept_from BETWEEN own.handled_at AND own.handled_at + interval '1 minute'
                AND i.handled_at = own.handled_at AND i.xmin::text = own.xid OFFSET 0) i
        WHERE s.consumer_id = own.consumer_id AND s.topic = own.topic) m (id)
    WHERE NOT EXISTS (SELECT FROM postroom.parked p WHERE p.message_id = m.id AND p.consumer = c.name AND p.state = 'discarded' OFFSET 0)) AS ids
FROM own JOIN postroom.consumer c ON c.id = own.consumer_id`

// Commits returns the commits that these messages were in, as far as their claims are kept.
func Commits(tx *session.Tx, ids []string) ([]Commit, error) {
	return session.All[Commit](tx, commitsSQL, pq.StringArray(ids))
}

const topicsSQL = `
SELECT DISTINCT s.topic FROM unnest($1::text[]) m (id),
    LATERAL (SELECT scope_id FROM postroom.inbox i WHERE i.id = postroom.inbox_pack(m.id) OFFSET 0) i JOIN postroom.inbox_scope s ON s.id = i.scope_id`

// Topics returns the topics on which these messages have been claimed. That of an imported id is empty.
func Topics(tx *session.Tx, ids []string) ([]string, error) {
	return session.All[string](tx, topicsSQL, pq.StringArray(ids))
}

// $3 is how many rows to read, or NULL for all. The row without an id says that there are more.
const followUpsSQL = `
(SELECT p.topic, p.message_id AS id, h.cause FROM (SELECT topic, message_id, headers FROM postroom.parked LIMIT $3) p,
    LATERAL (SELECT postroom.crypt_cause(encode(decode(h->>'value', 'base64'), 'escape')) AS cause
        FROM jsonb_array_elements(p.headers) h WHERE h->>'name' = $2 OFFSET 0) h
WHERE p.headers @> $5::jsonb AND EXISTS (SELECT FROM unnest(string_to_array(h.cause, '.')) t WHERE t = ANY ($1::text[])) LIMIT $4)
UNION ALL (SELECT '', '', '' FROM postroom.parked WHERE $3 IS NOT NULL OFFSET $3 LIMIT 1)`

// FollowUps returns the parked messages, open or closed, that the search picks.
func FollowUps(tx *session.Tx, q tag.Search) ([]tag.FollowUp, error) {
	name := base64.StdEncoding.EncodeToString([]byte(tag.Header))
	return session.All[tag.FollowUp](tx, followUpsSQL, pq.StringArray(tag.Strings(q.Tags)), name, q.Rows, q.Limit, `[{"name":"`+name+`"}]`)
}
