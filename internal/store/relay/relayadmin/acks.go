package relayadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/store/session"
)

// AckDelay bounds the difference between an acknowledgement's time and that of its row, which are by different clocks.
// One that is further off is moved to this bound, so that no search by time misses it.
const AckDelay = 2 * time.Minute

// The size is known without reading the value.
const acksSQL = `
SELECT at, batches[array_position(topics, $1)] AS data FROM (
    SELECT *, sum(pg_column_size(batches)) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) - pg_column_size(batches) AS before
    FROM postroom.acknowledged WHERE at > $2 AND at <= $3 AND $1::text = ANY (topics) ORDER BY at LIMIT 5000) page
WHERE before < $4 ORDER BY at`

// Acks returns a topic's batches from about so many bytes of the rows that were written after one time and until another.
// next is the time to go on after, or zero if there were no such rows.
func Acks(tx *session.Tx, topic string, after, until time.Time, bytes int) (acks []relaydata.Ack, next time.Time, _ error) {
	rows, err := session.All[struct {
		At   time.Time
		Data []byte
	}](tx, acksSQL, topic, after, until, bytes)
	if err != nil {
		return nil, next, err
	}
	for _, row := range rows {
		parsed, err := relaydata.ParseAcks(row.Data)
		if err != nil {
			return nil, time.Time{}, err
		}
		for _, a := range parsed {
			a.Time = min(max(a.Time, row.At.Add(-AckDelay+time.Second).UnixMilli()), row.At.Add(AckDelay-time.Second).UnixMilli())
			acks = append(acks, a)
		}
		next = row.At
	}
	return acks, next, nil
}

// A Publishing is what a database knows of a topic in a stretch of time, apart from the acknowledgements.
type Publishing struct {
	// Publishes means that the topic is one of its relay's.
	Publishes bool
	// RecordedSince is when its acknowledgements start, or nil if none is absent.
	RecordedSince *time.Time
	// Unrecorded means that the previous release's relay was publishing.
	Unrecorded bool
	// Enqueued and Held count the unpublished messages from before its end, and Discarded those from within it.
	Enqueued, Held, Discarded int64
}

const publishingSQL = `
SELECT acknowledged_since AS recorded_since,
    EXISTS (SELECT FROM postroom.topic_size WHERE topic = $1) AS publishes,
    EXISTS (SELECT FROM postroom.acknowledged WHERE at >= $2 AND at < $4 AND topics IS NULL) AS unrecorded,
    (SELECT count(*) FROM postroom.outbox WHERE topic = $1 AND enqueued_at < $3) AS enqueued,
    (SELECT count(*) FROM postroom.held WHERE topic = $1 AND enqueued_at < $3) AS held,
    (SELECT count(*) FROM postroom.held_original
     WHERE at >= $2 AND action = 'discarded' AND topic = $1 AND enqueued_at >= $2 AND enqueued_at < $3) AS discarded
FROM postroom.relay_lease WHERE one`

// ReadPublishing returns what the database knows of a topic in [from, to).
func ReadPublishing(tx *session.Tx, topic string, from, to time.Time) (Publishing, error) {
	return session.One[Publishing](tx, publishingSQL, topic, from, to, to.Add(AckDelay))
}

const publishedTopicsSQL = `SELECT topic FROM postroom.topic_size ORDER BY topic LIMIT $1`

// PublishedTopics returns the first topics that the relay has published to.
func PublishedTopics(tx *session.Tx, limit int) ([]string, error) {
	return session.All[string](tx, publishedTopicsSQL, limit)
}

// No index serves this, so it reads the sent log once.
const sentAtSQL = `
SELECT message_id AS id, topic, sent_at AS at, partition, "offset" FROM postroom.sent
WHERE topic = $1 AND (partition, "offset") IN (SELECT * FROM unnest($2::integer[], $3::bigint[])) LIMIT 10 * cardinality($2)`

// SentAt returns what the sent log has at these places. After a loss, one place can have had several messages.
func SentAt(tx *session.Tx, topic string, partitions, offsets []int64) ([]Publication, error) {
	return session.All[Publication](tx, sentAtSQL, topic, pq.Int64Array(partitions), pq.Int64Array(offsets))
}
