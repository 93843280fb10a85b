package oncestore

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// Only a finished row with nothing left to do has an expiry. The mark moves in the statement that deletes.
const purgeSQL = `
WITH expired AS (
    SELECT name, key FROM postroom.operation o
    WHERE expires_at < now() AND NOT EXISTS (
        SELECT FROM postroom.operation_conflict c WHERE c.name = o.name AND c.key = o.key AND c.decision IS NULL)
    ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
), gone AS (
    DELETE FROM postroom.operation o USING expired d WHERE o.name = d.name AND o.key = d.key
    RETURNING o.name, coalesce(o.task_created_at, o.created_at) AS created
), mark AS (
    INSERT INTO postroom.operation_purged AS p (name, through)
    SELECT name, max(created) FROM gone GROUP BY name ORDER BY name
    ON CONFLICT (name) DO UPDATE SET through = greatest(p.through, excluded.through))
SELECT FROM gone`

// Purge deletes up to limit expired operations, of any name, with their history, and checks as many batches.
// It reports whether there may be more to do.
func (d *DB) Purge(ctx context.Context, limit int) (more bool, err error) {
	err = d.transact(ctx, func(ctx context.Context, tx pgtx.Tx) error {
		operations, err := d.count(ctx, tx, purgeSQL, limit)
		if err != nil {
			return err
		}
		batches, err := d.count(ctx, tx, purgeBatchesSQL, limit)
		more = max(operations, batches) == int64(limit)
		return err
	})
	return more, err
}
