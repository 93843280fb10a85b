// Package pgio opens PostgreSQL connections, through lib/pq, that cannot hang.
//
// lib/pq alone waits for ever on a socket that has gone silent, even after its context ends.
// On a connection from this package a call returns within two seconds of the end of its context,
// and a broken connection never goes back into the pool. When one goes silent, those that have been
// idle since then are replaced too. One that was opened read-only is replaced
// every second, so the pool can write as soon as the database can. Use it for the pools that you
// give to the inbox and to once.
//
// It reads URLs as people paste them: postgresql:// or key=value, with several hosts and ports,
// and with other clients' pool options. Without sslmode it prefers TLS, as libpq does. Given
// several hosts it picks the writable one. A demand for security is met or refused, never
// dropped. Its errors never contain the password.
package pgio

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/run/guard"
)

// Config tunes connections. The zero value is ready to use.
type Config struct {
	// Password, if set, is called for each new connection and overrides the URL's password.
	// So a rotated secret or a cloud IAM token needs no restart.
	Password func(context.Context) (string, error)
	// SilenceTimeout is how long the server may stay silent during a call whose context has no
	// deadline. The call then fails and the connection is closed. Zero means 2 minutes.
	SilenceTimeout time.Duration
}

// A Connector makes connections to one database. It is a [driver.Connector].
type Connector struct {
	url              string
	server, database string
	cfg              Config

	silenced   *silence
	reusePause *pause
}

// Open returns a pool of at most 32 connections. It does not connect yet.
func Open(url string, cfg Config) (*sqlx.DB, error) {
	c, err := NewConnector(url, cfg)
	if err != nil {
		return nil, err
	}
	return c.Open(), nil
}

// NewConnector checks url and returns a Connector. It does not connect yet.
func NewConnector(url string, cfg Config) (*Connector, error) {
	if cfg.SilenceTimeout < 0 {
		return nil, fmt.Errorf("pgio: SilenceTimeout is negative: %v", cfg.SilenceTimeout)
	}
	cfg.SilenceTimeout = cmp.Or(cfg.SilenceTimeout, 2*time.Minute)
	known, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("pgio: database URL: %w", err)
	}
	return &Connector{
		url: url, server: net.JoinHostPort(known.Host, strconv.Itoa(int(known.Port))), database: cmp.Or(known.Database, known.User),
		cfg: cfg, silenced: new(silence), reusePause: new(pause),
	}, nil
}

// String names the first host and the database, for logs.
func (c *Connector) String() string { return c.server + "/" + c.database }

// Server returns the first host and its port.
func (c *Connector) Server() string { return c.server }

// Same reports whether c and other were made from one URL, and so reach one database as one role. Two nils are the same.
func (c *Connector) Same(other *Connector) bool {
	return c == other || c != nil && other != nil && c.url == other.url
}

// GoString keeps the password out of %#v.
func (c *Connector) GoString() string { return "pgio.Connector(" + c.String() + ")" }

// Open returns a new pool of at most 32 connections.
func (c *Connector) Open() *sqlx.DB {
	db := sql.OpenDB(c)
	db.SetMaxOpenConns(32)
	db.SetMaxIdleConns(32) // the default of 2 would reconnect all the time under load
	db.SetConnMaxIdleTime(5 * time.Minute)
	db.SetConnMaxLifetime(time.Hour)
	return sqlx.NewDb(db, "postgres")
}

// Driver implements [driver.Connector].
func (c *Connector) Driver() driver.Driver { return &pq.Driver{} }

// Connect implements [driver.Connector].
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) {
	cfg, err := c.config(ctx)
	if err != nil {
		return nil, err
	}
	inner, err := pq.NewConnectorConfig(cfg)
	if err != nil {
		return nil, fmt.Errorf("pgio: database URL: %w", err)
	}
	d := &dialer{ctx: ctx, silence: c.cfg.SilenceTimeout, silenced: c.silenced}
	inner.Dialer(d)
	made, err := inner.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", c.String(), err)
	}
	full, ok := made.(pqConn)
	if !ok {
		_ = made.Close()
		return nil, fmt.Errorf("pgio: this version of lib/pq is not supported: %T lacks methods", made)
	}
	opened := &conn{pqConn: full, socket: d.established(), reusePause: c.reusePause}
	if err := opened.expireIfReadOnly(ctx); err != nil {
		_ = made.Close()
		return nil, fmt.Errorf("connect to %s: %w", c.String(), err)
	}
	return opened, nil
}

// config reads the service file and the password afresh, so that they can be rotated.
func (c *Connector) config(ctx context.Context) (pq.Config, error) {
	cfg, err := parse(c.url)
	if err == nil {
		err = checkTLSFiles(cfg)
	}
	if err == nil && c.cfg.Password != nil {
		cfg.Password, err = guard.Value("Config.Password", func() (string, error) { return c.cfg.Password(ctx) })
		err = guard.Redact(err)
	}
	if err != nil {
		return pq.Config{}, fmt.Errorf("connect to %s: %w", c.String(), &net.OpError{Op: "dial", Net: "settings", Err: err})
	}
	return cfg, nil
}
