// Package pgtx runs a function in a transaction.
//
// Postroom runs even single statements so, if they have arguments: outside a transaction lib/pq may
// send a statement twice, and a pooler may send its two round trips to different servers.
package pgtx

import (
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"
)

// A Beginner is a pool or a connection.
type Beginner interface {
	BeginTxx(ctx context.Context, opts *sql.TxOptions) (*sqlx.Tx, error)
}

// Run calls fn in a READ COMMITTED transaction, whatever the database's default,
// and commits if it returns nil. After an error from the commit, the outcome is unknown.
func Run(ctx context.Context, db Beginner, fn func(*sqlx.Tx) error) error {
	return RunWith(ctx, db, sql.TxOptions{Isolation: sql.LevelReadCommitted}, fn)
}

// Step is [Run] with [Bound], for one of Postroom's own steps.
func Step(ctx context.Context, db Beginner, timeout time.Duration, fn func(*sqlx.Tx) error) error {
	return Run(ctx, db, func(tx *sqlx.Tx) error {
		if err := Bound(ctx, tx, timeout); err != nil {
			return err
		}
		return fn(tx)
	})
}

// Bound has the server end tx a second after timeout, when the caller gives it up.
// After a frozen process or a silent network, its locks would otherwise stay for good.
func Bound(ctx context.Context, tx *sqlx.Tx, timeout time.Duration) error {
	return Bounded(timeout).Apply(ctx, tx)
}

// Bounded returns the settings of [Bound].
func Bounded(timeout time.Duration) Settings {
	return Settings{Idle: max(timeout, timeout+time.Second, time.Second)}
}

// RunWith is [Run] with the caller's options.
func RunWith(ctx context.Context, db Beginner, opts sql.TxOptions, fn func(*sqlx.Tx) error) (err error) {
	defer func() { DropReadOnly(ctx, db, err) }()
	tx, err := db.BeginTxx(ctx, &opts)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
