// Package session runs the transactions of an operator's tools. One of them can span several stores,
// so that a page shows one snapshot and a change commits together with its audit entry.
package session

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
)

// ErrUnknownOutcome matches the error for a commit that got no answer.
var ErrUnknownOutcome = errors.New("it is unknown whether the last step was committed")

// A DB is one schema of one database. It is safe for concurrent use.
type DB struct {
	Pool    *sqlx.DB
	schema  pgschema.Name
	checked atomic.Bool // the schema's version is known to fit
}

// New returns a DB. It does not touch the database.
func New(pool *sqlx.DB, schema pgschema.Name) *DB { return &DB{Pool: pool, schema: schema} }

// The tables swing between empty and huge, so statistics mislead: every query is written for an index.
// A frozen operator's process must not keep a key locked, nor hold back vacuum. A decision commits durably.
var settings = pgtx.Settings{Idle: 30 * time.Second, LockWait: 5 * time.Second, Durable: true, Also: `
SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL TimeZone = 'UTC'; SET LOCAL work_mem = '32MB'`}

var snapshot = sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}

// Read calls fn with one snapshot.
func (db *DB) Read(ctx context.Context, fn func(*Tx) error) error {
	return db.runChecked(ctx, snapshot, fn)
}

// ReadAnyVersion is [DB.Read] for a schema that may be missing, too old or too new.
func (db *DB) ReadAnyVersion(ctx context.Context, fn func(*Tx) error) error {
	return db.run(ctx, snapshot, fn)
}

// ReadLatest calls fn in a read-only transaction in which each statement sees the latest commits.
func (db *DB) ReadLatest(ctx context.Context, fn func(*Tx) error) error {
	return db.runChecked(ctx, sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: true}, fn)
}

// WriteOnce calls fn in a READ COMMITTED transaction.
func (db *DB) WriteOnce(ctx context.Context, fn func(*Tx) error) error {
	return db.runChecked(ctx, sql.TxOptions{Isolation: sql.LevelReadCommitted}, fn)
}

// Write is [DB.WriteOnce], repeated if it lost a race for locks. So fn must leave its results where the
// next call overwrites them. Unless the error is [ErrUnknownOutcome], nothing was committed.
func (db *DB) Write(ctx context.Context, fn func(*Tx) error) error {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for try := 1; ; try++ {
		committing := false
		err := db.WriteOnce(ctx, func(tx *Tx) error {
			if err := fn(tx); err != nil {
				return err
			}
			committing = ctx.Err() == nil
			return ctx.Err()
		})
		switch code := sqlstate.Of(err); {
		case err != nil && committing && !rolledBack(code):
			return fmt.Errorf("%w (%w); the audit log has it if it was", ErrUnknownOutcome, err)
		case code == "55P03" && try >= 3:
			return fmt.Errorf("%w (a running handler or an open transaction holds the row; try again)", err)
		case code != "40P01" && code != "40001" && code != "55P03", try == 5, !backoff.Sleep(ctx):
			return err
		}
	}
}

// rolledBack reports whether a commit that failed with this SQLSTATE is known not to have taken effect.
// A server that is shutting down or out of resources can fail after the commit's record is written.
func rolledBack(code string) bool {
	return code != "40003" && slices.ContainsFunc([]string{"22", "23", "25", "40", "42", "55", "P0"}, func(class string) bool {
		return strings.HasPrefix(code, class)
	})
}

func (db *DB) runChecked(ctx context.Context, opts sql.TxOptions, fn func(*Tx) error) error {
	err := db.run(ctx, opts, func(tx *Tx) error {
		if !db.checked.Load() {
			if err := db.schema.Check(ctx, tx.SQL); err != nil {
				return err
			}
			db.checked.Store(true)
		}
		return fn(tx)
	})
	switch {
	case sqlstate.Of(err) == "42501":
		return fmt.Errorf("%w (`postroom doctor --for operator` prints the GRANTs)", err)
	case sqlstate.Unmigrated(err):
		db.checked.Store(false)
		return fmt.Errorf("%w (the schema has changed; see `postroom migrate status`)", err)
	}
	return err
}

func (db *DB) run(ctx context.Context, opts sql.TxOptions, fn func(*Tx) error) error {
	var role string
	err := pgtx.RunWith(ctx, db.Pool, opts, func(sqlTx *sqlx.Tx) error {
		tx := &Tx{Ctx: ctx, SQL: sqlTx, Schema: db.schema, mapped: *sqlTx}
		tx.mapped.Mapper = bySnakeCase
		if err := settings.Apply(ctx, sqlTx); err != nil {
			return err
		}
		if err := sqlTx.QueryRowContext(ctx, `SELECT now(), current_user::text`).Scan(&tx.Now, &role); err != nil {
			return err
		}
		tx.Now = tx.Now.UTC()
		return fn(tx)
	})
	if err != nil {
		return &Error{Err: err, Role: role, Late: ctx.Err() != nil, ReadOnly: opts.ReadOnly}
	}
	return nil
}

// Ping returns an [Error] unless the database answers.
func (db *DB) Ping(ctx context.Context) error {
	if err := db.Pool.PingContext(ctx); err != nil {
		return &Error{Err: err, Late: ctx.Err() != nil, ReadOnly: true}
	}
	return nil
}
