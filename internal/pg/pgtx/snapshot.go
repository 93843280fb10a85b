package pgtx

import "context"

// A Snapshot is a connection's role, and everything that has been set on it since it was opened. Unlike a [Session] it
// can undo any setting, but reading it costs a scan of pg_settings.
//
// The server does not list custom settings such as app.tenant. Restoring puts those back to the value that
// the connection string, the role or the database gives them.
type Snapshot struct{ names, values string }

// The user and the role come last, as the connection's first user may be needed to set the others.
const snapshotSQL = `
SELECT names::pg_catalog.text, ARRAY(
    SELECT CASE WHEN n = 'idle_in_transaction_session_timeout' AND $1 <> '' THEN $1 ELSE pg_catalog.current_setting(n) END
    FROM pg_catalog.unnest(names) n)::pg_catalog.text
FROM (SELECT coalesce(pg_catalog.array_agg(name), '{}') || '{session_authorization,role}'::pg_catalog.text[] AS names
    FROM pg_catalog.pg_settings
    WHERE source = 'session' AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')) s`

// TakeSnapshot must come before any SET LOCAL, whose value would be taken for the connection's. The one exception is
// the idle timeout, if the caller gives its earlier value as idle.
func TakeSnapshot(ctx context.Context, tx Querier, idle string) (s Snapshot, err error) {
	err = tx.QueryRow(ctx, snapshotSQL, idle).Scan(&s.names, &s.values)
	return s, err
}

// Restore is [Cursors.Restore] for every setting.
func (s Snapshot) Restore(ctx context.Context, tx Execer, then Settings) error {
	return execWritable(ctx, tx, s.restoreSQL()+tempLastSQL+then.SQL())
}

// RestoreLast is the part of [Snapshot.Restore] that a transaction needs if only COMMIT follows.
func (s Snapshot) RestoreLast(ctx context.Context, tx Execer, then Settings) error {
	_, err := tx.ExecContext(ctx, s.restoreSQL()+then.SQL())
	return err
}

// A demand for a safer commit is kept for this transaction. Only a variable can carry it across RESET ALL.
func (s Snapshot) restoreSQL() string {
	return `RESET statement_timeout;SET CONSTRAINTS ALL IMMEDIATE;SET SESSION AUTHORIZATION DEFAULT;SET ROLE NONE;DO ` + Literal(
		`DECLARE asked pg_catalog.text := pg_catalog.current_setting('synchronous_commit');
BEGIN
    RESET ALL;
    PERFORM pg_catalog.set_config(n, v, false)
    FROM (SELECT pg_catalog.unnest(`+Literal(s.names)+`::pg_catalog.text[]) n, pg_catalog.unnest(`+Literal(s.values)+`::pg_catalog.text[]) v) saved
    WHERE pg_catalog.current_setting(n) <> v;
    IF asked IN ('on', 'remote_apply') AND pg_catalog.current_setting('synchronous_commit') NOT IN (asked, 'remote_apply') THEN
        PERFORM pg_catalog.set_config('synchronous_commit', asked, true);
    END IF;
END`) + `;`
}
