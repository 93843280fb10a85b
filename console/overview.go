package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/admin"
)

type period struct {
	label      string
	last, step time.Duration
}

var periods = []period{
	{"1h", time.Hour, time.Minute}, {"6h", 6 * time.Hour, 5 * time.Minute},
	{"24h", 24 * time.Hour, 20 * time.Minute}, {"7d", 7 * 24 * time.Hour, 2 * time.Hour},
}

type overviewView struct {
	Databases, Periods []tab
	Statuses           []admin.Status
	Problems           []answer[admin.Finding]
	Partial            bool // some database did not answer
	Totals             totals

	// Of is what the charts are narrowed to, and Everything the link that undoes that.
	Of, Everything string
	Period, Step   string
	Charts         []chart
	Counts         []admin.Count // those that are not empty, the newest first
}

type totals struct {
	NeedsPerson, Backlog, Lag, BlockedKeys, Queued, Unknown, Underway int64
	OldestAge                                                         float64
	LagKnown, Estimated                                               bool
}

type health struct {
	status admin.Status
	counts []admin.Count
}

func overviewPage(r *request) error {
	databases := r.scope()
	at := slices.IndexFunc(periods, func(p period) bool { return p.label == cmp.Or(r.Form.Get("last"), "1h") })
	if at < 0 {
		return refusef(http.StatusBadRequest, "The parameter last must be 1h, 6h, 24h or 7d.")
	}
	over := admin.Period{Last: periods[at].last, Step: periods[at].step}
	over.Kind, over.Name, _ = strings.Cut(r.Form.Get("of"), ":")
	answers, err := gather(r, databases, func(ctx context.Context, s *admin.Admin) (h health, err error) {
		var g errgroup.Group
		g.Go(func() (err error) { h.status, err = s.Status(ctx); return err })
		g.Go(func() (err error) { h.counts, err = s.Counts(ctx, over); return err })
		err = g.Wait()
		return h, err
	})
	if err != nil {
		return err
	}
	r.noteDone()
	v := overviewView{
		Databases: r.databaseTabs("", true), Partial: len(answers) < len(databases), Period: r.Form.Get("last"), Step: span(over.Step),
		Of: strings.TrimSpace(over.Kind + " " + over.Name), Everything: r.with("", "of", ""),
	}
	for i, p := range periods {
		v.Periods = append(v.Periods, tab{p.label, r.with("", "last", p.label), i == at})
	}
	for _, a := range answers {
		v.add(a.Value.status)
	}
	v.draw(sumCounts(answers), over.Step)
	return r.show("overview", page{Title: "Overview", Section: "overview", Live: true, Data: v})
}

// inQueue are the checks whose findings the queue shows better.
var inQueue = []string{"dead_letters", "needs_person", "refused", "gap", "ignored"}

func (v *overviewView) add(s admin.Status) {
	v.Statuses = append(v.Statuses, s)
	for _, f := range s.Problems {
		if !slices.Contains(inQueue, f.Check) {
			v.Problems = append(v.Problems, answer[admin.Finding]{s.Database, f})
		}
	}
	t := &v.Totals
	t.NeedsPerson += s.NeedsPerson
	t.Backlog += s.Outbox.Backlog + s.Outbox.Held
	t.Estimated = t.Estimated || s.Outbox.Estimated
	t.OldestAge = max(t.OldestAge, s.Outbox.OldestAgeSeconds)
	for _, c := range s.Consumers {
		t.BlockedKeys += c.BlockedKeys
		t.Queued += c.Queued
		if c.Lag != nil {
			t.Lag, t.LagKnown = t.Lag+*c.Lag, true
		}
	}
	for _, o := range s.Operations {
		t.Unknown += o.Unknown
		t.Underway += o.Received + o.Processing + o.RetryableFailed
	}
}

// sumCounts matches counts by their time, since each database has a clock of its own.
func sumCounts(answers []answer[health]) []admin.Count {
	sum := answers[0].Value.counts
	for _, a := range answers[1:] {
		for _, c := range a.Value.counts {
			i := slices.IndexFunc(sum, func(s admin.Count) bool { return s.At.Equal(c.At) })
			if i < 0 {
				continue
			}
			sum[i].Published += c.Published
			sum[i].FirstSuccess += c.FirstSuccess
			sum[i].RetrySuccess += c.RetrySuccess
			sum[i].FirstFailure += c.FirstFailure
			sum[i].RetryFailure += c.RetryFailure
			sum[i].DeadLetter += c.DeadLetter
		}
	}
	return sum
}

func (v *overviewView) draw(counts []admin.Count, step time.Duration) {
	for _, series := range []struct {
		title, class string
		value        func(admin.Count) int64
	}{
		{"Published", "published wide", func(c admin.Count) int64 { return c.Published }},
		{"Succeeded", "done wide", func(c admin.Count) int64 { return c.FirstSuccess + c.RetrySuccess }},
		{"First-attempt failures", "first", func(c admin.Count) int64 { return c.FirstFailure }},
		{"Failures after retry", "retry", func(c admin.Count) int64 { return c.RetryFailure }},
		{"Dead letters", "dead", func(c admin.Count) int64 { return c.DeadLetter }},
	} {
		values := make([]int64, len(counts))
		for i, c := range counts {
			values[i] = series.value(c)
		}
		v.Charts = append(v.Charts, newChart(series.title, series.class, counts[0].At, step, values))
	}
	for _, c := range slices.Backward(counts) {
		if c != (admin.Count{At: c.At}) {
			v.Counts = append(v.Counts, c)
		}
	}
}
