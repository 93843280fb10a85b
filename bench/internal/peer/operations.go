package peer

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/run/wait"
)

// JobTable returns the statements that create the table of [CallJobs].
func JobTable(table string) string {
	return `CREATE TABLE ` + table + ` (key text PRIMARY KEY, state text NOT NULL DEFAULT 'received', attempts integer NOT NULL DEFAULT 0,
		input bytea NOT NULL, result bytea, due_at timestamptz DEFAULT clock_timestamp());
		CREATE INDEX ON ` + table + ` (due_at) WHERE due_at IS NOT NULL`
}

// CallJobs is a hand-written worker for outside calls: it claims a job in one statement, makes the call,
// and records the result in another. It keeps no history.
func CallJobs[In, Out any](ctx context.Context, pool *pgxpool.Pool, table string, call func(In) Out) error {
	claim := `UPDATE ` + table + ` SET state = 'processing', attempts = attempts + 1, due_at = now() + interval '30 seconds'
		WHERE key = (SELECT key FROM ` + table + ` WHERE due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
		RETURNING key, attempts, input`
	record := `UPDATE ` + table + ` SET state = 'succeeded', result = $3, due_at = NULL WHERE key = $1 AND attempts = $2`
	one := func(ctx context.Context) error {
		var (
			key     string
			attempt int
			input   []byte
			in      In
		)
		if err := pool.QueryRow(ctx, claim).Scan(&key, &attempt, &input); err != nil {
			return err
		}
		if err := json.Unmarshal(input, &in); err != nil {
			return err
		}
		result, err := json.Marshal(call(in))
		if err == nil {
			_, err = pool.Exec(ctx, record, key, attempt, result)
		}
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			for ctx.Err() == nil {
				if err := one(context.WithoutCancel(ctx)); errors.Is(err, pgx.ErrNoRows) {
					wait.Sleep(ctx, poll)
				} else if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
