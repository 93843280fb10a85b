// Package oncestore holds the rows of operations, the transitions between their states, and their SQL and transactions.
//
// The locking protocol is short: lock the operation's row, change the [Row] in memory, and save it
// in the same transaction. Every time in a Row is on the database's clock.
//
//   - No lock is held during a call or a lookup. The token keeps a worker that has lost its lease from changing the
//     state.
//   - Workers skip locked rows. Postroom's other transactions wait at most a second for one, because its holder may be
//     a hook that waits for their caller.
//   - The row of an operation's outage is locked after the operation's row, or alone, and never while a hook runs.
//     Whoever locks it first makes the probe.
//   - A local operation also tries an advisory lock on its key, so that a second caller need not wait. The primary key
//     is what keeps the effect single.
//   - Hooks and local work run on the application's pool. Every other transaction of the store uses Config.Reserved,
//     if that is set.
//
// The files:
//
//   - store.go: the pools, and the settings of a transaction.
//   - row.go, transitions.go: a row in memory, and the transitions that it permits.
//   - read.go, save.go: read and write a row.
//   - insert.go, conflict.go, cause.go: new keys, other inputs for a key, and what caused an operation.
//   - history.go: what restores and failovers mean for a row.
//   - cancel.go: keys that are called off.
//   - take.go, step.go, update.go, local.go: the transactions that take a row, change one, and run local work.
//   - shared.go: workers that take and record in one transaction.
//   - outage.go, heartbeat.go, purge.go: outages, workers' heartbeats, and expired keys.
//   - operator.go, operator_tx.go, onceadmin/: operators' actions and queries.
package oncestore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

var (
	// ErrNoRecord means that there is no such operation or conflict.
	ErrNoRecord = errors.New("no record of the key")
	// ErrBusy means that another transaction is creating or changing the row.
	ErrBusy = errors.New("another transaction has the key")
)

// Store runs the SQL for one schema, in transactions that others own.
type Store struct {
	schema   pgschema.Name
	who      string
	encoding pgschema.Encoding
}

// New returns a Store whose history names who, unless an event names someone else.
func New(schema pgschema.Name, who string) *Store { return &Store{schema: schema, who: who} }

func (s *Store) sql(stmt string) string { return s.schema.SQL(stmt) }

// count runs stmt and returns how many rows it changed or selected.
func (s *Store) count(ctx context.Context, tx pgtx.Execer, stmt string, args ...any) (int64, error) {
	res, err := tx.ExecContext(ctx, s.sql(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

// A DB is a [Store] that runs its own transactions.
type DB struct {
	*Store
	// app is the pool for transactions in which users' code runs, and reserved the pool for all others.
	app, reserved pgtx.DB
	// queues has a *queue for each operation's name.
	queues sync.Map
}

// On returns a DB that uses these pools, which may be one and the same.
func (s *Store) On(app, reserved pgtx.DB) *DB { return &DB{Store: s, app: app, reserved: reserved} }

const (
	// Timeout bounds a transaction that runs none of users' code.
	Timeout = 15 * time.Second
	// lockWait bounds the wait for a row. Its holder may be a hook that waits for our own caller's
	// transaction, a deadlock that PostgreSQL cannot see.
	lockWait = time.Second
)

// transact runs fn in a transaction that touches only Postroom's tables. It is durable, because a lease
// that a crash or a failover could take back would let the call be made twice.
func (d *DB) transact(ctx context.Context, fn func(context.Context, pgtx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return pgtx.Transact(ctx, d.reserved, func(tx pgtx.Tx) error {
		if err := (pgtx.Settings{Idle: Timeout, LockWait: lockWait, Durable: true}).Apply(ctx, tx); err != nil {
			return err
		}
		return fn(ctx, tx)
	})
}

// exec runs one statement in a transaction of its own.
func (d *DB) exec(ctx context.Context, stmt string, args ...any) error {
	return d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) error {
		_, err := d.count(ctx, tx, stmt, args...)
		return err
	})
}
