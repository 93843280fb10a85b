package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/state/gauge"
)

// A Database gives the gauges that no one process knows, such as backlog and dead letters. *admin.Admin is one.
type Database interface {
	// Name is the value of the label database.
	Name() string
	// Measure calls report for each series, with the labels that docs/telemetry.md lists
	// for it after database. It must return when ctx ends.
	Measure(ctx context.Context, report func(metric string, value float64, labels ...string)) error
}

const (
	// A reading is used again for freshFor, so that any number of scrapers cost the database the same.
	freshFor = 10 * time.Second
	// readTimeout is well inside Prometheus's default scrape timeout.
	readTimeout = 5 * time.Second
	// seriesPerName is the most series that a gauge has for one topic, consumer or operation.
	seriesPerName = 4
)

// Watch exports db's gauges. They are read during a scrape, at most every 10 seconds and for at most 5.
// If that fails, postroom_database_up is 0 and the database's other gauges are absent.
func (t *Telemetry) Watch(db Database) error {
	if db == nil {
		return errors.New("telemetry: the database to watch is nil")
	}
	d, name := t.databases, label(db.Name())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watched[name] != nil {
		return fmt.Errorf("telemetry: two databases are named %q; give each its own admin.Config.Name", name)
	}
	d.watched[name] = &watched{db: db, name: name}
	return nil
}

type databases struct {
	up, omitted *prometheus.Desc
	gauges      map[string]*prometheus.Desc
	maxSeries   int
	log         *slog.Logger
	fileRefused *prometheus.GaugeVec

	mu      sync.Mutex
	fleet   Fleet
	watched map[string]*watched
}

type watched struct {
	db   Database
	name string

	mu      sync.Mutex // held during a reading, which scrapes at the same time then share
	readAt  time.Time
	reading []prometheus.Metric
}

func newDatabases(m *metrics, log *slog.Logger) *databases {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"database"}, labels...), nil)
	}
	d := &databases{
		up:      desc(gauge.Up, "1 if the database's gauges could be read."),
		omitted: desc("postroom_database_omitted_series", "Series left out, the smallest first, because a gauge had too many."),
		gauges:  map[string]*prometheus.Desc{}, maxSeries: m.maxNames * seriesPerName, log: log, watched: map[string]*watched{},
	}
	d.fileRefused = m.gauge("postroom_database_file_refused", "1 while the file that lists the databases is refused, so that an earlier list is in use.")
	for name, spec := range gauge.All {
		d.gauges[name] = desc(name, spec.Help, spec.Labels...)
	}
	return keep(m, d)
}

func (d *databases) Describe(ch chan<- *prometheus.Desc) {
	ch <- d.up
	ch <- d.omitted
	for _, desc := range d.gauges {
		ch <- desc
	}
}

// Collect reads the databases side by side, so one that hangs hides no other.
func (d *databases) Collect(ch chan<- prometheus.Metric) {
	d.mu.Lock()
	all, fleet := slices.Collect(maps.Values(d.watched)), d.fleet
	d.mu.Unlock()
	if fleet != nil {
		d.collectFleet(fleet, ch)
	}
	var reading sync.WaitGroup
	for _, w := range all {
		reading.Go(func() {
			for _, m := range d.latest(w) {
				ch <- m
			}
		})
	}
	reading.Wait()
}

func (d *databases) latest(w *watched) []prometheus.Metric {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.readAt) >= freshFor {
		reading, err := guard.Value("Measure", func() ([]prometheus.Metric, error) { return d.read(w) })
		if err != nil {
			d.log.Warn("the database's gauges could not be read", "database", w.name, "error", guard.Redact(err))
		}
		w.reading = append(reading, prometheus.MustNewConstMetric(d.up, prometheus.GaugeValue, one(err == nil), w.name))
		w.readAt = time.Now()
	}
	return w.reading
}

type sample struct {
	value  float64
	labels []string
}

func (d *databases) read(w *watched) ([]prometheus.Metric, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	found := samples{}
	if err := w.db.Measure(ctx, func(metric string, value float64, labels ...string) { found.add(w.name, metric, value, labels) }); err != nil {
		return nil, err
	}
	reading, omitted, err := d.largest(found, d.maxSeries)
	if err != nil {
		return nil, err
	}
	return append(reading, prometheus.MustNewConstMetric(d.omitted, prometheus.GaugeValue, omitted[w.name], w.name)), nil
}

// largest keeps up to limit series of each gauge, and counts the others by database.
func (d *databases) largest(found samples, limit int) (reading []prometheus.Metric, omitted map[string]float64, _ error) {
	omitted = map[string]float64{}
	for metric, byLabels := range found {
		if d.gauges[metric] == nil {
			return nil, nil, fmt.Errorf("there is no gauge %q", metric)
		}
		for i, s := range slices.SortedFunc(maps.Values(byLabels), func(a, b sample) int {
			return cmp.Or(cmp.Compare(b.value, a.value), slices.Compare(a.labels, b.labels))
		}) {
			if i >= limit {
				omitted[s.labels[0]]++
				continue
			}
			m, err := prometheus.NewConstMetric(d.gauges[metric], prometheus.GaugeValue, s.value, s.labels...)
			if err != nil {
				return nil, nil, err
			}
			reading = append(reading, m)
		}
	}
	return reading, omitted, nil
}
