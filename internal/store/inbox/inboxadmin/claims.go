package inboxadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
)

const claimedTypedIDsSQL = `
SELECT id FROM (SELECT DISTINCT type || ':' || $1 AS id FROM postroom.inbox_scope LIMIT 2000) t
WHERE EXISTS (SELECT FROM postroom.inbox i WHERE i.id = convert_to(t.id, 'UTF8') OFFSET 0) ORDER BY id`

// ClaimedTypedIDs returns those ids of the form TYPE:KEY that a consumer has claimed.
func ClaimedTypedIDs(tx *session.Tx, key string) ([]string, error) {
	return session.All[string](tx, claimedTypedIDsSQL, key)
}

// A Claim is a consumer's record of a message id.
type Claim struct {
	ID, Topic, Type, Consumer string
	HandledAt                 *time.Time
	// MessageTime is when the message says that it was enqueued, if it does.
	MessageTime *time.Time
	// Imported means that the consumer never saw the message, and Parked that it has it among its parked ones.
	Imported, Parked bool
	// ReplayID is the replay that applied it, or 0.
	ReplayID int
}

const claimsSQL = `
SELECT m.id, s.topic, s.type, c.name AS consumer, i.handled_at, i.digest IS NULL AS imported, i.replay_id,
    CASE WHEN i.message_time BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN i.message_time END AS message_time,
    EXISTS (SELECT FROM postroom.parked p WHERE p.message_id = m.id AND p.consumer = c.name AND p.digest = i.digest
            AND p.scope_id = i.scope_id AND p.fingerprint IS NOT DISTINCT FROM i.fingerprint AND p.replay_id = i.replay_id OFFSET 0) AS parked
FROM unnest($1::text[]) WITH ORDINALITY m (id, n),
    LATERAL (SELECT * FROM postroom.inbox i WHERE i.id = postroom.inbox_pack(m.id) OFFSET 0) i,
    LATERAL (SELECT name FROM postroom.consumer WHERE id = i.consumer_id OFFSET 0) c,
    LATERAL (SELECT topic, type FROM postroom.inbox_scope WHERE id = i.scope_id OFFSET 0) s
ORDER BY m.n, c.name`

// Claims returns every consumer's claims of these ids, in their order.
func Claims(tx *session.Tx, ids []string) ([]Claim, error) {
	return session.All[Claim](tx, claimsSQL, pq.StringArray(ids))
}

// A Route is a type of message, or "*" for all, that a consumer handles on a topic.
type Route struct{ Consumer, Topic, Type string }

const routesSQL = `
SELECT c.name AS consumer, s.topic, s.type FROM postroom.inbox_scope s JOIN postroom.consumer c ON c.id = s.consumer_id
WHERE s.topic = ANY ($1) AND s.topic <> '' ORDER BY c.name`

// Routes returns what consumers handle on these topics.
func Routes(tx *session.Tx, topics []string) ([]Route, error) {
	return session.All[Route](tx, routesSQL, pq.StringArray(topics))
}
