package oncestore

import (
	"context"
	"errors"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

const lockIfDueSQL = selectRow + `WHERE name = $1 AND key = $2 AND next_at <= now() FOR NO KEY UPDATE`

// TakeIfDue is [DB.TakeDue] for one key. It is for package flowtest.
func (d *DB) TakeIfDue(ctx context.Context, name, key, incarnation string, take func(*Row) (save bool)) error {
	return d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) error {
		r, err := d.lock(ctx, tx, lockIfDueSQL, name, key)
		if errors.Is(err, ErrNoRecord) {
			return nil
		}
		if err != nil {
			return err
		}
		return d.take(ctx, tx, r, incarnation, take)
	})
}
