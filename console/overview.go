package console

import (
	"cmp"
	"context"
	"math"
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
	Problems           []notice
	Totals             totals
	Map                mapView

	// Of is what the charts are narrowed to, and Everything the link that undoes that.
	Of, Everything string
	Period, Step   string
	Charts         []chart
	Counts         []admin.Count // those that are not empty, the newest first
}

type totals struct {
	NeedsPerson, Backlog, Lag, BlockedKeys, Queued, Unknown, Underway total
	OldestAge                                                         float64
	// LagKnown is about some consumer, and LagStale means that Kafka could not confirm what they report.
	LagKnown, LagStale, Estimated bool
}

// A total is a sum of counts. Partial means that one of them stopped at its limit, or is missing.
type total struct {
	N       int64
	Partial bool
}

func (t total) String() string { return atLeast(t.N, t.Partial) }

func (t *total) add(limit int64, counts ...int64) {
	for _, n := range counts {
		t.N, t.Partial = t.N+n, t.Partial || n >= limit
	}
}

type health struct {
	status admin.Status
	counts []admin.Count
	flow   *admin.Flow // nil if it could not be read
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
		g.Go(func() (err error) { h.status, err = s.BriefStatus(ctx); return err })
		g.Go(func() (err error) { h.counts, err = s.Counts(ctx, over); return err })
		g.Go(func() error { h.flow = r.flow(ctx, s); return nil })
		err = g.Wait()
		return h, err
	})
	if err != nil {
		return err
	}
	r.noteDone()
	v := overviewView{
		Databases: r.databaseTabs("", true), Period: r.Form.Get("last"), Step: span(over.Step),
		Of: strings.TrimSpace(over.Kind + " " + over.Name), Everything: r.with("", "of", ""),
	}
	for i, p := range periods {
		v.Periods = append(v.Periods, tab{p.label, r.with("", "last", p.label), i == at})
	}
	for _, a := range answers {
		v.Statuses = append(v.Statuses, a.Value.status)
		v.Totals.add(a.Value.status)
	}
	if t := &v.Totals; len(r.missing) > 0 {
		for _, sum := range []*total{&t.NeedsPerson, &t.Backlog, &t.Lag, &t.BlockedKeys, &t.Queued, &t.Unknown, &t.Underway} {
			sum.Partial = true
		}
	}
	v.Problems = r.problems(v.Statuses)
	v.Map = r.drawMap(answers)
	v.draw(sumCounts(answers), over.Step)
	return r.show("overview", page{Title: "Overview", Section: "overview", Live: true, Data: v})
}

// inQueue are the checks whose findings the queue shows better.
var inQueue = []string{"dead_letters", "needs_person", "refused", "gap", "ignored"}

// problems lists what is stuck, faults first. One Kafka that does not answer is one problem, however many databases feel it.
func (r *request) problems(statuses []admin.Status) (list []notice) {
	for _, s := range statuses {
		for _, f := range s.Problems {
			n := r.noticeOf(s.Database, f)
			switch f.Check {
			case "unadopted", "loss", "aside":
				n.Links = []tab{{Label: "Open it here", Link: link("history", "database", s.Database)}}
			case "flood":
				n.Links = []tab{{Label: "Open it here", Link: link("queue", "database", s.Database, "kind", "flood")}}
			}
			outage := f.Check == "kafka" && f.Detail != ""
			if len(r.h.databases) > 1 && !outage {
				n.Database = s.Database
			}
			if i := slices.IndexFunc(list, func(o notice) bool { return o.Title == n.Title }); outage && i >= 0 {
				list[i].Detail, list[i].Tone = list[i].Detail+"\n"+n.Detail, min(list[i].Tone, n.Tone)
			} else if !slices.Contains(inQueue, f.Check) {
				list = append(list, n)
			}
		}
	}
	slices.SortStableFunc(list, func(a, b notice) int { return cmp.Compare(a.Tone, b.Tone) }) // "bad" comes before "warn"
	return list
}

func (t *totals) add(s admin.Status) {
	const exact = math.MaxInt64
	limit, o := s.CountLimit, s.Outbox
	t.NeedsPerson.add(exact, s.NeedsPerson)
	t.Backlog.add(exact, o.Backlog)
	t.Estimated, t.OldestAge = t.Estimated || o.Estimated, max(t.OldestAge, o.OldestAgeSeconds)
	t.LagStale = t.LagStale || slices.ContainsFunc(s.Problems, func(f admin.Finding) bool { return f.Check == "kafka" })
	for _, topic := range s.Topics {
		t.Backlog.add(limit, topic.Held)
	}
	var blocked int64
	for _, c := range s.Consumers {
		blocked += c.BlockedKeys
		t.Queued.add(limit, c.Queued)
		t.NeedsPerson.Partial = t.NeedsPerson.Partial || c.DeadLetters >= limit
		if t.Lag.Partial = t.Lag.Partial || c.Lag == nil || t.LagStale; c.Lag != nil {
			t.Lag.N, t.LagKnown = t.Lag.N+*c.Lag, true
		}
	}
	t.BlockedKeys.add(limit, blocked)
	for _, o := range s.Operations {
		t.Unknown.add(limit, o.Unknown)
		t.Underway.add(limit, o.Received, o.Processing, o.RetryableFailed)
		t.NeedsPerson.Partial = t.NeedsPerson.Partial || max(o.NeedsPerson, o.Conflicts) >= limit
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
