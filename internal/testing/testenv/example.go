package testenv

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

// An Example stands in for the test that an example function lacks. A failure panics.
// Its servers are private, so that the example can use the default schema and plain names.
type Example struct {
	testing.TB // nil: only the methods below can be called
	cleanups   []func()
}

// EmptyExample starts a PostgreSQL and names it in DATABASE_URL. Defer [Example.Close].
func EmptyExample() *Example {
	e := new(Example)
	pg, err := devserver.StartPostgres(e.Context(), devserver.PostgresConfig{})
	Must(e, err)
	e.Cleanup(pg.Close)
	e.Setenv("DATABASE_URL", pg.URL())
	return e
}

// NewExample is [EmptyExample], after which it migrates and runs the statements.
func NewExample(statements ...string) *Example {
	e := EmptyExample()
	db, err := pgio.Open(os.Getenv("DATABASE_URL"), pgio.Config{})
	Must(e, err)
	defer db.Close()
	Must(e, migrations.Up(e.Context(), db.DB, migrations.Config{}))
	for _, stmt := range statements {
		db.MustExec(stmt)
	}
	return e
}

// WithKafka starts a Kafka with these topics, and names it in KAFKA_BROKERS.
func (e *Example) WithKafka(topics ...string) *Example {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	Must(e, err)
	e.Cleanup(cluster.Close)
	e.Setenv("KAFKA_BROKERS", strings.Join(cluster.ListenAddrs(), ","))
	return e
}

// DB returns a pool for the example's PostgreSQL.
func (e *Example) DB() *Database { return Open(e, os.Getenv("DATABASE_URL"), "postroom") }

// Close stops what the example started.
func (e *Example) Close() {
	for _, cleanup := range slices.Backward(e.cleanups) {
		cleanup()
	}
}

// Setenv sets a variable until [Example.Close]. Examples run one at a time, after the tests.
func (e *Example) Setenv(name, value string) {
	if old, ok := os.LookupEnv(name); ok {
		e.Cleanup(func() { _ = os.Setenv(name, old) })
	} else {
		e.Cleanup(func() { _ = os.Unsetenv(name) })
	}
	Must(e, os.Setenv(name, value))
}

func (e *Example) Cleanup(f func())                  { e.cleanups = append(e.cleanups, f) }
func (e *Example) Context() context.Context          { return context.Background() }
func (e *Example) Helper()                           {}
func (e *Example) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (e *Example) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (e *Example) Error(args ...any)                 { e.Fatal(args...) }
func (e *Example) Errorf(format string, args ...any) { e.Fatalf(format, args...) }
