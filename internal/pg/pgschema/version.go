package pgschema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

var (
	// ErrOld means that the database lacks migrations that this build needs.
	ErrOld = errors.New("schema is too old")
	// ErrNew means that a later release changed the schema in a way that this build cannot work with.
	ErrNew = errors.New("schema is too new")
	// ErrRenamed means that the schema's functions work on the tables of the name that it was made under.
	ErrRenamed = errors.New("schema was renamed")
)

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// A Scan runs a query on any driver, and scans its one row.
type Scan func(query string, dest ...any) error

func scanOn(ctx context.Context, q Querier) Scan {
	return func(query string, dest ...any) error { return q.QueryRowContext(ctx, query).Scan(dest...) }
}

// Version is the state of a schema's migrations.
type Version struct {
	// Current is the last migration applied, or 0.
	Current int
	// OldestClient is the lowest [Needed] of a build that can still use the schema.
	OldestClient int
	// MadeAs is the schema that its functions name, or empty if that is not known.
	MadeAs string
}

// Not to_regclass, whose cache can still say no after a wait for the migrations' lock.
// Reading the catalog also brings that cache up to date for the statements that follow.
const installedSQL = `SELECT EXISTS (SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = 'migration' AND n.nspname = (pg_catalog.parse_ident('%s'))[1]::name)`

// Every migration records itself here inside its own transaction. So unlike golang-migrate's
// table this one is right after a crash, and when another tool ran the SQL.
const versionSQL = `SELECT coalesce(max(version), 0), coalesce(max(oldest_client), 0), ` + MadeAsSQL + ` FROM postroom.migration`

// MadeAsSQL is an expression for [Version.MadeAs]. ALTER SCHEMA RENAME leaves the bodies of functions as they were.
const MadeAsSQL = `coalesce((SELECT (pg_catalog.parse_ident(substring(p.prosrc FROM '("[^"]+"|[A-Za-z0-9_]+)[.]new_id')))[1]
	FROM pg_catalog.pg_proc p WHERE p.proname = 'enqueue_any'
	AND p.pronamespace = (SELECT c.relnamespace FROM pg_catalog.pg_class c WHERE c.oid = 'postroom.migration'::regclass) LIMIT 1), '')`

// Version reads the state of the schema's migrations. For a schema that was renamed, it returns that with [ErrRenamed].
func (n Name) Version(ctx context.Context, q Querier) (Version, error) {
	return n.version(scanOn(ctx, q))
}

func (n Name) version(scan Scan) (Version, error) {
	var (
		v      Version
		exists bool
	)
	err := scan(fmt.Sprintf(installedSQL, n.Quoted()), &exists)
	if err == nil && exists {
		err = scan(n.SQL(versionSQL), &v.Current, &v.OldestClient, &v.MadeAs)
	}
	if err != nil {
		return Version{}, fmt.Errorf("read the version of schema %s: %w", n, err)
	}
	return v, n.refuseRenamed(v)
}

func (n Name) refuseRenamed(v Version) error {
	if v.MadeAs == "" || v.MadeAs == n.String() {
		return nil
	}
	return fmt.Errorf("schema %s was made as %s, which its functions still name (rename it back): %w", n, v.MadeAs, ErrRenamed)
}

// Check returns nil if this build can use the schema. Otherwise the error wraps [ErrOld],
// [ErrNew], [ErrRenamed] or the database's own error.
func (n Name) Check(ctx context.Context, q Querier) error { return n.CheckBy(scanOn(ctx, q)) }

// CheckBy is [Name.Check] for any driver.
func (n Name) CheckBy(scan Scan) error {
	v, err := n.version(scan)
	if err != nil {
		return err
	}
	return n.Usable(v)
}

// Usable is [Name.Check] for a version already read.
func (n Name) Usable(v Version) error {
	switch {
	case v.Current < Needed:
		return fmt.Errorf("schema %s is at version %d, need %d (run `postroom migrate up`): %w", n, v.Current, Needed, ErrOld)
	case v.OldestClient > Needed:
		return fmt.Errorf("schema %s is at version %d and this build knows %d (upgrade Postroom): %w", n, v.Current, Needed, ErrNew)
	}
	return n.refuseRenamed(v)
}

// Needed is the last migration that this build knows.
const Needed = 21
