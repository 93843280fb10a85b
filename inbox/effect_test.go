package inbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func TestEffectOnce_FailureAfterTheWrite(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 2)
		box, err := outbox.New(outbox.Config{Schema: w.Schema})
		testenv.Must(t, err)
		var ids []string
		for i := range 24 {
			ids = append(ids, fmt.Sprint("m", i))
			r := record(ids[i], fmt.Sprint("k", i%7), fmt.Sprint(i%6))
			w.log.send(r, r)
		}
		w.run(w.inboxIn(f, inbox.Config{Retry: quick}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			if err := box.Enqueue(ctx, tx, outbox.Message{Topic: "next", ID: m.ID}); err != nil || m.Attempt > 1 {
				return err
			}
			switch string(m.Payload) {
			case "1":
				return errBoom
			case "2":
				panic("boom")
			case "3":
				runtime.Goexit()
			case "4":
				_, _ = tx.ExecContext(ctx, `SELECT 1/0`) // swallowed
			}
			return nil
		}))
		w.drain()
		w.nothingParked()
		w.wantEffectSet(ids...)
		w.want(24, `SELECT count(*) FROM postroom.outbox`)
		w.want(24, `SELECT count(DISTINCT message_id) FROM postroom.outbox`)
		w.want(8, `SELECT count(*) FROM postroom.parked_attempt WHERE code = 'panic'`)
		w.want(16, `SELECT count(*) FROM postroom.parked WHERE state = 'applied' AND attempts = 1 AND payload IS NULL`)
	})
}

func TestEffectOnce_TwoConsumersAndTwoReplicas(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	for _, name := range []string{"billing", "billing", "shipping"} {
		in, err := inbox.New(w.DB, name, w.config(inbox.Config{}))
		testenv.Must(t, err)
		in.Handle(inbox.Route{}, w.handler(nil))
		w.work(in)
		w.process(in, record("m", "k", "x"), record("m", "k", "x"))
	}
	w.wantEffects("m", "m")
	w.want(2, `SELECT count(*) FROM postroom.inbox WHERE id = postroom.inbox_pack('m')`)
}

// awaitLockWait waits until n of this test's statements are waiting for another transaction.
func (w *world) awaitLockWait(n int) {
	w.t.Helper()
	w.await(n, `SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, $1) > 0`, w.Schema)
}

func TestEffectOnce_ConcurrentCopies(t *testing.T) {
	t.Parallel()
	for name, firstCommits := range map[string]bool{"first commits": true, "first rolls back": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			entered, leave := make(chan struct{}), make(chan struct{})
			a := w.inbox(inbox.Config{Retry: once}, func(context.Context, *sqlx.Tx, inbox.Message) error {
				close(entered)
				<-leave
				return nil
			})
			b := w.inbox(inbox.Config{Retry: once}, nil)
			w.work(b)
			w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
			ctx, cancel := context.WithCancel(w.ctx)
			defer cancel()
			first, second := make(chan error), make(chan error)
			go func() { first <- a.Process(ctx, record("m", "k", "x")) }()
			testenv.Receive(t, "the first handler", entered)
			go func() {
				r := record("m", "k", "x")
				r.Partition = 1
				second <- b.Process(w.ctx, r)
			}()
			w.awaitLockWait(1)
			if !firstCommits {
				cancel()
			}
			close(leave)
			if err := testenv.Receive(t, "the first copy", first); (err == nil) != firstCommits {
				t.Errorf("the first copy gave %v", err)
			}
			testenv.Must(t, testenv.Receive(t, "the second copy", second))
			w.wantEffects("m")
			w.want(0, `SELECT count(*) FROM postroom.parked`)
		})
	}
}

func TestEffectOnce_OffsetIsTheFinishedPrefix(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	leave := make(chan struct{})
	w.log.onCommit = func(_ int, next int64) error {
		if n := w.Int(`SELECT count(*) FROM postroom.effect WHERE id::int < $1`, next); int64(n) != next {
			t.Errorf("offset %d was committed with %d effects before it", next, n)
		}
		return nil
	}
	for i := range 20 {
		w.log.send(record(fmt.Sprint(i), fmt.Sprint("k", i), ""))
	}
	w.run(w.inbox(inbox.Config{}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == "5" {
			<-leave
		}
		return nil
	}))
	w.await(19, `SELECT count(*) FROM postroom.effect`)
	testenv.Eventually(t, "offset 5", func() bool { return w.log.offset(0) == 5 })
	w.await(15, `SELECT coalesce(max((partitions->0->>'end')::int - (partitions->0->>'next')::int), 0) FROM postroom.inbox_worker`)
	close(leave)
	w.drain()
}

func TestEffectOnce_HandlerEndsItsTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	ends := map[string]func(*sqlx.Tx) error{
		"Commit":   func(tx *sqlx.Tx) error { return tx.Commit() },
		"ignoring": func(tx *sqlx.Tx) error { _ = tx.Commit(); return nil },
		"Rollback": func(tx *sqlx.Tx) error { return tx.Rollback() },
		"COMMIT":   func(tx *sqlx.Tx) error { _, err := tx.Exec(`COMMIT`); return err },
		"ROLLBACK": func(tx *sqlx.Tx) error { _, err := tx.Exec(`ROLLBACK`); return err },
		"anew":     func(tx *sqlx.Tx) error { _, err := tx.Exec(`ROLLBACK; BEGIN`); return err },
		"fine": func(tx *sqlx.Tx) error {
			_, err := tx.Exec(`SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT s; ROLLBACK TO s`)
			return err
		},
	}
	in := w.inbox(inbox.Config{Retry: quick}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error { return ends[m.ID](tx) })
	w.work(in)
	for id := range ends {
		w.process(in, record(id, id, ""))
	}
	const reported = `SELECT count(*) FROM postroom.parked WHERE reason = 'permanent' AND state = 'dead' AND last_error LIKE '%transaction%' AND attempts = $1`
	w.want(len(ends)-1, reported, 1)
	w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked`)...)
	w.await(len(ends)-1, reported, 2)
	w.wantEffects("fine")
}

func TestEffectOnce_RollbackInASharedCommitRepeatsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("a", "a", ""), record("b", "b", ""), record("c", "c", ""))
	in := w.bare(inbox.Config{SharedCommit: true, Retry: quick})
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		// No arguments: outside a transaction, a pooler may send them to another server.
		stmt := w.SQL(`INSERT INTO postroom.effect (id) VALUES ('` + m.ID + `')`)
		if m.ID == "b" {
			stmt += w.SQL(`; ROLLBACK; INSERT INTO postroom.effect (id) VALUES ('late')`)
		}
		_, err := tx.ExecContext(ctx, stmt)
		return err
	})
	w.run(in)
	w.drain()
	w.wantEffects("late") // written outside any transaction, so b must not run again unasked; c does not run at all
	w.want(3, `SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND last_error LIKE '%check the effects%'`)
}

func TestEffectOnce_RollbackAmongParkedMessagesRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, goOn := range map[string]bool{"key is held": false, "key goes on": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.log.send(record("head", "k", ""), record("a", "k", ""), record("b", "k", ""), record("c", "k", ""))
			in := w.bare(inbox.Config{SharedCommit: true, Retry: slow, GoOnPastDeadLetters: goOn, DeadLetterTopic: "dead"})
			in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
				stmt := w.SQL(`INSERT INTO postroom.effect (id) VALUES ('` + m.ID + `')`)
				switch m.ID {
				case "head":
					return errBoom
				case "a":
					stmt += w.SQL(`; ROLLBACK; INSERT INTO postroom.effect (id) VALUES ('late')`)
				}
				_, err := tx.ExecContext(ctx, stmt)
				return err
			})
			w.run(in)
			w.drain()
			w.act(w.store.Discard, w.awaitParked("head", "retrying"))
			w.act(w.store.Discard, w.awaitParked("a", "dead:permanent"))
			w.want(2, `SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND last_error LIKE '%check the effects%'`)
			w.want(3, `SELECT count(*) FROM postroom.outbox WHERE topic = 'dead'`)
			w.wantEffects("late")
			w.act(w.store.Discard, w.awaitParked("b", "dead:permanent"), w.awaitParked("c", "dead:permanent"))
			w.nothingParked()
		})
	}
}

func TestEffectOnce_DeferredConstraintFailsTheMessage(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.Do(`ALTER TABLE postroom.effect ADD UNIQUE (payload) DEFERRABLE INITIALLY DEFERRED`)
		w.log.send(record("a", "k", "1"), record("b", "k", "2"), record("c", "k", "1"))
		w.run(w.inboxIn(f, inbox.Config{Retry: once}, nil))
		w.awaitParked("c", "dead:attempts")
		w.wantEffects("a", "b")
		w.want(1, `SELECT count(*) FROM postroom.parked_attempt WHERE code = 'sql:23505'`)
	})
}

// through returns a replica whose connections pass a proxy.
func (w *world) through(cfg inbox.Config, after inbox.Handler) (*inbox.Inbox, *netfault.Proxy) {
	db, proxy := w.Proxied()
	in, err := inbox.NewOn[*sqlx.Tx](db.Pool(), consumer, w.config(cfg))
	testenv.Must(w.t, err)
	in.Handle(inbox.Route{Topic: topic}, w.handler(after))
	return in, proxy
}

func TestEffectOnce_ConnectionLostAroundTheCommit(t *testing.T) {
	t.Parallel()
	for name, fate := range map[string]netfault.Action{"before": netfault.Reset, "after": netfault.ResetAfter} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.work(w.inbox(inbox.Config{}, nil))
			var armed atomic.Bool
			var runs, cuts atomic.Int32
			in, proxy := w.through(inbox.Config{Retry: once}, func(context.Context, *sqlx.Tx, inbox.Message) error {
				armed.Store(runs.Add(1) == 1)
				return nil
			})
			proxy.SetRule(func(request []byte) netfault.Action {
				if bytes.Contains(request, []byte("COMMIT\x00")) && armed.Swap(false) {
					cuts.Add(1)
					return fate
				}
				return netfault.Pass
			})
			w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
			w.process(in, record("m", "k", ""))
			w.wantEffects("m")
			w.want(0, `SELECT count(*) FROM postroom.parked`)
			if cuts.Load() != 1 {
				t.Errorf("%d commits were cut, want 1", cuts.Load())
			}
		})
	}
}

func TestAMessageTakesTwoRoundTripsBesideItsHandlers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.work(w.inbox(inbox.Config{}, nil))
	in, proxy := w.through(inbox.Config{}, nil)
	var began, ended atomic.Int32
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("BEGIN")) && bytes.Contains(request, []byte("inbox_claim")) {
			began.Add(1)
		} else if bytes.Contains(request, []byte("CLOSE postroom_seal;COMMIT")) {
			ended.Add(1)
		}
		return netfault.Pass
	})
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	w.process(in, record("a", "k", ""), record("b", "k", ""))
	if w.wantEffects("a", "b"); began.Load() != 2 || ended.Load() != 2 {
		t.Errorf("%d claims went with their BEGIN and %d commits with the unsealing, want 2 of each", began.Load(), ended.Load())
	}
}

// Deliver does not try again, so it shows whether a connection that died in the pool is passed over.
func TestOutage_DeadPooledConnectionFailsNoMessage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.work(w.inbox(inbox.Config{}, nil))
	in, proxy := w.through(inbox.Config{}, nil)
	var cuts atomic.Int32
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("inbox_claim")) && cuts.Add(1) == 1 {
			return netfault.Reset
		}
		return netfault.Pass
	})
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	testenv.Must(t, in.Deliver(w.ctx, outbox.Message{Topic: topic, ID: "m"}))
	if w.wantEffects("m"); cuts.Load() != 2 {
		t.Errorf("%d claims were sent, want 2", cuts.Load())
	}
}

// The handler's timeout is an hour, so the claims come free in time only if it no longer counts.
func TestNoStall_BatchWhoseCommitIsSwallowedFreesItsClaims(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("a", "k", ""), record("b", "k", ""))
	in, proxy := w.through(inbox.Config{SharedCommit: true, Timeout: time.Hour, DatabaseTimeout: time.Second}, nil)
	var unsealed, cut atomic.Bool
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("CLOSE postroom_seal")) {
			unsealed.Store(true)
		} else if bytes.Contains(request, []byte("COMMIT\x00")) && unsealed.Load() && !cut.Load() {
			return netfault.Swallow
		}
		return netfault.Pass
	})
	w.run(in)
	w.await(1, `SELECT least(count(*), 1) FROM pg_stat_activity a JOIN pg_locks l USING (pid)
		WHERE a.state = 'idle in transaction' AND a.query LIKE '%SET CONSTRAINTS ALL IMMEDIATE%' AND a.state_change < now() - interval '100ms'
		  AND l.relation = 'postroom.effect'::regclass`)
	cut.Store(true)
	w.wantEffects("a", "b")
}

func TestOutage_CostsNoAttempts(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*netfault.Proxy){"refused": (*netfault.Proxy).Down, "silent": (*netfault.Proxy).Mute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 2)
			var (
				proxy  *netfault.Proxy
				in     *inbox.Inbox
				wasCut atomic.Bool
			)
			in, proxy = w.through(inbox.Config{Retry: once, DatabaseTimeout: time.Second}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
				if m.ID == "m10" && !wasCut.Swap(true) {
					cut(proxy)
				}
				return nil
			})
			var ids []string
			for i := range 30 {
				ids = append(ids, fmt.Sprint("m", i))
				w.log.send(record(ids[i], fmt.Sprint("k", i%5), ""))
			}
			w.run(in)
			testenv.Eventually(t, "/readyz to fail", func() bool { return wasCut.Load() && probe(in, "/readyz") != http.StatusOK })
			if probe(in, "/healthz") != http.StatusOK || w.log.drained() {
				t.Error("during the outage /healthz failed, or the offsets went on")
			}
			proxy.Up()
			proxy.Reset()
			w.drain()
			w.wantEffectSet(ids...)
			w.want(0, `SELECT count(*) FROM postroom.parked`)
			testenv.Eventually(t, "/readyz to pass", func() bool { return probe(in, "/readyz") == http.StatusOK })
		})
	}
}

func TestOutage_SwallowedConnectionsAreReplacedAndDoNotHoldAStop(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in, proxy := w.through(inbox.Config{Retry: once, DatabaseTimeout: 500 * time.Millisecond, DrainTimeout: time.Millisecond}, nil)
	stop := w.runWithoutSlack(in)
	w.log.send(record("a", "k", ""))
	w.drain()
	proxy.Swallow()
	w.log.send(record("b", "k", ""))
	w.drain()
	proxy.Mute()
	w.log.send(record("c", "k", ""))
	testenv.Eventually(t, "/readyz to fail", func() bool { return probe(in, "/readyz") != http.StatusOK })
	stop()
	w.wantEffects("a", "b")
	w.want(0, `SELECT count(*) FROM postroom.parked`)
	if got := w.log.offset(0); got != 2 {
		t.Errorf("the offset is %d, want 2", got)
	}
}

func TestOutage_ServerCrash(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	w := worldIn(t, testenv.DBAt(t, server.URL()), 2)
	var ids []string
	for i := range 100 {
		ids = append(ids, fmt.Sprint("m", i))
		w.log.send(record(ids[i], fmt.Sprint("k", i%9), ""))
	}
	midway, crashed := make(chan struct{}, 1), make(chan struct{})
	in := w.inbox(inbox.Config{Retry: once}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == "m50" {
			midway <- struct{}{}
			<-crashed
		}
		return nil
	})
	stop := w.run(in)
	testenv.Receive(t, "the middle of the topic", midway)
	server.Crash()
	close(crashed)
	testenv.Eventually(t, "/readyz to fail", func() bool { return probe(in, "/readyz") != http.StatusOK })
	stop()
	w.run(w.inbox(inbox.Config{Retry: once}, nil))
	testenv.Must(t, server.Start(w.ctx))
	w.drain()
	w.wantEffectSet(ids...)
	w.want(0, `SELECT count(*) FROM postroom.parked`)
}

func TestOutage_MissingTablePauses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("parked", errBoom)
	w.log.send(record("parked", "p", ""))
	w.run(w.inbox(inbox.Config{Retry: once}, fails.handle))
	row := w.awaitParked("parked", "dead:attempts")
	fails.Clear()

	w.Do(`ALTER TABLE postroom.effect RENAME TO hidden`)
	w.act(w.store.Redrive, row)
	w.awaitFault(`effect" does not exist`)
	w.log.send(record("new", "n", ""))
	testenv.Eventually(t, "the new message to be fetched", func() (ok bool) {
		w.log.locked(func() { ok = w.log.fetched == 2 })
		return ok
	})
	w.Do(`UPDATE postroom.inbox_worker SET fault = ''`)
	w.awaitFault(`effect" does not exist`)
	w.Do(`ALTER TABLE postroom.hidden RENAME TO effect`)
	w.wantEffectSet("parked", "new")
	w.want(1, `SELECT count(*) FROM postroom.parked_attempt`)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker WHERE fault = ''`)
}

func TestOutage_HandlerThatKillsItsConnectionIsBlamedInTheEnd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("m", "k", ""))
	w.run(w.inbox(inbox.Config{Retry: once}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		_, err := tx.ExecContext(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
		return err
	}))
	w.awaitParked("m", "dead:attempts")
	w.wantEffects()
}

func TestStop_CostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, drains := range map[string]bool{"handler finishes": true, "handler is cancelled": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.log.send(record("a", "k", ""), record("b", "k", ""))
			cfg := inbox.Config{Retry: once}
			if !drains {
				cfg.DrainTimeout = time.Millisecond
			}
			ctx, cancel := context.WithCancel(w.ctx)
			defer cancel()
			testenv.Must(t, w.inbox(cfg, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
				if cancel(); !drains {
					<-ctx.Done()
				}
				return ctx.Err()
			}).Run(ctx, w.log))
			if got := w.log.offset(0); (got == 1) != drains {
				t.Errorf("the offset is %d after the stop", got)
			}
			w.run(w.inbox(cfg, nil))
			w.wantEffects("a", "b")
			w.want(0, `SELECT count(*) FROM postroom.parked`)
		})
	}
}

// Its intervals are long, so a stop that waits for any of them, or for the drain's timeout, fails.
func TestStop_IdleConsumerNeedsUnderTwoSeconds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 4)
	// A busy machine can delay a stop but never hasten one, so the quickest of a few counts.
	var took []time.Duration
	for len(took) == 0 || slices.Min(took) > 2*time.Second {
		if len(took) == 5 {
			t.Fatalf("stopping took %v", took)
		}
		in := w.inbox(inbox.Config{PollInterval: time.Minute}, nil)
		stop := w.run(in)
		w.log.send(record(fmt.Sprint("m", len(took)), "k", ""))
		w.drain()
		began := time.Now()
		stop()
		took = append(took, time.Since(began))
	}
	w.want(0, `SELECT count(*) FROM postroom.inbox_worker`)
}

func TestTimeout_IsAFailedAttempt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	leave, late := make(chan struct{}), make(chan error, 1)
	var deafBegan atomic.Bool
	in := w.bare(inbox.Config{Retry: once, Timeout: 200 * time.Millisecond})
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		switch m.ID {
		case "polite":
			<-ctx.Done()
			return ctx.Err()
		case "in SQL":
			_, err := tx.Exec(`SELECT pg_sleep(60)`)
			return err
		}
		deafBegan.Store(true)
		<-leave
		_, err := tx.Exec(w.effectSQL, m.ID, nil, nil)
		late <- errors.Join(err, tx.Commit())
		return nil
	})
	w.log.send(record("polite", "a", ""), record("in SQL", "b", ""), record("deaf", "c", ""))
	w.run(in)
	w.drain()
	w.want(3, `SELECT count(*) FROM postroom.parked p JOIN postroom.parked_attempt a ON a.parked_id = p.id
		WHERE reason = 'attempts' AND code = 'timeout' AND error LIKE '%timeout of 200ms%'`)
	close(leave)
	if deafBegan.Load() { // a handler is not called if a stall has used up its time
		if err := testenv.Receive(t, "the deaf handler", late); !errors.Is(err, sql.ErrTxDone) && !errors.Is(err, pgx.ErrTxClosed) {
			t.Errorf("a write after the timeout gave %v", err)
		}
	}
	w.wantEffects()
}

func TestContention_IsRetriedAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var runs atomic.Int32
	in := w.inbox(inbox.Config{Retry: once}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) (err error) {
		if n := runs.Add(1); n <= 2 {
			_, err = tx.ExecContext(ctx, fmt.Sprintf(`DO $$ BEGIN RAISE SQLSTATE '%s'; END $$`, []string{"40P01", "40001"}[n-1]))
		}
		return err
	})
	w.work(in)
	w.process(in, record("m", "k", ""))
	w.wantEffects("m")
	w.want(0, `SELECT count(*) FROM postroom.parked`)
}

func TestTransaction_SettingsAreLocal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.work(w.inbox(inbox.Config{}, nil))
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`)
	db := w.Connector.Open()
	defer db.Close()
	db.SetMaxOpenConns(1)
	const settings = `SELECT concat_ws(' ', current_setting('idle_in_transaction_session_timeout'), current_setting('enable_seqscan'),
		current_setting('synchronous_commit'), current_setting('plan_cache_mode'), (SELECT count(*) FROM pg_cursors WHERE name <> ''))`
	var before, during, after string
	testenv.Must(t, db.Get(&before, settings))
	in, err := inbox.New(db, consumer, w.config(inbox.Config{Timeout: 48 * time.Second}))
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		return tx.GetContext(ctx, &during, settings)
	})
	w.process(in, record("m", "k", ""))
	testenv.Must(t, db.Get(&after, settings))
	middle := strings.Join(strings.Fields(before)[1:4], " ")
	if after != before || during != "1min "+middle+" 2" { // the seal's cursor and the session's
		t.Errorf("settings were %q before, %q in the handler and %q after", before, during, after)
	}
}

func TestEffectOnce_NewTransactionInASharedCommitRepeatsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.sendKeys([]string{"a", "b", "c"})
	w.run(w.inbox(inbox.Config{SharedCommit: true, Retry: quick}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) (err error) {
		if m.ID == "b" {
			_, err = tx.Exec(w.SQL(`ROLLBACK; INSERT INTO postroom.effect (id) VALUES ('late'); COMMIT; BEGIN`))
		}
		return err
	}))
	w.drain()
	w.wantEffects("late")
}

func TestSharedCommit_DeferredFailureIsNotTheNextHandlers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`ALTER TABLE postroom.effect ADD UNIQUE (payload) DEFERRABLE INITIALLY DEFERRED`)
	w.log.send(record("a", "a", "1"), record("b", "b", "1"), record("c", "c", "2"))
	w.run(w.inbox(inbox.Config{SharedCommit: true, Retry: once}, nil))
	w.awaitParked("b", "dead:attempts")
	w.wantEffects("a", "c")
}
