package oncestore

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// Tx is the transaction of an operator's action: a *sql.Tx or a *sqlx.Tx.
type Tx interface {
	pgtx.SQLTx
	Rollback() error // never called; it keeps pools out
}

// Lock reads a row and locks it until tx ends.
func (s *Store) Lock(ctx context.Context, tx Tx, name, key string) (*Row, error) {
	return s.lock(ctx, pgtx.FromSQLTx(tx), lockSQL, name, key)
}

// Save writes a row that tx has locked, and its new events.
func (s *Store) Save(ctx context.Context, tx Tx, r *Row) error {
	return s.save(ctx, pgtx.FromSQLTx(tx), r)
}
