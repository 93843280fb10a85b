package relayadmin

import (
	"fmt"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// No index serves this, since one would slow enqueuing. $3 is how many rows to read, or NULL for all.
// The row without an id says that there are more. Looking at the text first spares parsing most headers.
const followUpsSQL = `
(SELECT topic, message_id AS id, cause FROM (
    SELECT topic, message_id, postroom.crypt_cause(headers->>$2) AS cause FROM (SELECT topic, message_id, headers FROM postroom.%[1]s LIMIT $3) m
    WHERE strpos(headers::text, $2) > 0 OFFSET 0) m
WHERE EXISTS (SELECT FROM unnest(string_to_array(cause, '.')) t WHERE t = ANY ($1::text[])) LIMIT $4)
UNION ALL (SELECT '', '', '' FROM postroom.%[1]s WHERE $3 IS NOT NULL OFFSET $3 LIMIT 1)`

// messageTables are those that hold messages with their headers.
var messageTables = [...]string{"outbox", "scheduled", "held", "held_original"}

// FollowUps returns the messages that the search picks among the enqueued, scheduled and held ones, and the originals.
func FollowUps(tx *session.Tx, q tag.Search) (found []tag.FollowUp, err error) {
	for _, table := range messageTables {
		rows, err := session.All[tag.FollowUp](tx, fmt.Sprintf(followUpsSQL, table), pq.StringArray(tag.Strings(q.Tags)), tag.Header, q.Rows, q.Limit)
		if err != nil {
			return nil, err
		}
		found = append(found, rows...)
	}
	return found, nil
}

const originalIDsSQL = `
SELECT DISTINCT message_id FROM postroom.held_original WHERE substring(key FOR 64) = substring($1::bytea FOR 64) AND key = $1 AND $2 IN ('', topic)`

// OriginalIDs returns the ids of the messages with this key that a person corrected or discarded.
func OriginalIDs(tx *session.Tx, key []byte, topic string) ([]string, error) {
	return session.All[string](tx, originalIDsSQL, key, topic)
}

// A Stored is a message of which the relay's tables have content.
type Stored struct {
	cases.MessageID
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

// FindStored returns up to limit of these messages. A queue's last comes first, since removing its first lets the others go.
func FindStored(tx *session.Tx, m cases.Messages, limit int) ([]Stored, error) {
	return session.All[Stored](tx, storedSQL, append(m.Args(), limit)...)
}

// StoredStampedTables names the tables whose stamps [Stored.Revised] reads.
func StoredStampedTables() []string { return []string{"held", "scheduled"} }

const erasableHeldSQL = heldSQL + ` WHERE ` + pickedSQL

// ErasableHeld selects the held ones of these messages.
func ErasableHeld(m cases.Messages) cases.Selection {
	return cases.Few(state.KindHeld, erasableHeldSQL, m.Args()...)
}
