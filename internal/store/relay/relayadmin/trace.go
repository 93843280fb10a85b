package relayadmin

import (
	"fmt"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire"
)

// A Search picks messages by their ids or by one key.
type Search struct {
	IDs []string
	Key []byte
	// Rows is how many rows to read from each end of a table, or nil for all.
	Rows *int
}

// Unpublished is what a [Search] found in the outbox or the schedule.
type Unpublished struct {
	Messages []Waiting
	// Cut means that the table has more rows than were read from its start.
	Cut bool
}

// A Waiting is a message that was enqueued at At, or that falls due then.
type Waiting struct {
	ID, Topic, Type string
	At              *time.Time
}

// No index serves this, since one would slow enqueuing. It gives a row even if nothing matches.
const unpublishedSQL = `
WITH head AS MATERIALIZED (
    SELECT count(*) AS n, array_agg(place) FILTER (WHERE hit) AS hits FROM (
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 AS hit FROM postroom.%[1]s ORDER BY %[2]s LIMIT $3) r
), tail AS (
    SELECT array_agg(place) FILTER (WHERE hit) AS hits FROM (
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 AS hit FROM postroom.%[1]s ORDER BY %[3]s
        LIMIT (SELECT CASE WHEN n = $3 THEN n ELSE 0 END FROM head)) r)
SELECT (SELECT n = $3 FROM head) IS TRUE AS cut, coalesce(m.id, '') AS id, coalesce(m.topic, '') AS topic, coalesce(m.type, '') AS type, m.at
FROM (SELECT) one LEFT JOIN (
    SELECT message_id AS id, topic, type, %[4]s AS at FROM postroom.%[1]s
    WHERE ctid = ANY (ARRAY(SELECT unnest(head.hits[:51 + $4] || tail.hits[:51 + $4]) FROM head, tail)) ORDER BY %[2]s) m ON true`

var (
	enqueuedSQL  = fmt.Sprintf(unpublishedSQL, "outbox", "seq", "seq DESC", "enqueued_at")
	scheduledSQL = fmt.Sprintf(unpublishedSQL, "scheduled", "deliver_at, seq", "deliver_at DESC, seq DESC", "deliver_at")
)

// Enqueued searches the outbox.
func Enqueued(tx *session.Tx, s Search) (Unpublished, error) { return unpublished(tx, enqueuedSQL, s) }

// Scheduled searches the schedule.
func Scheduled(tx *session.Tx, s Search) (Unpublished, error) {
	return unpublished(tx, scheduledSQL, s)
}

func unpublished(tx *session.Tx, stmt string, s Search) (found Unpublished, err error) {
	rows, err := session.All[struct {
		Waiting
		Cut bool
	}](tx, stmt, pq.StringArray(s.IDs), s.Key, s.Rows, max(len(s.IDs)-1, 0))
	for _, r := range rows {
		if found.Cut = r.Cut; r.ID != "" {
			found.Messages = append(found.Messages, r.Waiting)
		}
	}
	return found, err
}

// A Publication says where a message went. Offset is negative if Kafka did not say.
type Publication struct {
	ID, Topic string
	At        *time.Time
	Partition int
	Offset    int64
}

const publishedSQL = `
SELECT message_id AS id, topic, sent_at AS at, partition, coalesce("offset", -1) AS "offset" FROM postroom.sent WHERE message_id = ANY ($1) LIMIT 200 + cardinality($1)`

// Published returns what the relay's history has of these messages.
func Published(tx *session.Tx, ids []string) ([]Publication, error) {
	return session.All[Publication](tx, publishedSQL, pq.StringArray(ids))
}

// No index serves this either. Looking at the text first spares parsing most headers.
const conversationSQL = `
SELECT message_id FROM (SELECT message_id, headers FROM postroom.%s LIMIT $3) m
WHERE CASE WHEN strpos(headers::text, $1) > 0 THEN headers->>$1 = $2 END LIMIT $4`

// InConversation returns the ids of the enqueued, scheduled and held messages with this correlation id, and of the
// originals. Of each table it reads so many rows, or all if that is nil, and returns up to limit.
func InConversation(tx *session.Tx, id string, rows *int, limit int) (ids []string, _ error) {
	for _, table := range messageTables {
		found, err := session.All[string](tx, fmt.Sprintf(conversationSQL, table), wire.CorrelationID, id, rows, limit)
		if err != nil {
			return nil, err
		}
		ids = append(ids, found...)
	}
	return ids, nil
}
