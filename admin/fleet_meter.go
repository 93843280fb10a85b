package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/state/gauge"
)

const (
	meterInterval = 10 * time.Second
	meterTimeout  = 5 * time.Second
	// maxMeteredEntries is how many entries have series of their own, and maxTroubled how many outboxes are named for each cause.
	maxMeteredEntries, maxTroubled = 100, 20
	// maxSamples is the most series that are kept for one outbox of a pattern. The smallest go first.
	maxSamples = 400
)

// A FleetMeter reads the gauges of a [Fleet] in the background, 25 outboxes a second at most, so that a scrape
// costs no query. It is a telemetry.Fleet.
type FleetMeter struct {
	fleet *Fleet

	mu       sync.Mutex
	readings map[*Admin][]sample
	rounds   map[*sqlx.DB]sweepRound
}

type sample struct {
	metric string
	labels []string
	value  float64
}

// NewFleetMeter returns a FleetMeter. It starts nothing, and leaves [Fleet.Run] to the caller.
func NewFleetMeter(fleet *Fleet) *FleetMeter {
	return &FleetMeter{fleet: fleet, readings: map[*Admin][]sample{}, rounds: map[*sqlx.DB]sweepRound{}}
}

// Run reads each outbox every 10 seconds, or as often as the fleet's size allows, until ctx ends. It then returns nil.
func (m *FleetMeter) Run(ctx context.Context) error {
	sweep{
		fleet: m.fleet, interval: meterInterval, visit: m.read, finished: m.finished,
		log: m.fleet.cfg.Logger, waits: "the database's gauges could not be read",
	}.run(ctx)
	return nil
}

func (m *FleetMeter) read(ctx context.Context, a *Admin) error {
	ctx, cancel := context.WithTimeout(ctx, meterTimeout)
	defer cancel()
	var reading []sample
	err := a.Measure(ctx, func(metric string, value float64, labels ...string) {
		reading = append(reading, sample{metric, labels, value})
	})
	if a.name != a.entry && len(reading) > maxSamples {
		slices.SortStableFunc(reading, func(a, b sample) int {
			return cmp.Or(cmp.Compare(min(len(a.labels), 1), min(len(b.labels), 1)), cmp.Compare(b.value, a.value))
		})
		reading = slices.Clone(reading[:maxSamples])
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readings[a] = reading
	return err
}

// finished forgets what is no longer known to be so: the readings of outboxes that failed or have gone.
func (m *FleetMeter) finished(_ context.Context, db *sqlx.DB, round sweepRound) {
	m.mu.Lock()
	defer m.mu.Unlock()
	current, failed := setOf(convert(round.members, (*Admin).Name)), map[string]bool{}
	for _, f := range round.failures {
		maps.Copy(failed, setOf(f.Outboxes))
	}
	for _, a := range slices.Concat(m.rounds[db].members, round.members) {
		if failed[a.name] || !current[a.name] || m.fleet.Member(a.name) != a {
			delete(m.readings, a)
		}
	}
	if m.rounds[db] = round; len(round.members)+len(round.failures) == 0 {
		delete(m.rounds, db)
	}
}

// An entryMeter adds up the outboxes of one entry.
type entryMeter struct {
	name    string
	samples map[string]*sample
}

func (e *entryMeter) add(s sample) {
	key := s.metric + "\x00" + strings.Join(s.labels, "\x00")
	if have := e.samples[key]; have != nil {
		have.value = gauge.Merge(s.metric, s.labels, have.value, s.value)
	} else {
		e.samples[key] = &s
	}
}

// trouble orders entries, the worst first. One that could not be read comes before all.
func (e *entryMeter) trouble() []float64 {
	of := func(metric string) float64 { return cmp.Or(e.samples[metric+"\x00"], &sample{}).value }
	return []float64{of(gauge.Up), -of(gauge.Unadopted), -of(gauge.Faults), -of(gauge.OldestAge)}
}

type troubled struct {
	entry, outbox string
	value         float64
}

// Gauges reports the last readings, with an entry's name as the database. A pattern's outboxes are added up, and
// the worst of them are named in postroom_outbox_trouble. Past 100 entries, those in least trouble are "(other)".
func (m *FleetMeter) Gauges(report func(database, metric string, value float64, labels ...string)) {
	entries, causes := m.byEntry()
	slices.SortFunc(entries, func(a, b *entryMeter) int {
		return cmp.Or(slices.Compare(a.trouble(), b.trouble()), cmp.Compare(a.name, b.name))
	})
	if len(entries) > maxMeteredEntries {
		rest := &entryMeter{gauge.Other, map[string]*sample{}}
		for _, e := range entries[maxMeteredEntries:] {
			for _, s := range e.samples {
				rest.add(*s)
			}
		}
		entries = append(entries[:maxMeteredEntries], rest)
	}
	for _, e := range entries {
		for _, s := range e.samples {
			report(e.name, s.metric, s.value, s.labels...)
		}
	}
	for cause, list := range causes {
		slices.SortFunc(list, func(a, b troubled) int { return cmp.Or(cmp.Compare(b.value, a.value), cmp.Compare(a.outbox, b.outbox)) })
		for _, t := range list[:min(len(list), maxTroubled)] {
			report(t.entry, gauge.Trouble, t.value, t.outbox, cause)
		}
	}
}

// troubleCauses are the gauges by which a pattern's outboxes are named.
var troubleCauses = map[string]string{gauge.Faults: "faults", gauge.NeedsPerson: "needs_person", gauge.Backlog: "backlog"}

func (m *FleetMeter) byEntry() ([]*entryMeter, map[string][]troubled) {
	entries, causes := map[string]*entryMeter{}, map[string][]troubled{}
	entry := func(name string) *entryMeter {
		if entries[name] == nil {
			entries[name] = &entryMeter{name, map[string]*sample{}}
		}
		return entries[name]
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for a, reading := range m.readings {
		if len(reading) == 0 {
			continue
		}
		e, totals := entry(a.entry), map[string]float64{}
		e.add(sample{metric: gauge.Up, value: 1})
		for _, s := range reading {
			if e.add(s); troubleCauses[s.metric] != "" && s.value > 0 && a.name != a.entry {
				totals[troubleCauses[s.metric]] += s.value
			}
		}
		for cause, total := range totals {
			causes[cause] = append(causes[cause], troubled{a.entry, a.name, total})
		}
	}
	for _, round := range m.rounds {
		for _, f := range round.failures {
			if entry(f.admin.entry).add(sample{metric: gauge.Up}); f.Name != f.admin.entry {
				causes["unreadable"] = append(causes["unreadable"], troubled{f.admin.entry, f.Name, 1})
			}
		}
	}
	return slices.Collect(maps.Values(entries)), causes
}
