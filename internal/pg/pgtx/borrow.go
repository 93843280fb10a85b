package pgtx

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
)

// The role is left alone if it may write the table. Otherwise the connection's own takes over, which any
// statement in the transaction could ask for. What was set is kept in a custom setting, as an Execer cannot read.
const (
	borrowSQL = `
SELECT pg_catalog.set_config(%[1]s, ARRAY(SELECT pg_catalog.current_setting(pg_catalog.unnest(` + borrowedNames + `)))::pg_catalog.text, true),
    pg_catalog.set_config('client_encoding', 'UTF8', true), pg_catalog.set_config('DateStyle', 'ISO', true),
    CASE WHEN NOT allowed THEN pg_catalog.set_config('session_authorization', NULL, true) END,
    CASE WHEN NOT allowed THEN pg_catalog.set_config('role', NULL, true) END
FROM (SELECT CASE WHEN pg_catalog.has_schema_privilege(%[2]s, 'USAGE')
    THEN pg_catalog.has_any_column_privilege(%[3]s, 'INSERT') ELSE false END AS allowed) a
WHERE NOT allowed OR pg_catalog.current_setting('client_encoding') <> 'UTF8' OR pg_catalog.current_setting('DateStyle') NOT LIKE 'ISO%%'`
	giveBackSQL = `
SELECT pg_catalog.set_config(n, v, true)
FROM (SELECT pg_catalog.unnest(` + borrowedNames + `) n, pg_catalog.unnest(pg_catalog.current_setting(%s)::pg_catalog.text[]) v) saved
WHERE pg_catalog.current_setting(n) <> v`
	borrowedNames = `'{session_authorization,role,client_encoding,DateStyle}'::pg_catalog.text[]`
)

type borrowDepthKey struct{}

// Borrow runs fn, whose statements write one of Postroom's tables, in a transaction that users' code has and goes on with.
// For that time it sets aside a role, an encoding or a date style under which they would fail.
func Borrow(ctx context.Context, tx Execer, schema pgschema.Name, table string, fn func(context.Context) error) error {
	depth, _ := ctx.Value(borrowDepthKey{}).(int) // fn may run users' code that borrows again
	saved := Literal(fmt.Sprintf("postroom_borrowed.depth%d", depth))
	res, err := tx.ExecContext(ctx, fmt.Sprintf(borrowSQL, saved, Literal(schema.String()), Literal(schema.Quoted()+"."+table)))
	if err != nil {
		return err
	}
	changed, err := res.RowsAffected()
	if err != nil {
		return err
	}
	err = fn(context.WithValue(ctx, borrowDepthKey{}, depth+1))
	if changed == 0 {
		return err
	}
	// Even after ctx has ended, users' code must not go on under the connection's role.
	back, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	_, backErr := tx.ExecContext(back, fmt.Sprintf(giveBackSQL, saved))
	return cmp.Or(err, backErr)
}

// RestoreLocal is [Cursors.Restore] for a transaction that is someone else's, whose settings in s may be local ones.
// They come back for the rest of the transaction. One that had its default gets that for the session too,
// in case it was changed without LOCAL. then is as for [Reset].
func (s Session) RestoreLocal(ctx context.Context, tx Execer, then string) error {
	// A tight statement_timeout is lifted first, and remembered so that it still counts as changed.
	_, err := tx.ExecContext(ctx, `SELECT pg_catalog.set_config('postroom_borrowed.timeout', pg_catalog.current_setting('statement_timeout'), true),
    pg_catalog.set_config('statement_timeout', '0', true);
SELECT CASE WHEN pg_catalog.set_config(n, NULL, true) = v THEN pg_catalog.set_config(n, NULL, false) ELSE pg_catalog.set_config(n, v, true) END
FROM (SELECT pg_catalog.unnest(`+sessionNames+`) n, pg_catalog.unnest(`+Literal(string(s))+`::pg_catalog.text[]) v) saved
WHERE pg_catalog.current_setting(n, true) <> v OR n = 'statement_timeout' AND pg_catalog.current_setting('postroom_borrowed.timeout') <> v`+then)
	return err
}
