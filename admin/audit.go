package admin

import (
	"context"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/session"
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

func entryOf(e audit.Entry) Entry {
	return Entry{ID: e.ID, At: e.At, Who: e.Who, Role: e.Role, Action: Action(e.Action), Kind: e.Kind, Name: e.Name,
		Subject: e.Subject, Ref: e.Ref, Why: e.Why, Detail: e.Detail, More: e.More, PartOf: e.PartOf}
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

// Audit lists the audit log, the newest first.
func (a *Admin) Audit(ctx context.Context, f AuditFilter, p Page) (AuditList, error) {
	list := AuditList{Entries: []Entry{}}
	if err := requireText(f.Subject, f.Ref, f.Who, f.Name, string(f.Action)); err != nil {
		return list, err
	}
	where := audit.Filter{Subject: f.Subject, Ref: f.Ref, Who: f.Who, Name: f.Name, Action: string(f.Action), PartOf: f.PartOf, From: f.From, To: f.To}
	if p.After != "" {
		before, err := strconv.ParseInt(p.After, 10, 64)
		if err != nil {
			return list, invalidf("%q is not a place in the audit log", p.After)
		}
		where.Before = &before
	}
	limit := p.limit()
	err := a.read(ctx, "read the audit log", func(tx *session.Tx) error {
		entries, err := audit.List(tx, where, limit+1)
		list.Entries = convert(entries, entryOf)
		return err
	})
	if len(list.Entries) > limit {
		list.Entries, list.Next = list.Entries[:limit], strconv.FormatInt(list.Entries[limit-1].ID, 10)
	}
	return list, err
}
