package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/kafkaio"
)

// A FleetEntry is one outbox, or all that a pattern finds in one database.
type FleetEntry struct {
	// Name is unique. It may be empty only in a list of one.
	Name string
	// Schema is a name, or a pattern in which * matches any text. Each schema that a pattern finds is
	// an outbox named NAME.SCHEMA, unless another entry has it already. Empty means "postroom".
	Schema string
	// DB is the database's pool. Give all entries of a database the same one: the bounds go by it.
	DB *sqlx.DB
}

// FleetConfig tunes a [Fleet]. The zero value is ready to use.
type FleetConfig struct {
	// Kafka is each outbox's [Config.Kafka].
	Kafka *kafkaio.Client
	// Registry is each outbox's [Config.Registry].
	Registry Registry
	// SearchInterval is how often [Fleet.Run] looks for schemas that have appeared or gone. Zero means 10s.
	SearchInterval time.Duration
	// Logger hears from Run when a pattern cannot be searched. Nil means slog.Default().
	Logger *slog.Logger
}

// A Fleet is a set of outboxes that can change while a console or an alerter uses it. It is safe for concurrent use.
type Fleet struct {
	cfg  FleetConfig
	wake wait.Signal

	kafkaDown, brokersDown kafkaMemory

	mu      sync.Mutex
	entries []*fleetEntry
	members []*Admin // never changed in place
	byName  map[string]*Admin
}

type fleetEntry struct {
	FleetEntry
	// own is the entry's outbox or, for a pattern, the Admin that searches.
	own     *Admin
	pattern bool
	// found is from the last search that worked, and err from the last of all.
	found []*Admin
	err   error
}

var errUnsearched = errors.New("its schemas have yet to be searched")

// NewFleet checks the entries and returns a Fleet. It does not touch the databases, so patterns
// have no outboxes until [Fleet.Search] or [Fleet.Run].
func NewFleet(entries []FleetEntry, cfg FleetConfig) (*Fleet, error) {
	if cfg.SearchInterval < 0 {
		return nil, errors.New("admin: SearchInterval cannot be negative; zero is the default")
	}
	cfg.SearchInterval, cfg.Logger = cmp.Or(cfg.SearchInterval, 10*time.Second), cmp.Or(cfg.Logger, slog.Default())
	f := &Fleet{cfg: cfg, wake: wait.NewSignal()}
	if err := f.Set(entries); err != nil {
		return nil, err
	}
	return f, nil
}

// FleetOf returns a Fleet of these outboxes, each of which needs a name of its own.
func FleetOf(admins ...*Admin) (*Fleet, error) {
	f, _ := NewFleet(nil, FleetConfig{}) // nothing in that can be wrong
	names := map[string]bool{}
	for _, a := range admins {
		if a == nil {
			return nil, errors.New("admin: a fleet's Admin is nil")
		} else if names[a.name] {
			return nil, fmt.Errorf("admin: two databases are named %q; give each its own admin.Config.Name", a.name)
		}
		names[a.name] = true
		f.entries = append(f.entries, &fleetEntry{FleetEntry: FleetEntry{a.name, a.schema, a.DB()}, own: a})
	}
	f.rebuild()
	return f, nil
}

// Set replaces the entries, or changes nothing if one is wrong. An unchanged entry keeps its Admins. It closes no pool.
func (f *Fleet) Set(entries []FleetEntry) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := map[FleetEntry]*fleetEntry{}
	for _, e := range f.entries {
		known[e.FleetEntry] = e
	}
	next, byName := make([]*fleetEntry, len(entries)), map[string]*fleetEntry{}
	for i, e := range entries {
		switch {
		case e.Name == "" && len(entries) > 1:
			return fmt.Errorf("admin: entry %d of the fleet has no name", i+1)
		case byName[e.Name] != nil:
			return fmt.Errorf("admin: two entries are named %q", e.Name)
		}
		if next[i] = known[e]; next[i] == nil {
			var err error
			if next[i], err = f.newEntry(e); err != nil {
				return fmt.Errorf("entry %q: %w", e.Name, err)
			}
		}
		byName[e.Name] = next[i]
	}
	for _, e := range next {
		if dot := strings.LastIndexByte(e.Name, '.'); dot >= 0 {
			if other := byName[e.Name[:dot]]; other != nil && other.pattern && pgschema.Match(other.Schema, e.Name[dot+1:]) {
				return fmt.Errorf("admin: entry %q has a name that the pattern of %q can give; rename one", e.Name, other.Name)
			}
		}
	}
	f.entries = next
	f.rebuild()
	f.wake.Wake()
	return nil
}

func (f *Fleet) newEntry(e FleetEntry) (_ *fleetEntry, err error) {
	made, cfg := &fleetEntry{FleetEntry: e, pattern: pgschema.IsPattern(e.Schema)}, Config{Name: e.Name, Schema: e.Schema, Kafka: f.cfg.Kafka, Registry: f.cfg.Registry}
	if made.pattern {
		if err := pgschema.CheckPattern(e.Schema); err != nil {
			return nil, fmt.Errorf("admin: %w", err)
		}
		cfg.Schema, made.err = "", errUnsearched
	}
	if made.own, err = New(e.DB, cfg); err == nil {
		made.own.kafkaDown, made.own.brokersDown = &f.kafkaDown, &f.brokersDown
	}
	return made, err
}

// rebuild gives a schema to the entry that names it, or else to the first pattern that finds it.
func (f *Fleet) rebuild() {
	type place struct {
		db     *sqlx.DB
		schema string
	}
	taken := map[place]bool{}
	for _, e := range f.entries {
		if !e.pattern {
			taken[place{e.DB, e.own.schema}] = true
		}
	}
	f.members, f.byName = nil, map[string]*Admin{}
	for _, e := range f.entries {
		if !e.pattern {
			f.members = append(f.members, e.own)
		}
		for _, a := range e.found {
			if at := (place{e.DB, a.schema}); !taken[at] {
				taken[at], f.members = true, append(f.members, a)
			}
		}
	}
	for _, a := range f.members {
		f.byName[a.name] = a
	}
}

// Members returns the outboxes, in the order of their entries and then of their schemas.
func (f *Fleet) Members() []*Admin {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.members)
}

// Member returns the outbox of this name, or nil.
func (f *Fleet) Member(name string) *Admin {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.byName[name]
}

// Pick returns the outbox of this name, or those of the entry of this name.
func (f *Fleet) Pick(name string) []*Admin {
	return slices.DeleteFunc(f.Members(), func(a *Admin) bool { return a.name != name && a.entry != name })
}

// Unsearched returns the patterns whose last search failed. It leaves out one whose database is down if it
// keeps outboxes from an earlier search, since asking those shows the outage. Give the result to [Failures].
func (f *Fleet) Unsearched() (list []Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		if e.err != nil && (len(e.found) == 0 || !isDown(e.err)) {
			list = append(list, e.own.failure(e.err))
		}
	}
	return list
}

// Search looks for the schemas of each pattern, once. A pattern that cannot be searched keeps the outboxes that it had.
func (f *Fleet) Search(ctx context.Context) { f.search(ctx, func(string, error) {}) }

// search takes in each database's schemas as they come, so that one that is down delays no other.
// It tells changed of an entry that has begun or ceased to fail.
func (f *Fleet) search(ctx context.Context, changed func(entry string, err error)) {
	var searchers []*Admin
	entries := map[*Admin]*fleetEntry{}
	f.mu.Lock()
	for _, e := range f.entries {
		if e.pattern {
			searchers, entries[e.own] = append(searchers, e.own), e
		}
	}
	f.mu.Unlock()
	answers := Ask(ctx, searchers, AskConfig{PerDatabase: 1, Timeout: pingTimeout}, func(ctx context.Context, a *Admin) (failed bool, _ error) {
		err := a.db.ReadAnyVersion(ctx, func(tx *session.Tx) error {
			schemas, err := pgschema.Find(ctx, tx.SQL, entries[a].Schema)
			if err == nil {
				failed = f.keep(entries[a], schemas)
			}
			return err
		})
		return failed, err
	})
	for _, answer := range answers {
		e := entries[answer.Admin]
		if answer.Err == nil && answer.Value || answer.Err != nil && !errors.Is(ctx.Err(), context.Canceled) && !f.fail(e, answer.Err) {
			changed(answer.Admin.name, answer.Err)
		}
	}
}

// keep records a search that worked, and reports whether the one before had failed.
func (f *Fleet) keep(e *fleetEntry, schemas []pgschema.Name) (failed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	failed, e.err = e.failed(), nil
	if slices.EqualFunc(e.found, schemas, func(a *Admin, s pgschema.Name) bool { return a.schema == s.String() }) {
		return failed
	}
	known := map[string]*Admin{}
	for _, a := range e.found {
		known[a.schema] = a
	}
	e.found = convert(schemas, func(s pgschema.Name) *Admin {
		if a := known[s.String()]; a != nil {
			return a
		}
		a := *e.own
		a.db, a.name, a.schema = session.New(e.DB, s), s.Under(e.Name), s.String()
		return &a
	})
	f.rebuild()
	return failed
}

// fail records a search that failed, and reports whether the one before had too.
func (f *Fleet) fail(e *fleetEntry, err error) (failed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	failed, e.err = e.failed(), err
	return failed
}

func (e *fleetEntry) failed() bool { return e.err != nil && !errors.Is(e.err, errUnsearched) }

// Run searches the patterns now, after each [Fleet.Set] and at each interval, until ctx ends. It then returns nil.
func (f *Fleet) Run(ctx context.Context) error {
	for f.wake.Wake(); f.wake.Wait(ctx, f.cfg.SearchInterval); {
		f.search(ctx, func(entry string, err error) {
			if err != nil {
				f.cfg.Logger.WarnContext(ctx, "an entry's schemas cannot be searched; it keeps those that it had", "database", entry, "error", err)
			} else {
				f.cfg.Logger.InfoContext(ctx, "an entry's schemas can be searched again", "database", entry)
			}
		})
	}
	return nil
}
