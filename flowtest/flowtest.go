// Package flowtest tests a flow through several services on real PostgreSQL, without Kafka and without sleeping.
//
// A [Flow] stands in for the relays and the brokers, and takes the steps of the services' real inboxes and operations,
// one at a time. So do not call Run or Work on those. Nothing that waits goes on until [Flow.Advance].
package flowtest

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/step"
	flowstore "github.com/postroom/postroom/internal/store/flow"
)

// Config tunes a [Flow]. The zero value is ready to use.
type Config struct {
	// Duplicates delivers each message three times: twice in a row, and again when all that followed from it is done.
	Duplicates bool
	// MaxSteps is how many deliveries, retries, calls, lookups and hooks may follow each other with no time passing,
	// before the flow counts as never getting quiet. One Advance may take 20 times as many. Zero means 1,000.
	MaxSteps int
}

// A Flow is the services of one test. Call its methods from the test's goroutine. They fail the test if a service
// cannot work, as when a table is missing. Flows share nothing, so their tests may run in parallel.
type Flow struct {
	t      testing.TB
	cfg    Config
	server server

	databases []*database
	parts     []*part
	log       []published
	expected  []*expectation
	account   account

	// elapsed is the sum of all advances.
	elapsed time.Duration
	running atomic.Bool
}

// New returns a Flow on the PostgreSQL at url, whose role must be allowed to create databases.
// It changes nothing in the database that url names.
func New(t testing.TB, url string, cfg Config) *Flow {
	t.Helper()
	if cfg.MaxSteps < 0 {
		t.Fatalf("flowtest: MaxSteps is %d; use a positive number, or 0 for the default", cfg.MaxSteps)
	}
	cfg.MaxSteps = cmp.Or(cfg.MaxSteps, 1000)
	f := &Flow{t: t, cfg: cfg}
	var err error
	f.server, err = openServer(url)
	f.must(err)
	t.Cleanup(f.close)
	return f
}

func (f *Flow) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("flowtest: %v", err)
	}
}

func (f *Flow) close() {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if !f.t.Failed() && !f.t.Skipped() {
		f.checkAtEnd(ctx)
	}
	if f.t.Failed() {
		f.t.Logf("flowtest: %s", &f.account)
	}
	if err := f.server.close(ctx, f.databases); err != nil {
		f.t.Errorf("flowtest: %v", err)
	}
}

// Database returns the URL of a service's own database. The first call with a name creates it, migrates it and
// runs the statements in it. The flow publishes from every outbox there, and drops it when the test ends.
func (f *Flow) Database(name string, statements ...string) string {
	f.t.Helper()
	i := slices.IndexFunc(f.databases, func(d *database) bool { return d.label == name })
	if i < 0 {
		d, err := f.server.create(f.t.Context(), name)
		f.must(err)
		i, f.databases = len(f.databases), append(f.databases, d)
		f.must(d.prepare(f.t.Context(), statements))
	} else if len(statements) > 0 {
		f.t.Fatalf("flowtest: database %s exists already; give its statements to the first call", name)
	}
	return f.databases[i].url
}

// A Part is an *inbox.Inbox, a *pgxinbox.Inbox or a *once.Store.
type Part = step.Part

// A part is an inbox or a store, and how far it has got.
type part struct {
	*step.Target
	database *database
	paused   bool

	operations step.Operations

	inbox step.Inbox
	// subscribed are the topics that it reads beside those of its routes.
	subscribed []string
	// next is its place in the log, and nextCopy that of the late duplicates.
	next, nextCopy int
}

// Add has the flow run inboxes and stores, each on a [Flow.Database]. An inbox gets the messages of its routes' topics,
// from the first that was published.
func (f *Flow) Add(parts ...Part) {
	f.t.Helper()
	for _, given := range parts {
		p := &part{Target: f.targetOf(given)}
		if slices.ContainsFunc(f.parts, func(other *part) bool { return other.Target == p.Target }) {
			continue
		}
		name, err := flowstore.DatabaseName(f.t.Context(), p.DB)
		f.must(err)
		i := slices.IndexFunc(f.databases, func(d *database) bool { return d.name == name })
		if i < 0 {
			f.t.Fatalf("flowtest: the %T is on database %s; open its pool with a URL from this flow's Database", given, name)
		}
		if p.database = f.databases[i]; p.Inbox != nil {
			p.inbox = p.Inbox()
		} else {
			p.operations = p.Operations()
		}
		f.parts = append(f.parts, p)
	}
}

func (f *Flow) targetOf(given Part) *step.Target {
	f.t.Helper()
	if v := reflect.ValueOf(given); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		f.t.Fatalf("flowtest: the inbox or store (%T) is nil", given)
	}
	return step.Of(given)
}

func (f *Flow) find(given Part) *part {
	f.t.Helper()
	target := f.targetOf(given)
	i := slices.IndexFunc(f.parts, func(p *part) bool { return p.Target == target })
	if i < 0 {
		f.t.Fatalf("flowtest: the %T is not in the flow; call Add first", given)
	}
	return f.parts[i]
}

// Subscribe gives an inbox the topics that its source would name, for routes without a Topic.
func (f *Flow) Subscribe(in Part, topics ...string) {
	f.t.Helper()
	p := f.find(in)
	if p.inbox == nil {
		f.t.Fatalf("flowtest: Subscribe takes an inbox, not a %T", in)
	}
	p.subscribed = append(p.subscribed, topics...)
}

// Pause takes no step of these parts until [Flow.Resume], as if their process were down. Their work waits, and ages.
func (f *Flow) Pause(parts ...Part) {
	f.t.Helper()
	for _, p := range parts {
		f.find(p).paused = true
	}
}

// Resume undoes [Flow.Pause].
func (f *Flow) Resume(parts ...Part) {
	f.t.Helper()
	for _, p := range parts {
		f.find(p).paused = false
	}
}
