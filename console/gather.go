package console

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
)

// An answer is what one database said.
type answer[T any] struct {
	Database string
	Value    T
}

// A lack is the part of the fleet that a page could not read.
type lack struct {
	failures []admin.Failure
	// unread have yet to answer, or did not get their turn in time.
	unread []*admin.Admin
}

func (l lack) any() bool { return len(l.failures)+len(l.unread) > 0 }

// names has a database that is down once.
func (l lack) names() (names []string) {
	for _, f := range l.failures {
		names = append(names, f.Name)
	}
	return append(names, scope{members: l.unread}.names()...)
}

// A failedRead is a failure as an error.
type failedRead struct{ admin.Failure }

func (f failedRead) Error() string { return f.Err.Error() }
func (f failedRead) Unwrap() error { return f.Err }

// errUnread is the answer of an outbox that has given none yet.
var errUnread = errors.New("it has yet to answer")

// gather asks the outboxes of s, side by side. One that fails becomes a notice and marks the page as partial,
// so that it hides no other; the error is for when all fail.
func gather[T any](r *request, s scope, ask func(context.Context, *admin.Admin) (T, error)) ([]answer[T], error) {
	ctx, cfg := r.Context(), admin.AskConfig{}
	if s.several() { // one that hangs must leave time for the rest of the page
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.h.readTime())
		defer cancel()
	}
	if s.many() { // and for those whose turn comes later
		cfg.Timeout = r.h.readTime() / 2
	}
	return sift(r, s, admin.Ask(ctx, s.members, cfg, ask))
}

func (h *handler) readTime() time.Duration { return h.cfg.Timeout * 3 / 4 }

// sift returns the answers that have a value, and notes the rest as what the page lacks.
func sift[T any](r *request, s scope, all []admin.Answer[T]) (answers []answer[T], _ error) {
	var (
		failed []admin.Answer[T]
		unread []*admin.Admin
	)
	for _, a := range all {
		switch {
		case a.Err == nil:
			answers = append(answers, answer[T]{a.Admin.Name(), a.Value})
		case errors.Is(a.Err, admin.ErrInvalid):
			return nil, a.Err
		case errors.Is(a.Err, errUnread), s.many() && a.Err == context.DeadlineExceeded: //nolint:errorlint // unwrapped, it never got its turn
			unread = append(unread, a.Admin)
		default:
			failed = append(failed, a)
		}
	}
	failures := admin.Failures(failed, s.unsearched...)
	switch {
	case len(answers)+len(unread) > 0:
		r.lack = lack{failures, unread}
		return answers, nil
	case len(failures) > 0:
		r.lack.failures = failures[1:]
		return nil, failedRead{failures[0]}
	}
	return nil, errNoOutboxes
}

// Up to fewFailures have a notice each. More share one.
const fewFailures = 3

// failureNotice puts a failure into words.
func (r *request) failureNotice(f admin.Failure) notice {
	return notice{Tone: "bad", Title: f.Finding.Text, Text: r.step(f.Name, f.Finding.Fix), Detail: text.Storable(f.Err.Error(), 2000)}
}

// lackNotices say what the page lacks. With listed, the page has a row for each failure.
func (r *request) lackNotices(listed bool) (list []notice) {
	l := r.lack
	if len(l.failures) > 0 && !errors.Is(r.Context().Err(), context.Canceled) {
		r.h.cfg.Logger.Error("console: a request failed in part", "path", r.URL.Path, "failures", len(l.failures), "database", l.failures[0].Name, "error", l.failures[0].Err)
	}
	if len(l.failures) > fewFailures || listed && len(l.failures) > 0 {
		n := notice{Tone: "bad", Title: "This page lacks what " + some(lack{failures: l.failures}.names()) + " has.",
			Links: []tab{{Label: "See what could not be read", Link: link("", "show", "unread") + "#outboxes"}}}
		if len(l.failures) > 1 {
			n.Title = strings.TrimSuffix(n.Title, "has.") + "have."
		}
		for _, f := range l.failures[:min(len(l.failures), 20)] {
			if !listed {
				n.Detail += f.Name + ": " + text.Storable(f.Err.Error(), 300) + "\n"
			}
		}
		list = append(list, n)
	} else {
		for _, f := range l.failures {
			n := r.failureNotice(f)
			n.Title += " This page lacks what " + f.Name + " has."
			list = append(list, n)
		}
	}
	if len(l.unread) > 0 {
		n := notice{Tone: "warn", Title: "There is no answer yet from " + outboxes(len(l.unread)) + ".",
			Text: "This page lacks " + some(scope{members: l.unread}.names()) + "."}
		if !r.following { // nothing goes on reading them
			n.Text += " Try again, or ask fewer at a time."
			n.Links = r.narrower(l.unread)
		}
		list = append(list, n)
	}
	return list
}

// narrower links to this page for the first few entries of members.
func (r *request) narrower(members []*admin.Admin) (links []tab) {
	for _, a := range members {
		if label := "Only " + a.Entry(); len(links) < 5 && !slices.ContainsFunc(links, func(t tab) bool { return t.Label == label }) {
			links = append(links, tab{Label: label, Link: r.with(r.page, "database", a.Entry(), "page", "")})
		}
	}
	return links
}
