package onceadmin

import (
	"github.com/postroom/postroom/internal/store/session"
)

// A Status is the operations of one name. admin.OperationStatus describes the fields.
type Status struct {
	Name                                                                   string
	Running                                                                int
	Owner                                                                  string
	Received, Processing, RetryableFailed, Unknown, NeedsPerson, Conflicts int64
	OverdueSeconds                                                         float64
	Fault, PausedBy                                                        string
	NextProbeSeconds                                                       float64
}

// The recursion steps through the names of an index, so it reads one row of each.
const statusSQL = `
WITH RECURSIVE used (name) AS (
    (SELECT name FROM postroom.operation ORDER BY name LIMIT 1)
    UNION ALL
    SELECT (SELECT name FROM postroom.operation WHERE name > d.name ORDER BY name LIMIT 1) FROM used d WHERE d.name IS NOT NULL)
SELECT n.name, w.*,
    (SELECT count(*) FROM (SELECT FROM postroom.operation o WHERE o.name = n.name AND o.state = 'received' LIMIT $1) n) AS received,
    (SELECT count(*) FROM (SELECT FROM postroom.operation o WHERE o.name = n.name AND o.state = 'processing' LIMIT $1) n) AS processing,
    (SELECT count(*) FROM (SELECT FROM postroom.operation o WHERE o.name = n.name AND o.state = 'retryable_failed' LIMIT $1) n) AS retryable_failed,
    (SELECT count(*) FROM (SELECT FROM postroom.operation o WHERE o.name = n.name AND o.state = 'unknown' LIMIT $1) n) AS unknown,
    (SELECT count(*) FROM (SELECT FROM postroom.operation o WHERE o.name = n.name AND o.attention IS NOT NULL LIMIT $1) n) AS needs_person,
    (SELECT count(*) FROM (SELECT FROM postroom.operation_conflict o WHERE o.name = n.name AND o.decision IS NULL LIMIT $1) n) AS conflicts,
    extract(epoch FROM now() - least(now(),
        (SELECT next_at FROM postroom.operation o WHERE o.name = n.name AND next_at IS NOT NULL ORDER BY next_at LIMIT 1)))::float8 AS overdue_seconds,
    coalesce(g.cause, '') AS paused_by, greatest(ceil(extract(epoch FROM g.probe_at - now())), 0)::float8 AS next_probe_seconds
FROM (SELECT name FROM used WHERE name IS NOT NULL UNION SELECT name FROM postroom.operation_worker) n
LEFT JOIN postroom.operation_outage g ON g.name = n.name AND g.paused_at IS NOT NULL AND g.lapses_at > now(), LATERAL (
    SELECT count(*) FILTER (WHERE alive_until > now()) AS running, coalesce((array_agg(owner ORDER BY seen_at DESC))[1], '') AS owner,
        coalesce(max(fault) FILTER (WHERE alive_until > now()), '') AS fault
    FROM postroom.operation_worker WHERE name = n.name) w
ORDER BY n.name`

// Statuses returns each name that has operations or workers. Each count stops at limit.
func Statuses(tx *session.Tx, limit int) ([]Status, error) {
	return session.All[Status](tx, statusSQL, limit)
}

// Activity says whether an operation's calls are being made.
type Activity struct{ Paused, Running bool }

const activitySQL = `
SELECT EXISTS (SELECT FROM postroom.operation_outage WHERE name = $1 AND paused_at IS NOT NULL AND lapses_at > now()) AS paused,
    EXISTS (SELECT FROM postroom.operation_worker WHERE name = $1 AND alive_until > now()) AS running`

// ReadActivity reads that of one name.
func ReadActivity(tx *session.Tx, name string) (Activity, error) {
	return session.One[Activity](tx, activitySQL, name)
}
