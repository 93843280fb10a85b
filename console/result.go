package console

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// retries are the actions after which a case is tried again.
var retries = []admin.Action{admin.Redrive, admin.Correct, admin.Resend, admin.Reopen, admin.Clear}

// noteDone says what has become of the change that led here. The link holds only the number of its audit entry,
// so it cannot be made to say what did not happen.
func (r *request) noteDone() {
	id, _ := strconv.ParseInt(r.Form.Get("done"), 10, 64)
	s, err := r.database()
	if id <= 0 || err != nil {
		return
	}
	result, err := s.Follow(r.Context(), id)
	if errors.Is(err, admin.ErrNotFound) {
		return
	} else if err != nil {
		f := r.failureOf(err)
		f.Title = "What became of the change is not known. " + f.Title
		r.notices = append(r.notices, f.notice)
		return
	}
	n := resultNotice(result)
	for _, c := range result.Stuck {
		if c.Ref != r.Form.Get("ref") && len(n.Links) < 5 {
			n.Links = append(n.Links, tab{Label: "Open " + cmp.Or(c.ID, c.Ref), Link: link("item", "database", s.Name(), "ref", c.Ref)})
		}
	}
	n.Links = append(n.Links, tab{Label: "See it in the audit log", Link: link("audit", "database", s.Name(), "part_of", strconv.FormatInt(id, 10))})
	r.notices = append(r.notices, n)
	r.notifyAll(s.Name(), result.Delays)
	r.following = result.Cases.Underway+result.Followers.Underway > 0 && time.Since(result.Entry.At) < time.Minute
}

func resultNotice(result admin.Result) notice {
	e, own, followers := result.Entry, result.Cases, result.Followers
	what := cmp.Or(e.Subject, e.Kind+" "+e.Name)
	if e.More > 0 {
		what = count(e.More+1, "case")
	}
	n := notice{ID: "result", Tone: "good", Title: actionInfo(e.Action).Done + ": " + what + "."}
	failing := own.States[string(state.RetryableFailed)]
	switch {
	case own.Failed+failing > 0:
		if e.More > 0 {
			what = atLeast(own.Failed+failing, own.Partial) + " of " + what
		}
		n.Tone, n.Title = "bad", "It needs a person again: "+what+"."
		if slices.Contains(retries, e.Action) {
			n.Title = "Failed again: " + what + "."
		}
		if own.Failed == 0 {
			n.Tone = "warn"
		}
	case followers.Failed > 0:
		n.Tone, n.Title = "bad", n.Title+" A message behind it has failed since."
	case len(result.Delays) > 0 || followers.States[string(state.RetryableFailed)] > 0:
		n.Tone, n.Title = "warn", n.Title+" Not through yet."
	case own.Underway+followers.Underway > 0:
		n.Tone, n.Title = "info", n.Title+" Not through yet."
	case own.Partial || followers.Partial:
		n.Tone = "info"
	}
	n.Text = actionName(e.Action) + " by " + e.Who + ", " + relative(e.At, time.Now()) + "."
	if own.Counted > 0 {
		n.Facts = append(n.Facts, tallyOf("Now", own))
	}
	if followers.Counted > 0 {
		n.Facts = append(n.Facts, tallyOf("Messages behind", followers))
	} else if followers.Partial && e.Kind != "database" {
		n.Text += " No message waited behind the first 20; those behind the rest are not followed here."
	}
	return n
}

// A tallyView is cases counted by state.
type tallyView struct {
	Label, Note string
	States      []state.Info
}

func tallyOf(label string, t admin.Tally) tallyView {
	v := tallyView{Label: label}
	for _, code := range sortedKeys(t.States) {
		info := stateBadge(code)
		if info.Label = strings.ToLower(info.Label[:1]) + info.Label[1:]; state.State(code) == state.Dead {
			info.Label = count(t.States[code], info.Label)
		} else {
			info.Label = number(t.States[code]) + " " + info.Label
		}
		v.States = append(v.States, info)
	}
	if t.Partial {
		v.Note = "Only these " + number(t.Counted) + " are followed here, and there may be more."
	}
	return v
}
