package relay_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay"
)

func TestAtLeastOnce_LateCommitAmongRollbacks(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(2)
	late := w.open(msg(topic, "late", 0))
	unrelated, err := w.BeginTxx(t.Context(), nil)
	testenv.Must(t, err)
	defer func() { _ = unrelated.Rollback() }()
	_, err = unrelated.ExecContext(t.Context(), `SELECT pg_current_xact_id()`)
	testenv.Must(t, err)

	r := w.start()
	for n := range 6 {
		testenv.Must(t, w.open(msg(topic, "rolled-back", 5)).Rollback())
		w.enqueue(msg(topic, "k", n))
		w.untilEmpty()
		if n == 2 {
			r.stop()
			r = w.start()
		}
	}
	if r.Holes() < 1 {
		t.Errorf("%d holes beside a transaction that enqueued", r.Holes())
	}
	testenv.Must(t, w.box.Enqueue(t.Context(), late, msg(topic, "late", 1)))
	testenv.Must(t, late.Commit())
	w.enqueue(msg(topic, "late", 2))
	w.expect(topic, 9)
	testenv.Eventually(t, "the holes settle beside the unrelated transaction", func() bool { return r.Holes() == 0 })
}

// No row is locked. The transaction that began first enqueues only after the other has committed.
func TestKeyOrder_OlderTransactionEnqueuesLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	older := w.open(msg(topic, "other", 0))
	w.enqueue(msg(topic, "k", 0))
	testenv.Must(t, w.box.Enqueue(t.Context(), older, msg(topic, "k", 1)))
	testenv.Must(t, older.Commit())
	w.start()
	w.expect(topic, 3)
}

func TestNoStall_OpenTransactionInAnotherDatabase(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	w := worldOf(t, testenv.DBAt(t, server.URL()), testenv.Brokers(t))
	elsewhere := testenv.Open(t, strings.Replace(server.URL(), "/postgres?", "/template1?", 1), w.Schema).MustBegin()
	defer elsewhere.Rollback()
	elsewhere.MustExec(`CREATE TABLE unrelated AS SELECT 1`)
	topic := w.topic(1)
	for n := range 2 {
		r := w.start()
		testenv.Must(t, w.open(msg(topic, "rolled-back", 5)).Rollback())
		w.enqueue(msg(topic, "k", n))
		w.expect(topic, n+1)
		testenv.Eventually(t, "the holes settle", func() bool { return r.Holes() == 0 })
		r.stop()
	}
}

// Writers take their key's row lock before they enqueue, so commit order is not the order of
// their transactions' ids. Two relays stop and start meanwhile.
func TestKeyOrder_ConcurrentWritersAndHandovers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.DrainTimeout = testenv.Patience
	topic := w.topic(4)
	w.Do(`CREATE TABLE postroom.account AS SELECT 'k' || k AS key, -1 AS version FROM generate_series(0, 4) k`)
	w.Do(`CREATE TABLE postroom.unrelated (n int)`)
	relays := []*running{w.start(), w.start()}
	var (
		wg        sync.WaitGroup
		committed atomic.Int64
		enough    atomic.Bool
	)
	write := func(tx *sqlx.Tx, key string) (err error) {
		var version int
		if _, err = tx.ExecContext(t.Context(), w.SQL(`INSERT INTO postroom.unrelated VALUES (1)`)); err == nil {
			err = tx.GetContext(t.Context(), &version, w.SQL(`UPDATE postroom.account SET version = version + 1 WHERE key = $1 RETURNING version`), key)
		}
		if err != nil {
			return err
		}
		return w.box.Enqueue(t.Context(), tx, msg(topic, key, version))
	}
	for writer := range 6 {
		wg.Go(func() {
			for i := writer; !enough.Load(); i++ {
				tx, err := w.BeginTxx(t.Context(), nil)
				if err == nil {
					if err = write(tx, fmt.Sprint("k", i%5)); err == nil && i%7 > 0 {
						err = tx.Commit()
						committed.Add(1)
					}
					_ = tx.Rollback()
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 3 {
		i := 0
		testenv.Eventually(t, "a relay is at work", func() bool {
			i = 1 - i
			return relays[i].sent.Load() > 100
		})
		relays[i].stop()
		relays[i] = w.start()
	}
	enough.Store(true)
	wg.Wait()
	w.untilEmpty()
	if got := len(w.expect(topic, int(committed.Load()))); got != int(committed.Load()) {
		t.Errorf("clean handovers made %d records of %d messages", got, committed.Load())
	}
}

// withDeletePending calls disturb while the relay has acknowledged messages numbered 1 to 5 and not yet
// deleted them. disturb makes those numbers free again. New messages must not be deleted in their place.
func withDeletePending(w *world, disturb func()) {
	topic := w.topic(1)
	acknowledged, resume := make(chan struct{}), make(chan struct{})
	var once sync.Once
	w.onSend(func(ctx context.Context, _ []transport.Batch, send func(context.Context) error) error {
		err := send(ctx)
		once.Do(func() {
			close(acknowledged)
			select {
			case <-resume:
			case <-w.t.Context().Done():
			}
		})
		return err
	})
	w.enqueue(series(topic, 1, 0, 5)...)
	w.start()
	testenv.Receive(w.t, "the acknowledgement", acknowledged)
	disturb()
	w.enqueue(series(topic, 1, 5, 10)...)
	w.until(5, "outbox WHERE seq <= 5 AND message_id >= 'k0/5'")
	close(resume)
	w.expect(topic, 10)
}

func TestAtLeastOnce_NumberHandedOutTwice_Truncate(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	withDeletePending(w, func() { w.Do(`TRUNCATE postroom.outbox RESTART IDENTITY`) })
}

func TestAtLeastOnce_NumberHandedOutTwice_Crash(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	w := worldOf(t, testenv.DBAt(t, server.URL()), testenv.Brokers(t))
	withDeletePending(w, func() {
		token := testenv.One[string](w.Database, `SELECT token FROM postroom.relay_token`)
		// Which unflushed commits a crash loses is a matter of timing, so lose these by hand. Only the
		// crash then tells a relay, whose pooler hides the reconnection, that its numbers are void.
		w.Do(`DELETE FROM postroom.outbox; SELECT setval('postroom.outbox_seq_seq', 1, false)`)
		server.Crash()
		testenv.Must(t, server.Start(t.Context()))
		testenv.Eventually(t, "the database is back", func() bool {
			_, err := w.ExecContext(t.Context(), `SELECT 1`)
			return err == nil
		})
		w.SetMaxIdleConns(0)
		_, err := w.ExecContext(t.Context(), w.SQL(`SELECT postroom.relay_delete($1, '{1}', '{5}', '{}')`), token)
		if err == nil || !strings.Contains(err.Error(), "crashed") {
			t.Errorf("a delete from before the crash gave %v", err)
		}
	})
}

func TestFullScanFindsANumberThatWasPassed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.tune = func(r *relay.Relay) { r.SetFullScan(200 * time.Millisecond) }
	topic := w.topic(1)
	w.enqueue(series(topic, 1, 0, 5)...)
	r := w.start()
	w.untilEmpty()
	testenv.Eventually(t, "the holes settle", func() bool { return r.Holes() == 0 })
	w.Do(`SELECT setval('postroom.outbox_seq_seq', 1, false)`)
	w.enqueue(msg(topic, "k0", 5))
	w.expect(topic, 6)
}

func TestStartsBeforeItsDatabaseAndSchema(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Lease = time.Second
	topic := w.topic(1)
	w.enqueue(msg(topic, "k", 0))
	w.Do(`ALTER TABLE postroom.migration RENAME TO not_yet`)
	through, proxy := w.Proxied()
	proxy.Down()
	r := w.startOn(through)
	testenv.Eventually(t, "readiness names the database", r.failsWith("database"))
	proxy.Up()
	testenv.Eventually(t, "readiness names the next step", r.failsWith("migrate up"))
	w.Do(`ALTER TABLE postroom.not_yet RENAME TO migration`)
	w.expect(topic, 1)
	testenv.Eventually(t, "ready", r.ready)
	if err := r.Run(t.Context()); err == nil {
		t.Error("a second Run of one Relay was let in")
	}
}

func TestSilentDatabaseSockets(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Lease, w.cfg.DrainTimeout, w.noSlack = time.Second, 100*time.Millisecond, true
	w.tune = func(r *relay.Relay) { r.SetStatementTimeout(time.Second) }
	topic := w.topic(1)
	through, proxy := w.Proxied()
	r := w.startOn(through)
	w.enqueue(msg(topic, "k", 0))
	w.untilEmpty()
	testenv.Eventually(t, "ready", r.ready)
	before := r.faults.Load()
	proxy.Swallow()
	w.enqueue(msg(topic, "k", 1))
	testenv.Eventually(t, "readiness fails", func() bool { return r.faults.Load() > before })
	w.expect(topic, 2)
	testenv.Eventually(t, "ready", r.ready)

	proxy.Mute()
	stopped := make(chan struct{})
	go func() {
		r.stop()
		close(stopped)
	}()
	testenv.Receive(t, "a stop during the silence", stopped)
}

func TestStopDrainsAndHandsOverAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Lease, w.cfg.DrainTimeout = time.Hour, time.Hour
	topic := w.topic(1)
	sending, once := make(chan struct{}), sync.Once{}
	stopping, stop := context.WithCancel(t.Context())
	defer stop()
	w.onSend(func(ctx context.Context, _ []transport.Batch, send func(context.Context) error) error {
		once.Do(func() { close(sending) })
		<-stopping.Done()
		return send(ctx)
	})
	w.enqueue(series(topic, 1, 0, 10)...)
	first := w.start()
	testenv.Receive(t, "a request", sending)
	w.wrap = nil
	second := w.start()
	testenv.Eventually(t, "a standby is ready", second.ready)
	time.AfterFunc(50*time.Millisecond, stop)
	first.stop()
	w.enqueue(msg(topic, "k0", 10))
	if got := w.expect(topic, 11); len(got) != 11 || first.sent.Load() != 10 {
		t.Errorf("the first relay sent %d, and the topic has %s", first.sent.Load(), ids(got))
	}
	w.until(1, "relay_instance")
}

const bellLocks = `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objid = 'postroom.outbox'::regclass::oid`

func TestNotificationWakesASleepingRelay(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	topic := w.topic(1)
	if os.Getenv("POSTROOM_PGBOUNCER") != "" {
		w.start()
		w.until(1, "relay_instance WHERE doorbell = 'unheard'")
		w.enqueue(msg(topic, "k", 0))
		if w.expect(topic, 1); w.Int(bellLocks) > 0 {
			t.Error("the relay took a session lock through a pooler")
		}
		return
	}
	w.tune = func(r *relay.Relay) { r.SetSlowPoll(time.Hour) }
	r := w.start()
	for n := range 3 {
		testenv.Eventually(t, "the relay sleeps", func() bool { return w.Int(bellLocks) == 1 })
		w.enqueue(msg(topic, "k", n))
		w.untilEmpty()
	}
	// A writer that did not notify keeps the relay from sleeping.
	r.stop()
	quiet := w.open(msg(topic, "k", 3))
	w.start()
	w.until(1, "relay_instance WHERE doorbell = 'on'")
	testenv.Must(t, quiet.Commit())
	w.expect(topic, 4)
}

// A sleeping relay reads lone messages without waking, but not beyond its window.
func TestSleepingRelayWakesWhenItHasNoRoom(t *testing.T) {
	t.Parallel()
	w := worldOf(t, testenv.DBAt(t, testenv.Postgres(t, nil).URL()), testenv.Brokers(t)) // with no pooler
	w.tune = func(r *relay.Relay) {
		r.SetSlowPoll(time.Hour)
		r.OnePageAndNoMaintenance()
	}
	entered, proceed := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(entered) })
	w.onSend(func(ctx context.Context, _ []transport.Batch, send func(context.Context) error) error {
		arrive()
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return send(ctx)
	})
	topic := w.topic(1)
	w.start()
	testenv.Eventually(t, "the relay sleeps", func() bool { return w.Int(bellLocks) == 1 })
	w.enqueue(msg(topic, "k", 0))
	testenv.Receive(t, "the first request", entered)
	n := 1
	testenv.Eventually(t, "the relay gives up the lock", func() bool {
		w.Do(`SELECT pg_sleep(0.05)`) // so that each message is a lone one
		w.enqueue(msg(topic, "k", n))
		n++
		return w.Int(bellLocks) == 0
	})
	close(proceed)
	w.expect(topic, n)
}

func TestNoDoorbellMeansNoNotify(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.NoDoorbell = true
	w.Do(`CREATE OR REPLACE FUNCTION postroom.ring() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''rung''; END'`)
	topic := w.topic(1)
	w.start()
	for n := range 5 {
		w.enqueue(msg(topic, "k", n))
		w.untilEmpty()
	}
	w.expect(topic, 5)
	w.until(1, "relay_instance WHERE doorbell = 'off'")
}
