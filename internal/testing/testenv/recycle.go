package testenv

import (
	"context"
	_ "embed"
	"fmt"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/pgio"
)

// A recycler keeps migrated schemas between tests, since migrating costs more than most tests do.
// It empties a schema when its test has passed, and gives up on one that the test altered or still uses.
type recycler struct {
	db *sqlx.DB

	mu   sync.Mutex
	free map[*Fixture][]string
}

var spares = sync.OnceValues(func() (*recycler, error) {
	url, err := servers.Servers.DatabaseURL(context.Background())
	if err != nil {
		return nil, err
	}
	db, err := pgio.Open(url, pgio.Config{})
	if err != nil {
		return nil, err
	}
	_, err = db.Exec(recycleSQL)
	return &recycler{db: db, free: map[*Fixture][]string{}}, err
})

//go:embed recycle.sql
var recycleSQL string

// recycledDB returns an empty, migrated schema in the server that the tests started, which url reaches.
func (f *Fixture) recycledDB(t testing.TB, url string) *Database {
	t.Helper()
	r, err := spares()
	Must(t, err)
	schema := r.take(f)
	// Registered first, so that it runs after all that uses the schema has stopped.
	t.Cleanup(func() {
		if !t.Failed() {
			Must(t, r.put(f, schema))
		}
	})
	if schema != "" {
		return Open(t, url, schema)
	}
	d := f.newDB(t, url)
	schema = d.Schema
	_, err = r.db.Exec(`SELECT recycle.remember($1)`, schema)
	Must(t, err)
	return d
}

// take returns "" if no schema is free.
func (r *recycler) take(f *Fixture) (schema string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if free := r.free[f]; len(free) > 0 {
		schema, r.free[f] = free[0], free[1:]
	}
	return schema
}

func (r *recycler) put(f *Fixture, schema string) error {
	var emptied bool
	if err := r.db.Get(&emptied, `SELECT recycle.empty($1)`, schema); err != nil {
		return fmt.Errorf("empty the test's schema: %w", err)
	}
	if emptied {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.free[f] = append(r.free[f], schema)
	}
	return nil
}
