package inboxstore

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// Settings are what a [Replica] needs to know of its consumer.
type Settings struct {
	// TopicPrefix is part of the topics that the store is given.
	TopicPrefix     wire.Prefix
	Schema          pgschema.Name
	Consumer, Owner string
	// Timeout bounds each of the replica's own transactions.
	Timeout time.Duration
	// Lease is how long it keeps a parked message or a replay without a sign of life.
	Lease time.Duration
	// Workers bounds the short transactions that run at once, or every partition's workers would take a connection each.
	Workers int
	// Inline is that of [pgtx.Driver].
	Inline bool

	// DeadLettersHold is whether a dead letter holds its key.
	DeadLettersHold bool
	// IgnoreConflicts takes a conflict for a duplicate.
	IgnoreConflicts bool
	// TooOldLimit is how many too-old dead letters a partition may have.
	TooOldLimit int
	// DeadLetterTopic, if set, gets a copy of each dead letter through Outbox.
	DeadLetterTopic string
	Outbox          *outbox.Outbox
}

// A Replica is the inbox's tables as one process of a consumer uses them.
type Replica struct {
	cfg   Settings
	store *Store
	db    pgtx.DB
	// id names the process in its heartbeat, its leases and its crash marks.
	id      int64
	short   wait.Slots
	numbers atomic.Pointer[numberCache]
	fence   atomic.Pointer[fence]
}

// NewReplica does not touch the database.
func NewReplica(db pgtx.DB, cfg Settings) *Replica {
	return &Replica{cfg: cfg, store: New(cfg.Schema), db: db, id: rand.Int64(), short: wait.NewSlots(cfg.Workers)}
}

// stopGrace lets a transaction that has begun finish during a stop. Cancelling it would cost its connection
// and send a cancel request, and PgBouncer 1.18 can crash if a process exits with one in flight.
const stopGrace = 250 * time.Millisecond

// StepContext returns the context for one transaction that runs no handler.
func (r *Replica) StepContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := wait.Grace(ctx, stopGrace)
	ctx, cancel := context.WithTimeout(ctx, r.cfg.Timeout)
	return ctx, func() { cancel(); release() }
}

// inline returns a statement as it is best sent with these arguments. See [pgtx.Inline].
func (r *Replica) inline(stmt string, args ...any) (string, []any) {
	if r.cfg.Inline {
		return pgtx.Inline(r.store.sql(stmt), args...), nil
	}
	return r.store.sql(stmt), args
}

// A step is a transaction with its context, which runs statements in the replica's schema.
type step struct {
	ctx   context.Context //nolint:containedctx // a transaction is a lifetime
	tx    pgtx.Tx
	store *Store
}

func (r *Replica) in(ctx context.Context, tx pgtx.Tx) step { return step{ctx, tx, r.store} }

// exec returns the number of rows affected.
func (s step) exec(stmt string, args ...any) (int64, error) {
	res, err := s.tx.ExecContext(s.ctx, s.store.sql(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

func (s step) scan(query string, dest ...any) error { return s.tx.QueryRow(s.ctx, query).Scan(dest...) }

// fit removes from texts what the database's encoding may lack.
func (s step) fit(texts ...*string) error { return pgtx.Fit(s.ctx, s.tx, &s.store.encoding, texts...) }

func value[T any](s step, stmt string, args ...any) (T, error) {
	return column[T](s.tx.QueryRow(s.ctx, s.store.sql(stmt), args...))
}

func rows[T any](s step, scan func(pgtx.Row) (T, error), stmt string, args ...any) ([]T, error) {
	return pgtx.Collect(s.ctx, s.tx, scan, s.store.sql(stmt), args...)
}

func column[T any](row pgtx.Row) (v T, err error) {
	err = row.Scan(&v)
	return v, err
}

// transact runs fn in a transaction of its own. After an error its result is zero.
func transact[T any](ctx context.Context, r *Replica, fn func(step) (T, error)) (T, error) {
	return transactWithin(ctx, r, r.fence.Load(), pgtx.Bounded(r.cfg.Timeout), fn)
}

// transactUnfenced is transact for what is right in any incarnation.
func transactUnfenced[T any](ctx context.Context, r *Replica, fn func(step) (T, error)) (T, error) {
	return transactWithin(ctx, r, nil, pgtx.Bounded(r.cfg.Timeout), fn)
}

func transactWithin[T any](ctx context.Context, r *Replica, f *fence, settings pgtx.Settings, fn func(step) (T, error)) (result T, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	settings.Also = f.check(r.store)
	ctx, cancel := r.StepContext(ctx)
	defer cancel()
	var v T
	if err := pgtx.Transact(ctx, r.db, func(tx pgtx.Tx) (err error) {
		if err = settings.Apply(ctx, tx); err == nil {
			v, err = fn(r.in(ctx, tx))
		}
		return err
	}); err != nil {
		return result, f.note(err)
	}
	return v, nil
}

// transactShort is transact for what the workers of all partitions may want at once.
func transactShort[T any](ctx context.Context, r *Replica, fn func(step) (T, error)) (result T, err error) {
	if !r.short.Take(ctx) {
		return result, ctx.Err()
	}
	defer r.short.Release()
	return transact(ctx, r, fn)
}

// exec runs one statement in a transaction of its own.
func (r *Replica) exec(ctx context.Context, stmt string, args ...any) error {
	_, err := transact(ctx, r, func(s step) (int64, error) { return s.exec(stmt, args...) })
	return err
}

// Start checks the schema's version and makes the consumer's row. It warns log of unfit settings.
func (r *Replica) Start(ctx context.Context, log *slog.Logger) error {
	_, err := transactUnfenced(ctx, r, func(s step) (int32, error) {
		if err := r.cfg.Schema.CheckBy(s.scan); err != nil {
			return 0, err
		}
		id, err := value[int32](s, consumerSQL, r.cfg.Consumer)
		if err == nil {
			pgschema.WarnIfUnfitBy(s.ctx, s.scan, log)
		}
		return id, err
	})
	return err
}

func wantAnswers(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%s: %d answers for %d messages", what, got, want)
	}
	return nil
}
