package pgtx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"

	"github.com/jmoiron/sqlx"
)

// FromSQL adapts a pool or a connection of database/sql.
func FromSQL(db Beginner) DB { return sqlDB{db} }

// SQLX returns the *sqlx.Tx of a transaction that a [FromSQL] pool began.
func SQLX(tx Tx) *sqlx.Tx { return tx.(*sqlTx).tx }

// FromSQLX is the reverse of [SQLX].
func FromSQLX(tx *sqlx.Tx) Tx { return &sqlTx{sqlQuerier: sqlQuerier{tx}, tx: tx} }

// An SQLTx is a *sql.Tx or a *sqlx.Tx.
type SQLTx interface {
	Execer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// FromSQLTx adapts a transaction that someone else began, and will end.
func FromSQLTx(tx SQLTx) Querier { return sqlQuerier{tx} }

type sqlDB struct{ db Beginner }

func (d sqlDB) Begin(ctx context.Context) (Tx, error) { return d.BeginAt(ctx, sql.LevelReadCommitted) }

func (d sqlDB) BeginAt(ctx context.Context, level sql.IsolationLevel) (Tx, error) {
	tx, err := d.db.BeginTxx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, err
	}
	return FromSQLX(tx), nil
}

// BeginFolded takes a connection out of the pool, so that a transaction can pass it on to the next.
func (d sqlDB) BeginFolded(ctx context.Context) (Tx, error) {
	p, isPool := d.db.(interface {
		Connx(context.Context) (*sqlx.Conn, error)
	})
	if !isPool {
		return d.Begin(ctx)
	}
	conn, err := p.Connx(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := beginFoldedOn(ctx, conn)
	if errors.Is(err, driver.ErrBadConn) {
		return d.Begin(ctx) // which passes over any other dead connection
	}
	return tx, err
}

// beginFoldedOn sees to it that conn goes back to its pool.
func beginFoldedOn(ctx context.Context, conn *sqlx.Conn) (Tx, error) {
	tx, fold, err := BeginFolded(ctx, conn)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	take := context.AfterFunc(ctx, func() { _ = conn.Close() }) // which waits for the rollback
	return &sqlTx{sqlQuerier: sqlQuerier{tx}, tx: tx, fold: fold, conn: conn, takeConn: take}, nil
}

func (d sqlDB) DropReadOnly(ctx context.Context, err error) { DropReadOnly(ctx, d.db, err) }

func (d sqlDB) Stats() sql.DBStats {
	if p, ok := d.db.(pool); ok {
		return p.Stats()
	}
	return sql.DBStats{}
}

// Driver knows lib/pq by its package's path, since naming its type would link it into programs that use pgx.
func (d sqlDB) Driver() Driver {
	found := Driver{Tx: reflect.TypeFor[*sqlx.Tx]()}
	if db, ok := d.db.(*sqlx.DB); ok && db.DB != nil {
		t := reflect.TypeOf(db.Driver())
		if t != nil && t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		found.Inline = t != nil && t.PkgPath() == "github.com/lib/pq"
	}
	return found
}

type sqlQuerier struct{ SQLTx }

func (q sqlQuerier) Query(ctx context.Context, query string, args ...any) (Rows, error) {
	rows, err := q.QueryContext(ctx, query, args...) //nolint:rowserrcheck // the caller checks
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (q sqlQuerier) QueryRow(ctx context.Context, query string, args ...any) Row {
	return q.QueryRowContext(ctx, query, args...)
}

type sqlTx struct {
	sqlQuerier
	tx   *sqlx.Tx
	fold *Fold
	// conn is nil unless BeginFolded made it. Whoever gets true from takeConn must close it or pass it on.
	conn     *sqlx.Conn
	takeConn func() bool
}

func (t *sqlTx) Commit(context.Context) error { return t.release(t.tx.Commit()) }
func (t *sqlTx) Rollback() error              { return t.release(t.tx.Rollback()) }
func (t *sqlTx) Folded() bool                 { return t.fold != nil }

func (t *sqlTx) Lend(fn func(any) error) error { return fn(t.tx) }

// release follows the transaction's end, whose error it passes on.
func (t *sqlTx) release(err error) error {
	if t.conn != nil && t.takeConn() {
		_ = t.conn.Close()
	}
	return err
}

func (t *sqlTx) CommitAfter(ctx context.Context, stmt string) error {
	if t.fold != nil {
		return t.release(t.fold.CommitAfter(t.tx, stmt))
	}
	if _, err := t.tx.ExecContext(ctx, stmt); err != nil {
		return err
	}
	return t.Commit(ctx)
}

func (t *sqlTx) CommitAndBegin(ctx context.Context, stmt, query string) (*Begun, error) {
	if t.fold == nil {
		return nil, t.CommitAfter(ctx, stmt)
	}
	e := &Ending{Last: stmt, Next: query}
	if err := t.fold.commit(t.tx, e); err != nil || e.Answer == nil || !t.takeConn() {
		return nil, t.release(err)
	}
	conn := t.conn
	return &Begun{Answer: *e.Answer, Resume: func(ctx context.Context) (Tx, error) { return beginFoldedOn(ctx, conn) }}, nil
}
