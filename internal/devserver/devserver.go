// Package devserver starts a private PostgreSQL and an in-process Kafka on loopback, for `postroom dev`,
// the examples and the tests.
package devserver

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Servers gives the servers named by POSTROOM_DATABASE_URL and POSTROOM_BROKERS, and starts
// its own for whichever is unset, on first use. The zero value is ready.
type Servers struct {
	mu      sync.Mutex
	url     string
	owned   bool
	brokers []string
	closers []func()
}

// DatabaseURL returns the URL of a running PostgreSQL.
func (s *Servers) DatabaseURL(ctx context.Context) (string, error) {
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
	s.closers, s.url, s.owned = append(s.closers, pg.Close), pg.URL(), true
	return s.url, nil
}

// OwnsDatabase reports whether s started its PostgreSQL, whose data then goes with it.
func (s *Servers) OwnsDatabase() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned
}

// Brokers returns the addresses of a running Kafka.
func (s *Servers) Brokers() ([]string, error) {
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

// Close stops what s started.
func (s *Servers) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range slices.Backward(s.closers) {
		stop()
	}
	s.url, s.owned, s.brokers, s.closers = "", false, nil, nil
}
