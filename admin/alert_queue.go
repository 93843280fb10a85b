package admin

import (
	"fmt"
	"time"

	"github.com/lib/pq"
)

// An alertKey picks a row of postroom.alert.
type alertKey struct {
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
	Owner  string `json:"owner"`
	Group  string `json:"group_id"`
}

// An alertRow is an alert that has been claimed for delivery.
type alertRow struct {
	alertKey
	ID     string         `json:"id"`
	Count  int64          `json:"count"`
	Refs   pq.StringArray `json:"refs"`
	MadeAt time.Time      `json:"made_at"`
	Tries  int            `json:"tries"`
	Sent   int            `json:"sent"`
}

const (
	// gatherBatch bounds how many cases of a kind one transaction keeps locked.
	gatherBatch = 500
	// maxAlertCauses is how many causes of one reason get alerts of their own. Errors that differ
	// in every case would otherwise make an alert each.
	maxAlertCauses = 10
)

// One replica gathers at a time, so gatherers cannot deadlock or overstep maxAlertCauses.
const gatherLockSQL = `SELECT pg_try_advisory_xact_lock(hashtextextended('postroom.alert', 0))`

// A case that someone has locked is left for the next round, so the alerter never waits for one.
const markAlertedSQL = `
UPDATE %[1]s SET alerted_at = now()
WHERE c.ctid = ANY (ARRAY(SELECT c.ctid FROM %[1]s WHERE %[2]s AND c.alerted_at IS NULL LIMIT %[3]d FOR NO KEY UPDATE SKIP LOCKED))
RETURNING %[4]s AS ref, %[5]s AS name, %[6]s AS reason, %[7]s AS cause, %[8]s AS owner`

var addToAlertSQL = fmt.Sprintf(`
INSERT INTO postroom.alert AS a (kind, name, reason, owner, group_id, new_count, new_refs)
SELECT $1::text, $2::text, $3::text, $4::text, CASE WHEN count(*) < %d OR bool_or(group_id = $5) THEN $5 ELSE '' END, $6::bigint, $7::text[]
FROM postroom.alert WHERE kind = $1 AND name = $2 AND reason = $3 AND owner = $4 AND group_id <> ''
ON CONFLICT (kind, name, reason, owner, group_id) DO UPDATE
SET new_count = a.new_count + excluded.new_count, new_refs = (a.new_refs || excluded.new_refs)[1:%d]`, maxAlertCauses, maxAlertCases)

const forgetAlertsSQL = `DELETE FROM postroom.alert WHERE id IS NULL AND new_count = 0 AND due_at < now() - make_interval(secs => $1)`

// gatherAlerts counts a batch of new cases into postroom.alert, and forgets causes that have been
// silent for forget. It reports whether there may be more.
func gatherAlerts(s *session, forget time.Duration) (more bool, err error) {
	var mine bool
	if err := s.get(&mine, gatherLockSQL); err != nil || !mine {
		return false, err
	}
	if err := s.exec(forgetAlertsSQL, forget.Seconds()); err != nil {
		return false, err
	}
	for _, t := range tables {
		if t == formerlyHeldTable {
			continue
		}
		cases, err := all[Case](s, fmt.Sprintf(markAlertedSQL,
			t.from, t.needsPerson, gatherBatch, t.refSQL(), t.name, orEmpty(t.reason), orEmpty(t.cause), orEmpty(t.owner)))
		if err != nil {
			return false, err
		}
		if err := addToAlerts(s, t.kind, cases); err != nil {
			return false, err
		}
		more = more || len(cases) == gatherBatch
	}
	return more, nil
}

func addToAlerts(s *session, kind Kind, cases []Case) error {
	var keys []alertKey
	refs := map[alertKey][]string{}
	for _, c := range cases {
		k := alertKey{kind, c.Name, c.Reason, c.Owner, groupID(kind, c.Name, c.Reason, c.Cause)}
		if refs[k] == nil {
			keys = append(keys, k)
		}
		refs[k] = append(refs[k], c.Ref)
	}
	for _, k := range keys {
		n := len(refs[k])
		if err := s.exec(addToAlertSQL, k.Kind, k.Name, k.Reason, k.Owner, k.Group, n, pq.StringArray(refs[k][:min(n, maxAlertCases)])); err != nil {
			return err
		}
	}
	return nil
}

// Moving due_at is the lease: if this process dies, another then delivers the same alert.
const claimAlertSQL = `
UPDATE postroom.alert SET due_at = now() + make_interval(secs => $1), tries = tries + 1,
    id = coalesce(id, gen_random_uuid()), made_at = coalesce(made_at, now()), count = coalesce(count, new_count), refs = coalesce(refs, new_refs),
    new_count = CASE WHEN id IS NULL THEN 0 ELSE new_count END, new_refs = CASE WHEN id IS NULL THEN '{}' ELSE new_refs END
WHERE (kind, name, reason, owner, group_id) = (
    SELECT kind, name, reason, owner, group_id FROM postroom.alert WHERE due_at <= now() AND (id IS NOT NULL OR new_count > 0)
    ORDER BY tries > 0, due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING kind, name, reason, owner, group_id, id, count, refs, made_at, tries, sent`

// A delivery counts even after its lease ended, but only for the alert that it carried.
const finishAlertSQL = `
UPDATE postroom.alert SET id = NULL, made_at = NULL, count = NULL, refs = NULL, tries = 0,
    sent = sent + $2, due_at = now() + make_interval(secs => $3)
WHERE id = $1`

// A worker whose lease was taken over holds a stale number of tries, and so changes no row.
const postponeAlertSQL = `UPDATE postroom.alert SET due_at = now() + make_interval(secs => $3) WHERE id = $1 AND tries = $2`
