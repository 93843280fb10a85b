// Package migrations creates and upgrades Postroom's schema, with golang-migrate.
//
// Each migration commits together with its row in the schema's own version table, under a
// transaction-level lock. So any number of processes may migrate at once, one that is killed leaves
// nothing to repair, and a transaction pooler does no harm. A migration that would wait for a lock
// steps back and tries again, so the application's writes never queue behind it for long.
//
// The application's own schema_migrations table is not touched, and its pool is not closed. No
// superuser is needed: the role needs CREATE on the database, or else to own the empty schema.
package migrations

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/golang-migrate/migrate/v4"

	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgschema"
)

// Config says which schema to migrate. The zero value is ready to use.
type Config struct {
	// Schema holds Postroom's tables. Empty means "postroom".
	Schema string
	// Logger hears of each migration, and of waits for locks. Nil means slog.Default().
	Logger *slog.Logger
}

// ErrUnfinished means that [Down] would have dropped work that is not done.
var ErrUnfinished = errors.New("the schema holds unfinished work")

// Up applies the migrations that are missing. It accepts a newer schema that this build can still use.
// It refuses to make a new schema in a database that is not UTF8, or whose settings break the schema's functions.
func Up(ctx context.Context, db *sql.DB, cfg Config) error {
	r, err := newRunner(db, cfg, embedded)
	if err != nil {
		return err
	}
	return r.up(ctx, pgschema.Needed)
}

// Down removes everything that Up made, including the ids that the inbox deduplicates by and the
// audit log. Unless force is set, it refuses with [ErrUnfinished] while a message is undelivered
// or parked, or an operation is unresolved.
func Down(ctx context.Context, db *sql.DB, cfg Config, force bool) error {
	r, err := newRunner(db, cfg, embedded)
	if err != nil {
		return err
	}
	return r.transact(ctx, func(tx *sql.Tx, m *migrate.Migrate, v pgschema.Version) error {
		switch {
		case v.Current == 0:
			return nil
		case v.Current > pgschema.Needed:
			return fmt.Errorf("the schema is at version %d and this build knows %d; use the newer build", v.Current, pgschema.Needed)
		case !force:
			if err := r.refuseUnfinished(ctx, tx); err != nil {
				return err
			}
		}
		return m.Down()
	})
}

// State is how a schema stands with this build.
type State struct {
	// Version is the last migration applied, or 0.
	Version int `json:"version"`
	// Latest is the last migration that this build has.
	Latest int `json:"latest"`
	// Usable says whether this build can work with the schema as it is.
	Usable bool `json:"usable"`
}

// Status reads the schema's version. It changes nothing.
func Status(ctx context.Context, db *sql.DB, cfg Config) (State, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return State{}, fmt.Errorf("migrations: %w", err)
	}
	v, err := schema.Version(ctx, db)
	if err != nil {
		return State{}, fmt.Errorf("migrations: %w", err)
	}
	return State{Version: v.Current, Latest: pgschema.Needed, Usable: schema.Usable(v) == nil}, nil
}

const refuseUnfitSQL = `DO $$ DECLARE why text := ` + pgschema.UnfitSQL + `;
BEGIN IF why <> '' THEN RAISE EXCEPTION '%', why; END IF; END $$;`

// SQL returns the migrations after version from as one script, for another migration tool
// to run in a transaction. The script keeps the version table as [Up] does.
func SQL(cfg Config, from int) (string, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return "", fmt.Errorf("migrations: %w", err)
	}
	if from < 0 || from > pgschema.Needed {
		return "", fmt.Errorf("migrations: there is no version %d; this build has 0 to %d", from, pgschema.Needed)
	}
	names, err := fs.Glob(embedded, "sql/*.up.sql")
	if err != nil {
		return "", fmt.Errorf("migrations: %w", err)
	}
	var script strings.Builder
	if from == 0 {
		script.WriteString(refuseUnfitSQL + "\n" + createSchemaSQL(schema) + "\n")
	}
	for _, name := range names[from:] {
		body, err := fs.ReadFile(embedded, name)
		if err != nil {
			return "", fmt.Errorf("migrations: %w", err)
		}
		fmt.Fprintf(&script, "\n-- %s\n\n%s", strings.TrimPrefix(name, "sql/"), schema.SQL(string(body)))
	}
	return script.String(), nil
}

// Grants returns the statements that give a role what it needs for jobs, as `postroom migrate grants` prints them.
// The jobs are enqueue, relay, consumer, once, alerter, reader and operator.
func Grants(cfg Config, role string, jobs ...string) (string, error) {
	schema, err := pgschema.Parse(cfg.Schema)
	if err != nil {
		return "", fmt.Errorf("migrations: %w", err)
	}
	if role == "" || strings.ContainsRune(role, 0) || len(jobs) == 0 {
		return "", errors.New("migrations: Grants needs a role's name and at least one job")
	}
	script, err := grants.Script(schema, role, jobs...)
	if err != nil {
		return "", fmt.Errorf("migrations: %w", err)
	}
	return script, nil
}
