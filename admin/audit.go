package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/lib/pq"
)

// An Entry is one decision in the audit log.
type Entry struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	// Who is [Intent.Who], which a caller is free to choose. Role is the database's word for who logged in.
	Who    string `json:"who"`
	Role   string `json:"role"`
	Action Action `json:"action"`
	// Kind is topic, consumer or operation, and Name says which.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Subject is the message id or the operation's key, and Ref the case. Either may be empty.
	Subject string `json:"subject"`
	Ref     string `json:"ref"`
	Why     string `json:"why"`
	// Detail has facts such as the state before. It never holds a payload, a message's key or an error's text.
	Detail map[string]string `json:"detail"`
	// A change of many cases has an entry for each. The first counts the rest in More, and they name it in PartOf.
	More   int64 `json:"more"`
	PartOf int64 `json:"part_of"`
}

// An AuditFilter picks entries. Every field that is set must match. Unless Subject, Ref or PartOf is set,
// a change of many cases shows as its first entry.
type AuditFilter struct {
	Subject, Ref string
	// PartOf picks all entries of the change whose first entry has this id.
	PartOf    int64
	Who, Name string
	Action    Action
	// From is included and To is not.
	From, To time.Time
}

// An AuditList is a page of the audit log.
type AuditList struct {
	Entries []Entry `json:"entries"`
	// Next is the [Page.After] for the page that follows, or empty on the last.
	Next string `json:"next"`
}

const auditSQL = `
SELECT id, at, who, role, action, kind, name, subject, ref, why, coalesce(part_of, 0) AS part_of,
    (SELECT coalesce(jsonb_object_agg(key, value), '{}')::text
     FROM jsonb_each_text(CASE jsonb_typeof(detail) WHEN 'object' THEN detail END)) AS stored_detail,
    (SELECT count(*) FROM postroom.audit p WHERE p.part_of = c.id) AS more
FROM (SELECT * FROM (%s) c ORDER BY id DESC LIMIT %d) c ORDER BY id DESC`

// Audit lists the audit log, the newest first.
func (a *Admin) Audit(ctx context.Context, f AuditFilter, p Page) (AuditList, error) {
	list := AuditList{Entries: []Entry{}}
	if err := requireText(f.Subject, f.Ref, f.Who, f.Name, string(f.Action)); err != nil {
		return list, err
	}
	q := &selection{table: &table{from: "postroom.audit c"}, conditions: []string{"true"}}
	for column, value := range map[string]string{"subject": f.Subject, "ref": f.Ref, "who": f.Who, "name": f.Name, "action": string(f.Action)} {
		if value != "" {
			q.and("c."+column+" = %s AND c."+column+" <> ''", value)
		}
	}
	if !f.From.IsZero() {
		q.and("c.at >= %s", f.From.UTC())
	}
	if !f.To.IsZero() {
		q.and("c.at < %s", f.To.UTC())
	}
	if p.After != "" {
		before, err := strconv.ParseInt(p.After, 10, 64)
		if err != nil {
			return list, invalidf("%q is not a place in the audit log", p.After)
		}
		q.and("c.id < %s", before)
	}
	limit := p.limit()
	from := "SELECT *" + q.sql()
	switch {
	case f.PartOf != 0:
		from = fmt.Sprintf("(%[1]s AND part_of = %[2]s ORDER BY part_of DESC, id DESC LIMIT %[3]d) UNION ALL %[1]s AND id = %[2]s", from, q.arg(f.PartOf), limit+1)
	case f.Subject != "" || f.Ref != "":
		from += " OFFSET 0"
	default:
		from += " AND part_of IS NULL"
	}
	err := a.read(ctx, "read the audit log", func(s *session) error {
		rows, err := all[struct {
			Entry
			StoredDetail []byte `json:"stored_detail"`
		}](s, fmt.Sprintf(auditSQL, from, limit+1), q.args...)
		for _, r := range rows {
			if err := json.Unmarshal(r.StoredDetail, &r.Detail); err != nil {
				return err
			}
			list.Entries = append(list.Entries, r.Entry)
		}
		return err
	})
	if len(list.Entries) > limit {
		list.Entries, list.Next = list.Entries[:limit], strconv.FormatInt(list.Entries[limit-1].ID, 10)
	}
	return list, err
}

// A record is an entry that is about to be written.
type record struct {
	kind, name, subject, ref string
	detail                   map[string]string
}

func recordOf(c Case, detail map[string]string) record {
	r := record{"consumer", c.Name, c.ID, c.Ref, map[string]string{"was": c.State}}
	switch c.Kind {
	case KindHeld:
		r.kind = "topic"
	case KindOperation, KindConflict:
		r.kind = "operation"
	}
	if c.Reason != "" {
		r.detail["reason"] = c.Reason
	}
	maps.Copy(r.detail, detail)
	return r
}

const addEntriesSQL = `
WITH added AS (
    INSERT INTO postroom.audit (who, action, why, part_of, kind, name, subject, ref, detail)
    SELECT coalesce(nullif($1, ''), session_user), $2, $3, nullif($4::bigint, 0), kind, name, subject, ref, detail::jsonb
    FROM unnest($5::text[], $6::text[], $7::text[], $8::text[], $9::text[]) AS r (kind, name, subject, ref, detail)
    RETURNING id)
SELECT min(id) FROM added`

// audit writes records in the transaction of the change. first is the change's first entry, or 0,
// and audit returns what it is afterwards.
func audit(s *session, action Action, in Intent, first int64, records ...record) (int64, error) {
	for len(records) > 0 {
		n := len(records)
		if first == 0 {
			n = 1
		}
		var kinds, names, subjects, refs, details pq.StringArray
		for _, r := range records[:n] {
			detail, err := json.Marshal(r.detail)
			if err != nil {
				return 0, err
			}
			kinds, names, subjects = append(kinds, r.kind), append(names, r.name), append(subjects, r.subject)
			refs, details = append(refs, r.ref), append(details, string(detail))
		}
		var id int64
		if err := s.get(&id, addEntriesSQL, in.Who, action, strings.TrimSpace(in.Why), first, kinds, names, subjects, refs, details); err != nil {
			return 0, fmt.Errorf("write the audit log: %w", err)
		}
		first, records = cmp.Or(first, id), records[n:]
	}
	return first, nil
}
