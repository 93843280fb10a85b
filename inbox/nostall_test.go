package inbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
)

// series returns n messages of a type, whose ids and keys begin with its name.
func series(name string, n, keys int, payload string) (records []inbox.Record) {
	for i := range n {
		records = append(records, record(fmt.Sprint(name, i), fmt.Sprint(name, i%keys), payload, "ce_type", name))
	}
	return records
}

func (w *world) awaitEffectsOf(name string, n int) {
	w.t.Helper()
	w.await(n, `SELECT count(*) FROM postroom.effect WHERE starts_with(id, $1)`, name)
}

var quiet = slog.New(slog.DiscardHandler)

func TestNoStall_AsManyBadMessagesAsWorkers(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.log.send(series("bad", 8, 8, "& &")...)
		w.run(w.inboxIn(f, inbox.Config{Workers: 8, Retry: once}, search))
		w.drain()
		w.awaitFault("postroom list")
		w.log.send(series("good", 5, 5, "x")...)
		w.awaitEffectsOf("good", 5)
		w.await(8, `SELECT count(*) FROM postroom.parked WHERE state = 'retrying' AND attempts = 0 AND stalls > 3 AND last_error LIKE '%syntax%'`)
		w.await(1, `SELECT least(count(*), 1) FROM postroom.parked WHERE lease IS NULL AND due_at > now() + interval '250 ms'`)
		testenv.Eventually(t, "all to be discarded", func() bool {
			open := testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE closed_at IS NULL`)
			return len(w.act(w.store.Discard, open...).Changed) == len(open)
		})
		w.await(1, `SELECT count(*) FROM postroom.inbox_worker WHERE fault = ''`)
	})
}

func TestBreaker_BrokenDeploymentCostsNothingAndIsNotCopied(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{4, 500} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.Do(`ALTER TABLE postroom.effect RENAME TO hidden`)
			w.log.send(series("m", 500, keys, "")...)
			w.run(w.inboxIn("batch", inbox.Config{Retry: once, BatchSize: 20, MaxBufferedBytes: 100_000, Logger: quiet}, nil))
			w.await(1, `SELECT least(count(*), 1) FROM postroom.parked WHERE stalls > 6`)
			w.want(1, `SELECT (count(*) < 300 AND sum(attempts) = 0)::int FROM postroom.parked`)
			w.Do(`ALTER TABLE postroom.hidden RENAME TO effect`)
			w.awaitEffectsOf("m", 500)
			w.nothingParked()
		})
	}
}

// The handler's timeout is longer than the test may take.
func TestNoStall_RouteThatHangsHasAllTheWorkersAndTheBuffer(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{3, 300} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			var running, most atomic.Int64
			in := w.bare(inbox.Config{Timeout: time.Hour, MaxBufferedBytes: 50_000, DrainTimeout: time.Millisecond})
			in.Handle(inbox.Route{Topic: topic, Type: "good"}, w.handler(nil))
			in.Handle(inbox.Route{Topic: topic, Type: "bad"}, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
				most.Store(max(most.Load(), running.Add(1)))
				defer running.Add(-1)
				<-ctx.Done()
				return ctx.Err()
			})
			w.log.send(series("bad", 300, keys, "")...)
			w.run(in)
			testenv.Eventually(t, "every worker to hang", func() bool { return running.Load() >= 3 })
			w.log.send(series("good", 100, 10, "")...)
			w.awaitEffectsOf("good", 100)
			w.want(0, `SELECT sum(attempts) FROM postroom.parked`)
			if most.Load() > 6 {
				t.Errorf("%d handlers hung at once, with 3 Workers", most.Load())
			}
		})
	}
}

func TestNoStall_RunThatWasLeftBehindIsNotStartedAgain(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		// A replica that stalled would pass for dead, and rightly lose its messages to the other.
		w.Do(`CREATE FUNCTION postroom.stay_alive() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.seen_at = now() + interval '1 hour'; RETURN NEW; END $$;
			CREATE TRIGGER stay_alive BEFORE INSERT OR UPDATE ON postroom.inbox_worker FOR EACH ROW EXECUTE FUNCTION postroom.stay_alive()`)
		starts := map[string]*atomic.Int64{"deaf0": {}, "deaf1": {}, "deaf2": {}, "deaf3": {}}
		leave := make(chan struct{})
		release := sync.OnceFunc(func() { close(leave) })
		defer release()
		replica := func() *inbox.Inbox {
			return w.inboxIn(f, inbox.Config{Retry: quick, Timeout: time.Second, Workers: 8, Logger: quiet}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
				if m.Type == "deaf" {
					starts[m.ID].Add(1)
					<-leave
				}
				return nil
			})
		}
		w.log.send(append(series("deaf", 4, 4, ""), series("good", 4, 4, "")...)...)
		w.run(replica())
		w.awaitEffectsOf("good", 4)
		w.drain()
		w.work(replica())
		w.awaitFault("ignores its context")
		for range 5 { // each falls due, and is put off
			due := testenv.One[time.Time](w.Database, `SELECT max(due_at) FROM postroom.parked`)
			w.await(4, `SELECT count(*) FROM postroom.parked WHERE due_at > $1`, due)
		}
		// Which message holds up a batch handler is known only once it has run by itself.
		for id, n := range starts {
			if most := map[form]int64{"single": 1, "shared": 1, "batch": 2}[f]; n.Load() < 1 || n.Load() > most {
				t.Errorf("%s was started %d times, want 1 to %d", id, n.Load(), most)
			}
		}
		release()
		w.awaitEffectsOf("deaf", 4)
	})
}

// The breaker is open throughout, and would let one message a second through.
func TestBreaker_DoesNotSlowParkingAndClosesOnAQuietTopic(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(series("bad", 5, 5, "")...)
	w.run(w.inbox(inbox.Config{Retry: once, BreakerKeys: 5, Logger: quiet}, func(context.Context, *sqlx.Tx, inbox.Message) error { return errBoom }))
	w.awaitFault("only probes")
	for i := range 1000 {
		w.log.send(record(fmt.Sprint("behind", i), "bad0", ""), record("", fmt.Sprint(i), ""))
	}
	w.drain()
	w.want(1000, `SELECT count(*) FROM postroom.parked WHERE state = 'queued'`)
	w.want(1000, `SELECT count(*) FROM postroom.parked WHERE reason = 'no_id'`)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker WHERE fault = ''`)
}

func TestNoStall_HotKeyMovesAside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var hurry atomic.Bool
	w.log.send(append(series("hot", 400, 1, ""), series("good", 10, 10, "")...)...)
	w.run(w.inbox(inbox.Config{MaxBufferedBytes: 50_000}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.Type == "hot" && !hurry.Load() {
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	}))
	w.awaitEffectsOf("good", 10)
	w.want(1, `SELECT (count(*) > 200)::int FROM postroom.parked`)
	hurry.Store(true)
	w.awaitEffectsOf("hot", 400)
	w.want(0, `SELECT count(*) FROM (SELECT id, row_number() OVER (ORDER BY n) - 1 AS i FROM postroom.effect WHERE key = 'hot0') e WHERE id <> 'hot' || i`)
	w.nothingParked()
}

func TestRollingDeploy_NewVersionGoesToAReplicaThatKnowsIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	replica := func(of *outbox.EventType[payment]) *inbox.Inbox {
		in := w.bare(inbox.Config{})
		inbox.HandleEvent(in, of, func(ctx context.Context, tx *sqlx.Tx, e inbox.Event[payment]) error {
			return w.handler(nil)(ctx, tx, e.Message)
		})
		return in
	}
	paid := func(id, key, version string) inbox.Record {
		return record(id, key, "{}", "ce_type", "paid", "ce_eventversion", version)
	}
	w.work(replica(&outbox.EventType[payment]{Name: "paid", Topic: topic, Version: 2,
		Older: outbox.Upgrade(paymentType, func(p *payment) (*payment, error) { return p, nil })}))
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	w.run(replica(paymentType))
	w.log.send(paid("a", "k", "2"), paid("b", "k", "1"), paid("c", "k", "2"), paid("unknown", "l", "3"))
	w.wantEffects("a", "b", "c")
	w.awaitParked("unknown", "dead:undecodable")
	w.want(1, `SELECT count(*) FROM postroom.parked`)
}

func TestRun_BuffersAreBoundedOverManyPartitions(t *testing.T) {
	t.Parallel()
	const partitions, size, budget = 200, 100_000, 1_000_000
	w := newWorld(t, partitions)
	for i, r := range series("m", partitions, partitions, strings.Repeat("x", size)) {
		w.log.sendTo(i, r)
	}
	in, handled := w.bare(inbox.Config{MaxBufferedBytes: budget}), 0
	in.Handle(inbox.Route{}, func(context.Context, *sqlx.Tx, inbox.Message) error {
		w.log.locked(func() {
			if ahead := w.log.fetched - handled; ahead > budget/size+3 {
				t.Errorf("%d records of 100 kB are in memory", ahead)
			}
			handled++
		})
		return nil
	})
	w.run(in)
	w.drain()
}

func TestRelease_IsLinearUnderAnOpenSnapshot(t *testing.T) {
	t.Parallel()
	const n = 600
	w := newWorld(t, 1)
	var fails failing
	fails.Store("m0", errBoom)
	w.log.send(series("m", n, 1, "")...)
	db, err := pgio.Open(w.URL, pgio.Config{})
	testenv.Must(t, err)
	defer db.Close()
	in, err := inbox.New(db, consumer, w.config(inbox.Config{Retry: once, PollInterval: 250 * time.Millisecond}))
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, fails.handle)
	const (
		reads   = `SELECT sum(pg_stat_get_tuples_returned(indexrelid)) + pg_stat_get_tuples_returned(indrelid) FROM pg_index WHERE indrelid = 'postroom.parked'::regclass GROUP BY indrelid`
		deletes = `SELECT pg_stat_get_tuples_deleted('postroom.parked'::regclass)`
	)
	before, deleted := w.Int(reads), w.Int(deletes)
	stop := w.run(in)
	w.drain()

	snapshot := w.MustBegin()
	defer func() { _ = snapshot.Rollback() }()
	snapshot.MustExec(`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT`)
	fails.Clear()
	w.act(w.store.Redrive, w.awaitParked("m0", "dead:attempts"))
	testenv.Eventually(t, "the key to drain", func() bool { return w.seen.count(inbox.Applied) == n })
	stop()
	testenv.Must(t, db.Close()) // a backend reports its counts when it ends
	w.await(1, `SELECT ((`+deletes+`) >= $1)::int`, deleted+n-1)
	if each := (w.Int(reads) - before) / n; each > 60 {
		t.Errorf("a released message reads %d rows and index entries", each)
	}
}

// The handler's timeout is longer than the test may take.
func TestNoStall_HandlersThatHangLeaveConnectionsInASmallPool(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	db, err := pgio.Open(w.URL, pgio.Config{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(4)
	in, err := inbox.New(db, consumer, w.config(inbox.Config{Workers: 8, Timeout: time.Hour, DrainTimeout: time.Millisecond}))
	testenv.Must(t, err)
	var hung atomic.Int64
	in.Handle(inbox.Route{Type: "good"}, w.handler(nil))
	in.Handle(inbox.Route{Type: "bad"}, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
		hung.Add(1)
		<-ctx.Done()
		return ctx.Err()
	})
	w.log.send(series("bad", 30, 30, "")...)
	w.run(in)
	testenv.Eventually(t, "every worker to hang", func() bool { return hung.Load() >= 3 })
	w.log.send(series("good", 20, 10, "")...)
	w.awaitEffectsOf("good", 20)
	w.nothingParked()
}
