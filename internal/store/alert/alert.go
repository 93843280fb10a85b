// Package alert owns postroom.alert, the queue of alerts. It has a row for each cause, which counts the cases
// that are new since that cause's last alert and holds the alert that is being delivered.
package alert

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/session"
)

const (
	// MaxCases is how many of its cases an alert names.
	MaxCases = 20
	// maxCauses is how many causes of one reason get alerts of their own. Errors that differ
	// in every case would otherwise make an alert each.
	maxCauses = 10
)

// A Key picks a row. GroupID is empty in the row that a reason's further causes share.
type Key struct {
	Kind                         state.Kind
	Name, Reason, Owner, GroupID string
}

// A Delivery is an alert that a process has leased.
type Delivery struct {
	Key
	ID     string
	Count  int64
	Refs   pq.StringArray
	MadeAt time.Time
	// Tries counts the attempts to deliver this alert, and Sent the cause's earlier alerts.
	Tries, Sent int
}

const tryLockSQL = `SELECT pg_try_advisory_xact_lock(hashtextextended('postroom.alert', 0))`

// TryLock reports whether tx may call [Add] and [Forget]. One process does so at a time, so that none deadlocks or oversteps maxCauses.
func TryLock(tx *session.Tx) (bool, error) { return session.One[bool](tx, tryLockSQL) }

const addSQL = `
INSERT INTO postroom.alert AS a (kind, name, reason, owner, group_id, new_count, new_refs)
SELECT $1::text, $2::text, $3::text, $4::text, CASE WHEN count(*) < $8 OR bool_or(group_id = $5) THEN $5 ELSE '' END, $6::bigint, $7::text[]
FROM postroom.alert WHERE kind = $1 AND name = $2 AND reason = $3 AND owner = $4 AND group_id <> ''
ON CONFLICT (kind, name, reason, owner, group_id) DO UPDATE
SET new_count = a.new_count + excluded.new_count, new_refs = (a.new_refs || excluded.new_refs)[1 : $9::integer]`

// Add counts new cases into their cause's next alert.
func Add(tx *session.Tx, k Key, refs []string) error {
	return session.Exec(tx, addSQL, k.Kind, k.Name, k.Reason, k.Owner, k.GroupID,
		len(refs), pq.StringArray(refs[:min(len(refs), MaxCases)]), maxCauses, MaxCases)
}

const raiseSQL = `
INSERT INTO postroom.alert (kind, name, reason, owner, group_id, new_count, new_refs) VALUES ($1, $2, $3, $4, $5, 1, '{}') ON CONFLICT DO NOTHING`

// Raise queues an alert without cases, unless its cause has had one and is not forgotten.
func Raise(tx *session.Tx, k Key) error {
	return session.Exec(tx, raiseSQL, k.Kind, k.Name, k.Reason, k.Owner, k.GroupID)
}

const forgetSQL = `DELETE FROM postroom.alert WHERE id IS NULL AND new_count = 0 AND due_at < now() - make_interval(secs => $1)`

// Forget removes the causes that have had no new case for so long.
func Forget(tx *session.Tx, silence time.Duration) error {
	return session.Exec(tx, forgetSQL, silence.Seconds())
}

// Moving due_at is the lease: if this process dies, another then delivers the same alert.
const leaseSQL = `
UPDATE postroom.alert SET due_at = now() + make_interval(secs => $1), tries = tries + 1,
    id = coalesce(id, gen_random_uuid()), made_at = coalesce(made_at, now()), count = coalesce(count, new_count), refs = coalesce(refs, new_refs),
    new_count = CASE WHEN id IS NULL THEN 0 ELSE new_count END, new_refs = CASE WHEN id IS NULL THEN '{}' ELSE new_refs END
WHERE (kind, name, reason, owner, group_id) = (
    SELECT kind, name, reason, owner, group_id FROM postroom.alert WHERE due_at <= now() AND (id IS NOT NULL OR new_count > 0)
    ORDER BY tries > 0, due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING kind, name, reason, owner, group_id, id, count, refs, made_at, tries, sent`

// Lease takes the next alert that is due, or returns nil.
func Lease(tx *session.Tx, lease time.Duration) (*Delivery, error) {
	return session.Optional[Delivery](tx, leaseSQL, lease.Seconds())
}

// A delivery counts even after its lease ended, but only for the alert that it carried.
const finishSQL = `
UPDATE postroom.alert SET id = NULL, made_at = NULL, count = NULL, refs = NULL, tries = 0,
    sent = sent + $2, due_at = now() + make_interval(secs => $3)
WHERE id = $1`

// Finish records that d was delivered. Its cause's next alert waits for the quiet time.
func Finish(tx *session.Tx, d Delivery, quiet time.Duration) error {
	return session.Exec(tx, finishSQL, d.ID, 1, quiet.Seconds())
}

// Drop ends an alert that has nothing left to tell.
func Drop(tx *session.Tx, d Delivery) error { return session.Exec(tx, finishSQL, d.ID, 0, 0) }

// A process whose lease was taken over holds a stale number of tries, and so changes no row.
const postponeSQL = `UPDATE postroom.alert SET due_at = now() + make_interval(secs => $3) WHERE id = $1 AND tries = $2`

// Postpone has d delivered again after a wait.
func Postpone(tx *session.Tx, d Delivery, wait time.Duration) error {
	return session.Exec(tx, postponeSQL, d.ID, d.Tries, wait.Seconds())
}

const oldestSQL = `SELECT extract(epoch FROM now() - least(now(), min(made_at)))::float8 FROM postroom.alert`

// OldestSeconds returns the age of the oldest alert that is yet to be delivered, or 0.
func OldestSeconds(tx *session.Tx) (float64, error) { return session.One[float64](tx, oldestSQL) }
