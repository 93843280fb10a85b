package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/pgio"
)

// An access is how an application reaches a database.
type access struct {
	addr   string
	pooled bool
}

// access puts PgBouncer in front of d if pooled is set, and in front of that a proxy that adds delay to each round trip.
func (d *database) access(ctx context.Context, pooled bool, delay time.Duration, undo *closers) (access, error) {
	a := access{d.server.Addr(), pooled}
	if pooled {
		pooler, err := stack.StartPgBouncer(ctx, a.addr)
		if err != nil {
			return a, err
		}
		undo.add(pooler.Close)
		a.addr = pooler.Addr()
	}
	if delay > 0 {
		proxy, err := netfault.Start(a.addr)
		if err != nil {
			return a, err
		}
		undo.add(proxy.Close)
		proxy.SetDelay(delay)
		a.addr = proxy.Addr()
	}
	return a, nil
}

func (a access) url() string { return devserver.URLAt(a.addr) }

func (a access) pgio() (*sqlx.DB, error) { return pgio.Open(a.url(), pgio.Config{}) }

// pgxURL has the fastest query mode that works: prepared statements, or behind PgBouncer their cached descriptions.
func (a access) pgxURL() string {
	url := a.url() + "&pool_max_conns=32"
	if a.pooled {
		url += "&default_query_exec_mode=cache_describe"
	}
	return url
}

func (a access) pgx(ctx context.Context) (*pgxpool.Pool, error) { return pgxpool.New(ctx, a.pgxURL()) }
