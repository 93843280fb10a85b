package testenv

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"os"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/pgxtx"
)

// Pgx returns a pgx pool, which is closed when the test ends. Each of tune may change its settings.
func Pgx(t testing.TB, url string, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	cfg, err := pgxpool.ParseConfig(url)
	Must(t, err)
	cfg.MaxConns = 32
	if os.Getenv("POSTROOM_PGBOUNCER") != "" { // a test's own statements need this there, as an application's do
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	for _, tune := range tune {
		tune(cfg)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	Must(t, err)
	t.Cleanup(func() { go pool.Close() }) // which waits for connections that a test has silenced
	return pool
}

// OnPgx reports whether POSTROOM_DRIVER asks for the suites of the inbox and once to run on pgx.
func OnPgx() bool { return os.Getenv("POSTROOM_DRIVER") == "pgx" }

// Pool returns d for inbox.NewOn and once.NewOn, on the driver that POSTROOM_DRIVER names. On either it
// lends a *sqlx.Tx, so that one test serves both. On pgx that passes its statements to the pgx.Tx that a handler gets.
func (d *Database) Pool() pgtx.DB {
	if !OnPgx() {
		return pgtx.FromSQL(d.DB)
	}
	return d.onPgx()
}

func (d *Database) bridge() pgtx.DB {
	return bridgeDB{pgxtx.From(Pgx(d.t, d.URL, func(cfg *pgxpool.Config) {
		cfg.MaxConns, cfg.ConnConfig.RuntimeParams["client_encoding"] = int32(d.Stats().MaxOpenConnections), "UTF8"
	}))}
}

type bridgeDB struct{ pgtx.DB }

func (d bridgeDB) Driver() pgtx.Driver {
	return pgtx.Driver{Tx: reflect.TypeFor[*sqlx.Tx](), Inline: d.DB.Driver().Inline}
}

func (d bridgeDB) Begin(ctx context.Context) (pgtx.Tx, error) { return bridged(d.DB.Begin(ctx)) }

func (d bridgeDB) BeginFolded(ctx context.Context) (pgtx.Tx, error) {
	return bridged(d.DB.BeginFolded(ctx))
}

func (d bridgeDB) BeginAt(ctx context.Context, level sql.IsolationLevel) (pgtx.Tx, error) {
	return bridged(d.DB.BeginAt(ctx, level))
}

func bridged(tx pgtx.Tx, err error) (pgtx.Tx, error) {
	if err != nil {
		return nil, err
	}
	return bridgeTx{tx}, nil
}

type bridgeTx struct{ pgtx.Tx }

func (t bridgeTx) CommitAndBegin(ctx context.Context, stmt, query string) (*pgtx.Begun, error) {
	begun, err := t.Tx.CommitAndBegin(ctx, stmt, query)
	if begun == nil {
		return nil, err
	}
	return &pgtx.Begun{Answer: begun.Answer, Resume: func(ctx context.Context) (pgtx.Tx, error) { return bridged(begun.Resume(ctx)) }}, nil
}

func (t bridgeTx) Lend(fn func(any) error) error {
	return pgtx.Lend(t.Tx, func(lent pgx.Tx) error {
		db := sqlx.NewDb(sql.OpenDB(bridgeConn{lent, pgxtx.Borrow(lent)}), "postgres")
		defer func() { go db.Close() }() // after a panic inside database/sql it may never return
		tx, err := db.Beginx()
		if err != nil {
			return err
		}
		return fn(tx)
	})
}

// A bridgeConn is a connector, its one connection and that connection's transaction.
type bridgeConn struct {
	lent pgx.Tx
	pgtx.Execer
}

func (c bridgeConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c bridgeConn) Begin() (driver.Tx, error)                    { return c, nil }
func (c bridgeConn) Commit() error                                { return c.lent.Commit(context.Background()) }
func (c bridgeConn) Rollback() error                              { return c.lent.Rollback(context.Background()) }
func (bridgeConn) Driver() driver.Driver                          { return nil }
func (bridgeConn) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (bridgeConn) Close() error                                   { return nil }

func plain(named []driver.NamedValue) (args []any) {
	for _, arg := range named {
		args = append(args, arg.Value)
	}
	return args
}

func (c bridgeConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.Execer.ExecContext(ctx, query, plain(args)...)
}

func (c bridgeConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.lent.Query(ctx, query, append([]any{pgx.QueryExecModeExec}, plain(args)...)...)
	return bridgeRows{rows}, err
}

type bridgeRows struct{ pgx.Rows }

func (r bridgeRows) Columns() (names []string) {
	for _, f := range r.FieldDescriptions() {
		names = append(names, f.Name)
	}
	return names
}

func (r bridgeRows) Close() error {
	r.Rows.Close()
	return r.Err()
}

func (r bridgeRows) Next(dest []driver.Value) error {
	if !r.Rows.Next() {
		if err := r.Err(); err != nil {
			return err
		}
		return io.EOF
	}
	values, err := r.Values()
	for i, v := range values {
		dest[i] = v
	}
	return err
}
