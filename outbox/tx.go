package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// Tx is the caller's open transaction. *sql.Tx and *sqlx.Tx fit, and so does the one given to
// sqlc's WithTx. A pool does not fit. With bun pass tx.Tx; for pgx and GORM see [Pgx] and [Gorm].
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	// Rollback is never called. Requiring it keeps pools out.
	Rollback() error
}

// PgxTx is the part of pgx.Tx that is needed, which a pgx pool or connection lacks.
type PgxTx[Tag interface{ RowsAffected() int64 }] interface {
	Exec(ctx context.Context, query string, args ...any) (Tag, error)
	Rollback(ctx context.Context) error
}

// Pgx adapts a pgx transaction: box.Enqueue(ctx, outbox.Pgx(tx), msg).
func Pgx[Tag interface{ RowsAffected() int64 }](tx PgxTx[Tag]) Tx {
	if tx == nil {
		return nil
	}
	return pgxTx[Tag]{tx}
}

type pgxTx[Tag interface{ RowsAffected() int64 }] struct{ tx PgxTx[Tag] }

func (p pgxTx[Tag]) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := p.tx.Exec(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return rowsAffected(tag.RowsAffected()), nil
}

func (p pgxTx[Tag]) Rollback() error { return p.tx.Rollback(context.Background()) }

type rowsAffected int64

func (n rowsAffected) RowsAffected() (int64, error) { return int64(n), nil }
func (rowsAffected) LastInsertId() (int64, error)   { return 0, errors.ErrUnsupported }

// GormConn is the part of gorm.ConnPool that is needed.
type GormConn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Gorm adapts a GORM transaction: box.Enqueue(ctx, outbox.Gorm(tx.Statement.ConnPool), msg).
// GORM gives pools and transactions one type, so a pool is refused when it is used, not at compile time.
func Gorm(conn GormConn) Tx {
	if tx, ok := conn.(Tx); ok {
		return tx
	}
	return notTx{fmt.Errorf("%T is a pool, not a transaction: enqueue inside db.Transaction", conn)}
}

type notTx struct{ err error }

func (n notTx) ExecContext(context.Context, string, ...any) (sql.Result, error) { return nil, n.err }
func (n notTx) Rollback() error                                                 { return n.err }

// Of is an [Outbox] whose callers hold a T. Package pgxoutbox has the one for pgx.
type Of[T any] struct {
	*Outbox
	Adapter Adapter[T]
}

// Enqueue is [Outbox.Enqueue].
func (o *Of[T]) Enqueue(ctx context.Context, tx T, msgs ...Message) error {
	return o.Outbox.Enqueue(ctx, o.Adapter.Tx(tx), msgs...)
}

// Cancel is [Outbox.Cancel].
func (o *Of[T]) Cancel(ctx context.Context, tx T, id string) (bool, error) {
	return o.Outbox.Cancel(ctx, o.Adapter.Tx(tx), id)
}

// An Adapter makes a [Tx] of a driver's transaction. It is for the code that outboxgen writes.
type Adapter[T any] func(T) Tx

// Tx adapts tx. A nil Adapter returns tx itself, or nil if that is not a [Tx].
func (a Adapter[T]) Tx(tx T) Tx {
	if a == nil {
		same, _ := any(tx).(Tx)
		return same
	}
	return a(tx)
}
