package inboxadmin

import "github.com/postroom/postroom/internal/store/session"

// A BusyKey has a long backlog of parked messages, although its first has not failed.
type BusyKey struct {
	Topic string
	// Last is the row of its last message.
	Last int64
}

// Messages that are being worked are leased, and so are due last.
const busyKeysSQL = `
SELECT head.topic, last.id AS last
FROM (SELECT id, lane, topic, attempts, stalls FROM postroom.parked
      WHERE consumer = $1 AND state = 'retrying' AND due_at < now() + interval '3 seconds' ORDER BY due_at DESC LIMIT 100) head,
    LATERAL (SELECT id FROM postroom.parked WHERE lane >= head.lane AND lane <= head.lane AND holds ORDER BY lane DESC, id DESC LIMIT 1) last
WHERE head.attempts = 0 AND head.stalls = 0 AND EXISTS (
    SELECT FROM postroom.parked WHERE lane = head.lane AND id > head.id AND holds OFFSET $2::bigint - 1)
ORDER BY last.id - head.id DESC LIMIT 3`

// BusyKeys returns a few of a consumer's keys that have at least so many messages behind their first.
func BusyKeys(tx *session.Tx, consumer string, behind int) ([]BusyKey, error) {
	return session.All[BusyKey](tx, busyKeysSQL, consumer, behind)
}
