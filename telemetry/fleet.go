package telemetry

import (
	"errors"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/state/gauge"
)

// A Fleet gives the gauges of many databases from memory. *admin.FleetMeter is one.
type Fleet interface {
	// Gauges calls report for each series, as [Database.Measure] does, and for postroom_database_up. It must not block.
	Gauges(report func(database, metric string, value float64, labels ...string))
}

// fleetShare is how many times a database's bound on a gauge's series a whole fleet gets.
const fleetShare = 4

// WatchFleet exports the gauges of a fleet, whose names must differ from those given to [Telemetry.Watch].
func (t *Telemetry) WatchFleet(f Fleet) error {
	d := t.databases
	d.mu.Lock()
	defer d.mu.Unlock()
	if f == nil || d.fleet != nil {
		return errors.New("telemetry: give one fleet to watch, which is not nil")
	}
	d.fleet = f
	return nil
}

func (d *databases) collectFleet(f Fleet, ch chan<- prometheus.Metric) {
	reading, err := guard.Value("Gauges", func() ([]prometheus.Metric, error) {
		found, up := samples{}, map[string]float64{}
		f.Gauges(func(database, metric string, value float64, labels ...string) {
			if metric == gauge.Up {
				up[label(database)] = value
			} else {
				found.add(label(database), metric, value, labels)
			}
		})
		reading, omitted, err := d.largest(found, fleetShare*d.maxSeries)
		for name, value := range up {
			reading = append(reading, prometheus.MustNewConstMetric(d.up, prometheus.GaugeValue, value, name),
				prometheus.MustNewConstMetric(d.omitted, prometheus.GaugeValue, omitted[name], name))
		}
		return reading, err
	})
	if err != nil {
		d.log.Warn("the fleet's gauges could not be read", "error", guard.Redact(err))
	}
	for _, m := range reading {
		ch <- m
	}
}

// samples are by metric and then by labels, since a series that came twice would fail the whole scrape.
type samples map[string]map[string]sample

func (found samples) add(database, metric string, value float64, labels []string) {
	s := sample{value, []string{database}}
	for _, l := range labels {
		s.labels = append(s.labels, label(l))
	}
	if found[metric] == nil {
		found[metric] = map[string]sample{}
	}
	found[metric][strings.Join(s.labels, "\x00")] = s
}

// DatabaseFile returns the function to call with each verdict on a file that lists the databases, as --database-file does.
func (t *Telemetry) DatabaseFile() (refused func(bool)) {
	g := t.databases.fileRefused.WithLabelValues()
	return func(refused bool) { g.Set(one(refused)) }
}
