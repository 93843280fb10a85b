package pgtx

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// The interfaces in this file are all that the inbox and once know of a driver. Through them:
//
//   - An argument is nil, a bool, an integer, a float, a string, a []byte or a time.Time, or a type made from one.
//     [Array] writes a slice as a string.
//   - A column is scanned into a pointer to one of those, or into an [sql.Scanner].
//   - An array is read as text.
//   - A query without arguments may hold several statements.
//   - No row is [sql.ErrNoRows], a transaction that has ended is [sql.ErrTxDone], and the server's errors are read
//     by package sqlstate.

// A DB is a pool of connections.
type DB interface {
	// Begin starts a READ COMMITTED transaction, whatever the database's default. It is rolled back when ctx ends.
	Begin(ctx context.Context) (Tx, error)
	// BeginAt is Begin at another isolation level.
	BeginAt(ctx context.Context, level sql.IsolationLevel) (Tx, error)
	// BeginFolded is Begin, but saves two round trips if the driver can: see [Tx.Folded].
	BeginFolded(ctx context.Context) (Tx, error)
	// DropReadOnly closes the idle read-only connections, if err may have come from one.
	// Call it after the transaction has ended.
	DropReadOnly(ctx context.Context, err error)
	// Stats has the pool's limit and use, as far as the driver counts them.
	Stats() sql.DBStats
	Driver() Driver
}

// A Driver is how one driver differs from another.
type Driver struct {
	// Tx is the type of what [Tx.Lend] lends.
	Tx reflect.Type
	// Inline is whether a query takes fewer round trips with its values in its text, and is not kept prepared.
	Inline bool
}

// An Execer runs statements in a transaction. A *sql.Tx and a *sqlx.Tx are Execers as they are.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// A Querier runs statements and queries in a transaction, which may be someone else's.
type Querier interface {
	Execer
	Query(ctx context.Context, query string, args ...any) (Rows, error)
	QueryRow(ctx context.Context, query string, args ...any) Row
}

// A Tx is a transaction that can be ended, and handed to users' code.
type Tx interface {
	Querier
	// Commit commits. After an error, the outcome is unknown.
	Commit(ctx context.Context) error
	// CommitAfter runs stmt and, if that succeeds, commits. The error may be of either.
	CommitAfter(ctx context.Context, stmt string) error
	// CommitAndBegin is CommitAfter for a folded transaction and statements that return no rows. In the same round trip
	// it begins another transaction, and runs query there, which must have no arguments and give one text.
	// The error is never of that transaction: if it fails, it is rolled back and the Begun is nil.
	CommitAndBegin(ctx context.Context, stmt, query string) (*Begun, error)
	// Rollback works even after the transaction's context has ended, and does no harm after a commit.
	Rollback() error
	// Folded reports whether BEGIN goes out with the first query, and CommitAfter takes one round trip.
	// A dead connection then shows only at the first query.
	Folded() bool
	// Lend calls fn with the driver's own transaction, which is only for handing to users' code,
	// and only until fn returns. If a [DB] began it, it is an [Execer] too. See [Lend].
	Lend(fn func(native any) error) error
}

// A Begun is a transaction from [Tx.CommitAndBegin]. It keeps its connection until it is resumed and ended.
type Begun struct {
	// Answer is that of its first query.
	Answer string
	// Resume returns it as [DB.BeginFolded] would. It must be called, and only once.
	Resume func(ctx context.Context) (Tx, error)
}

// Lend is [Tx.Lend] for code that takes a T.
func Lend[T any](tx Tx, fn func(T) error) error {
	return tx.Lend(func(native any) error {
		if t, ok := native.(T); ok {
			return fn(t)
		}
		return fmt.Errorf("the code takes a %v, but the transaction is of another driver", reflect.TypeFor[T]())
	})
}

// CheckDriver returns an error unless db's transactions can be lent to code that takes a T.
func CheckDriver[T any](db DB) error {
	if has, wants := db.Driver().Tx, reflect.TypeFor[T](); has != wants {
		return fmt.Errorf("it takes a %v, but the pool gives a %v", wants, has)
	}
	return nil
}

// A Row is the first row of a result, or the query's error.
type Row interface {
	Scan(dest ...any) error
}

// Rows is a result. It must be closed before the next statement.
type Rows interface {
	Row
	Next() bool
	Err() error
	Close() error
}

// Transact calls fn in a transaction, and commits if it returns nil.
func Transact(ctx context.Context, db DB, fn func(Tx) error) error {
	return TransactAt(ctx, db, sql.LevelReadCommitted, fn)
}

// TransactAt is [Transact] at another isolation level.
func TransactAt(ctx context.Context, db DB, level sql.IsolationLevel, fn func(Tx) error) (err error) {
	defer func() { db.DropReadOnly(ctx, err) }()
	tx, err := db.BeginAt(ctx, level)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// Collect runs a query and returns what scan makes of each row.
func Collect[T any](ctx context.Context, tx Querier, scan func(Row) (T, error), query string, args ...any) ([]T, error) {
	rows, err := tx.Query(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var all []T
	for rows.Next() {
		v, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, rows.Err()
}

// Fit is [pgschema.Encoding.Fit] in tx.
func Fit(ctx context.Context, tx Querier, e *pgschema.Encoding, texts ...*string) error {
	return e.FitBy(func(query string, into *string) error { return tx.QueryRow(ctx, query).Scan(into) }, texts...)
}
