package stack

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postroom/postroom/internal/testing/netfault"
)

// A Stack gives the servers named by POSTROOM_DATABASE_URL and POSTROOM_BROKERS, and starts
// its own for whichever is unset, on first use. The zero value is ready.
type Stack struct {
	mu      sync.Mutex
	url     string
	owned   bool
	brokers []string
	closers []func()
}

// DatabaseURL returns the URL of a running PostgreSQL. With POSTROOM_PGBOUNCER set,
// a server that the Stack starts is reached through PgBouncer.
func (s *Stack) DatabaseURL(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.url == "" {
		s.url = os.Getenv("POSTROOM_DATABASE_URL")
	}
	if s.url != "" {
		return s.url, nil
	}
	pg, err := StartPostgres(ctx, PostgresConfig{})
	if err != nil {
		return "", err
	}
	s.closers = append(s.closers, pg.Close)
	url := pg.URL()
	if os.Getenv("POSTROOM_PGBOUNCER") != "" {
		pooler, err := StartPgBouncer(ctx, pg.Addr())
		if err != nil {
			return "", err
		}
		s.closers = append(s.closers, pooler.Close)
		// Tests kill processes in the middle of a cancellation, which would crash PgBouncer 1.18.
		shield, err := netfault.Start(pooler.Addr())
		if err != nil {
			return "", err
		}
		s.closers, url = append(s.closers, shield.Close), URLAt(shield.Addr())
	}
	s.url, s.owned = url, true
	return url, nil
}

// OwnsDatabase reports whether the Stack started its PostgreSQL, whose data then goes with it.
func (s *Stack) OwnsDatabase() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned
}

// Brokers returns the addresses of a running Kafka.
func (s *Stack) Brokers() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if given := os.Getenv("POSTROOM_BROKERS"); s.brokers == nil && given != "" {
		s.brokers = strings.Split(strings.ReplaceAll(given, " ", ""), ",")
	}
	if s.brokers == nil {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.GroupMinSessionTimeout(100*time.Millisecond))
		if err != nil {
			return nil, err
		}
		s.closers, s.brokers = append(s.closers, cluster.Close), cluster.ListenAddrs()
	}
	return slices.Clone(s.brokers), nil
}

// Close stops what the Stack started.
func (s *Stack) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range slices.Backward(s.closers) {
		stop()
	}
	s.url, s.owned, s.brokers, s.closers = "", false, nil, nil
}
