package console

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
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
	// Fleet, unless nil, takes the place of Statuses and Map.
	Fleet *fleetView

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
	answers, err := gatherShared(r, databases, fmt.Sprint("overview ", over), func(ctx context.Context, s *admin.Admin) (h health, err error) {
		if databases.many() { // on one connection, and without what only the map needs
			if h.status, err = s.BriefStatus(ctx); err == nil {
				h.counts, err = s.Counts(ctx, over)
			}
			return h, err
		}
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
	if t := &v.Totals; r.lack.any() {
		for _, sum := range []*total{&t.NeedsPerson, &t.Backlog, &t.Lag, &t.BlockedKeys, &t.Queued, &t.Unknown, &t.Underway} {
			sum.Partial = true
		}
	}
	if !databases.many() {
		v.Problems, v.Map = r.problems(v.Statuses), r.drawMap(answers)
	} else if v.Fleet, err = r.drawFleet(databases, v.Statuses); err != nil {
		return err
	} else {
		v.Problems, v.Statuses = r.commonProblems(v.Statuses), nil
	}
	if len(answers) > 0 {
		v.draw(sumCounts(answers), over.Step)
	}
	return r.show("overview", page{Title: "Overview", Section: "overview", Live: true, ListsLack: databases.many(), Data: v})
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
			if r.fleet.several() && !outage {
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

// commonProblems counts the outboxes that have a problem which the queue does not show. Their rows say which.
func (r *request) commonProblems(statuses []admin.Status) []notice {
	n, affected := notice{Tone: "warn"}, 0
	for _, s := range statuses {
		i := slices.IndexFunc(s.Problems, func(f admin.Finding) bool { return !slices.Contains(inQueue, f.Check) })
		if i < 0 {
			continue
		}
		f := s.Problems[i]
		if affected++; affected == 1 || f.Level == admin.Fault && n.Tone != "bad" {
			n.Tone, n.Text = r.noticeOf(s.Database, f).Tone, "In "+s.Database+": "+text.Storable(f.Text, 300)
		}
	}
	if affected == 0 {
		return nil
	}
	n.Title = "Something is wrong in " + outboxes(affected) + "."
	return []notice{n}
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
	latest := slices.MaxFunc(answers, func(a, b answer[health]) int { return a.Value.counts[0].At.Compare(b.Value.counts[0].At) })
	sum := slices.Clone(latest.Value.counts)
	for _, a := range answers {
		if a.Database == latest.Database {
			continue
		}
		for _, c := range a.Value.counts {
			i, found := slices.BinarySearchFunc(sum, c.At, func(s admin.Count, at time.Time) int { return s.At.Compare(at) })
			if !found {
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
