package telemetry

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/internal/state/gauge"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

// metrics is one collector for all the others, so that they are registered together or not at all.
type metrics struct {
	maxNames int
	all      []prometheus.Collector
}

func (m *metrics) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range m.all {
		c.Describe(ch)
	}
}

func (m *metrics) Collect(ch chan<- prometheus.Metric) {
	for _, c := range m.all {
		c.Collect(ch)
	}
}

func keep[C prometheus.Collector](m *metrics, c C) C {
	m.all = append(m.all, c)
	return c
}

func (m *metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return keep(m, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels))
}

func (m *metrics) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return keep(m, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels))
}

func (m *metrics) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return keep(m, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels))
}

var (
	// callBuckets suit one call, and waitBuckets work that may wait out retries or an outage.
	callBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
	waitBuckets = []float64{.0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 21600, 86400}
)

// seconds takes a negative time, between two machines' clocks, as none.
func seconds(d time.Duration) float64 { return max(d, 0).Seconds() }

const other = gauge.Other

// label makes a name fit for Prometheus and OTLP, which refuse what is not UTF-8.
func label(name string) string { return text.Storable(name, wire.MaxName) }

// A family keeps the series of each name, so that an event costs one lookup.
// Names past its limit share the series of [other].
type family[S any] struct {
	limit int
	start func(label string) *S

	mu     sync.RWMutex
	byName map[string]*S
	rest   *S
}

func newFamily[S any](m *metrics, start func(label string) *S) *family[S] {
	return &family[S]{limit: m.maxNames, start: start, byName: map[string]*S{}}
}

func (f *family[S]) of(name string) *S {
	f.mu.RLock()
	s := f.find(name)
	f.mu.RUnlock()
	if s != nil {
		return s
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.find(name) != nil:
	case len(f.byName) < f.limit:
		f.byName[name] = f.start(label(name))
	default:
		f.rest = f.start(other)
	}
	return f.find(name)
}

func (f *family[S]) find(name string) *S {
	if s := f.byName[name]; s != nil {
		return s
	}
	return f.rest
}

// reasonCounters has a counter for each known reason, and one for [other].
type reasonCounters map[string]prometheus.Counter

// newReasonCounters starts the counters at zero. The reason is vec's last label.
func newReasonCounters(vec *prometheus.CounterVec, values []string, first ...string) reasonCounters {
	t := reasonCounters{other: vec.WithLabelValues(append(first, other)...)}
	for _, v := range values {
		t[v] = vec.WithLabelValues(append(first, v)...)
	}
	return t
}

func (t reasonCounters) add(value string, n int) {
	c := t[value]
	if c == nil {
		c = t[other]
	}
	c.Add(float64(n))
}
