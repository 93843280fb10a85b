package telemetry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/relay/observe"
)

const (
	// namedFaults is how many outboxes are named for one cause in one database, and namedBusiest how many by their traffic.
	namedFaults, namedBusiest = 5, 20
	// trafficWindow is half of the time for which an outbox's traffic is remembered.
	trafficWindow = 30 * time.Second
)

// fleetMetrics name the outboxes of a relay.Fleet that are in trouble. They come from its observer alone, so a scrape costs no query.
type fleetMetrics struct {
	total, faults, delay, recent *prometheus.Desc
	maxDatabases                 int

	mu       sync.Mutex
	outboxes map[fleetKey]*fleetOutbox
}

type fleetKey struct {
	observer *relayObserver
	outbox   string
}

type fleetOutbox struct {
	database string
	// cause is that of its fault, or empty.
	cause string
	// windows has the present one's traffic first, which is number window since 1970, and then the one before.
	window  int64
	windows [2]traffic
}

type traffic struct {
	messages int
	delay    time.Duration
}

func (o *fleetOutbox) advance(now time.Time) {
	switch window := now.UnixNano() / int64(trafficWindow); {
	case window == o.window+1:
		o.window, o.windows = window, [2]traffic{1: o.windows[0]}
	case window > o.window:
		o.window, o.windows = window, [2]traffic{}
	}
}

func newFleetMetrics(m *metrics) *fleetMetrics {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	return keep(m, &fleetMetrics{
		total:  desc("postroom_relay_outboxes", "Outboxes in this process's fleet."),
		faults: desc("postroom_relay_outbox_faults", "Outboxes of a fleet that cannot work.", "database", "outbox", "cause"),
		delay:  desc("postroom_relay_outbox_delay_seconds", "The longest that a message published in the last minute had waited, for the most delayed outboxes.", "database", "outbox"),
		recent: desc("postroom_relay_outbox_recent_messages", "Messages published in the last minute, for the busiest outboxes.", "database", "outbox"),

		maxDatabases: m.maxNames, outboxes: map[fleetKey]*fleetOutbox{},
	})
}

func causeOf(s observe.Status) string {
	switch code := sqlstate.Of(s.Fault); {
	case s.Fault == nil:
		return ""
	case s.DatabaseDown:
		return "down"
	case errors.Is(s.Fault, pgschema.ErrOld), errors.Is(s.Fault, pgschema.ErrNew), errors.Is(s.Fault, pgschema.ErrRenamed), sqlstate.Unmigrated(s.Fault):
		return "schema"
	case code == "55P03", code == "57014", errors.Is(s.Fault, context.DeadlineExceeded):
		return "blocked"
	case code == "42501":
		return "privileges"
	}
	return "other"
}

func (f *fleetMetrics) statusChanged(observer *relayObserver, s observe.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fleetKey{observer, s.Outbox}
	if s.Removed {
		delete(f.outboxes, key)
		return
	}
	if f.outboxes[key] == nil {
		f.outboxes[key] = new(fleetOutbox)
	}
	f.outboxes[key].database, f.outboxes[key].cause = label(cmp.Or(s.Database, s.Entry, "default")), causeOf(s)
}

func (f *fleetMetrics) published(observer *relayObserver, p observe.Published) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if o := f.outboxes[fleetKey{observer, p.Outbox}]; o != nil && len(p.Messages) > 0 {
		o.advance(p.End)
		o.windows[0] = traffic{o.windows[0].messages + len(p.Messages), max(o.windows[0].delay, p.End.Sub(p.Messages[0].Time))}
	}
}

func (f *fleetMetrics) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{f.total, f.faults, f.delay, f.recent} {
		ch <- desc
	}
}

// A fleetSeries is a set of labels. Its cause is empty where there is no such label.
type fleetSeries struct{ database, outbox, cause string }

func (a fleetSeries) compare(b fleetSeries) int {
	return cmp.Or(cmp.Compare(a.database, b.database), cmp.Compare(a.cause, b.cause), cmp.Compare(a.outbox, b.outbox))
}

func (f *fleetMetrics) Collect(ch chan<- prometheus.Metric) {
	var faulty []fleetSeries
	delay, recent, now := map[fleetSeries]float64{}, map[fleetSeries]float64{}, time.Now()
	f.mu.Lock()
	total := len(f.outboxes)
	for key, o := range f.outboxes {
		if o.cause != "" {
			faulty = append(faulty, fleetSeries{o.database, label(key.outbox), o.cause})
		}
		if o.advance(now); o.windows[0].messages+o.windows[1].messages > 0 {
			s := fleetSeries{database: o.database, outbox: label(key.outbox)}
			delay[s], recent[s] = seconds(max(o.windows[0].delay, o.windows[1].delay)), float64(o.windows[0].messages+o.windows[1].messages)
		}
	}
	f.mu.Unlock()
	if total == 0 {
		return
	}
	ch <- prometheus.MustNewConstMetric(f.total, prometheus.GaugeValue, float64(total))
	for s, n := range f.countFaults(faulty) {
		ch <- prometheus.MustNewConstMetric(f.faults, prometheus.GaugeValue, n, s.database, s.outbox, s.cause)
	}
	for desc, values := range map[*prometheus.Desc]map[fleetSeries]float64{f.delay: delay, f.recent: recent} {
		worst := slices.SortedFunc(maps.Keys(values), func(a, b fleetSeries) int { return cmp.Or(cmp.Compare(values[b], values[a]), a.compare(b)) })
		for _, s := range worst[:min(len(worst), namedBusiest)] {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, values[s], s.database, s.outbox)
		}
	}
}

// countFaults gives a database that is down one series, and keeps one database's faults from crowding out another's.
func (f *fleetMetrics) countFaults(faulty []fleetSeries) map[fleetSeries]float64 {
	slices.SortFunc(faulty, fleetSeries.compare)
	counts, named, databases := map[fleetSeries]float64{}, map[fleetSeries]int{}, map[string]bool{}
	for _, s := range faulty {
		group := fleetSeries{database: s.database, cause: s.cause}
		if len(databases) < f.maxDatabases {
			databases[s.database] = true
		}
		switch named[group]++; {
		case !databases[s.database]:
			s.database, s.outbox = other, other
		case s.cause == "down":
			s.outbox = ""
		case named[group] > namedFaults:
			s.outbox = other
		}
		counts[s]++
	}
	return counts
}
