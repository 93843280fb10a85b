package once

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/health"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/internal/wire/text"
)

// Config tunes a [Store]. The zero value is ready to use.
type Config struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Reserved is a second, small pool for the same database, which nothing else uses. Leases and
	// results go through it, so they never wait for the application's connections. Nil means the main pool;
	// if that is bounded, [Operation.Do] is then refused inside a handler, where it could deadlock.
	Reserved *sqlx.DB
	// Lease is how long a worker keeps a call without renewing it. When it runs out, the operation is unknown.
	// Zero means 30s.
	Lease time.Duration
	// PollInterval is how often an idle worker looks for work. Zero means 250ms.
	PollInterval time.Duration
	// PurgeInterval is how often expired keys are deleted. Zero means a minute.
	PurgeInterval time.Duration
	// DrainTimeout is how long running calls may go on after Run's context ends. A call that is then
	// cut short may be left unknown. Zero means 20s.
	DrainTimeout time.Duration
	// Logger gets keys, states and causes, but no inputs, results or responses. Nil means slog.Default().
	Logger *slog.Logger
	// Observer, if set, measures and traces. Package telemetry has one.
	Observer Observer
}

// A Store keeps the keys of the operations declared on it. It is safe for concurrent use.
type Store struct {
	flowLink
	pools                     pools
	schema                    pgschema.Name
	db                        *oncestore.DB
	lease, poll, purge, drain time.Duration
	log                       *slog.Logger
	observer                  Observer
	observe                   *guard.Observer
	stats                     *stats.Recorder
	faults                    health.Tracker
	gate                      *gate

	mu      sync.Mutex
	ops     []*op
	running bool
}

type row = oncestore.Row

// maxDuration keeps sums of configured times far from overflow.
const maxDuration = 50 * 365 * 24 * time.Hour

// New checks cfg and returns a Store. It does not touch the database.
func New(db *sqlx.DB, cfg Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("once: the database is nil")
	}
	app := pgtx.FromSQL(db)
	if cfg.Reserved == nil || cfg.Reserved.DB == db.DB {
		return NewOn(app, app, cfg)
	}
	return NewOn(app, pgtx.FromSQL(cfg.Reserved), cfg)
}

// NewOn is [New] for package pgxonce. It does not read Config.Reserved.
func NewOn(app, reserved pgtx.DB, cfg Config) (*Store, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	err = errors.Join(err, checkDuration("Lease", cfg.Lease), checkDuration("PollInterval", cfg.PollInterval),
		checkDuration("PurgeInterval", cfg.PurgeInterval), checkDuration("DrainTimeout", cfg.DrainTimeout))
	if err != nil {
		return nil, fmt.Errorf("once: %w", err)
	}
	host, _ := os.Hostname() // only a label
	log := slog.New(guardedHandler{cmp.Or(cfg.Logger, slog.Default()).Handler()})
	who := fmt.Sprintf("%s/%d/%s", text.Storable(host, 100), os.Getpid(), rand.Text()[:6])
	s := &Store{
		pools:    pools{app: app, reserved: reserved, schema: schema, log: log},
		schema:   schema,
		db:       oncestore.New(schema, who).On(app, reserved),
		faults:   health.Tracker{Logger: log},
		lease:    cmp.Or(cfg.Lease, 30*time.Second),
		poll:     cmp.Or(cfg.PollInterval, 250*time.Millisecond),
		purge:    cmp.Or(cfg.PurgeInterval, time.Minute),
		drain:    cmp.Or(cfg.DrainTimeout, 20*time.Second),
		log:      log,
		observe:  guard.NewObserver(log),
		observer: cfg.Observer,
		stats:    stats.New(schema, stats.Operation),
	}
	s.gate, s.flowLink = s.newGate(), s.newFlowLink()
	return s, nil
}

func checkDuration(field string, d time.Duration) error {
	if d != 0 && (d < time.Millisecond || d > maxDuration) {
		return fmt.Errorf("%s is %v; use 1ms to 50 years, or 0 for the default", field, d)
	}
	return nil
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,99}$`)

func (s *Store) add(o *op) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !validName.MatchString(o.name):
		return errors.New(`the name must be 1 to 100 letters, digits and "._:/-", starting with a letter or digit`)
	case o.rules.Owner != text.Storable(o.rules.Owner, 255):
		return errors.New("the owner must be text of at most 255 bytes")
	case slices.ContainsFunc(s.ops, func(other *op) bool { return other.name == o.name }):
		return errors.New("it is declared twice; declare it once and share the value")
	case s.running && !o.local:
		return errors.New("the store is running; declare operations before calling Run")
	}
	s.ops = append(s.ops, o)
	return nil
}

func (s *Store) declared() []*op {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ops)
}
