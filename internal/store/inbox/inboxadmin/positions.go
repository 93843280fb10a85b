package inboxadmin

import "github.com/postroom/postroom/internal/store/session"

// A CatchUp is how many offsets a consumer has yet to read of those that there were when a loss was detected.
type CatchUp struct {
	Consumer string
	Offsets  int64
}

const catchUpsSQL = `SELECT consumer, sum(old_below - next_offset)::bigint AS offsets FROM postroom.inbox_position q
WHERE next_offset < old_below AND incarnation = postroom.history_incarnation()
  AND EXISTS (SELECT FROM postroom.history_loss WHERE detected_at > q.old_since)
  AND EXISTS (SELECT FROM postroom.inbox_worker w WHERE (w.consumer, w.group_id) = (q.consumer, q.group_id) AND q.topic = ANY (w.topics))
GROUP BY consumer`

// CatchUps returns the consumers that are catching up.
func CatchUps(tx *session.Tx) ([]CatchUp, error) { return session.All[CatchUp](tx, catchUpsSQL) }

const withoutPositionsSQL = `SELECT name FROM postroom.consumer c
WHERE EXISTS (SELECT FROM postroom.inbox_scope WHERE consumer_id = c.id AND topic <> '')
  AND NOT EXISTS (SELECT FROM postroom.inbox_position WHERE consumer = c.name)`

// WithoutPositions returns the consumers that have had messages, and have stored no position.
func WithoutPositions(tx *session.Tx) ([]string, error) {
	return session.All[string](tx, withoutPositionsSQL)
}
