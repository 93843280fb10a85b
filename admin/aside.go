package admin

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A PendingMessage has yet to be published.
type PendingMessage struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
	Type  string `json:"type"`
	// DueAt is when it is or was to be published.
	DueAt time.Time `json:"due_at"`
}

func pendingOf(m relayadmin.Pending) PendingMessage {
	return PendingMessage{m.Topic, m.ID, m.Type, m.DueAt.UTC()}
}

// An AsideFilter picks among the messages that [Admin.Adopt] set aside. A change with neither Topic nor ID needs All.
type AsideFilter struct {
	Topic, ID string
	All       bool
}

// An AsideList is a page of the messages that are set aside.
type AsideList struct {
	Database string           `json:"database"`
	Messages []PendingMessage `json:"messages"`
	// Next is the following page's [Page.After], or empty.
	Next string `json:"next"`
}

// Aside lists the messages that are set aside.
func (a *Admin) Aside(ctx context.Context, f AsideFilter, p Page) (AsideList, error) {
	list := AsideList{Database: a.name}
	after, err := strconv.ParseInt(cmp.Or(p.After, "0"), 10, 64)
	if err != nil {
		return list, invalidf("%q is not a place in this list", p.After)
	}
	if err := requireText(f.Topic, f.ID); err != nil {
		return list, err
	}
	err = a.read(ctx, "list what is set aside", func(tx *session.Tx) error {
		rows, err := relayadmin.Aside{Topic: f.Topic, ID: f.ID, Seen: tx.Now}.List(tx, after, p.limit()+1)
		if len(rows) > p.limit() {
			rows, list.Next = rows[:p.limit()], strconv.FormatInt(rows[p.limit()-1].Seq, 10)
		}
		list.Messages = convert(rows, pendingOf)
		return err
	})
	return list, err
}

// ReleaseAside has messages that were set aside published at their own times, in their order.
func (a *Admin) ReleaseAside(ctx context.Context, f AsideFilter, in Intent) (Outcome, error) {
	return a.changeAside(ctx, state.Release, f, in, relayadmin.Aside.Release)
}

// DiscardAside deletes messages that were set aside.
func (a *Admin) DiscardAside(ctx context.Context, f AsideFilter, in Intent) (Outcome, error) {
	return a.changeAside(ctx, state.Discard, f, in, relayadmin.Aside.Discard)
}

func (a *Admin) changeAside(ctx context.Context, action state.Action, f AsideFilter, in Intent, do func(relayadmin.Aside, *session.Tx) (int64, error)) (Outcome, error) {
	if f == (AsideFilter{}) {
		return a.outcome(action, in), invalidf("the filter is empty, which never means all; name a topic or a message, or ask for all outright")
	}
	if err := requireText(f.Topic, f.ID); err != nil {
		return a.outcome(action, in), err
	}
	var n int64
	out, err := a.changeOne(ctx, action, in, func(tx *session.Tx, seen time.Time) (_ singleResult, err error) {
		picked := relayadmin.Aside{Topic: f.Topic, ID: f.ID, Seen: seen}
		if in.DryRun {
			n, err = picked.Count(tx, 0)
		} else {
			n, err = do(picked, tx)
		}
		if n == 0 {
			return singleResult{obstacle: "no such message is set aside"}, err
		}
		detail := map[string]string{"was": "set aside", "messages": strconv.FormatInt(n, 10)}
		return singleResult{record: audit.Record{Kind: "topic", Name: cmp.Or(f.Topic, "*"), Subject: f.ID, Detail: detail}}, err
	})
	out.Matched, out.Changed, out.Unknown = out.Matched*n, out.Changed*n, out.Unknown*n
	return out, err
}
