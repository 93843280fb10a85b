package relayadmin

import (
	"time"

	"github.com/postroom/postroom/internal/store/session"
)

// A Pending is a message that has yet to be published, without its content.
type Pending struct {
	Seq             int64
	Topic, ID, Type string
	DueAt           time.Time
}

const firstPendingSQL = `
(SELECT id AS seq, topic, message_id AS id, coalesce(type, '') AS type, enqueued_at AS due_at FROM postroom.held WHERE enqueued_at <= $1 ORDER BY 1 LIMIT $2)
UNION ALL (SELECT seq, topic, message_id, coalesce(type, ''), enqueued_at FROM postroom.outbox WHERE enqueued_at <= $1 ORDER BY seq LIMIT $2)
UNION ALL (SELECT seq, topic, message_id, coalesce(type, ''), deliver_at FROM postroom.scheduled
    WHERE deliver_at < postroom.history_never() AND coalesce(revised_at <= $1, true) ORDER BY deliver_at, seq LIMIT $2)`

// FirstPending returns up to n each of the held, pending and scheduled messages that were there at a time.
func FirstPending(tx *session.Tx, at time.Time, n int) ([]Pending, error) {
	return session.All[Pending](tx, firstPendingSQL, at, n)
}

// An Aside picks among the messages that an adoption had set aside by the time Seen. Topic and ID may be empty.
type Aside struct {
	Topic, ID string
	Seen      time.Time
}

const (
	asideSQL        = `deliver_at = postroom.history_never() AND ($1 = '' OR topic = $1) AND ($2 = '' OR message_id = $2) AND revised_at <= $3`
	listAsideSQL    = `SELECT seq, topic, message_id AS id, coalesce(type, '') AS type, aside_due_at AS due_at FROM postroom.scheduled WHERE ` + asideSQL + ` AND seq > $4 ORDER BY seq LIMIT $5`
	countAsideSQL   = `SELECT count(*) FROM (SELECT FROM postroom.scheduled WHERE ` + asideSQL + ` LIMIT nullif($4::bigint, 0)) n`
	releaseAsideSQL = `WITH n AS (UPDATE postroom.scheduled SET deliver_at = aside_due_at, aside_due_at = NULL WHERE ` + asideSQL + ` RETURNING 1) SELECT count(*) FROM n`
	discardAsideSQL = `WITH n AS (DELETE FROM postroom.scheduled WHERE ` + asideSQL + ` RETURNING 1) SELECT count(*) FROM n`
)

// List returns up to n of them, from after a Seq.
func (a Aside) List(tx *session.Tx, after int64, n int) ([]Pending, error) {
	return session.All[Pending](tx, listAsideSQL, a.Topic, a.ID, a.Seen, after, n)
}

// Count counts them, up to most unless that is zero.
func (a Aside) Count(tx *session.Tx, most int64) (int64, error) {
	return session.One[int64](tx, countAsideSQL, a.Topic, a.ID, a.Seen, most)
}

// Release schedules them for their own times, and returns how many there were.
func (a Aside) Release(tx *session.Tx) (int64, error) {
	return session.One[int64](tx, releaseAsideSQL, a.Topic, a.ID, a.Seen)
}

// Discard deletes them, and returns how many there were.
func (a Aside) Discard(tx *session.Tx) (int64, error) {
	return session.One[int64](tx, discardAsideSQL, a.Topic, a.ID, a.Seen)
}
