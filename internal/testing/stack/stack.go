// Package stack starts the servers that only tests and benchmarks need: Apache Kafka, Debezium, a schema registry and PgBouncer.
package stack

import (
	"context"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
)

// A Stack is the servers that a package's tests share. The zero value is ready.
type Stack struct {
	devserver.Servers

	mu     sync.Mutex
	pooler *PgBouncer
	proxy  *netfault.Proxy
	server string // the address behind the pooler
}

// DatabaseURL returns the URL of a running PostgreSQL. With POSTROOM_PGBOUNCER set,
// a server that the Stack starts is reached through PgBouncer.
func (s *Stack) DatabaseURL(ctx context.Context) (string, error) {
	direct, err := s.Servers.DatabaseURL(ctx)
	if err != nil || !s.OwnsDatabase() || os.Getenv("POSTROOM_PGBOUNCER") == "" {
		return direct, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proxy == nil {
		server, err := url.Parse(direct)
		if err != nil {
			return "", err
		}
		pooler, err := StartPgBouncer(ctx, server.Host)
		if err != nil {
			return "", err
		}
		// Tests kill processes in the middle of a cancellation, which would crash PgBouncer 1.18.
		proxy, err := netfault.Start(pooler.Addr())
		if err != nil {
			pooler.Close()
			return "", err
		}
		s.pooler, s.proxy, s.server = pooler, proxy, server.Host
	}
	return devserver.URLAt(s.proxy.Addr()), nil
}

// Direct returns a URL that leads to the shared pooler as one that leads past it. Other text is unchanged.
func (s *Stack) Direct(url string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proxy == nil {
		return url
	}
	return strings.Replace(url, "@"+s.proxy.Addr()+"/", "@"+s.server+"/", 1)
}

// Close stops what the Stack started.
func (s *Stack) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proxy != nil {
		s.proxy.Close()
		s.pooler.Close()
		s.pooler, s.proxy = nil, nil
	}
	s.Servers.Close()
}
