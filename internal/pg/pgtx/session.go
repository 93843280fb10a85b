package pgtx

import (
	"context"
	"errors"

	"github.com/postroom/postroom/internal/pg/sqlstate"
)

// A Session is a connection's role and the settings on which Postroom's statements depend, as they were
// before users' code got the transaction. It is the value of [SessionExpr].
type Session string

// The user comes before the role, which it resets, and both before what only they may be allowed to set.
const sessionNames = `'{session_authorization,role,search_path,statement_timeout,lock_timeout,transaction_timeout,` +
	`idle_session_timeout,synchronous_commit,client_encoding,DateStyle,IntervalStyle,TimeZone,bytea_output,` +
	`extra_float_digits,standard_conforming_strings,array_nulls,transform_null_equals,row_security,` +
	`default_transaction_read_only,default_transaction_isolation,session_replication_role}'::pg_catalog.text[]`

// SessionExpr is the SQL expression that reads the [Session].
const SessionExpr = `ARRAY(SELECT pg_catalog.current_setting(pg_catalog.unnest(` + sessionNames + `), true))::pg_catalog.text`

// Save reads the Session. It must come before [Settings.Apply], whose values would be taken for the connection's.
func Save(ctx context.Context, tx Querier) (s Session, err error) {
	err = tx.QueryRow(ctx, `SELECT `+SessionExpr).Scan(&s)
	return s, err
}

// ErrReadOnly is the fault of the code that had the transaction, and comes again each time that it runs.
var ErrReadOnly = errors.New("the transaction was made read-only, so its outcome cannot be recorded in it; remove SET TRANSACTION READ ONLY")

// Unless it is named, the temporary schema is searched first, and a table there hides a type of its name.
const tempLastSQL = `SELECT pg_catalog.set_config('search_path',
	pg_catalog.concat_ws(',', NULLIF(pg_catalog.current_setting('search_path'), ''), 'pg_temp'), true);`

// execWritable runs stmts, and checks that tx can still write.
func execWritable(ctx context.Context, tx Execer, stmts string) error {
	_, err := tx.ExecContext(ctx, stmts+";"+writableSQL)
	return nameReadOnly(err)
}

const writableSQL = "SET TRANSACTION READ WRITE"

func nameReadOnly(err error) error {
	if sqlstate.Of(err) == "25001" {
		return ErrReadOnly
	}
	return err
}
