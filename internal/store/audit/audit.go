// Package audit owns postroom.audit, the log of what people decided. A change writes its entries in its
// own transaction, so both commit or neither does.
package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/revision"
	"github.com/postroom/postroom/internal/store/session"
)

// StampedTable is the table that a preview waits for before it calls [DecidedSince].
const StampedTable = "audit"

// A Decision is what the entries of one change share.
type Decision struct {
	Action state.Action
	// Who, if empty, is the database role.
	Who, Why string
	// First is the id of the change's first entry, or 0 if it has none yet.
	First int64
}

// A Record is one thing that a decision changed. admin.Entry describes the fields.
type Record struct {
	Kind, Name, Subject, Ref string
	Detail                   map[string]string
}

const addSQL = `
WITH added AS (
    INSERT INTO postroom.audit (who, action, why, part_of, kind, name, subject, ref, detail)
    SELECT coalesce(nullif($1, ''), session_user), $2, $3, nullif($4::bigint, 0), kind, name, subject, ref, detail::jsonb
    FROM unnest($5::text[], $6::text[], $7::text[], $8::text[], $9::text[]) AS r (kind, name, subject, ref, detail)
    RETURNING id)
SELECT min(id) FROM added`

// Add writes an entry for each record, and returns the id of the change's first entry.
func Add(tx *session.Tx, d Decision, records ...Record) (first int64, err error) {
	for len(records) > 0 {
		n := len(records)
		if d.First == 0 {
			n = 1 // the others must name it
		}
		var kinds, names, subjects, refs, details pq.StringArray
		for _, r := range records[:n] {
			detail, err := json.Marshal(r.Detail)
			if err != nil {
				return 0, err
			}
			kinds, names, subjects = append(kinds, r.Kind), append(names, r.Name), append(subjects, r.Subject)
			refs, details = append(refs, r.Ref), append(details, string(detail))
		}
		id, err := session.One[int64](tx, addSQL, d.Who, d.Action, d.Why, d.First, kinds, names, subjects, refs, details)
		if err != nil {
			return 0, fmt.Errorf("write the audit log: %w", err)
		}
		d.First, records = cmp.Or(d.First, id), records[n:]
	}
	return d.First, nil
}

// AddStamped is [Add] for a decision that [DecidedSince] must find. Previews wait until tx ends.
func AddStamped(tx *session.Tx, d Decision, r Record) (id int64, err error) {
	if err := revision.Announce(tx.Ctx, tx.SQL, tx.Schema, StampedTable); err != nil {
		return 0, err
	}
	return Add(tx, d, r)
}

// This needs no index on the name, as it reads one row for each decision that a person has made.
const decidedSinceSQL = `SELECT EXISTS (SELECT FROM postroom.audit
    WHERE part_of IS NULL AND at > $1 AND kind = $2 AND name = $3 AND action = ANY ($4::text[]))`

// DecidedSince reports whether someone has done one of actions to r's topic or consumer after seen.
func DecidedSince(tx *session.Tx, seen time.Time, r Record, actions []state.Action) (bool, error) {
	return session.One[bool](tx, decidedSinceSQL, seen, r.Kind, r.Name, pq.Array(actions))
}

// Role returns the name that the log has for a person who gave none.
func Role(tx *session.Tx) (string, error) {
	return session.One[string](tx, `SELECT session_user::text`)
}
