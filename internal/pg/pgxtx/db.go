// Package pgxtx is the interfaces of package pgtx on pgx.
//
// pgx leaves three things to its caller that database/sql does, and this package adds them: a transaction ends with
// its context (tx.go), open rows are closed before the next owner's statement, and a transaction that has ended cannot
// reach its connection (loan.go). Postroom's own statements (statement.go) are never prepared under a name, so
// they work in any query mode, behind any pooler.
package pgxtx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
)

const (
	// silenceTimeout bounds a step whose context has no deadline.
	silenceTimeout = 2 * time.Minute
	// cleanUpTimeout bounds a step that comes after the work, such as a rollback.
	cleanUpTimeout = 2 * time.Second
)

// From adapts a pool.
func From(pool *pgxpool.Pool) pgtx.DB {
	d := &db{pool: pool, mode: pgx.QueryExecModeCacheDescribe, prepares: mayPrepare(pool.Config().ConnConfig)}
	if pool.Config().ConnConfig.DescriptionCacheCapacity == 0 {
		d.mode = pgx.QueryExecModeDescribeExec
	}
	return d
}

type db struct {
	pool *pgxpool.Pool
	mode pgx.QueryExecMode
	// prepares is whether a [lateReset] may be used.
	prepares bool
	// pooled is set once a pooler has mixed up the statements that pgx keeps prepared.
	pooled atomic.Bool
}

func (d *db) Driver() pgtx.Driver { return pgtx.Driver{Tx: reflect.TypeFor[pgx.Tx](), Inline: true} }

func (d *db) Stats() sql.DBStats {
	s := d.pool.Stat()
	return sql.DBStats{MaxOpenConnections: int(s.MaxConns()), InUse: int(s.AcquiredConns())}
}

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, silenceTimeout)
}

// acquire returns a transaction whose BEGIN is still to be sent.
func (d *db) acquire(ctx context.Context, level sql.IsolationLevel) (*tx, error) {
	begin, ok := beginSQL[level]
	if !ok {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %v", level)
	}
	step, cancel := bounded(ctx)
	defer cancel()
	held, err := d.pool.Acquire(step)
	if err != nil {
		return nil, err
	}
	// Unlike lib/pq, pgx leaves this to the server. Under another encoding, an id would be stored as other characters.
	if has := held.Conn().PgConn().ParameterStatus("client_encoding"); has != "UTF8" && has != "SQL_ASCII" {
		held.Release()
		return nil, fmt.Errorf("the pool's client_encoding is %s; add client_encoding=UTF8 to its URL", has)
	}
	return newTx(ctx, d, held, begin), nil
}

var beginSQL = map[sql.IsolationLevel]string{
	sql.LevelReadUncommitted: "BEGIN ISOLATION LEVEL READ UNCOMMITTED READ WRITE;",
	sql.LevelReadCommitted:   "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;",
	sql.LevelRepeatableRead:  "BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE;",
	sql.LevelSerializable:    "BEGIN ISOLATION LEVEL SERIALIZABLE READ WRITE;",
}

func (d *db) Begin(ctx context.Context) (pgtx.Tx, error) {
	return d.BeginAt(ctx, sql.LevelReadCommitted)
}

// BeginAt passes over connections that died while they were idle.
func (d *db) BeginAt(ctx context.Context, level sql.IsolationLevel) (pgtx.Tx, error) {
	for tries := int32(1); ; tries++ {
		t, err := d.acquire(ctx, level)
		if err != nil {
			return nil, err
		}
		if err = t.run(ctx, t.sendBegin); err == nil {
			return t, nil
		}
		_ = t.Rollback()
		if !errors.Is(err, driver.ErrBadConn) || tries > d.pool.Stat().MaxConns() {
			return nil, err
		}
	}
}

func (d *db) BeginFolded(ctx context.Context) (pgtx.Tx, error) {
	t, err := d.acquire(ctx, sql.LevelReadCommitted)
	if err != nil {
		return nil, err
	}
	t.folded = true
	return t, nil
}

func (d *db) DropReadOnly(ctx context.Context, err error) {
	if !pgtx.MayBeReadOnly(err) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	for _, held := range d.pool.AcquireAllIdle(ctx) {
		var readOnly string
		if held.QueryRow(ctx, "SHOW transaction_read_only", pgx.QueryExecModeExec).Scan(&readOnly) == nil && readOnly == "on" {
			_ = held.Conn().Close(ctx)
		}
		held.Release()
	}
}

// outdated reports whether err comes from what pgx remembers of a statement, and not from the statement.
// If so, it sees to it that another connection will not meet the same.
func (d *db) outdated(err error) bool {
	switch sqlstate.Of(err) {
	case "26000", "42P05": // there is no such prepared statement, or there already is one
		if e, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.Contains(e.Message, "stmtcache_") {
			return false
		}
		d.pooled.Store(true)
		return true
	case "0A000":
		if e, ok := errors.AsType[*pgconn.PgError](err); !ok || e.Routine != "RevalidateCachedQuery" {
			return false
		}
	case "22P03", "08P01": // values were sent in the form of a column's earlier type
	default:
		return false
	}
	d.pool.Reset() // a table has changed
	return true
}
