package migrations

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
)

//go:embed sql/*.sql
var embedded embed.FS

// maxLockWait is how long a migration keeps trying for its locks before it reports them.
const maxLockWait = 10 * time.Minute

type runner struct {
	db     *sql.DB
	schema pgschema.Name
	log    *slog.Logger
	files  fs.FS
}

func newRunner(db *sql.DB, cfg Config, files fs.FS) (*runner, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("migrations: %w", err)
	}
	if db == nil {
		return nil, errors.New("migrations: the database is nil")
	}
	return &runner{db, schema, cmp.Or(cfg.Logger, slog.Default()), files}, nil
}

// CREATE SCHEMA IF NOT EXISTS would need CREATE on the database even when the schema exists.
func createSchemaSQL(s pgschema.Name) string {
	return fmt.Sprintf(`DO $$ BEGIN IF to_regnamespace('%s') IS NULL THEN CREATE SCHEMA %[1]s; END IF; END $$;`, s.Quoted())
}

// up takes one transaction a migration, so that one's locks are not held while the next waits.
func (r *runner) up(ctx context.Context, latest int) error {
	for done := false; !done; {
		var applied int
		err := r.transact(ctx, func(tx *sql.Tx, m *migrate.Migrate, v pgschema.Version) error {
			if done = v.Current >= latest; done {
				pgschema.WarnIfUnfit(ctx, tx, r.log)
				return r.schema.Usable(v)
			}
			if v.Current == 0 {
				if why, err := pgschema.Unfit(ctx, tx); err != nil || why != "" {
					return cmp.Or(err, errors.New(why))
				}
			}
			if _, err := tx.ExecContext(ctx, createSchemaSQL(r.schema)); err != nil {
				return fmt.Errorf("create the schema (or have its owner create it for this role): %w", err)
			}
			applied = v.Current + 1
			if err := m.Steps(1); err != nil {
				return fmt.Errorf("migration %d: %w", applied, err)
			}
			if after, err := r.schema.Version(ctx, tx); err != nil || after.Current != applied {
				return errors.Join(err, fmt.Errorf("migration %d did not record itself", applied))
			}
			return nil
		})
		if err != nil {
			return err
		}
		if !done {
			r.log.Debug("applied a migration", "schema", r.schema.String(), "version", applied)
		}
	}
	return nil
}

// Writers queue behind a waiting lock request, so it waits only briefly. The idle timeout
// frees the locks of a migrator that has frozen.
var settings = pgtx.Settings{Idle: 30 * time.Second, LockWait: 100 * time.Millisecond, Also: `SET LOCAL statement_timeout = 0`}

const lockSQL = `SELECT pg_advisory_xact_lock(hashtextextended('postroom migrations ' || $1::text, 0))`

type step func(*sql.Tx, *migrate.Migrate, pgschema.Version) error

// transact runs do under the migration lock, and again whenever it could not get a lock in time.
func (r *runner) transact(ctx context.Context, do step) error {
	start, told := time.Now(), false
	for pause := (wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}); ; {
		err := r.attempt(ctx, do)
		if err == nil {
			return nil
		}
		if state := sqlstate.Of(err); state != "55P03" && state != "40P01" {
			return fmt.Errorf("migrations: schema %s: %w", r.schema, err)
		}
		if time.Since(start) > 3*time.Second && !told {
			told = true
			r.log.Info("a migration is waiting for other transactions to end; see pg_stat_activity", "schema", r.schema.String())
		}
		if time.Since(start) > maxLockWait || !pause.Sleep(ctx) {
			return fmt.Errorf("migrations: schema %s: another transaction holds a lock (see pg_stat_activity): %w", r.schema, errors.Join(ctx.Err(), err))
		}
	}
}

func (r *runner) attempt(ctx context.Context, do step) error {
	tx, err := r.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := settings.Apply(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, lockSQL, r.schema.String()); err != nil {
		return err
	}
	v, err := r.schema.Version(ctx, tx)
	if err != nil {
		return err
	}
	source, err := iofs.New(r.files, "sql")
	if err != nil {
		return err
	}
	m, err := migrate.NewWithInstance("iofs", source, "postroom", &txDriver{ctx, tx, r.schema, v.Current})
	if err != nil {
		return err
	}
	defer m.Close()
	if err := do(tx, m, v); err != nil {
		return err
	}
	return tx.Commit()
}

// A txDriver lets golang-migrate work inside a transaction that already holds the lock. Its own driver
// takes a session lock, which a pooler breaks, and commits a dirty flag that a crash leaves set.
type txDriver struct {
	ctx     context.Context
	tx      *sql.Tx
	schema  pgschema.Name
	version int
}

func (d *txDriver) Run(migration io.Reader) error {
	body, err := io.ReadAll(migration)
	if err != nil {
		return err
	}
	// On its own, since a message is parsed whole before any of it runs.
	if _, err := d.tx.ExecContext(d.ctx, `SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on`); err != nil {
		return err
	}
	_, err = d.tx.ExecContext(d.ctx, d.schema.SQL(string(body)))
	return err
}

func (d *txDriver) Version() (version int, dirty bool, err error) {
	return cmp.Or(d.version, database.NilVersion), false, nil
}

// SetVersion stores nothing, as each file writes its own row.
func (d *txDriver) SetVersion(version int, _ bool) error {
	d.version = version
	return nil
}

func (*txDriver) Lock() error                          { return nil }
func (*txDriver) Unlock() error                        { return nil }
func (*txDriver) Close() error                         { return nil }
func (*txDriver) Drop() error                          { return errors.ErrUnsupported }
func (*txDriver) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
