//go:build soak

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

// consumerEnv holds a consumerSetup, and makes the test binary a consumer.
const consumerEnv = "POSTROOM_TEST_SOAK_CONSUMER"

type consumerSetup struct {
	URL, Schema, Topic, Listen string
	Brokers                    []string
	Retention                  time.Duration
}

func TestMain(m *testing.M) {
	given := os.Getenv(consumerEnv)
	if given == "" {
		testenv.Main(m)
	}
	var setup consumerSetup
	if err := json.Unmarshal([]byte(given), &setup); err != nil {
		log.Fatal(err)
	}
	if err := setup.run(); err != nil {
		log.Fatal(err)
	}
}

func (s consumerSetup) run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	db, err := pgio.Open(s.URL, pgio.Config{})
	if err != nil {
		return err
	}
	defer db.Close()
	if err := fill(ctx, db); err != nil {
		return err
	}
	client, err := kafkaio.New(kafkaio.Config{Brokers: s.Brokers})
	if err != nil {
		return err
	}
	in, err := inbox.New(db, s.Topic, inbox.Config{
		Schema: s.Schema, Retention: s.Retention, PollInterval: 50 * time.Millisecond,
		Retry: retry.Policy{MaxElapsed: s.Retention, BaseWait: 50 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	in.Handle(inbox.Route{Topic: s.Topic}, handle)
	go func() {
		log.Fatal(http.ListenAndServe(s.Listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "go_goroutines", runtime.NumGoroutine())
		})))
	}()
	return in.Run(ctx, client.Source(kafkaio.SourceConfig{}))
}

// fill opens the whole pool, so that a late burst which does the same is not taken for a leak.
// Connections that were borrowed and not returned would stop the traffic.
func fill(ctx context.Context, db *sqlx.DB) error {
	const size = 20
	db.SetMaxOpenConns(size)
	db.SetConnMaxIdleTime(0)
	for range size {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
	}
	return nil
}

// handle counts a message. About two in a hundred fail at first, in each way that a handler can.
func handle(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	n, err := strconv.Atoi(m.ID)
	if err != nil {
		return retry.Permanent(err)
	}
	if _, err := tx.ExecContext(ctx, `UPDATE account SET applied = applied + 1 WHERE id = $1`, string(m.Key)); err != nil {
		return err
	}
	switch {
	case n%101 == 0 && m.Attempt <= 2:
		return errors.New("not yet")
	case n%103 == 0 && m.Attempt == 1:
		_, err := tx.ExecContext(ctx, `SELECT 1/0`)
		return retry.Retryable(err)
	case n%1009 == 0 && m.Attempt == 1:
		panic("not yet")
	}
	return nil
}
