package oncestore

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire/tag"
	"github.com/postroom/postroom/internal/wire/text"
)

// Bounds on an operation's rows in postroom.operation_cause.
const (
	// MaxCauses is how many it keeps. Further ones leave a [tag.Overflow], so that erasure names the operation.
	MaxCauses = 64
	// maxAncestors is how many of the nearest operations it names, beside the first of its chain.
	maxAncestors = 8
	// maxDescendants is how many of its descendants get a cause that comes late. The others are found through it.
	maxDescendants = 100
)

// A link is a row of postroom.operation_cause. The statements read its JSON.
type link struct {
	Cause     tag.Tag `json:"cause"`
	KeyHash   tag.Tag `json:"key_hash"`
	Depth     int     `json:"depth"`
	Sure      bool    `json:"sure"`
	Topic     string  `json:"topic"`
	MessageID string  `json:"message_id"`
}

// linksOf returns c's own links and, if they name a batch, the tags of its messages.
func linksOf(c task.Cause) (links []link, members []tag.Tag) {
	if len(c.Messages) == 1 {
		m := c.Messages[0]
		links = append(links, link{Cause: tag.ID(m.ID), KeyHash: tag.Key(m.Key), Sure: true, Topic: text.Storable(m.Topic, 1024), MessageID: text.Storable(m.ID, 1024)})
	} else if len(c.Messages) > 1 {
		for _, m := range c.Messages {
			members = append(members, tag.ID(m.ID), tag.Key(m.Key))
		}
		slices.Sort(members)
		members = slices.Compact(members)
		topic := text.Storable(c.Messages[0].Topic, 1024)
		links = append(links, link{Cause: tag.Batch(members), Topic: topic})
		if key := c.SharedKey(); key != nil {
			links = append(links, link{KeyHash: tag.Key(key), Sure: true, Topic: topic})
		}
	}
	if c.Task != "" {
		links = append(links, link{Cause: tag.ID(c.Task), Sure: true, MessageID: text.Storable(c.Task, 1024)})
	}
	if p := c.Parent; p != nil {
		links = append(links, link{Cause: tag.Operation(p.Name, p.Key), KeyHash: tag.OperationKey(p.Key), Depth: 1, Sure: true})
		if p.Untraced && c.Task == "" && c.Source != "" { // the parent's source may be another message of its batch
			links = append(links, link{Cause: tag.ID(c.Source)})
		}
	}
	return links, members
}

// A batch that is about to be checked counts as absent, so a purge cannot take it from under a new link.
const (
	hasBatchSQL = `SELECT FROM postroom.operation_batch WHERE batch = $1 AND check_at > clock_timestamp() + interval '1 hour'`
	addBatchSQL = `
INSERT INTO postroom.operation_batch (batch, check_at, members)
VALUES ($1, clock_timestamp() + interval '1 day', ARRAY(SELECT json_array_elements_text($2::text::json)::bigint))`
)

// prepareLinks stores the batch that c names, if any, and returns c's own links as JSON.
func (s *Store) prepareLinks(ctx context.Context, tx pgtx.Execer, c task.Cause) (string, error) {
	links, members := linksOf(c)
	if members != nil {
		batch := int64(links[0].Cause)
		n, err := s.count(ctx, tx, hasBatchSQL, batch)
		if err == nil && n == 0 {
			_, err = s.count(ctx, tx, addBatchSQL, batch, jsonArray(members))
		}
		if err != nil {
			return "", err
		}
	}
	return jsonArray(links), nil
}

// jsonArray is how a list travels, since drivers disagree on arrays.
func jsonArray[T link | tag.Tag](list []T) string {
	if len(list) == 0 {
		return "[]"
	}
	b, _ := json.Marshal(list) // numbers and text always encode
	return string(b)
}

// The fingerprint says what was asked for: the operation, one of its conflicts, or what a person made of that.
// The lock skips a row that is being purged. Two callers at once may add one link twice, or a few past the bound.
const linkSQL = `
WITH target AS (
    SELECT t.* FROM postroom.operation o, LATERAL (
        SELECT o.name, o.key, 0::bigint AS conflict
        UNION ALL (SELECT name, key, conflict FROM postroom.operation_cause WHERE cause = $8 AND sure LIMIT $12)) t
    WHERE o.name = $1 AND o.key = $2 AND o.fingerprint = $3 AND o.local = $4
    UNION SELECT name, key, id FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND fingerprint = $3
    UNION SELECT name, new_key, 0 FROM postroom.operation_conflict WHERE name = $1 AND key = $2 AND fingerprint = $3 AND new_key IS NOT NULL
), known AS MATERIALIZED (
    SELECT c.* FROM target t, LATERAL (
        SELECT * FROM postroom.operation_cause c WHERE c.name = t.name AND c.key = t.key AND c.conflict = t.conflict OFFSET 0) c
), offered AS (
    SELECT * FROM json_to_recordset($5::text::json) AS l (cause bigint, key_hash bigint, depth integer, sure boolean, topic text, message_id text)
    UNION ALL
    SELECT cause, key_hash, CASE WHEN depth > 0 THEN depth + 1 ELSE 0 END, sure, topic, message_id FROM (
        SELECT *, max(depth) OVER () AS deepest FROM postroom.operation_cause WHERE name = $6 AND key = $7 AND conflict = 0) p
    WHERE depth < $11 OR depth = deepest
), fresh AS (
    SELECT t.*, l.*, row_number() OVER (PARTITION BY t.name, t.key, t.conflict ORDER BY l.depth <> 1, l.depth)
        + (SELECT count(*) FROM known k WHERE (k.name, k.key, k.conflict) = (t.name, t.key, t.conflict)) <= $10 AS fits
    FROM target t, offered l
    WHERE (t.name, t.key, t.conflict, l.cause, l.key_hash, l.sure, l.topic) NOT IN (SELECT name, key, conflict, cause, key_hash, sure, topic FROM known)
), bounded AS (
    SELECT name, key, conflict, cause, key_hash, depth, sure, topic, message_id FROM fresh WHERE fits
    UNION (
        SELECT name, key, conflict, $9::bigint,
            CASE WHEN (name, key, conflict, key_hash, topic) IN (SELECT name, key, conflict, key_hash, topic FROM known WHERE sure AND key_hash <> 0)
                THEN 0 ELSE $9::bigint END, 0, false, topic, '' FROM fresh WHERE NOT fits
        EXCEPT SELECT name, key, conflict, cause, key_hash, depth, sure, topic, message_id FROM known))
INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
SELECT b.* FROM bounded b, LATERAL (SELECT FROM postroom.operation o WHERE o.name = b.name AND o.key = b.key FOR KEY SHARE) o`

// link records that in's cause, too, has asked for what is on record under its key and fingerprint.
func (s *Store) link(ctx context.Context, tx pgtx.Execer, in Intent) error {
	var parent task.Operation
	if in.Cause.Parent != nil {
		parent = *in.Cause.Parent
	}
	if parent.Name == in.Name && parent.Key == in.Key {
		return nil
	}
	links, err := s.prepareLinks(ctx, tx, in.Cause)
	if err != nil || links == "[]" {
		return err
	}
	_, err = s.count(ctx, tx, linkSQL, in.Name, in.Key, in.Fingerprint, in.Local, links, parent.Name, parent.Key,
		int64(tag.Operation(in.Name, in.Key)), int64(tag.Overflow), MaxCauses, maxAncestors, maxDescendants)
	return err
}

const purgeBatchesSQL = `
WITH due AS (
    SELECT id, EXISTS (SELECT FROM postroom.operation_cause c WHERE c.cause = b.batch OFFSET 0) AS named
    FROM postroom.operation_batch b WHERE check_at < now() ORDER BY check_at LIMIT $1 FOR UPDATE SKIP LOCKED
), kept AS (
    UPDATE postroom.operation_batch SET check_at = now() + interval '7 days' WHERE id = ANY (ARRAY(SELECT id FROM due WHERE named))
), gone AS (
    DELETE FROM postroom.operation_batch WHERE id = ANY (ARRAY(SELECT id FROM due WHERE NOT named)))
SELECT FROM due`
