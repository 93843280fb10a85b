package pgtx

import "context"

// A Reset puts a transaction back as it was, between two pieces of users' code that share it.
type Reset struct{ stmts string }

// RESET ALL is the only way to clear custom settings such as app.tenant, which the server does not list. So this reads
// what else it would clear, and which constraints SET CONSTRAINTS ALL DEFERRED would defer against their definition.
const prepareResetSQL = `SELECT pg_catalog.current_setting('session_authorization'), pg_catalog.current_setting('role'),
	coalesce(pg_catalog.array_agg(name), '{}'), coalesce(pg_catalog.array_agg(pg_catalog.current_setting(name)), '{}'),
	(SELECT coalesce(pg_catalog.string_agg(DISTINCT pg_catalog.format('%s.%I', connamespace::pg_catalog.regnamespace, conname), ','), '')
	 FROM pg_catalog.pg_constraint WHERE condeferrable AND NOT condeferred
	   AND pg_catalog.has_schema_privilege(connamespace, 'USAGE') AND NOT pg_catalog.pg_is_other_temp_schema(connamespace))
FROM pg_catalog.pg_settings
WHERE source = 'session' AND name NOT LIKE 'transaction%' AND name <> 'idle_in_transaction_session_timeout'`

// NewReset must come before users' code gets tx, and before any SET LOCAL but that of the idle timeout.
// Each reset ends by applying then.
func NewReset(ctx context.Context, tx Querier, then Settings) (Reset, error) {
	var (
		user, role, immediate string
		set                   Snapshot
	)
	if err := tx.QueryRow(ctx, prepareResetSQL).Scan(&user, &role, &set.names, &set.values, &immediate); err != nil {
		return Reset{}, err
	}
	stmts := `RESET statement_timeout;SET CONSTRAINTS ALL IMMEDIATE;SET CONSTRAINTS ALL DEFERRED;` +
		`SET SESSION AUTHORIZATION ` + literal(user) + `;SET role = ` + literal(role) + `;` + set.resetAllSQL()
	if immediate != "" {
		stmts += `SET CONSTRAINTS ` + immediate + ` IMMEDIATE;`
	}
	return Reset{stmts + then.sql()}, nil
}

// Apply takes one round trip, and fails as [Session.Restore] does.
func (r Reset) Apply(ctx context.Context, tx Execer) error { return execWritable(ctx, tx, r.stmts) }
