package once_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/examples/shop/provider"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

var (
	chargedInDoubt = facts{Requests: 1, Charges: 1, State: "unknown", Person: "unknown"}
	paidOnRetry    = facts{Requests: 2, Charges: 1, State: "succeeded", Messages: "paid"}
)

func TestNoBlindRetry_CutBeforeTheTargetIsRetried(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{Call: func(ctx context.Context, r request) (result, error) {
		if r.Attempt > 1 {
			return w.call(ctx, r)
		}
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return result{}, err
		}
		_ = l.Close()
		return ask(ctx, http.MethodPost, "http://"+l.Addr().String(), r)
	}})
	p.unresolved(once.RetryableFailed)
	w.is(facts{State: "retryable_failed"})
	p.run()
	w.rests(paidOnce)
	w.historyIs("received caller submitted", "processing worker", "retryable_failed worker net:dial", "processing worker", "succeeded worker")
}

func TestNoBlindRetry_CutAfterTheTargetActed(t *testing.T) {
	t.Run("a person finds it", func(t *testing.T) {
		w := newWorld(t, faults(provider.DropAfter))
		p := w.process(spec{})
		p.run()
		p.unresolved(once.Unknown)
		w.pass(time.Hour)
		p.unresolved(once.Unknown)
		w.rests(chargedInDoubt)
		w.decide(w.resolve(oncestore.Resolution{Succeeded: true, Result: []byte(`"by hand"`), Reference: "ch_000001"}))
		w.rests(paidOnce)
		if res := p.done(); res.Value != "by hand" || res.Reference != "ch_000001" {
			t.Errorf("got %+v", res)
		}
	})
	t.Run("the lookup finds it", func(t *testing.T) {
		w := newWorld(t, faults(provider.DropAfter))
		p := w.process(spec{Lookup: w.lookup})
		p.unresolved(once.Unknown)
		p.run()
		w.rests(paidOnce)
		w.historyIs("received caller submitted", "processing worker", "unknown worker net:broken", "succeeded lookup")
	})
	t.Run("the target deduplicates", func(t *testing.T) {
		w := newWorld(t, deduplicating(provider.DropAfter))
		p := w.process(spec{DedupWindow: time.Hour})
		p.unresolved(once.RetryableFailed)
		p.run()
		w.rests(paidOnRetry)
	})
}

// hangs gives the provider's first request a fault that hangs. The call that it returns times out once that request has arrived.
// A short Timeout could pass before anything is sent.
func hangs(t *testing.T, cfg provider.Config) (*world, func(context.Context, request) (result, error)) {
	arrived, arrive := context.WithCancel(t.Context())
	script := cfg.Faults
	cfg.Faults = func(key string, n int) provider.Fault {
		arrive()
		return script(key, n)
	}
	w := newWorld(t, cfg)
	return w, func(ctx context.Context, r request) (result, error) {
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > callTimeout {
			t.Errorf("the call's deadline is %v, with a Timeout of %v", deadline, callTimeout)
		}
		ctx, expire := context.WithCancelCause(ctx)
		defer expire(nil)
		defer context.AfterFunc(arrived, func() { expire(context.DeadlineExceeded) })()
		return w.call(ctx, r)
	}
}

// callTimeout is less than the default.
const callTimeout = 20 * time.Second

func TestNoBlindRetry_Timeout(t *testing.T) {
	t.Run("retried where the target deduplicates", func(t *testing.T) {
		w, call := hangs(t, deduplicating(provider.HangAfter))
		w.process(spec{Call: call, Timeout: callTimeout, DedupWindow: time.Hour}).unresolved(once.RetryableFailed)
		w.process(spec{DedupWindow: time.Hour}).run()
		w.rests(paidOnRetry)
	})
	t.Run("retried once the lookup can be believed", func(t *testing.T) {
		w, call := hangs(t, faults(provider.HangBefore))
		w.process(spec{Call: call, Timeout: callTimeout, Lookup: w.lookup}).unresolved(once.Unknown)
		w.process(spec{Lookup: w.lookup}).run()
		w.until(`SELECT count(*) FROM postroom.operation WHERE checks > 3`)
		w.is(facts{Requests: 1, State: "unknown"})
		w.pass(pastAllowance)
		w.rests(paidOnRetry)
	})
	t.Run("prolonged, with the lookup down too", func(t *testing.T) {
		w, call := hangs(t, faults(provider.HangAfter))
		var up atomic.Bool
		lookup := func(ctx context.Context, r request) (result, error) {
			if !up.Load() {
				return result{}, retry.Permanent(errors.New("the lookup's token has expired"))
			}
			return w.lookup(ctx, r)
		}
		w.process(spec{Call: call, Timeout: callTimeout, Lookup: lookup}).unresolved(once.Unknown)
		w.process(spec{Lookup: lookup}).run()
		w.untilNoted("lookup_failed")
		w.pass(time.Hour)
		w.becomes(chargedInDoubt)
		up.Store(true)
		w.pass(time.Hour)
		w.rests(paidOnce)
	})
}

func TestNoBlindRetry_RequestStillInFlight(t *testing.T) {
	w := newWorld(t, provider.Config{Faults: provider.Script(provider.ChargeLate), Delay: 200 * time.Millisecond})
	p := w.process(spec{Lookup: w.lookup})
	p.run()
	p.submit(key, pay)
	w.rests(paidOnce)
}

func TestNoBlindRetry_NotFoundCountsFromWhenTheLookupBegan(t *testing.T) {
	w := newWorld(t, faults(provider.DropBefore))
	g, lookups := newGate(t), atomic.Int32{}
	p := w.process(spec{Lookup: func(ctx context.Context, r request) (result, error) {
		if lookups.Add(1) == 1 {
			defer g.hold()
		}
		return w.lookup(ctx, r)
	}})
	p.unresolved(once.Unknown)
	p.run()
	g.await()
	// While the stale "not found" is on its way, the request lands and its allowance ends.
	_, err := w.call(t.Context(), request{Key: key, Input: pay})
	testenv.Must(t, err)
	w.db.Do(`UPDATE postroom.operation SET quiet_at = clock_timestamp()`)
	g.release()
	w.rests(paidOnRetry)
}

func TestNoBlindRetry_StatusCodes(t *testing.T) {
	for name, c := range map[string]struct {
		fault provider.Fault
		want  facts
	}{
		"429":                 {provider.RateLimited, paidOnRetry},
		"503":                 {provider.Unavailable, paidOnRetry},
		"500 before charging": {provider.ErrorBefore, facts{Requests: 1, State: "unknown", Person: "unknown"}},
		"500 after charging":  {provider.ErrorAfter, chargedInDoubt},
		"401":                 {provider.Unauthorized, facts{Requests: 1, State: "permanent_failed", Messages: "failed"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults(c.fault))
			p := w.process(spec{})
			p.run()
			p.submit(key, pay)
			w.rests(c.want)
		})
	}
}

func TestRetryAfterIsHeeded(t *testing.T) {
	w := newWorld(t, provider.Config{Faults: provider.Script(provider.RateLimited), RetryAfter: time.Hour})
	p := w.process(spec{})
	for range 2 {
		if e := p.unresolved(once.RetryableFailed); e.RetryAfter < 50*time.Minute {
			t.Errorf("RetryAfter is %v", e.RetryAfter)
		}
	}
	w.is(facts{Requests: 1, State: "retryable_failed"})
	if ms := w.db.Int(`SELECT max(wait_ms) FROM postroom.operation_event`); ms < 3_600_000 {
		t.Errorf("the history has a wait of %d ms", ms)
	}
	w.pass(2 * time.Hour)
	p.run()
	w.rests(paidOnRetry)
}

func TestNoBlindRetry_ErrorsThatSayNothingOfTheTarget(t *testing.T) {
	for name, c := range map[string]struct {
		fail   func() error
		person string
	}{
		"unclassified": {func() error { return errors.New("bad \x00\xff bytes") }, "unknown"},
		"panic":        {func() error { panic("boom") }, "unknown"},
		"deadlock":     {func() error { return &pq.Error{Code: "40P01"} }, "unknown"},
		"bad data":     {func() error { return &pq.Error{Code: "22001"} }, "unknown"},
		"for a person": {func() error { return retry.NeedsPerson(errors.New("fraud check")) }, "review"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults())
			p := w.process(spec{Call: func(ctx context.Context, r request) (result, error) {
				res, _ := w.call(ctx, r)
				return res, c.fail()
			}})
			p.run()
			p.submit(key, pay)
			w.rests(facts{Requests: 1, Charges: 1, State: "unknown", Person: c.person})
		})
	}
}

func TestNoBlindRetry_DoubtOutlivesLaterRefusals(t *testing.T) {
	for name, second := range map[string]provider.Fault{"permanent": provider.Unauthorized, "last attempt": provider.Unavailable} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, deduplicating(provider.DropAfter, second))
			p := w.process(spec{DedupWindow: time.Hour, Retry: retry.Policy{MaxAttempts: 2}})
			p.run()
			p.submit(key, pay)
			w.rests(facts{Requests: 2, Charges: 1, State: "unknown", Person: "unknown"})
		})
	}
}

func TestNoBlindRetry_DeduplicationWindowCloses(t *testing.T) {
	w := newWorld(t, faults(provider.DropAfter, provider.Unavailable)) // by now it has forgotten the key
	p := w.process(spec{DedupWindow: time.Hour})
	p.unresolved(once.RetryableFailed)
	w.pass(30 * time.Minute)
	p.unresolved(once.RetryableFailed)
	w.pass(29 * time.Minute) // a request sent now could land after the hour, which counts from the first attempt
	p.unresolved(once.Unknown)
	p.run()
	w.rests(facts{Requests: 2, Charges: 1, State: "unknown", Person: "unknown"})
}

func TestNoBlindRetry_WindowDeclaredAfterTheFirstAttempt(t *testing.T) {
	w := newWorld(t, faults())
	w.paused(true, spec{})
	w.pass(pastLease)
	w.process(spec{DedupWindow: 24 * time.Hour}).run()
	w.rests(chargedInDoubt)
}

func TestManualResend(t *testing.T) {
	w := newWorld(t, deduplicating(provider.Unavailable, provider.DropBefore))
	p := w.process(spec{ManualResend: true, DedupWindow: time.Hour, Lookup: w.lookup})
	p.run()
	p.submit(key, pay)
	w.untilNoted("not_found")
	w.pass(pastAllowance)
	w.rests(facts{Requests: 2, State: "retryable_failed", Person: "resend"})
	p.unresolved(once.RetryableFailed)
	w.refused(w.admin.Reopen, "allows [resolve resend]")
	w.decide(w.admin.Resend)
	w.rests(facts{Requests: 3, Charges: 1, State: "succeeded", Messages: "paid"})
}

func TestLimitsStopForAPerson(t *testing.T) {
	for name, c := range map[string]struct {
		spec  spec
		cause string
	}{
		"attempts":        {spec{Retry: retry.Policy{MaxAttempts: 1}}, "attempts"},
		"time":            {spec{Retry: retry.Policy{MaxElapsed: time.Hour}}, "time_limit"},
		"policy deadline": {spec{Retry: retry.Policy{Deadline: time.Hour}}, "deadline"},
		"own deadline":    {spec{Deadline: func(payment) time.Time { return time.Now().Add(time.Hour) }}, "deadline"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, faults(provider.Unavailable))
			p := w.process(c.spec)
			p.unresolved(once.RetryableFailed)
			w.pass(2 * time.Hour)
			p.run()
			w.rests(facts{Requests: 1, State: "retryable_failed", Person: "limit"})
			if got := testenv.One[string](w.db, `SELECT cause FROM postroom.operation`); got != c.cause {
				t.Errorf("the cause is %q", got)
			}
			w.decide(w.admin.Reopen)
			w.rests(paidOnRetry)
		})
	}
}

func TestDeadlinePassesInTheQueue(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{Retry: retry.Policy{Deadline: time.Hour}})
	p.submit(key, pay)
	w.pass(2 * time.Hour)
	p.run()
	w.rests(facts{State: "retryable_failed", Person: "limit"})
	w.decide(w.resolve(oncestore.Resolution{Response: "too late"}))
	w.rests(facts{State: "permanent_failed", Messages: "failed"})
}

func TestBudget_RetryStorm(t *testing.T) {
	const payments, burst = 400, 10
	w := newWorld(t, faults())
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "provider", Ratio: 0.1, PerSecond: 1e-6, Burst: burst})
	testenv.Must(t, err)
	var calls atomic.Int64
	s := spec{
		Workers: 4,
		Retry:   retry.Policy{Budget: budget, StopOnEmptyBudget: true},
		Call: func(context.Context, request) (result, error) {
			calls.Add(1)
			return result{}, &retry.HTTPError{Status: http.StatusTooManyRequests}
		},
	}
	quiet := once.Config{Logger: slog.New(slog.DiscardHandler)}
	p := w.processOn(w.db, quiet, s)
	w.db.InTx(func(tx *sqlx.Tx) (err error) {
		for i := 0; i < payments && err == nil; i++ {
			err = p.Submit(t.Context(), tx, once.NewKey("order", fmt.Sprint(i)), pay)
		}
		return err
	})
	p.run()
	w.processOn(w.db, quiet, s).run()
	w.until(`SELECT (count(*) = $1)::int FROM postroom.operation WHERE state = 'retryable_failed' AND attention = 'limit'`, payments)
	if retries := calls.Load() - payments; retries < burst || retries > burst+payments/10 {
		t.Errorf("%d retries; the budget allows %d to %d", retries, burst, burst+payments/10)
	}
	if f := w.facts(); f.Messages != "" || f.Charges != 0 || int64(w.db.Int(`SELECT sum(attempts) FROM postroom.operation`)) != calls.Load() {
		t.Errorf("%d charges, messages %q, or attempts that were never made", f.Charges, f.Messages)
	}
}

func TestBudget_WaitingCostsNoAttempt(t *testing.T) {
	w := newWorld(t, faults(provider.Unavailable))
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "provider", Ratio: -1, PerSecond: 1e-6, Burst: 1})
	testenv.Must(t, err)
	budget.Withdraw(t.Context())
	p := w.process(spec{Retry: retry.Policy{Budget: budget, MaxAttempts: 2}})
	stop := p.run()
	p.submit(key, pay)
	w.until(`SELECT count(*) FROM postroom.operation WHERE cause = 'budget'`)
	stop()
	w.is(facts{Requests: 1, State: "retryable_failed"})
	w.pass(2 * time.Hour)
	w.process(spec{Retry: retry.Policy{MaxAttempts: 2}}).run()
	w.rests(paidOnRetry)
}

func TestNoStall_OneTargetHangs(t *testing.T) {
	w := newWorld(t, faults())
	p, g := w.process(spec{}), newGate(t)
	mail, err := once.Declare(p.store, spec{Name: "mail", Workers: 1, Call: func(context.Context, request) (result, error) {
		g.hold()
		return result{}, nil
	}})
	testenv.Must(t, err)
	w.db.InTx(func(tx *sqlx.Tx) error { return mail.Submit(t.Context(), tx, "z", pay) })
	p.run()
	g.await()
	p.submit(key, pay)
	w.becomes(facts{Requests: 1, Charges: 1, State: "succeeded processing", Messages: "paid"})
}
