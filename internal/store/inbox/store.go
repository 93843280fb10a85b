// Package inboxstore is the inbox's SQL and its locking protocol. A [Replica] is for a running consumer, and owns
// its transactions. The methods of [Store] are for operators, and take a READ COMMITTED transaction.
//
// Locks are taken in this order, so that nobody waits in a circle:
//
//	a new message    its claim, and nothing else
//	parking          keys, sorted; then claims
//	a retry          its parked row, while the handler runs; then its key; then its claim
//	an operator      keys, sorted; then parked rows, passing over any that a retry has; then claims
//
// docs/architecture-inbox.md says why that keeps each key in order.
//
// A retry does not hold the key while its handler runs, so later messages park without waiting. Parking takes claims in
// order of arrival, and can deadlock with an overlapping owner's batch; the loser runs again at no cost.
//
// In SQL, a key's id is the column lane.
package inboxstore

import (
	"context"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Store is the inbox's tables in one schema.
type Store struct {
	schema   pgschema.Name
	encoding pgschema.Encoding
}

// New returns the Store in schema.
func New(schema pgschema.Name) *Store { return &Store{schema: schema} }

func (s *Store) sql(stmt string) string { return s.schema.SQL(stmt) }

// exec returns the number of rows affected.
func (s *Store) exec(ctx context.Context, tx pgtx.Execer, stmt string, args ...any) (int64, error) {
	res, err := tx.ExecContext(ctx, s.sql(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

func get[T any](ctx context.Context, s *Store, tx *sqlx.Tx, stmt string, args ...any) (v T, err error) {
	err = tx.GetContext(ctx, &v, s.sql(stmt), args...)
	return v, err
}

func list[T any](ctx context.Context, s *Store, tx pgtx.Querier, stmt string, args ...any) ([]T, error) {
	return pgtx.Collect(ctx, tx, column[T], s.sql(stmt), args...)
}

// Forever is the retention that never ends.
const Forever time.Duration = 1<<63 - 1

// interval returns d as the text of an interval, which is empty for Forever.
func interval(d time.Duration) string {
	if d == Forever {
		return ""
	}
	return strconv.FormatInt(d.Microseconds(), 10) + " microseconds"
}

// micros returns t for postroom.inbox_time, or nil if t is zero or not a sane time.
func micros(t time.Time) *int64 {
	if t.Unix() <= 0 || t.UTC().Year() > 9998 {
		return nil
	}
	n := t.UnixMicro()
	return &n
}

// nullable is for drivers that take a nil slice for an empty one.
func nullable(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}
