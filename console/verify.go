package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/duration"
)

type verifyView struct {
	Query  verifyQuery
	Topics []string
	// Running is set until there is a Result.
	Running *verifyProgress
	Result  *admin.Verification
	Tone    string
}

type verifyProgress struct {
	Run   string `json:"run"`
	Read  int64  `json:"read"`
	Total int64  `json:"total"`
}

func (run *verifyRun) progress() *verifyProgress {
	return &verifyProgress{run.id, run.read.Load(), run.total.Load()}
}

// A verifyCall names a run, or else says what to start.
type verifyCall struct {
	run     string
	query   verifyQuery
	request admin.VerifyRequest
}

func readVerify(p *reader) verifyCall {
	const example = "a time such as 2030-01-02T15:04:05Z, a date, or how long ago, such as 90m or 2d"
	now := time.Now()
	parse := func(s string) (time.Time, error) { return duration.ParseTime(s, now) }
	q := verifyQuery{p.get("topic"), cmp.Or(p.get("from"), "1h"), p.get("to"), p.get("consumer")}
	return verifyCall{p.get("run"), q, admin.VerifyRequest{
		Topic: q.Topic, From: cmp.Or(parsed(p, "from", example, parse), now.Add(-time.Hour)), To: parsed(p, "to", example, parse), Consumer: q.Consumer,
	}}
}

// verifyRun always takes every database, since a topic's publishers and consumers may be in any.
func (r *request) verifyRun(c verifyCall) (*verifyRun, error) {
	if c.run != "" {
		return r.h.verifications.find(c.run)
	}
	return r.h.verifications.start(c.query, c.request, r.fleet)
}

func verifyPage(r *request) error {
	in := reader{r: r}
	call := readVerify(&in)
	if in.noteUnread(); in.err != nil {
		return in.err
	}
	view := verifyView{Query: call.query}
	p := page{Title: "Verify", Section: "verify", Data: &view}
	if call.run == "" && call.query.Topic == "" {
		lists, err := gatherShared(r, r.fleet, "topics", func(ctx context.Context, s *admin.Admin) ([]string, error) { return s.KnownTopics(ctx) })
		for _, list := range lists {
			view.Topics = append(view.Topics, list.Value...)
		}
		if view.Topics = slices.Compact(slices.Sorted(slices.Values(view.Topics))); err != nil {
			return err
		}
		return r.show("verify", p)
	}
	run, err := r.verifyRun(call)
	if err != nil {
		return err
	}
	if call.run == "" { // so that refreshing the page starts no other
		return r.redirect(link("verify", "run", run.id))
	}
	switch view.Query = run.query; {
	case !run.await(r.Context(), time.Second):
		view.Running, p.Live, r.following = run.progress(), true, true
	case run.err != nil: // beside the form, since asking again would give the same error
		f := r.failureOf(run.err)
		r.notices, p.Status = append(r.notices, f.notice), f.status
	default:
		view.Result = &run.result
		view.Tone = map[admin.Verdict]string{admin.Accounted: "good", admin.Incomplete: "warn", admin.Unaccounted: "bad"}[run.result.Verdict]
	}
	return r.show("verify", p)
}

func apiVerify(r *request) error {
	in := reader{r: r}
	call := readVerify(&in)
	if err := in.refuseUnread(); err != nil {
		return err
	}
	if r.Form.Has("database") {
		return refusef(http.StatusBadRequest, "A verification takes every database; leave the parameter database out.")
	}
	run, err := r.verifyRun(call)
	switch {
	case err != nil:
		return err
	case !run.await(r.Context(), r.h.cfg.Timeout/2):
		r.writeJSON(http.StatusAccepted, run.progress())
	case run.err != nil:
		return run.err
	default:
		r.writeJSON(http.StatusOK, run.result)
	}
	return nil
}
