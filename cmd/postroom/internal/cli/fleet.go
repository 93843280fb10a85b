package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
)

// A Fleet is a list's outboxes, with one pool for each database.
type Fleet struct {
	*admin.Fleet
	list  *List
	pools map[*pgio.Connector]*sqlx.DB
}

// OpenFleet does not connect. kafka may be nil.
func (l *List) OpenFleet(kafka *kafkaio.Client) (*Fleet, error) {
	members, _ := admin.NewFleet(nil, admin.FleetConfig{Kafka: kafka, Registry: l.registry, Logger: l.log}) // nothing in that can be wrong
	f := &Fleet{Fleet: members, list: l}
	if err := f.set(l.Entries); err != nil {
		return nil, usageError{err}
	}
	return f, nil
}

// Several reports whether the list may have more than one outbox.
func (f *Fleet) Several() bool { return Several(f.list.Entries) }

// manyDatabases is how many may keep idle connections. More of them are likely to share a server, and to use up its connections.
const manyDatabases = 32

func (f *Fleet) set(entries []Entry) error {
	pools, outboxes := map[*pgio.Connector]*sqlx.DB{}, map[*sqlx.DB][]Entry{}
	members := make([]admin.FleetEntry, len(entries))
	for i, e := range entries {
		if pools[e.DB] == nil {
			if pools[e.DB] = f.pools[e.DB]; pools[e.DB] == nil {
				pools[e.DB] = e.DB.Open()
			}
		}
		db := pools[e.DB]
		members[i], outboxes[db] = admin.FleetEntry{Name: e.Name, Schema: e.Schema, DB: db}, append(outboxes[db], e)
	}
	unused, err := f.pools, f.Set(members)
	if err != nil {
		unused = pools
	} else {
		f.pools = pools
		for db, in := range outboxes {
			switch {
			case len(pools) > manyDatabases && !Several(in):
				db.SetMaxIdleConns(0)
			case len(pools) > manyDatabases:
				db.SetMaxIdleConns(2)
				db.SetConnMaxIdleTime(time.Second)
			case Several(entries):
				db.SetMaxIdleConns(2)
			}
		}
	}
	for connector, db := range unused {
		if f.pools[connector] == nil {
			_ = db.Close()
		}
	}
	return err
}

// Close closes the pools.
func (f *Fleet) Close() {
	for _, db := range f.pools {
		_ = db.Close()
	}
}

// Follow keeps the fleet in step with the file and the patterns, until stop is called. refused is as for [List.Follow], or nil.
func (f *Fleet) Follow(ctx context.Context, refused func(bool)) (stop func()) {
	if refused == nil {
		refused = func(bool) {}
	}
	return InBackground(ctx,
		func(ctx context.Context) { _ = f.Run(ctx) }, // it has no error
		func(ctx context.Context) { f.list.Follow(ctx, f.set, refused) })
}

// InBackground runs loops until stop is called, which waits for them.
func InBackground(ctx context.Context, loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// WithUnsearchedFleet calls do with the list's fleet, whose patterns have yet to be searched. k may be nil.
func (a *App) WithUnsearchedFleet(k *KafkaFlags, do func(*Fleet) error) (err error) {
	var kafka *kafkaio.Client
	if k != nil {
		if kafka, err = k.OptionalClient(); err != nil {
			return err
		}
	}
	list, err := a.List()
	if err != nil {
		return err
	}
	f, err := list.OpenFleet(kafka)
	if err != nil {
		return err
	}
	defer f.Close()
	if err = do(f); errors.Is(err, admin.ErrInvalid) {
		return usageError{err}
	}
	return err
}

// WithFleet calls do with every outbox. k may be nil.
func (a *App) WithFleet(ctx context.Context, k *KafkaFlags, do func(*Fleet) error) error {
	return a.WithUnsearchedFleet(k, func(f *Fleet) error {
		if err := f.refuseMistyped(ctx); err != nil {
			return err
		}
		a.search(ctx, f)
		return do(f)
	})
}

// CheckPicked refuses a --database that names a schema which its pattern does not find, so that a mistyped one is not created.
func (f *Fleet) CheckPicked(ctx context.Context) error {
	e := f.list.Entries[0]
	if !e.picked {
		return nil
	}
	found, err := pgschema.Find(ctx, f.pools[e.DB], e.Schema)
	if err == nil && len(found) == 0 {
		return Usagef("there is no outbox %s, since its database has no schema %s; check the name, or create the schema first", e.Name, e.Schema)
	}
	return err
}

// refuseMistyped is [Fleet.CheckPicked] for any command. It leaves a database that is down or slow for that to report.
func (f *Fleet) refuseMistyped(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := f.CheckPicked(ctx); errors.As(err, new(usageError)) {
		return err
	}
	return nil
}

// search finds the schemas of f's patterns, and warns of a pattern that finds none.
func (a *App) search(ctx context.Context, f *Fleet) {
	f.Search(ctx)
	known := map[string]bool{}
	for _, one := range f.Members() {
		known[one.Entry()] = true
	}
	for _, failure := range f.Unsearched() {
		known[failure.Name] = true
	}
	var empty []string
	for _, e := range f.list.Entries {
		if !known[e.Name] && (e.Name != "" || len(known) == 0) {
			empty = append(empty, e.Name+":"+e.Schema)
		}
	}
	if slices.Sort(empty); len(empty) > 0 {
		fmt.Fprintln(a.Stderr, "postroom: no schema was found for", text.Some(empty))
	}
}

// One returns the list's outbox, for a command that must not guess which of several is meant.
func (f *Fleet) One() (*admin.Admin, error) {
	if f.Several() {
		return nil, errSeveral(f.list.Entries)
	}
	return f.Members()[0], nil
}

// WithAdmin calls do with [Fleet.One].
func (a *App) WithAdmin(k *KafkaFlags, do func(*admin.Admin) error) error {
	return a.WithUnsearchedFleet(k, func(f *Fleet) error {
		one, err := f.One()
		if err != nil {
			return err
		}
		if err := f.refuseMistyped(context.Background()); err != nil {
			return err
		}
		return Explained(one, do(one), "")
	})
}
