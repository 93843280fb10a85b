// Package catalog reads what PostgreSQL says of itself: its settings, its sessions and its roles' privileges.
package catalog

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/session"
)

// A Server is the settings that bear on Postroom's guarantees, and the role that is connected.
type Server struct {
	Version                             int
	Replica, Fsync, Durable, Autovacuum bool
	Role                                string
}

// reset_val is what sessions start with, whatever this transaction has set.
const serverSQL = `
SELECT current_setting('server_version_num')::integer AS version, pg_is_in_recovery() AS replica, current_setting('fsync')::boolean AS fsync,
    (SELECT reset_val <> 'off' FROM pg_settings WHERE name = 'synchronous_commit') AS durable,
    current_setting('autovacuum')::boolean AS autovacuum, current_user::text AS role`

// ReadServer describes the server.
func ReadServer(tx *session.Tx) (Server, error) { return session.One[Server](tx, serverSQL) }

const installedSQL = `
SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = 'migration')`

// Installed reports whether the schema has ever been migrated.
func Installed(tx *session.Tx) (bool, error) {
	return session.One[bool](tx, installedSQL, tx.Schema.String())
}

// SharesBackends reports whether a connection's server process changes or serves another connection.
// A pooler hands out the process that was last used, so the second connection takes the first one's.
func SharesBackends(ctx context.Context, db *sqlx.DB) (shared bool, err error) {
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

// A VacuumBlocker is a transaction or a replication slot that holds back vacuum.
type VacuumBlocker struct {
	// What names it, and Fix says how to end it.
	What, Fix string
	// Seconds is its age, if that is known, and Behind counts the transactions since it began.
	Seconds *float64
	Behind  int64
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

// VacuumBlockers returns the ten oldest of those that have at least this age.
func VacuumBlockers(tx *session.Tx, age time.Duration) ([]VacuumBlocker, error) {
	return session.All[VacuumBlocker](tx, vacuumSQL, age.Seconds())
}
