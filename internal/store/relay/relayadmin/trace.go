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
	// Text is the key, if that is text. It picks the ids TYPE:Text.
	Text string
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
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 OR message_id = type || ':' || $5 AS hit FROM postroom.%[1]s ORDER BY %[2]s LIMIT $3) r
), tail AS (
    SELECT array_agg(place) FILTER (WHERE hit) AS hits FROM (
        SELECT ctid AS place, message_id = ANY ($1) OR key = $2 OR message_id = type || ':' || $5 AS hit FROM postroom.%[1]s ORDER BY %[3]s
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
	}](tx, stmt, pq.StringArray(s.IDs), s.Key, s.Rows, max(len(s.IDs)-1, 0), s.Text)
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

// A Member is a message of a conversation, and Cause the id of the message that led to it, or empty.
type Member struct{ ID, Cause string }

// No index serves this either. Looking at the text first spares parsing most headers.
const conversationSQL = `
SELECT message_id AS id, coalesce(headers->>$6, '') AS cause FROM (SELECT message_id, type, headers FROM postroom.%s LIMIT $3) m
WHERE message_id = type || ':' || $5 OR CASE WHEN strpos(headers::text, $1) > 0 THEN headers->>$1 = ANY ($2) END LIMIT $4`

// InConversations returns the enqueued, scheduled and held messages, and the originals, that have one of these correlation ids
// or the id TYPE:key. Of each table it reads so many rows, or all if that is nil, and returns up to limit.
func InConversations(tx *session.Tx, ids []string, key string, rows *int, limit int) (members []Member, _ error) {
	for _, table := range messageTables {
		found, err := session.All[Member](tx, fmt.Sprintf(conversationSQL, table), wire.CorrelationID, pq.StringArray(ids), rows, limit, key, wire.CausationID)
		if err != nil {
			return nil, err
		}
		members = append(members, found...)
	}
	return members, nil
}
