package session

import (
	"context"
	"database/sql"
	"regexp"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/jmoiron/sqlx/reflectx"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// A Tx is one transaction, with the context that it began under.
type Tx struct {
	Ctx    context.Context
	SQL    *sqlx.Tx
	Schema pgschema.Name
	// Now is the database's clock at the start.
	Now time.Time

	mapped sqlx.Tx // SQL, with bySnakeCase
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// bySnakeCase fills the field TraceID from the column trace_id.
var bySnakeCase = reflectx.NewMapperFunc("db", func(field string) string {
	return strings.ToLower(wordStart.ReplaceAllString(field, "${1}_$2"))
})

// All returns the rows of a statement.
func All[T any](tx *Tx, stmt string, args ...any) (rows []T, err error) {
	err = tx.mapped.SelectContext(tx.Ctx, &rows, tx.Schema.SQL(stmt), args...)
	return rows, err
}

// One returns the first row of a statement, or [sql.ErrNoRows].
func One[T any](tx *Tx, stmt string, args ...any) (row T, err error) {
	err = tx.mapped.GetContext(tx.Ctx, &row, tx.Schema.SQL(stmt), args...)
	return row, err
}

// Optional returns the first row of a statement, or nil.
func Optional[T any](tx *Tx, stmt string, args ...any) (*T, error) {
	rows, err := All[T](tx, stmt, args...)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return &rows[0], nil
}

// Exec runs a statement.
func Exec(tx *Tx, stmt string, args ...any) error {
	_, err := tx.SQL.ExecContext(tx.Ctx, tx.Schema.SQL(stmt), args...)
	return err
}

// StopEarly has the rest of tx use only scans that a LIMIT ends. A bitmap scan first reads all that matches.
func StopEarly(tx *Tx) error { return Exec(tx, `SET LOCAL enable_bitmapscan = off`) }

// NullTime passes the zero time as NULL.
func NullTime(t time.Time) sql.NullTime { return sql.NullTime{Time: t.UTC(), Valid: !t.IsZero()} }
