package audit

import (
	"encoding/json"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/session"
)

// An Entry is a row of the log. admin.Entry describes the fields.
type Entry struct {
	Record
	ID, More, PartOf       int64
	At                     time.Time
	Who, Role, Action, Why string
}

// A Filter picks entries. Every field that is set must match.
type Filter struct {
	Subject, Ref, Who, Name, Action string
	// PartOf picks all entries of the change whose first entry has this id.
	PartOf int64
	// From is included and To is not.
	From, To time.Time
	// Before, unless nil, is above every id that is picked.
	Before *int64
}

// The planner knows the arguments, and drops the conditions that are not set.
const matchingSQL = `SELECT * FROM postroom.audit
    WHERE ($1 = '' OR subject = $1 AND subject <> '') AND ($2 = '' OR ref = $2 AND ref <> '')
        AND ($3 = '' OR who = $3) AND ($4 = '' OR name = $4) AND ($5 = '' OR action = $5)
        AND ($6::timestamptz IS NULL OR at >= $6) AND ($7::timestamptz IS NULL OR at < $7) AND ($8::bigint IS NULL OR id < $8)`

const entriesSQL = `
SELECT id, at, who, role, action, kind, name, subject, ref, why, coalesce(part_of, 0) AS part_of,
    (SELECT coalesce(jsonb_object_agg(key, value), '{}')::text
     FROM jsonb_each_text(CASE jsonb_typeof(detail) WHEN 'object' THEN detail END)) AS stored_detail,
    (SELECT count(*) FROM postroom.audit p WHERE p.part_of = c.id) AS more
FROM `

// Just one branch is left once the arguments are known: the entries of one change, those of one subject
// or case, or the first entry of each change. Each is written for its own index.
const listSQL = entriesSQL + `(SELECT * FROM (
    (` + matchingSQL + ` AND $9::bigint <> 0 AND part_of = $9 ORDER BY part_of DESC, id DESC LIMIT $10)
    UNION ALL (` + matchingSQL + ` AND $9 <> 0 AND id = $9)
    UNION ALL (` + matchingSQL + ` AND $9 = 0 AND $1 || $2 <> '' OFFSET 0)
    UNION ALL (` + matchingSQL + ` AND $9 = 0 AND $1 || $2 = '' AND part_of IS NULL ORDER BY id DESC LIMIT $10)
) c ORDER BY id DESC LIMIT $10) c ORDER BY id DESC`

// List returns the newest entries. Unless f has a Subject, a Ref or PartOf, a change of many cases shows as its first entry.
func List(tx *session.Tx, f Filter, limit int) ([]Entry, error) {
	return entries(tx, listSQL, f.Subject, f.Ref, f.Who, f.Name, f.Action, session.NullTime(f.From), session.NullTime(f.To), f.Before, f.PartOf, limit)
}

const firstOfSQL = entriesSQL + `(
    SELECT * FROM postroom.audit WHERE id = $1 AND part_of IS NULL
    UNION ALL (SELECT * FROM postroom.audit WHERE part_of = $1 ORDER BY part_of, id LIMIT $2::bigint - 1)) c ORDER BY id`

// FirstOf returns the first entries of the change that begins with an id, the oldest first.
func FirstOf(tx *session.Tx, id int64, limit int) ([]Entry, error) {
	return entries(tx, firstOfSQL, id, limit)
}

func entries(tx *session.Tx, stmt string, args ...any) ([]Entry, error) {
	rows, err := session.All[struct {
		Entry
		StoredDetail []byte
	}](tx, stmt, args...)
	entries := make([]Entry, len(rows))
	for i, r := range rows {
		if err := json.Unmarshal(r.StoredDetail, &r.Detail); err != nil {
			return nil, err
		}
		entries[i] = r.Entry
	}
	return entries, err
}

const (
	eventsSQL = `
SELECT at, 'person' AS place, name, subject AS id, ref, action AS what, action || ' by ' || who AS summary, who, why, id AS step
FROM postroom.audit`
	// Concatenating keeps the planner from the subject's index.
	caseEventsSQL    = eventsSQL + ` WHERE ref = $1 AND ref <> '' AND subject || '' = $2 OFFSET 0`
	subjectEventsSQL = eventsSQL + ` WHERE subject = ANY ($1) AND subject <> '' OFFSET 0`
)

// CaseEvents returns what people did to a case.
func CaseEvents(tx *session.Tx, c cases.Row) ([]cases.Event, error) {
	return cases.LatestEvents(tx, caseEventsSQL, c.Ref.String(), c.ID)
}

// SubjectEvents returns what people did to these message ids and operations' keys.
func SubjectEvents(tx *session.Tx, subjects []string) ([]cases.Event, error) {
	return cases.LatestEvents(tx, subjectEventsSQL, pq.StringArray(subjects))
}
