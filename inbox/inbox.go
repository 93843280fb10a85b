package inbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox/internal/stepwise"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/outbox"
)

// A Handler applies a message by writing through tx, which it must neither commit nor roll back.
// An error, a panic or a timeout undoes the writes; package retry says what follows an error.
// It must not change the bytes that m refers to.
type Handler = HandlerOf[*sqlx.Tx]

// HandlerOf is [Handler] for any driver.
type HandlerOf[Tx any] func(ctx context.Context, tx Tx, m Message) error

// A BatchHandler is a [Handler] for several messages, which are in order within each key.
// After an error it is called with smaller batches, until the message at fault fails alone.
type BatchHandler = BatchHandlerOf[*sqlx.Tx]

// BatchHandlerOf is [BatchHandler] for any driver.
type BatchHandlerOf[Tx any] func(ctx context.Context, tx Tx, batch []Message) error

// An Inbox is one replica of a consumer. Register its handlers, then call [Of.Run].
// It is safe for concurrent use.
type Inbox = Of[*sqlx.Tx]

// Of is an [Inbox] whose handlers take a Tx. Package pgxinbox has the one for pgx.
type Of[Tx any] struct {
	stepwiseLink
	flowLink
	engine *engine
	// layers are the middleware, outermost first. The routes' lock guards them.
	layers []layer[Tx]
}

// New returns the consumer of that name. The name scopes deduplication, and is the default group id:
// replicas share it, and two consumers must not. New does not touch the database.
//
// db should be able to keep twice Config.Workers connections idle, and a few more, as a pool from package pgio does.
func New(db *sqlx.DB, name string, cfg Config) (*Inbox, error) {
	if db == nil {
		return nil, errors.New("inbox: the database is nil")
	}
	return NewOn[*sqlx.Tx](pgtx.FromSQL(db), name, cfg)
}

// NewOn is [New] for package pgxinbox.
func NewOn[Tx any](db pgtx.DB, name string, cfg Config) (*Of[Tx], error) {
	c, err := newConsumer(name, cfg)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	c.poolStats, c.settings.Inline = db.Stats, db.Driver().Inline
	return &Of[Tx]{stepwiseLink: stepwise.NewLink(db, c), flowLink: newFlowLink(c, db), engine: newEngine(c, db)}, nil
}

// Handle registers h for the messages that r fits. Call it before the inbox is used.
// A faulty route, or one registered twice or late, is the error of every later call of
// [Of.Run], [Of.Work], [Of.Process] and [Of.Deliver].
func (in *Of[Tx]) Handle(r Route, h HandlerOf[Tx]) { in.add(&route{Route: r}, singly(h), false) }

// HandleBatch is [Of.Handle] for a handler that takes whatever messages are ready, up to the
// batch size. It never waits for a batch to fill.
func (in *Of[Tx]) HandleBatch(r Route, h BatchHandlerOf[Tx]) { in.add(&route{Route: r}, h, true) }

// Run consumes from source, and does what [Of.Work] does, until ctx ends. It then gives running
// handlers Config.DrainTimeout to finish, commits its offsets and returns nil.
//
// It outlasts outages, and waits for a schema that has yet to be migrated. It returns an error only
// for what can never work, such as a faulty route.
func (in *Of[Tx]) Run(ctx context.Context, source Source) error {
	if source == nil {
		return in.engine.wrap(errors.New("the source is nil; to run without one, call Work"))
	}
	return in.engine.wrap(in.engine.run(ctx, source))
}

// Work is [Of.Run] without a source: it runs retries and redrives, purges expired ids and keeps
// the heartbeat. Some replica with the handlers must be in Run or Work while [Of.Process] or
// [Of.Deliver] is used. One without handlers only purges, as the ids of [Of.Claim] need.
func (in *Of[Tx]) Work(ctx context.Context) error { return in.engine.wrap(in.engine.run(ctx, nil)) }

// Probes answers paths that end in /healthz and /readyz.
//
// /readyz fails unless [Of.Run] or [Of.Work] is running and reaches the database and the brokers,
// and while messages wait after [ErrUnavailable].
// /healthz fails only when a restart would help: when 100 handlers have outlived their timeouts.
// A dead letter or a pause fails neither.
func (in *Of[Tx]) Probes() http.Handler {
	return probe.Handler(in.engine.leftBehind.live, in.engine.ready)
}

// ErrNoWorker means that no replica of the consumer is in [Of.Run] or [Of.Work],
// so that a parked message would never be retried.
var ErrNoWorker = errors.New("nothing is working the parked messages: call Work in a goroutine, on an Inbox that has the handlers")

// Process handles one record, for a consume loop of your own. Nil means "commit the offset": the
// message was applied, was a duplicate, was ignored, is another shard's or is safely parked.
// After an error, neither commit nor go on to the next record.
//
// It waits out outages and pauses, so it fails only when ctx ends, for a faulty route, for a topic that lacks
// Config.TopicPrefix, or with [ErrNoWorker]. Give it a key's records one after another; different keys may go at once.
func (in *Of[Tx]) Process(ctx context.Context, r Record) error {
	return in.engine.wrap(in.engine.process(ctx, r))
}

// Deliver is [Of.Process] for a message that did not come through Kafka, such as a webhook.
// It needs a Topic, which only picks the handler, and an ID. Its record has partition and offset -1,
// and the headers that travel with ctx.
//
// It does not wait out an outage or a pause: after any error, have the sender try again.
// Another shard's message is refused with [ErrOtherShard].
// A header ce_time, in RFC 3339, is the message's own time; without one, NoSilentExpiry covers only the ids purged last.
func (in *Of[Tx]) Deliver(ctx context.Context, m outbox.Message) error {
	return in.engine.wrap(in.engine.deliver(ctx, m))
}

// The errors with which [Of.Claim] leaves a message to a person. The transaction is still usable after them.
var (
	ErrNoID     = errors.New("the record has no message id")
	ErrConflict = errors.New("the message id was seen before with another key, type, payload, source or topic")
	ErrTooOld   = errors.New("the message is older than what the inbox remembers")
)

// Claim deduplicates a record in a transaction of yours, from any driver that fits [outbox.Tx].
// If it returns true, apply the message in tx and commit. If false, it is a duplicate or another shard's.
// A concurrent copy waits for tx to end.
//
// That is all that it does: order, retries and what to do after [ErrNoID], [ErrConflict], [ErrTooOld]
// or [ErrUndecodable] are up to you. After [ErrUnavailable], roll back and try again later.
// Do not use it under the name of a consumer that has handlers.
func (in *Of[Tx]) Claim(ctx context.Context, tx outbox.Tx, r Record) (bool, error) {
	fresh, err := in.engine.claim(ctx, tx, r)
	return fresh, in.engine.wrap(err)
}

// Import records message ids that an older consumer has applied, so that they are duplicates here.
// It returns how many were new, and is safe to repeat. Ids in a table of the same database can be
// imported in SQL instead, with postroom.inbox_import.
func (in *Of[Tx]) Import(ctx context.Context, ids ...string) (int, error) {
	if i := slices.Index(ids, ""); i >= 0 {
		return 0, in.engine.wrap(fmt.Errorf("import: id %d is empty", i))
	}
	n, err := in.engine.store.Import(ctx, ids)
	return n, in.engine.wrap(err)
}

// Newer is the version guard. It reports whether version is above any that this consumer has recorded
// for object, such as "order:1042", and if so records it in tx. A handler drops a stale update by
// returning nil when it is not. Versions are never purged.
func (in *Of[Tx]) Newer(ctx context.Context, tx outbox.Tx, object string, version int64) (bool, error) {
	if tx == nil || object == "" {
		return false, in.engine.wrap(errors.New("the version guard needs a transaction and an object's name"))
	}
	newer, err := in.engine.store.AdvanceVersion(ctx, tx, object, version)
	return newer, in.engine.wrap(err)
}
