package relaystore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
)

// A Result is the one text that a statement gave, or its error.
type Result struct {
	Text string
	Err  error
}

// MaxEach is the most statements for [TryEach]. Each that writes is a subtransaction, and beyond 64 of those
// the whole server's snapshots get slower.
const MaxEach = 60

// The statements come by a setting, so that pg_stat_statements sees one text. The commit is durable, as a pulse must be.
// The planner's settings are for the functions that the statements call, which would pay for their own on every call.
const eachSQL = readCommitted + `SET LOCAL statement_timeout = %d; SET LOCAL lock_timeout = 2;
SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan;
SELECT left(set_config('postroom_relay.statements', %s, true), 0)
	|| CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) ELSE '' END;
DO $$
DECLARE
	statements text[] := current_setting('postroom_relay.statements');
	results    text[] := '{}';
	result     text;
BEGIN
	FOR i IN 1 .. cardinality(statements) LOOP
		BEGIN
			EXECUTE statements[i] INTO result;
			results[i] := '00000' || coalesce(result, '');
		EXCEPTION WHEN query_canceled THEN
			results[i] := SQLSTATE || SQLERRM;
			EXIT;
		WHEN OTHERS THEN
			results[i] := SQLSTATE || SQLERRM;
		END;
	END LOOP;
	PERFORM set_config('postroom_relay.results', array_to_json(results)::text, true);
END $$;
SELECT current_setting('postroom_relay.results')`

// TryEach runs statements, which may be for many schemas, in one round trip and one transaction. One that fails, or
// meets a lock, is undone alone. The one that is running after timeout fails too, and those after it have no result.
// An error is the whole database's.
func TryEach(ctx context.Context, db Conn, statements []string, timeout time.Duration) ([]Result, error) {
	rows, err := db.QueryContext(ctx, fmt.Sprintf(eachSQL, timeout.Milliseconds(), pq.QuoteLiteral(pgtx.Array(statements))))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var last []byte
	for more := true; more && err == nil; more = rows.NextResultSet() {
		for err == nil && rows.Next() {
			err = rows.Scan(&last)
		}
	}
	// A cancelled wait for a standby ends as if it had succeeded.
	if err := cmp.Or(err, rows.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	var texts []string
	if err := json.Unmarshal(last, &texts); err != nil {
		return nil, err
	}
	results := make([]Result, len(texts))
	for i, text := range texts {
		if state, rest := text[:5], text[5:]; state == "00000" {
			results[i].Text = rest
		} else if results[i].Err = (statementError{state, rest}); state == "25006" { // the database is read-only
			return nil, results[i].Err
		}
	}
	return results, nil
}

type statementError struct{ state, message string }

func (e statementError) Error() string    { return fmt.Sprintf("%s (%s)", e.message, e.state) }
func (e statementError) SQLState() string { return e.state }

// Locked reports whether err is that of a call which gave up waiting for a lock, and so changed nothing.
func Locked(err error) bool { return sqlstate.Of(err) == "55P03" }

// Overran reports whether err is that of a statement which the server cut off.
func Overran(err error) bool { return sqlstate.Of(err) == "57014" }

// Crowded reports whether err says that the server takes no more connections.
func Crowded(err error) bool { return sqlstate.Of(err) == "53300" }

func decode[T any](r Result) (v T, err error) {
	if r.Err != nil {
		return v, r.Err
	}
	err = json.Unmarshal([]byte(r.Text), &v)
	return v, err
}
