package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/outbox"
)

// A Handler applies a message by writing through tx, which it must neither commit nor roll back.
// An error, a panic or a timeout undoes the writes; package retry says what follows an error.
// It must not change the bytes that m refers to.
type Handler func(ctx context.Context, tx *sqlx.Tx, m Message) error

// A BatchHandler is a [Handler] for several messages, which are in order within each key.
// After an error it is called with smaller batches, until the message at fault fails alone.
type BatchHandler func(ctx context.Context, tx *sqlx.Tx, batch []Message) error

// An Inbox is one replica of a consumer. Register its handlers, then call [Inbox.Run].
// It is safe for concurrent use.
type Inbox struct {
	db     *sqlx.DB
	name   string
	cfg    Config
	schema pgschema.Name
	store  *inboxstore.Store
	outbox *outbox.Outbox
	stats  *stats.Recorder
	log    *slog.Logger
	// inline is whether the driver is lib/pq, for which a statement without arguments is quicker.
	inline bool

	// mu guards registration. Once frozen is set, routes, topics and taker no longer change.
	mu      sync.Mutex
	frozen  atomic.Bool
	refusal atomic.Pointer[error]
	routes  map[routeKey]*route
	topics  []string
	taker   inboxstore.Taker

	running  atomic.Bool
	workedAt atomic.Int64 // when another process was last seen working, in Unix nanoseconds
	numbers  atomic.Pointer[numbers]
	gate     *gate
	held     laneSet
	breakers sync.Map // topic -> *breaker
	watches  sync.Map // position -> *watch, for Process
	wake     chan struct{}
	health   health
	observe  *guard.Observer
}

// New returns the consumer of that name. The name scopes deduplication, and is the default group id:
// replicas share it, and two consumers must not. New does not touch the database.
//
// db should be able to keep twice Config.Workers connections idle, and a few more, as a pool from package pgio does.
func New(db *sqlx.DB, name string, cfg Config) (*Inbox, error) {
	if db == nil {
		return nil, errors.New("inbox: the database is nil")
	}
	if name == "" {
		return nil, errors.New(`inbox: the consumer needs a name, such as "billing"`)
	}
	schema, err := pgschema.Parse(cfg.Schema)
	if err := errors.Join(err, checkName("the name", name), cfg.complete()); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	box, err := outbox.New(outbox.Config{Schema: cfg.Schema})
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	driver := fmt.Sprintf("%T", db.Driver())
	return &Inbox{
		db: db, name: name, cfg: cfg, schema: schema, outbox: box,
		store:  inboxstore.New(schema),
		stats:  stats.New(schema, stats.Consumer),
		log:    cfg.Logger.With("consumer", name),
		inline: strings.HasSuffix(driver, "pq.Driver"),
		routes: map[routeKey]*route{},
		taker: inboxstore.Taker{
			Consumer: name, ID: rand.Int64(),
			Lease: max(min(8*cfg.PollInterval, maxBeat), 500*time.Millisecond),
		},
		observe: guard.NewObserver(cfg.Logger.With("consumer", name)),
		gate:    newGate(cfg.Workers),
		wake:    make(chan struct{}, 1),
	}, nil
}

type routeKey struct{ topic, eventType string }

func (k routeKey) String() string { return k.topic + "/" + k.eventType }

// fitting lists the routes that fit a message, best first.
func (k routeKey) fitting() [4]routeKey {
	return [...]routeKey{k, {"", k.eventType}, {k.topic, ""}, {}}
}

// A route has one of the two kinds of handler.
type route struct {
	Route
	one  Handler
	many BatchHandler
	// decoder is nil if payloads are compared as they are.
	decoder *decoder
	// applied counts the messages that it has applied.
	applied atomic.Int64
}

// shares reports whether messages of two routes may be in one transaction.
func (in *Inbox) shares(a, b *route) bool {
	if a == nil || b == nil {
		return false
	}
	return a == b && a.many != nil || in.cfg.SharedCommit && a.Timeout == b.Timeout && a.BatchSize == b.BatchSize
}

// Handle registers h for the messages that r fits. Call it before the inbox is used.
// A faulty route, or one registered twice or late, is the error of every later call of
// [Inbox.Run], [Inbox.Work], [Inbox.Process] and [Inbox.Deliver].
func (in *Inbox) Handle(r Route, h Handler) { in.register(&route{Route: r, one: h}) }

// HandleBatch is [Inbox.Handle] for a handler that takes whatever messages are ready, up to the
// batch size. It never waits for a batch to fill.
func (in *Inbox) HandleBatch(r Route, h BatchHandler) { in.register(&route{Route: r, many: h}) }

func (in *Inbox) register(r *route) {
	in.mu.Lock()
	defer in.mu.Unlock()
	key := routeKey{r.Topic, r.Type}
	err := r.complete(&in.cfg)
	switch {
	case err != nil:
	case r.one == nil && r.many == nil:
		err = errors.New("the handler is nil")
	case in.frozen.Load():
		err = errors.New("the inbox is already in use; register all handlers first")
		in.log.Error("a handler was registered too late, and will not run", "topic", r.Topic, "type", r.Type)
	case in.routes[key] != nil:
		err = errors.New("there already is one")
	default:
		in.routes[key] = r
		return
	}
	in.refuse(fmt.Errorf("handler for topic %q and type %q: %w", r.Topic, r.Type, err))
}

// refuse records a faulty registration.
func (in *Inbox) refuse(err error) {
	for {
		before, all := in.refusal.Load(), err
		if before != nil {
			all = errors.Join(*before, err)
		}
		if in.refusal.CompareAndSwap(before, &all) {
			return
		}
	}
}

// freeze ends registration, and returns what was wrong with it.
func (in *Inbox) freeze() error {
	if !in.frozen.Load() {
		in.mu.Lock()
		if !in.frozen.Load() {
			for key := range in.routes {
				in.taker.Routes = append(in.taker.Routes, key.String())
				if key.topic != "" && !slices.Contains(in.topics, key.topic) {
					in.topics = append(in.topics, key.topic)
				}
			}
			slices.Sort(in.topics)
			in.frozen.Store(true)
		}
		in.mu.Unlock()
	}
	if err := in.refusal.Load(); err != nil {
		return in.wrap(*err)
	}
	return nil
}

// freezeHandlers is freeze for the calls that would ignore every message if there were no handler.
func (in *Inbox) freezeHandlers() error {
	if err := in.freeze(); err != nil {
		return err
	}
	if len(in.routes) == 0 {
		return in.wrap(errors.New("no handler is registered"))
	}
	return nil
}

func (in *Inbox) wrap(err error) error {
	if err == nil {
		return nil
	}
	if sqlstate.Unmigrated(err) {
		return fmt.Errorf("inbox: consumer %s (run `postroom migrate up`, and check Config.Schema): %w", in.name, err)
	}
	return fmt.Errorf("inbox: consumer %s: %w", in.name, err)
}

// routeFor returns nil if this replica has no handler.
func (in *Inbox) routeFor(key routeKey) *route {
	for _, k := range key.fitting() {
		if r := in.routes[k]; r != nil {
			return r
		}
	}
	return nil
}

// retentions returns the shortest and the longest retention of the handlers.
func (in *Inbox) retentions() (shortest, longest time.Duration) {
	if len(in.routes) == 0 {
		return in.cfg.Retention, in.cfg.Retention
	}
	shortest = Forever
	for _, r := range in.routes {
		shortest, longest = min(shortest, r.Retention), max(longest, r.Retention)
	}
	return shortest, longest
}

// stepGrace lets a step that has begun finish during a stop. Cancelling it would cost its connection
// and send a cancel request, and PgBouncer 1.18 can crash if a process exits with one in flight.
const stepGrace = 250 * time.Millisecond

// inTx runs one of the inbox's own steps.
func (in *Inbox) inTx(ctx context.Context, step func(context.Context, *sqlx.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, release := wait.Grace(ctx, stepGrace)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, in.cfg.DatabaseTimeout)
	defer cancel()
	return pgtx.Step(ctx, in.db, in.cfg.DatabaseTimeout, func(tx *sqlx.Tx) error { return step(ctx, tx) })
}

// ask is inTx for a step with a result.
func ask[T any](ctx context.Context, in *Inbox, step func(context.Context, *sqlx.Tx) (T, error)) (v T, err error) {
	err = in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) (err error) {
		v, err = step(ctx, tx)
		return err
	})
	return v, err
}

// tidy runs a step that is wanted even during a stop, but that the stop must not wait long for.
// The next process puts up with its having failed.
func (in *Inbox) tidy(ctx context.Context, step func(context.Context, *sqlx.Tx) error) {
	in.tidyAt(ctx, make(chan struct{}, 1), step)
}

// tidyAt is tidy, once there is a place.
func (in *Inbox) tidyAt(ctx context.Context, places chan struct{}, step func(context.Context, *sqlx.Tx) error) {
	ctx, cancel := linger(ctx)
	defer cancel()
	_, err := askAt(ctx, in, places, func(ctx context.Context, tx *sqlx.Tx) (struct{}, error) { return struct{}{}, step(ctx, tx) })
	if err != nil {
		in.log.Debug("could not tidy up", "error", err)
	}
}
