package testenv

import (
	"context"
	"net/url"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

// A Database is a pool and a migrated schema that belong to one test.
type Database struct {
	*sqlx.DB
	Connector *pgio.Connector
	URL       string
	// Schema is for Config structs, and Name for internal packages.
	Schema string
	Name   pgschema.Name

	t testing.TB
	// onPgx returns the one pgx pool of [Database.Pool].
	onPgx func() pgtx.DB
}

// URL returns the address of the package's shared PostgreSQL.
func URL(t testing.TB) string {
	t.Helper()
	url, err := servers.DatabaseURL(context.Background())
	Must(t, err)
	return url
}

// DB returns an empty, migrated schema in the shared PostgreSQL. An earlier test may have had its name.
// In a server that outlives the tests, it is dropped when the test ends.
func DB(t testing.TB) *Database {
	t.Helper()
	return bare.DB(t)
}

// DirectDB is [DB] with no pooler in between, for tests that keep state in a session.
func DirectDB(t testing.TB) *Database {
	t.Helper()
	return bare.sharedDB(t, DirectURL(t))
}

// DirectURL is [URL] with no pooler in between.
func DirectURL(t testing.TB) string {
	t.Helper()
	url, err := servers.Servers.DatabaseURL(context.Background())
	Must(t, err)
	return url
}

// A Fixture adds what many tests need to a schema, once for all the tests that get that schema in turn.
type Fixture struct {
	// Prepare may add objects, privileges, and roles whose names begin with the schema's.
	Prepare func(testing.TB, *Database)
}

var bare = &Fixture{Prepare: func(testing.TB, *Database) {}}

// DB is the function [DB], for a schema that f has prepared.
func (f *Fixture) DB(t testing.TB) *Database {
	t.Helper()
	return f.sharedDB(t, URL(t))
}

func (f *Fixture) newDB(t testing.TB, url string) *Database {
	t.Helper()
	d := DBAt(t, url)
	f.Prepare(t, d)
	return d
}

func (f *Fixture) sharedDB(t testing.TB, url string) *Database {
	t.Helper()
	if servers.OwnsDatabase() {
		return f.recycledDB(t, url)
	}
	d := f.newDB(t, url)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		_ = d.Close() // frees the locks of anything that the test left idle
		db := d.Connector.Open()
		defer db.Close()
		if _, err := db.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+d.Name.Quoted()+" CASCADE"); err != nil {
			t.Errorf("drop the test's schema: %v", err)
		}
	})
	return d
}

// DBAt returns a new schema in a server that the test started.
func DBAt(t testing.TB, url string) *Database {
	t.Helper()
	d := Open(t, url, Name("test"))
	Must(t, migrations.Up(context.Background(), d.DB.DB, migrations.Config{Schema: d.Schema}))
	return d
}

// Open returns another pool for a schema that exists.
func Open(t testing.TB, url, schema string) *Database {
	t.Helper()
	connector, err := pgio.NewConnector(url, pgio.Config{})
	Must(t, err)
	name, err := pgschema.Parse(schema)
	Must(t, err)
	d := &Database{DB: connector.Open(), Connector: connector, URL: url, Schema: schema, Name: name, t: t}
	d.onPgx = sync.OnceValue(d.bridge)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// Postgres starts a server for one test, which may crash it.
func Postgres(t testing.TB, settings map[string]string) *devserver.Postgres {
	t.Helper()
	pg, err := devserver.StartPostgres(context.Background(), devserver.PostgresConfig{Settings: settings})
	Must(t, err)
	t.Cleanup(pg.Close)
	return pg
}

// Proxied returns the same schema by way of a new proxy.
func (d *Database) Proxied() (*Database, *netfault.Proxy) {
	d.t.Helper()
	u, err := url.Parse(d.URL)
	if err != nil || u.Port() == "" {
		d.t.Fatal("this test needs POSTROOM_DATABASE_URL in the form postgres://user@host:port/database")
	}
	proxy, err := netfault.Start(u.Host)
	Must(d.t, err)
	d.t.Cleanup(proxy.Close)
	u.Host = proxy.Addr()
	return Open(d.t, u.String(), d.Schema), proxy
}

// SQL points stmt's "postroom." qualifiers at the test's schema.
func (d *Database) SQL(stmt string) string { return d.Name.SQL(stmt) }

// InTx commits what fn does, or fails the test.
func (d *Database) InTx(fn func(*sqlx.Tx) error) {
	d.t.Helper()
	Must(d.t, pgtx.Run(context.Background(), d.DB, fn))
}

// Do runs stmt, through [Database.SQL], or fails the test.
func (d *Database) Do(stmt string, args ...any) {
	d.t.Helper()
	d.InTx(func(tx *sqlx.Tx) error {
		_, err := tx.Exec(d.SQL(stmt), args...)
		return err
	})
}

// DoUnstamped runs stmt without triggers. A stored time that it moves has, to a preview, simply passed.
func (d *Database) DoUnstamped(stmt string) {
	d.t.Helper()
	d.Do(`SET LOCAL session_replication_role = replica; ` + stmt)
}

// Int returns the number that query selects, or fails the test.
func (d *Database) Int(query string, args ...any) int {
	d.t.Helper()
	return One[int](d, query, args...)
}

// One returns the value or struct that query selects, or fails the test.
func One[T any](d *Database, query string, args ...any) (v T) {
	d.t.Helper()
	d.InTx(func(tx *sqlx.Tx) error { return tx.Get(&v, d.SQL(query), args...) })
	return v
}

// All returns the values or structs that query selects, or fails the test.
func All[T any](d *Database, query string, args ...any) (v []T) {
	d.t.Helper()
	d.InTx(func(tx *sqlx.Tx) error { return tx.Select(&v, d.SQL(query), args...) })
	return v
}
