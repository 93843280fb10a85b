// Package verification owns postroom.verification, which has what the last scheduled verification of each topic found.
package verification

import (
	"time"

	"github.com/postroom/postroom/internal/store/session"
)

// A Result is about one consumer of a topic or, without a Consumer, about what the relay published to it.
type Result struct {
	Topic, Consumer string
	From, To        time.Time
	Unaccounted     int64
	// Complete means that everything could be checked.
	Complete bool
	// OverdueSeconds is how long ago the next was due, or 0.
	OverdueSeconds float64
}

// Two schedules may have the same topic. The later stretch of time stands.
const saveSQL = `
INSERT INTO postroom.verification AS v (topic, consumer, from_time, to_time, due_at, unaccounted, complete)
VALUES ($1, $2, $3, $4, now() + make_interval(secs => $5), $6, $7)
ON CONFLICT (topic, consumer) DO UPDATE SET from_time = $3, to_time = $4, due_at = excluded.due_at, complete = $7,
    unaccounted = CASE WHEN $8 THEN greatest(v.unaccounted, $6) ELSE $6 END
WHERE v.to_time <= $4`

const forgetSQL = `DELETE FROM postroom.verification WHERE due_at < now() - interval '1 day'`

// Save stores results, whose successors are due after next. Those of an interrupted verification take no finding back.
func Save(tx *session.Tx, results []Result, next time.Duration, interrupted bool) error {
	for _, r := range results {
		if err := session.Exec(tx, saveSQL, r.Topic, r.Consumer, r.From, r.To, next.Seconds(), r.Unaccounted, r.Complete, interrupted); err != nil {
			return err
		}
	}
	return session.Exec(tx, forgetSQL)
}

const currentSQL = `
SELECT topic, consumer, from_time AS "from", to_time AS "to", unaccounted, complete,
    extract(epoch FROM now() - least(now(), due_at))::float8 AS overdue_seconds
FROM postroom.verification WHERE due_at >= now() - interval '1 day' ORDER BY unaccounted = 0, topic, consumer LIMIT 1000`

// Current returns the first thousand results that still count, those with something unaccounted for first.
func Current(tx *session.Tx) ([]Result, error) { return session.All[Result](tx, currentSQL) }
