package relaystore

import (
	"context"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/tag"
)

// No index serves this, since one would slow enqueuing. $3 is how many rows to read, or NULL for all.
// The row without an id says that there are more. Looking at the text first spares parsing most headers.
const followUpsSQL = `
(SELECT topic, message_id AS id, cause FROM (
    SELECT topic, message_id, headers->>$2 AS cause FROM (SELECT topic, message_id, headers FROM postroom.%[1]s LIMIT $3) m
    WHERE strpos(headers::text, $2) > 0 OFFSET 0) m
WHERE EXISTS (SELECT FROM unnest(string_to_array(cause, '.')) t WHERE t = ANY ($1::text[])) LIMIT $4)
UNION ALL (SELECT '', '', '' FROM postroom.%[1]s WHERE $3 IS NOT NULL OFFSET $3 LIMIT 1)`

// FollowUps returns the messages that the search picks among the enqueued, scheduled and held ones, and the originals.
func FollowUps(ctx context.Context, tx *sqlx.Tx, schema pgschema.Name, q tag.Search) (found []tag.FollowUp, err error) {
	for _, table := range []string{"outbox", "scheduled", "held", "held_original"} {
		var rows []tag.FollowUp
		stmt := schema.SQL(fmt.Sprintf(followUpsSQL, table))
		if err := tx.SelectContext(ctx, &rows, stmt, pq.StringArray(tag.Strings(q.Tags)), tag.Header, q.Rows, q.Limit); err != nil {
			return nil, err
		}
		found = append(found, rows...)
	}
	return found, nil
}

const originalIDsSQL = `
SELECT DISTINCT message_id FROM postroom.held_original WHERE substring(key FOR 64) = substring($1::bytea FOR 64) AND key = $1 AND $2 IN ('', topic)`

// OriginalIDs returns the ids of the messages with this key that a person corrected or discarded.
func OriginalIDs(ctx context.Context, tx *sqlx.Tx, schema pgschema.Name, key []byte, topic string) (ids []string, err error) {
	err = tx.SelectContext(ctx, &ids, schema.SQL(originalIDsSQL), key, topic)
	return ids, err
}

// A Stored is a message of which the relay's tables have content.
type Stored struct {
	Topic, ID string
	// Enqueued is whether it is in the outbox, and Open whether it is held or scheduled.
	Enqueued, Open bool
	// Revised is when it last arose or changed there, if that is known.
	Revised *time.Time
	// Held has its rows of postroom.held.
	Held pq.Int64Array
}

const (
	pickedSQL = `($3::bytea IS NOT NULL AND substring(key FOR 64) = substring($3::bytea FOR 64) AND key = $3 OR $2 <> '' AND message_id = $2) AND $1 IN ('', topic)
        OR message_id = ANY ($5::text[]) AND (topic, message_id) IN (SELECT * FROM unnest($4::text[], $5::text[]))`
	storedSQL = `
SELECT topic, message_id AS id, bool_or(place = 'outbox') AS enqueued, bool_or(place = 'open') AS open, max(at) AS revised,
    array_remove(array_agg(held), NULL) AS held FROM (
    SELECT topic, message_id, 'open' AS place, id AS held, coalesce(revised_at, held_at) AS at FROM postroom.held WHERE ` + pickedSQL + `
    UNION ALL SELECT topic, message_id, 'open', NULL, revised_at FROM postroom.scheduled WHERE ` + pickedSQL + `
    UNION ALL SELECT topic, message_id, 'outbox', NULL, NULL FROM postroom.outbox WHERE ` + pickedSQL + `
    UNION ALL SELECT topic, message_id, 'original', NULL, at FROM postroom.held_original WHERE NOT erased AND (` + pickedSQL + `)) m
GROUP BY 1, 2 ORDER BY max(held) DESC, 1, 2 LIMIT $6`
)

// Find returns up to limit of the subject's messages and those with these topics and ids. A queue's last
// comes first, since removing its first lets the others go.
func Find(ctx context.Context, tx *sqlx.Tx, schema pgschema.Name, s Subject, topics, ids []string, limit int) (found []Stored, err error) {
	var key any
	if s.Key != nil {
		key = s.Key
	}
	err = tx.SelectContext(ctx, &found, schema.SQL(storedSQL), s.Topic, s.MessageID, key,
		append(pq.StringArray{}, topics...), append(pq.StringArray{}, ids...), limit)
	return found, err
}
