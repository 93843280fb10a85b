package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

// reset_val is what sessions start with, whatever this transaction has set.
const serverSQL = `
SELECT current_setting('server_version_num')::integer AS version, pg_is_in_recovery() AS replica, current_setting('fsync')::boolean AS fsync,
    (SELECT reset_val <> 'off' FROM pg_settings WHERE name = 'synchronous_commit') AS durable,
    current_setting('autovacuum')::boolean AS autovacuum, current_user::text AS role`

func (d *doctor) checkServer(s *session) error {
	var server struct {
		Version                             int
		Replica, Fsync, Durable, Autovacuum bool
		Role                                string
	}
	if err := s.get(&server, serverSQL); err != nil {
		return err
	}
	if d.Role == "" {
		d.Role = server.Role
	}
	from := len(d.findings)
	if server.Version < 140000 {
		d.add("database", Fault, "", "Upgrade to PostgreSQL 14 or later.", "PostgreSQL %d is too old.", server.Version/10000)
	}
	if server.Replica {
		d.add("database", Warning, "", "Give the primary's address, or all hosts apart by commas.", "This is a read-only replica: it can answer questions, and do nothing else.")
	}
	if why, err := pgschema.Unfit(s.ctx, s.tx); err != nil {
		return err
	} else if why != "" {
		d.add("database", Fault, "", why, "The database's settings do not suit Postroom.")
	}
	if !server.Fsync {
		d.add("durability", Warning, "", "Set fsync = on.", "fsync is off, so a crash of the machine can lose or corrupt what has committed.")
	}
	if !server.Durable {
		d.add("durability", Warning, "", "Set synchronous_commit = on.", "Commits are asynchronous, so a crash can undo a change whose message has been published.")
	}
	if !server.Autovacuum {
		d.add("vacuum", Warning, "", "Set autovacuum = on.", "Autovacuum is off, so the outbox and the inbox only ever grow.")
	}
	d.passed(from, "database", "PostgreSQL %d is a primary with durable commits.", server.Version/10000)
	return nil
}

func (d *doctor) checkPooler() {
	if d.db.Stats().MaxOpenConnections == 1 {
		d.add("pooler", Skipped, "", "Allow the pool two connections.", "Finding a pooler takes two connections.")
		return
	}
	ctx, cancel := context.WithTimeout(d.ctx, 10*time.Second)
	defer cancel()
	switch pooled, err := sharesBackends(ctx, d.db); {
	case err != nil:
		d.failed("pooler", err)
	case pooled:
		d.add("pooler", Warning, "", "For the lowest latency, give the relay a direct address or a session pool.",
			"This address is a transaction pooler. Every guarantee holds, but a relay behind it polls instead of being woken.")
	default:
		d.add("pooler", OK, "", "", "There is no transaction pooler at this address.")
	}
}

// sharesBackends reports whether a connection's server process changes or serves another connection.
// A pooler hands out the process that was last used, so the second connection takes the first one's.
func sharesBackends(ctx context.Context, db *sqlx.DB) (shared bool, err error) {
	first, err := db.Connx(ctx)
	if err != nil {
		return false, err
	}
	defer first.Close()
	const pidSQL = `SELECT pg_backend_pid()`
	for try := 0; try < 3 && !shared && err == nil; try++ {
		var before, other, after int
		if err := first.GetContext(ctx, &before, pidSQL); err != nil {
			return false, err
		}
		err = pgtx.Run(ctx, db, func(tx *sqlx.Tx) error {
			if err := tx.GetContext(ctx, &other, pidSQL); err != nil || other == before {
				return err
			}
			return first.GetContext(ctx, &after, pidSQL)
		})
		shared = after != before
	}
	return shared, err
}

// A role sees when another's transaction began only with pg_read_all_stats, so the count of
// transactions since then stands in. The query's text may hold users' data, and is left out.
const vacuumSQL = `
SELECT * FROM (
    SELECT format('A transaction of role %s (process %s, application "%s")', usename, pid, application_name) AS what,
        extract(epoch FROM now() - xact_start)::float8 AS seconds, greatest(age(backend_xid), age(backend_xmin)) AS behind,
        format('End it, and set idle_in_transaction_session_timeout:' || chr(10) || 'SELECT pg_terminate_backend(%s);', pid) AS fix
    FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND usename IS NOT NULL
        AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND (datname = current_database() OR datname IS NULL))
    UNION ALL
    SELECT format('Prepared transaction %L', gid), extract(epoch FROM now() - prepared), age(transaction),
        format('Have its transaction manager finish it, or else:' || chr(10) || 'ROLLBACK PREPARED %L;', gid)
    FROM pg_prepared_xacts
    UNION ALL
    SELECT format('Replication slot %s', slot_name), NULL, age(xmin),
        format('Let its replica catch up or, if that is gone:' || chr(10) || 'SELECT pg_drop_replication_slot(%L);', slot_name)
    FROM pg_replication_slots WHERE xmin IS NOT NULL) holder
WHERE seconds >= $1 OR seconds IS NULL AND behind > 100000 ORDER BY behind DESC LIMIT 10`

func (d *doctor) checkVacuum(s *session) error {
	holders, err := all[struct {
		What, Fix string
		Seconds   *float64
		Behind    int64
	}](s, vacuumSQL, d.OldTransaction.Seconds())
	if err != nil {
		return err
	}
	from := len(d.findings)
	for _, h := range holders {
		span := plural(h.Behind, "transaction")
		if h.Seconds != nil {
			span = seconds(*h.Seconds).String()
		}
		d.add("vacuum", Warning, "", h.Fix, "%s has held back vacuum for %s. Messages flow, but the tables grow.", h.What, span)
	}
	d.passed(from, "vacuum", "No old transaction holds back vacuum.")
	return nil
}

func (d *doctor) checkSchema(s *session) error {
	const installedSQL = `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = 'migration')`
	if err := s.get(&d.installed, installedSQL, s.schema.String()); err != nil {
		return err
	}
	if !d.installed {
		d.add("schema", Fault, "", "Run `postroom migrate up`, or name the right schema with --schema.", "Schema %s is not installed.", s.schema)
		return nil
	}
	v, err := s.schema.Version(s.ctx, s.tx)
	if err != nil {
		return err
	}
	switch err := s.schema.Usable(v); {
	case errors.Is(err, pgschema.ErrOld):
		d.add("schema", Fault, "", "Run `postroom migrate up`.", "Schema %s is at version %d, and this build needs %d.", s.schema, v.Current, pgschema.Needed)
	case err != nil:
		d.add("schema", Fault, "", "Upgrade Postroom.", "Schema %s is at version %d, too new for this build's %d.", s.schema, v.Current, pgschema.Needed)
	default:
		d.fits = true
		d.add("schema", OK, "", "", "Schema %s is at version %d.", s.schema, v.Current)
	}
	return nil
}

// These ask by oid, which needs no right to the schema.
const (
	entrySQL = `
SELECT has_schema_privilege(r.oid, n.oid, 'USAGE') AND NOT EXISTS (
    SELECT FROM pg_proc p WHERE p.pronamespace = n.oid AND NOT has_function_privilege(r.oid, p.oid, 'EXECUTE'))
FROM pg_roles r, pg_namespace n WHERE r.rolname = $1 AND n.nspname = $2`

	lackingSQL = `
SELECT p.tab AS "table", p.priv AS "right", p.col AS "column"
FROM unnest($3::text[], $4::text[], $5::text[]) p (tab, priv, col)
    JOIN pg_class c ON c.relname = p.tab AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $2)
WHERE NOT CASE p.col WHEN '' THEN has_table_privilege($1::name, c.oid, p.priv) ELSE has_column_privilege($1::name, c.oid, p.col, p.priv) END`
)

func (d *doctor) checkPrivileges(s *session) error {
	entered, err := all[bool](s, entrySQL, d.Role, s.schema.String())
	if err != nil {
		return err
	}
	if len(entered) == 0 {
		d.add("privileges", Fault, d.Role, "Create it, then run `postroom migrate grants`.", "There is no role %s.", d.Role)
		return nil
	}
	needed, lacking := map[string][]grants.Privilege{}, map[string][]grants.Privilege{}
	var able []string
	for _, job := range grants.Jobs {
		if needed[job], err = grants.For(job); err != nil {
			return err
		}
		if lacking[job], err = d.lacking(s, needed[job]); err != nil {
			return err
		}
		if len(lacking[job]) == 0 && entered[0] {
			able = append(able, job)
		}
	}
	jobs := d.Jobs
	if len(jobs) == 0 {
		jobs = likeliestJob(needed, lacking, able)
	}
	from := len(d.findings)
	for _, job := range jobs {
		fix := grants.Statements(s.schema, d.Role, lacking[job])
		if !entered[0] {
			fix = append(grants.Entry(s.schema, d.Role), fix...)
		}
		if len(fix) > 0 {
			d.add("privileges", Fault, d.Role, "As the schema's owner, run:\n"+strings.Join(fix, "\n"), "Role %s lacks privileges for the job %s.", d.Role, job)
		}
	}
	if len(able) == 0 && len(jobs) == 0 {
		d.add("privileges", Fault, d.Role, fmt.Sprintf("Run doctor with --for and any of %s, which prints the GRANTs.", strings.Join(grants.Jobs, ", ")),
			"Role %s has the privileges for no job.", d.Role)
	}
	d.passed(from, "privileges", "Role %s can do these jobs: %s.", d.Role, strings.Join(able, ", "))
	return nil
}

func (d *doctor) lacking(s *session, needed []grants.Privilege) ([]grants.Privilege, error) {
	var tables, rights, columns pq.StringArray
	for _, p := range needed {
		tables, rights, columns = append(tables, p.Table), append(rights, p.Right), append(columns, p.Column)
	}
	lacking, err := all[grants.Privilege](s, lackingSQL, d.Role, s.schema.String(), tables, rights, columns)
	return slices.DeleteFunc(slices.Clone(needed), func(p grants.Privilege) bool { return !slices.Contains(lacking, p) }), err
}

// likeliestJob returns the job, if any, that best explains the rights to write that the role has beyond
// the jobs that it is able to do.
func likeliestJob(needed, lacking map[string][]grants.Privilege, able []string) (best []string) {
	explained := func(p grants.Privilege) bool {
		return p.Right == "SELECT" || slices.ContainsFunc(able, func(job string) bool {
			return slices.Contains(needed[job], p) || slices.Contains(needed[job], grants.Privilege{Table: p.Table, Right: p.Right})
		})
	}
	most := 0
	for _, job := range grants.Jobs {
		n := 0
		for _, p := range needed[job] {
			if !explained(p) && !slices.Contains(lacking[job], p) {
				n++
			}
		}
		if n > most {
			most, best = n, []string{job}
		}
	}
	return best
}
