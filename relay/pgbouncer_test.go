//go:build pgbouncer

package relay_test

import (
	"context"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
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
