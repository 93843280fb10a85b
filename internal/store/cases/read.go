package cases

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/store/session"
)

// factsSQL selects [Facts]. Its argument is the number of the parameter that says when the person looked.
const factsSQL = `state, coalesce(reason, '') AS reason, coalesce(in_flight_until > $%[1]d, false) AS was_in_flight,
    coalesce(touched_at > $%[1]d, false) AS touched, coalesce(revised_at > $%[1]d, false) AS revised,
    due IS TRUE AS due, hook_due, reported, in_flight IS TRUE AS in_flight, local IS TRUE AS local, accepted, erased,
    cause IS NOT DISTINCT FROM 'cancelled_by_caller' AS cancelled`

func (q Selection) facts(seen time.Time) (columns string, args []any) {
	return fmt.Sprintf(factsSQL, len(q.args)+1), append(slices.Clip(q.args), session.NullTime(seen))
}

const rowsSQL = `
SELECT %s AS ref, %s, name, topic, id, substring(key FOR 1024) AS key, coalesce(type, '') AS type, needs_person,
    coalesce(cause, '') AS cause, coalesce(error, '') AS error, attempts, since, coalesce(owner, '') AS owner,
    reference, source, coalesce(trace_id, '') AS trace_id
FROM %s`

func (q Selection) rows(tx *session.Tx, from string, seen time.Time) ([]Row, error) {
	facts, args := q.facts(seen)
	return session.All[Row](tx, fmt.Sprintf(rowsSQL, q.ref(), facts, from), args...)
}

// First returns the first cases in order.
func (q Selection) First(tx *session.Tx, limit int) ([]Row, error) {
	return q.FirstSince(tx, limit, time.Time{})
}

// FirstSince is [Selection.First], with facts that also say what has happened since seen.
func (q Selection) FirstSince(tx *session.Tx, limit int, seen time.Time) ([]Row, error) {
	return q.rows(tx, fmt.Sprintf("%s ORDER BY %s LIMIT %d", q.fromToSort(), q.order(), limit), seen)
}

// Some returns any limit of the cases, sorted. Unlike First, it stops reading once it has so many.
func (q Selection) Some(tx *session.Tx, limit int) ([]Row, error) {
	return q.rows(tx, fmt.Sprintf("(SELECT * FROM %s LIMIT %d) c ORDER BY %s", q.from(), limit, q.order()), time.Time{})
}

// AsOrdered returns the first cases in the order that the store's statement gives them.
func (q Selection) AsOrdered(tx *session.Tx, limit int) ([]Row, error) {
	return q.rows(tx, fmt.Sprintf("(%s LIMIT %d) c", q.stmt, limit), time.Time{})
}

const countWaitersSQL = `SELECT count(*) AS count, coalesce(max(number), 0) AS last FROM (%s LIMIT %d) c`

// Waiters lists and counts the cases of a statement that has its own order.
func (q Selection) Waiters(tx *session.Tx) (w Waiters, err error) {
	if w, err = session.One[Waiters](tx, fmt.Sprintf(countWaitersSQL, q.stmt, MaxCountedWaiters), q.args...); err != nil {
		return w, err
	}
	w.First, err = q.AsOrdered(tx, MaxListedWaiters)
	return w, err
}

// Refs names the first cases in order, or the last in reverse.
func (q Selection) Refs(tx *session.Tx, limit int, reverse bool) ([]Ref, error) {
	order := q.order()
	if reverse {
		order = strings.ReplaceAll(order, ",", " DESC,") + " DESC"
	}
	return session.All[Ref](tx, fmt.Sprintf("SELECT %s FROM %s ORDER BY %s LIMIT %d", q.ref(), q.fromToSort(), order, limit), q.args...)
}

// Count counts the cases.
func (q Selection) Count(tx *session.Tx) (int64, error) {
	return session.One[int64](tx, "SELECT count(*) FROM "+q.from(), q.args...)
}

// A FactsCount is how many cases have the same facts.
type FactsCount struct {
	Facts
	Count int64
}

const countByFactsSQL = `
SELECT %s, count(*) AS count FROM %s
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13 ORDER BY count DESC, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13`

// CountByFacts counts the cases in one pass, the commonest facts first.
func (q Selection) CountByFacts(tx *session.Tx, seen time.Time) ([]FactsCount, error) {
	facts, args := q.facts(seen)
	return session.All[FactsCount](tx, fmt.Sprintf(countByFactsSQL, facts, q.from()), args...)
}

// LockRows is [Source.Lock] for a table whose rows are all that a change must lock. It locks them in order,
// so two operators cannot deadlock.
func (q Selection) LockRows(tx *session.Tx, refs []Ref, change func([]Ref) error) error {
	q = q.withRefs(refs)
	if err := session.Exec(tx, fmt.Sprintf("SELECT FROM %s ORDER BY %s FOR NO KEY UPDATE", q.from(), q.order()), q.args...); err != nil {
		return err
	}
	return change(refs)
}
