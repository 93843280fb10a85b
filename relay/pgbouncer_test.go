//go:build pgbouncer

package relay_test

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// With a full window the relay leaves the database alone, so its connections to the pooler outlive the
// crash. Only the token can then tell it that the numbers which it is about to delete are void.
func TestAtLeastOnce_NumberHandedOutTwice_CrashBehindPooler(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	pooler, err := stack.StartPgBouncer(t.Context(), server.Addr())
	testenv.Must(t, err)
	t.Cleanup(pooler.Close)
	w := worldOf(t, testenv.DBAt(t, server.URL()), testenv.Brokers(t))
	w.SetMaxIdleConns(0)
	pooled := testenv.Open(t, pooler.URL(), w.Schema)
	w.cfg.Lease, w.cfg.NoDoorbell, w.tune = time.Hour, true, (*relay.Relay).OnePageAndNoMaintenance
	topic := w.topic(1)
	acknowledged := make(chan struct{}, 1)
	paused, resume := context.WithCancel(t.Context())
	defer resume()
	w.onSend(func(ctx context.Context, _ []transport.Batch, send func(context.Context) error) error {
		err := send(ctx)
		if paused.Err() == nil {
			acknowledged <- struct{}{}
			<-paused.Done()
		}
		return err
	})
	w.enqueue(series(topic, 1, 0, 5)...)
	r := w.startOn(pooled)
	testenv.Receive(t, "the acknowledgement", acknowledged)
	testenv.Eventually(t, "the first maintenance is done", func() bool {
		return w.Int(`SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND state <> 'idle'`) == 1
	})

	// Which unflushed commits a crash loses is a matter of timing, so lose these by hand.
	w.Do(`DELETE FROM postroom.outbox; SELECT setval('postroom.outbox_seq_seq', 1, false)`)
	server.Crash()
	testenv.Must(t, server.Start(t.Context()))
	w.enqueue(series(topic, 1, 5, 10)...)
	w.until(5, "outbox WHERE seq <= 5 AND message_id >= 'k0/5'")
	testenv.Eventually(t, "the pooler serves again", func() bool { return pooled.PingContext(t.Context()) == nil })
	if r.Holes() < 0 || w.Int(`SELECT count(*) FROM postroom.relay_token`) > 0 {
		t.Fatal("the relay noticed the crash before its delete, so the test shows nothing")
	}
	resume()
	w.expect(topic, 10)
	w.untilEmpty()
}

// A logBuffer keeps a relay's log.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func TestDirectAddress(t *testing.T) {
	t.Parallel()
	const password = "s3cret-word"
	server := testenv.Postgres(t, nil)
	pooler, err := stack.StartPgBouncer(t.Context(), server.Addr())
	testenv.Must(t, err)
	t.Cleanup(pooler.Close)
	// start runs a relay that works through the pooler, and listens at addr.
	start := func(t *testing.T, addr, database string) (*world, *running, *logBuffer) {
		w, log := worldOf(t, testenv.DBAt(t, server.URL()), testenv.Brokers(t)), new(logBuffer)
		direct, err := pgio.NewConnector("postgres://postgres:"+password+"@"+addr+"/"+database+"?sslmode=disable", pgio.Config{})
		testenv.Must(t, err)
		w.cfg.Direct, w.cfg.Logger = direct, slog.New(slog.NewTextHandler(io.MultiWriter(log, t.Output()), nil))
		w.tune = func(r *relay.Relay) { r.SetSlowPoll(time.Hour) }
		t.Cleanup(func() {
			if log.has(password) {
				t.Error("the password is in the log")
			}
		})
		return w, w.startOn(testenv.Open(t, pooler.URL(), w.Schema)), log
	}

	t.Run("wakes the relay, also after an outage", func(t *testing.T) {
		t.Parallel()
		proxy, err := netfault.Start(server.Addr())
		testenv.Must(t, err)
		t.Cleanup(proxy.Close)
		w, r, log := start(t, proxy.Addr(), "postgres")
		topic, sent := w.topic(1), 0
		send := func(locks int) {
			testenv.Eventually(t, "the relay sleeps, or has stopped sleeping", func() bool { return w.Int(bellLocks) == locks })
			w.enqueue(msg(topic, "k", sent))
			sent++
			w.untilEmpty()
		}
		send(1)
		send(1)
		term := testenv.One[string](w.Database, `SELECT token::text FROM postroom.relay_token`)
		proxy.Down()
		testenv.Eventually(t, "the log names the address", func() bool { return log.has(`primary" address=` + proxy.Addr()) })
		if send(0); !r.ready() {
			t.Error("the relay is not ready")
		}
		proxy.Up()
		send(1)
		if w.Int(`SELECT count(*) FROM postroom.relay_token WHERE token::text = $1`, term) != 1 {
			t.Error("the outage ended the term")
		}
		w.expect(topic, sent)
		r.stop()
		testenv.Eventually(t, "the lock is released", func() bool { return w.Int(bellLocks) == 0 })
	})

	wrong := func(t *testing.T, addr, database, cause string) {
		w, r, log := start(t, addr, database)
		topic := w.topic(1)
		testenv.Eventually(t, "the log names the cause", func() bool { return log.has(cause) && log.has("address="+addr+"/"+database) })
		w.enqueue(msg(topic, "k", 0))
		if w.expect(topic, 1); w.Int(bellLocks) > 0 || !r.ready() {
			t.Error("the relay took the lock, or is not ready")
		}
	}
	t.Run("another database", func(t *testing.T) {
		t.Parallel()
		wrong(t, server.Addr(), "template1", "another database")
	})
	t.Run("a standby", func(t *testing.T) {
		t.Parallel()
		standby, err := server.StartReplica(t.Context(), server.Addr())
		testenv.Must(t, err)
		t.Cleanup(standby.Close)
		wrong(t, standby.Addr(), "postgres", "during recovery")
	})
}
