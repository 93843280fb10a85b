package once_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/examples/shop/provider"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// To the database, a worker that is never resumed has crashed. The integration tests use SIGKILL.
func TestNoBlindRetry_WorkerRestartsMidCall(t *testing.T) {
	for name, c := range map[string]struct {
		sent, lookup bool
		window       time.Duration
		want         facts
	}{
		"before sending":                {want: facts{State: "unknown", Person: "unknown"}},
		"after sending":                 {sent: true, want: chargedInDoubt},
		"before sending, with a lookup": {lookup: true, want: paidOnce},
		"after sending, with a lookup":  {sent: true, lookup: true, want: paidOnce},
		"after sending, deduplicated":   {sent: true, window: 24 * time.Hour, want: paidOnRetry},
		"after the window":              {sent: true, window: time.Hour, want: chargedInDoubt},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provider.Config{Deduplicate: c.window > time.Hour})
			s := spec{DedupWindow: c.window}
			if c.lookup {
				s.Lookup = w.lookup
			}
			w.paused(c.sent, s)
			w.pass(pastLease)
			w.process(s).run()
			w.rests(c.want)
			w.untilNoted("lease_expired")
		})
	}
}

func TestLostLease_ChangesNothingButItsFindingIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		fault provider.Fault
		want  facts
	}{
		"success":     {provider.None, paidOnce},
		"rejection":   {provider.Decline, facts{Requests: 1, State: "permanent_failed", Messages: "failed"}},
		"not applied": {provider.Unavailable, paidOnRetry},
		"doubt":       {provider.DropAfter, chargedInDoubt},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults(c.fault))
			resume := w.paused(true, spec{})
			w.pass(pastLease)
			p := w.process(spec{})
			p.unresolved(once.Unknown)
			if e, ok := errors.AsType[*once.UnresolvedError](resume()); !ok || e.State != once.Unknown {
				t.Fatalf("the late worker was told %v", e)
			}
			w.refused(w.admin.Resend, "just reported")
			p.run()
			w.rests(c.want)
		})
	}
}

// The lookup has shown that nothing happened, and the retry waits, when the first worker wakes and sends.
func TestLostLease_LateSendStopsTheRetry(t *testing.T) {
	for name, fault := range map[string]provider.Fault{"answered": provider.None, "unanswered": provider.DropAfter} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults(fault))
			resume := w.paused(false, spec{})
			w.pass(pastLease)
			w.process(spec{Lookup: w.lookup, Retry: retry.Policy{BaseWait: time.Hour, MaxWait: time.Hour}}).run()
			w.becomes(facts{State: "retryable_failed"})
			_ = resume()
			w.pass(2 * time.Hour)
			w.rests(paidOnce)
		})
	}
}

// This is the documented limit of NoBlindRetry. It must not be a silent one.
func TestLostLease_PauseBeyondTheAllowanceIsReported(t *testing.T) {
	for name, fault := range map[string]provider.Fault{"answered": provider.None, "unanswered": provider.DropAfter} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults(provider.None, fault))
			resume := w.paused(false, spec{})
			w.pass(pastLease)
			w.process(spec{Lookup: w.lookup}).run()
			w.rests(paidOnce)
			testenv.Must(t, resume())
			w.rests(facts{Requests: 2, Charges: 2, State: "succeeded", Messages: "paid", Person: "repeated"})
			w.decide(w.admin.Dismiss)
			w.rests(facts{Requests: 2, Charges: 2, State: "succeeded", Messages: "paid"})
		})
	}
}

func TestLostLease_LateSendDuringTheRetryIsReported(t *testing.T) {
	for name, fault := range map[string]provider.Fault{"answered": provider.None, "unanswered": provider.DropAfter} {
		t.Run(name, func(t *testing.T) {
			w, g := newWorld(t, faults(fault)), newGate(t)
			resume := w.paused(false, spec{})
			w.pass(pastLease)
			w.process(spec{Lookup: w.lookup, Call: func(ctx context.Context, r request) (result, error) {
				g.hold()
				return w.call(ctx, r)
			}}).run()
			g.await()
			_ = resume()
			g.release()
			w.rests(facts{Requests: 2, Charges: 2, State: "succeeded", Messages: "paid", Person: "repeated"})
		})
	}
}

func TestLostLease_ContradictsAPerson(t *testing.T) {
	w := newWorld(t, faults())
	resume := w.paused(true, spec{})
	w.pass(pastLease)
	w.process(spec{}).run()
	w.rests(chargedInDoubt)
	w.decide(w.resolve(oncestore.Resolution{}))
	w.rests(facts{Requests: 1, Charges: 1, State: "permanent_failed", Messages: "failed"})
	_ = resume()
	w.rests(facts{Requests: 1, Charges: 1, State: "permanent_failed", Messages: "failed", Person: "contradiction"})
	w.refused(w.admin.Reopen, "allows [resolve dismiss]")
	w.decide(w.resolve(oncestore.Resolution{Succeeded: true}))
	w.rests(facts{Requests: 1, Charges: 1, State: "succeeded", Messages: "failed paid"})
}

func TestLease_IsRenewedAndAnOverdueCallIsListed(t *testing.T) {
	w := newWorld(t, faults())
	g := newGate(t)
	p := w.processOn(w.db, once.Config{Lease: 500 * time.Millisecond}, spec{
		Timeout: time.Second, Allowance: time.Millisecond,
		Wait: testenv.Patience, // a lease that runs out while it is being taken is given back, with no call
		Call: func(_ context.Context, r request) (result, error) {
			g.hold()
			return w.call(t.Context(), r)
		},
	})
	errs := make(chan error, 1)
	go func() {
		_, err := p.Do(t.Context(), key, pay)
		errs <- err
	}()
	g.await()
	w.becomes(facts{State: "processing", Person: "overdue"})
	w.until(`SELECT count(*) FROM postroom.operation WHERE next_at > changed_at + interval '1s' AND quiet_at > changed_at + interval '1.05s'`)
	w.refused(w.admin.Resend, "allows []")
	g.release()
	testenv.Must(t, <-errs)
	w.process(spec{}).run()
	w.rests(paidOnce)
}

// cutCommit breaks the connection at the nth COMMIT from now that follows a change of an operation.
func cutCommit(proxy *netfault.Proxy, n int32, how netfault.Action) {
	var seen atomic.Int32
	var changed atomic.Bool
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte(".operation_save(")) {
			changed.Store(true)
		}
		if bytes.Contains(request, []byte("COMMIT\x00")) && changed.Swap(false) && seen.Add(1) == n {
			return how
		}
		return netfault.Pass
	})
}

func TestAmbiguousCommit(t *testing.T) {
	for name, how := range map[string]netfault.Action{"lost": netfault.Reset, "unanswered": netfault.ResetAfter} {
		t.Run("claim "+name, func(t *testing.T) {
			w := newWorld(t, faults())
			db, proxy := w.db.Proxied()
			s := spec{Retry: retry.Policy{MaxAttempts: 1}}
			p := w.processOn(db, once.Config{}, s)
			p.submit(key, pay)
			cutCommit(proxy, 1, how)
			if _, err := p.Do(t.Context(), key, pay); err == nil || w.facts().Requests > 0 {
				t.Fatalf("got %v and %+v; want an error and no call", err, w.facts())
			}
			w.process(s).run()
			w.rests(paidOnce)
		})
		t.Run("result "+name, func(t *testing.T) {
			w := newWorld(t, faults())
			db, proxy := w.db.Proxied()
			cutCommit(proxy, 2, how)
			w.processOn(db, once.Config{}, spec{}).done()
			w.process(spec{}).run()
			w.rests(paidOnce)
			w.historyIs("received caller submitted", "processing worker", "succeeded worker")
		})
	}
}

func TestOutage_DuringTheCallLosesNothing(t *testing.T) {
	w := newWorld(t, faults())
	db, proxy := w.db.Proxied()
	var cut atomic.Int32
	p := w.processOn(db, once.Config{}, spec{Retry: retry.Policy{MaxAttempts: 1}, Call: func(ctx context.Context, r request) (result, error) {
		proxy.SetRule(func([]byte) netfault.Action {
			cut.Add(1)
			return netfault.Reset
		})
		return w.call(ctx, r)
	}})
	w.process(spec{}).submit(key, pay)
	p.run()
	testenv.Eventually(t, "the worker to meet the outage", func() bool { return cut.Load() > 20 })
	w.becomes(facts{Requests: 1, Charges: 1, State: "processing"})
	proxy.SetRule(nil)
	w.rests(paidOnce)
}

func TestNoBlindRetry_ClaimSurvivesADatabaseCrash(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, map[string]string{"synchronous_commit": "off", "wal_writer_delay": "10s"})
	w := worldAt(t, testenv.DBAt(t, server.URL()), faults())
	w.db.Do(`CHECKPOINT`)
	w.paused(true, spec{})
	server.Crash()
	testenv.Must(t, server.Start(t.Context()))
	testenv.Eventually(t, "the pool to recover", func() bool {
		w.db.SetMaxIdleConns(0)
		return w.db.Ping() == nil
	})
	w.process(spec{}).unresolved(once.Processing)
	w.is(facts{Requests: 1, Charges: 1, State: "processing"})
}

func TestShutdown(t *testing.T) {
	start := func(w *world, drain time.Duration, call func(context.Context, request) (result, error)) (cancel, wait func()) {
		p := w.processOn(w.db, once.Config{DrainTimeout: drain}, spec{Retry: retry.Policy{MaxAttempts: 1}, Call: call})
		p.submit(key, pay)
		ctx, cancel := context.WithCancel(testenv.Context(w.t))
		errs := make(chan error, 1)
		go func() { errs <- p.store.Run(ctx) }()
		return cancel, func() { testenv.Must(w.t, testenv.Receive(w.t, "Run to return", errs)) }
	}
	t.Run("lets a call finish", func(t *testing.T) {
		w, g := newWorld(t, faults()), newGate(t)
		cancel, wait := start(w, time.Minute, func(ctx context.Context, r request) (result, error) {
			g.hold()
			return w.call(ctx, r)
		})
		g.await()
		w.until(`SELECT count(*) FROM postroom.operation_worker WHERE name = 'charge' AND alive_until > now()`)
		cancel()
		g.release()
		wait()
		w.is(paidOnce)
		if w.db.Int(`SELECT count(*) FROM postroom.operation_worker`) != 0 || w.db.Int(`SELECT sum(count) FROM postroom.stat WHERE metric = 'first_success'`) != 1 {
			t.Error("the heartbeat was left, or the counts were not")
		}
	})
	t.Run("costs no attempt if nothing was sent", func(t *testing.T) {
		w, began := newWorld(t, faults()), make(chan struct{})
		cancel, wait := start(w, time.Millisecond, func(ctx context.Context, _ request) (result, error) {
			close(began)
			<-ctx.Done()
			return result{}, retry.Retryable(ctx.Err())
		})
		testenv.Receive(t, "the call", began)
		cancel()
		wait()
		w.process(spec{Retry: retry.Policy{MaxAttempts: 1}}).run()
		w.rests(paidOnce)
	})
	t.Run("leaves a call that it cut unknown", func(t *testing.T) {
		w := newWorld(t, faults(provider.HangAfter))
		cancel, wait := start(w, time.Millisecond, w.call)
		w.becomes(facts{Requests: 1, Charges: 1, State: "processing"})
		cancel()
		wait()
		w.is(chargedInDoubt)
	})
}
