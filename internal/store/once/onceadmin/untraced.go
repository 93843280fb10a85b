package onceadmin

import (
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// An untraced operation or conflict has no origin: a build that knows only schema 5 stored it. Its source
// is all that it says of its causes, and may be another message of the same batch, or missing.

const anyUntracedSQL = `
SELECT EXISTS (SELECT FROM postroom.operation WHERE origin IS NULL)
    OR EXISTS (SELECT FROM postroom.operation_conflict WHERE origin IS NULL)`

// AnyUntraced reports whether there are untraced operations or conflicts.
func AnyUntraced(tx *session.Tx) (bool, error) { return session.One[bool](tx, anyUntracedSQL) }

const untracedFromSQL = `
SELECT name, key, conflict, source, consumer FROM (
    SELECT name, key, 0::bigint AS conflict, source, consumer, origin FROM postroom.operation WHERE source = ANY ($1) AND source <> ''
    UNION ALL
    SELECT name, key, id, source, consumer, origin FROM postroom.operation_conflict WHERE source = ANY ($1) AND source <> '' OFFSET 0) c
WHERE origin IS NULL`

// UntracedFrom returns the untraced operations and conflicts that have one of these sources.
func UntracedFrom(tx *session.Tx, sources []string) ([]Effect, error) {
	return session.All[Effect](tx, untracedFromSQL, pq.StringArray(sources))
}

// A hook, or local work, runs in the transaction that saves its operation's result, or in one that only
// saves its row. So what it submitted was created by that transaction, at about that time. A restored dump
// has one transaction for all rows, and there the time alone decides. Under a worker a hook has no source.
const untracedChildrenSQL = `
WITH saved AS MATERIALIZED (
    SELECT o.name, o.key, o.local, m.* FROM unnest($1::text[], $2::text[]) p (name, key),
        LATERAL (SELECT o.*, o.xmin AS xid FROM postroom.operation o WHERE o.name = p.name AND o.key = p.key OFFSET 0) o,
        LATERAL (
            SELECT e.at, e.xmin::text AS xid, e.actor = 'webhook' AS webhook FROM postroom.operation_event e
            WHERE e.name = o.name AND e.key = o.key AND e.to_state IN ('succeeded', 'permanent_failed') AND e.to_state <> e.from_state
            UNION ALL SELECT o.expires_at - o.retention, o.xid::text, false WHERE o.expires_at IS NOT NULL) m
    WHERE o.hooked OR o.local
), untraced AS MATERIALIZED (
    SELECT name, key, source, created_at FROM postroom.operation
    WHERE origin IS NULL AND EXISTS (SELECT FROM saved)
        AND created_at BETWEEN (SELECT min(at) FROM saved) - interval '1 minute' AND (SELECT max(at) FROM saved) + interval '1 minute'
), near AS MATERIALIZED (
    SELECT c.name, c.key, p.name AS parent_name, p.key AS parent_key, p.xid
    FROM saved p CROSS JOIN (VALUES (interval '-1 minute'), ('0'), ('1 minute')) d (shift)
    JOIN untraced c ON date_bin('1 minute', c.created_at, 'epoch') = date_bin('1 minute', p.at + d.shift, 'epoch')
    WHERE (c.name, c.key) <> (p.name, p.key) AND (c.source = '' OR p.webhook) AND (p.local OR c.created_at >= p.at))
SELECT DISTINCT n.name, n.key, n.parent_name AS "parent.name", n.parent_key AS "parent.key" FROM near n,
    LATERAL (SELECT e.xmin::text AS xid FROM postroom.operation_event e WHERE e.name = n.name AND e.key = n.key ORDER BY e.id LIMIT 1) e
WHERE e.xid = n.xid`

// A Child is an operation that Parent's hook or work seems to have submitted.
type Child struct {
	ID
	Parent ID
}

// UntracedChildren returns the untraced operations that these operations seem to have submitted.
func UntracedChildren(tx *session.Tx, parents []ID) ([]Child, error) {
	names, keys := columns(parents)
	return session.All[Child](tx, untracedChildrenSQL, names, keys)
}

const noteChildrenSQL = `
INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
SELECT l.name, l.key, 0, l.cause, l.key_hash, 1, false, '', ''
FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) l (name, key, cause, key_hash),
    LATERAL (SELECT FROM postroom.operation o WHERE o.name = l.name AND o.key = l.key FOR KEY SHARE) o
WHERE NOT EXISTS (SELECT FROM postroom.operation_cause c WHERE c.name = l.name AND c.key = l.key AND c.cause = l.cause OFFSET 0)`

// NoteChildren stores what [UntracedChildren] found, since erasing a parent destroys the evidence.
func NoteChildren(tx *session.Tx, children []Child) error {
	var (
		ids            []ID
		causes, hashes []tag.Tag
	)
	for _, c := range children {
		ids = append(ids, c.ID)
		causes, hashes = append(causes, tag.Operation(c.Parent.Name, c.Parent.Key)), append(hashes, tag.OperationKey(c.Parent.Key))
	}
	names, keys := columns(ids)
	return session.Exec(tx, noteChildrenSQL, names, keys, tagArray(causes), tagArray(hashes))
}
