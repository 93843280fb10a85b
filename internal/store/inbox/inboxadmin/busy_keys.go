package inboxadmin

import "github.com/postroom/postroom/internal/store/session"

// A BusyKey has a long backlog of parked messages, although its first has not failed.
type BusyKey struct {
	Topic string
	// Last is the row of its last message.
	Last int64
	// Behind is how many messages it has at least, behind its first.
	Behind int64
}

// Messages that are being worked are leased, and so are due last.
const busyKeysSQL = `
SELECT head.topic, last.id AS last, head.behind
FROM (SELECT id, lane, topic, attempts, stalls,
          CASE WHEN parked_at < now() - interval '10 seconds' THEN $3::bigint ELSE $2::bigint END AS behind FROM postroom.parked
      WHERE consumer = $1 AND state = 'retrying' AND due_at < now() + interval '3 seconds' ORDER BY due_at DESC LIMIT 100) head,
    LATERAL (SELECT id FROM postroom.parked WHERE lane >= head.lane AND lane <= head.lane AND holds ORDER BY lane DESC, id DESC LIMIT 1) last
WHERE head.attempts = 0 AND head.stalls = 0 AND EXISTS (
    SELECT FROM postroom.parked WHERE lane = head.lane AND id > head.id AND holds OFFSET head.behind - 1)
ORDER BY last.id - head.id DESC LIMIT 3`

// BusyKeys returns a few of a consumer's keys that have at least so many messages behind their first:
// long, or short if that one was parked over ten seconds ago.
func BusyKeys(tx *session.Tx, consumer string, long, short int) ([]BusyKey, error) {
	return session.All[BusyKey](tx, busyKeysSQL, consumer, long, short)
}
