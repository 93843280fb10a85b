package flowtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	flowstore "github.com/postroom/postroom/internal/store/flow"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

// A server is where a flow makes its databases.
type server struct {
	url *url.URL
	db  *sqlx.DB
}

// A database belongs to one flow. The test calls it label, and the server name.
type database struct {
	label, name, url string
	db               *sqlx.DB
	schemas          []flowstore.Store
	// agedAt is when time was last advanced, on its clock. A wait that ends later is not over, whatever that clock says.
	agedAt time.Time
}

// firstOfList reads POSTROOM_DATABASE_URL as `postroom dev` prints it for several services: NAME:SCHEMA=URL, with spaces between.
var firstOfList = regexp.MustCompile(`^[\w.:-]+=(postgres\S+)`)

func openServer(address string) (s server, err error) {
	if address == "" {
		return s, errors.New("the database URL is empty; `postroom dev` starts a PostgreSQL and prints one")
	}
	if m := firstOfList.FindStringSubmatch(address); m != nil {
		address = m[1]
	}
	// The parser's error would quote the password.
	if s.url, err = url.Parse(address); err != nil || s.url.Scheme != "postgres" && s.url.Scheme != "postgresql" {
		return s, errors.New("the database URL must have the form postgres://user:password@host:port/database")
	}
	if s.db, err = pgio.Open(address, pgio.Config{}); err == nil {
		s.db.SetMaxIdleConns(0) // parallel tests share the server's connections
	}
	return s, err
}

func (s server) create(ctx context.Context, label string) (d *database, err error) {
	d = &database{label: label, name: "postroom_test_" + strings.ToLower(rand.Text()[:12])}
	u := *s.url
	// The other settings stay as they were written, since drivers differ on what a + means.
	settings := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(s string) bool {
		return strings.HasPrefix(s, "dbname=") || strings.HasPrefix(s, "database=")
	})
	u.Path, u.RawPath, u.RawQuery = "/"+d.name, "", strings.Join(settings, "&")
	d.url = u.String()
	if d.db, err = pgio.Open(d.url, pgio.Config{}); err != nil {
		return nil, err
	}
	if _, err := s.db.ExecContext(ctx, "CREATE DATABASE "+d.name+" TEMPLATE template0 ENCODING 'UTF8'"); err != nil {
		_ = d.db.Close()
		return nil, fmt.Errorf("create a database for %s (the role needs CREATEDB, and no pooler in between): %w", label, err)
	}
	return d, nil
}

func (d *database) prepare(ctx context.Context, statements []string) error {
	if err := migrations.Up(ctx, d.db.DB, migrations.Config{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return fmt.Errorf("database %s: %w", d.label, err)
	}
	for i, stmt := range statements {
		if _, err := d.db.ExecContext(ctx, stmt); err != nil {
			return fmt.Errorf("database %s: statement %d: %w", d.label, i+1, err)
		}
	}
	return nil
}

// findSchemas also finds those that a service has migrated for itself.
func (d *database) findSchemas(ctx context.Context) (err error) {
	d.schemas, err = flowstore.Schemas(ctx, pgtx.FromSQL(d.db))
	return d.wrap(err)
}

func (d *database) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %s (is a transaction of the test still open?): %w", d.label, err)
}

func (s server) close(ctx context.Context, databases []*database) (err error) {
	for _, d := range databases {
		_ = d.db.Close()
		if _, dropErr := s.db.ExecContext(ctx, "DROP DATABASE "+d.name+" WITH (FORCE)"); dropErr != nil {
			err = errors.Join(err, fmt.Errorf("drop database %s: %w", d.name, dropErr))
		}
	}
	return errors.Join(err, s.db.Close())
}
