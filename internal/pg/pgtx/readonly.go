package pgtx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/postroom/postroom/internal/pg/sqlstate"
)

const dropTimeout = 2 * time.Second

// A pool is *sql.DB or *sqlx.DB.
type pool interface {
	Conn(context.Context) (*sql.Conn, error)
	Stats() sql.DBStats
}

// MayBeReadOnly reports whether err may have come from a read-only connection.
func MayBeReadOnly(err error) bool {
	state := sqlstate.Of(err)
	return state == "25006" || state == "0A000" // a replica's answer to BEGIN READ WRITE
}

// DropReadOnly closes db's idle read-only connections, if err may have come from one. Such a connection
// can outlast the cause, and only a pool from package pgio replaces it by itself.
// Call it after the transaction has ended.
func DropReadOnly(ctx context.Context, db Beginner, err error) {
	p, isPool := db.(pool)
	if !isPool || !MayBeReadOnly(err) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	for range p.Stats().Idle {
		conn, err := p.Conn(ctx)
		if err != nil {
			return
		}
		defer conn.Close() // only at the end, or the pool would hand out the same one again
		var readOnly string
		if conn.QueryRowContext(ctx, "SHOW transaction_read_only").Scan(&readOnly) == nil && readOnly == "on" {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // which makes the pool close it
		}
	}
}
