package migrations

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// unfinished lists where work that is not done is kept.
var unfinished = []struct{ table, where, what string }{
	{"outbox", "true", "unpublished messages"},
	{"scheduled", "true", "scheduled messages"},
	{"held", "true", "held messages"},
	{"parked", "closed_at IS NULL", "parked messages"},
	{"operation", "state NOT IN ('succeeded', 'permanent_failed')", "unresolved operations"},
}

// refuseUnfinished locks each table before it counts, so that no row arrives between the count and the drop.
func (r *runner) refuseUnfinished(ctx context.Context, tx *sql.Tx) error {
	var found []string
	for _, u := range unfinished {
		table := r.schema.Quoted() + "." + u.table
		var exists bool
		if err := tx.QueryRowContext(ctx, `SELECT to_regclass($1) IS NOT NULL`, table).Scan(&exists); err != nil {
			return err
		}
		if !exists {
			continue
		}
		if _, err := tx.ExecContext(ctx, "LOCK TABLE "+table); err != nil {
			return err
		}
		var n int
		if err := tx.QueryRowContext(ctx, "SELECT count(*) FROM (SELECT FROM "+table+" WHERE "+u.where+" LIMIT 1000) AS t").Scan(&n); err != nil {
			return err
		}
		if n == 1000 {
			found = append(found, u.what+": 1000 or more")
		} else if n > 0 {
			found = append(found, fmt.Sprintf("%s: %d", u.what, n))
		}
	}
	if len(found) > 0 {
		return fmt.Errorf("%w (%s); let it finish, or force the removal and lose it", ErrUnfinished, strings.Join(found, ", "))
	}
	return nil
}
