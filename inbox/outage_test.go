package inbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// A dependency stands for a registry. While it is down, only payloads of 7 cents do without it.
type dependency struct {
	outbox.JSON
	down    atomic.Bool
	refused atomic.Int64
}

func (d *dependency) ask(payload []byte) error {
	if !d.down.Load() || string(payload) == cents(7) {
		return nil
	}
	d.refused.Add(1)
	return fmt.Errorf("%w: the registry is away, and cannot read %s", outbox.ErrUnavailable, payload)
}

func (d *dependency) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	return errors.Join(d.ask(payload), d.JSON.Decode(ctx, env, payload, event))
}

func (d *dependency) extract(_ context.Context, m *inbox.Message) error {
	return errors.Join(d.ask(m.Payload), inbox.ExtractPostroom(m))
}

// awaitTries waits until it has refused n more calls.
func (d *dependency) awaitTries(t *testing.T, n int64) {
	t.Helper()
	n += d.refused.Load()
	testenv.Eventually(t, "further tries", func() bool { return d.refused.Load() >= n })
}

func cents(n int) string {
	payload, _ := json.Marshal(payment{n})
	return string(payload)
}

func paid(id string, n int) inbox.Record { return record(id, id[:1], cents(n), "ce_type", "paid") }

// A need is the place where a consumer needs its dependency.
type need string

var needs = []need{"extractor", "codec", "handler"}

func (w *world) needing(n need, f form, dep *dependency, cfg inbox.Config, after inbox.Handler) *inbox.Inbox {
	var typed inbox.EventConfig
	switch cfg.SharedCommit = f == "shared"; n {
	case "extractor":
		cfg.ExtractContext = dep.extract
	case "codec":
		typed.Codec = dep
	}
	in := w.bare(cfg)
	h := func(ctx context.Context, tx *sqlx.Tx, e inbox.Event[payment]) error {
		if err := w.handler(after)(ctx, tx, e.Message); err != nil || n != "handler" {
			return err
		}
		return dep.ask(e.Payload)
	}
	if f != "batch" {
		inbox.HandleEvent(in, paymentType, h, typed)
		return in
	}
	inbox.HandleEventBatch(in, paymentType, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Event[payment]) (err error) {
		for _, e := range batch {
			err = errors.Join(err, h(ctx, tx, e))
		}
		return err
	}, typed)
	return in
}

func forEachNeed(t *testing.T, test func(*testing.T, need, *world, *dependency)) {
	t.Parallel()
	for _, n := range needs {
		t.Run(string(n), func(t *testing.T) {
			t.Parallel()
			test(t, n, newWorld(t, 2), new(dependency))
		})
	}
}

func readiness(in *inbox.Inbox) string {
	rec := httptest.NewRecorder()
	in.Probes().ServeHTTP(rec, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	return fmt.Sprint(rec.Code, " ", rec.Body)
}

func awaitReadiness(t *testing.T, in *inbox.Inbox, text string) {
	t.Helper()
	testenv.Eventually(t, "readiness to say "+text, func() bool { return strings.Contains(readiness(in), text) })
}

func TestOutage_NewRecordsWaitInOrderWhileOthersGoOn(t *testing.T) {
	forEachNeed(t, func(t *testing.T, n need, w *world, dep *dependency) {
		for _, f := range []form{"single", "shared", "batch"} {
			var logged lockedBuffer
			id := func(name string) string { return name + "-" + string(f) }
			start := w.log.offset(0)
			w.Do(`DELETE FROM postroom.effect`)
			dep.down.Store(true)
			w.log.sendTo(0, paid(id("a1"), 7), paid(id("a2"), 1), paid(id("a2"), 1), paid(id("a3"), 7), paid(id("b1"), 2), paid(id("b2"), 3))
			in := w.needing(n, f, dep, inbox.Config{Retry: once, Logger: slog.New(slog.NewTextHandler(&logged, nil))}, firstAttempt)
			stop := w.run(in)
			w.wantEffects(id("a1"))
			w.awaitFault("the registry is away")
			awaitReadiness(t, in, "503")
			w.log.sendTo(1, paid(id("c1"), 7))
			w.wantEffects(id("a1"), id("c1"))
			testenv.Eventually(t, "the offset to reach the outage", func() bool { return w.log.offset(0) == start+1 })

			stop() // which must not wait for the outage
			in = w.needing(n, f, dep, inbox.Config{Retry: once}, firstAttempt)
			stop = w.run(in)
			dep.awaitTries(t, 4)
			awaitReadiness(t, in, "the registry is away")
			if got := w.log.offset(0); got != start+1 {
				t.Fatalf("%s: the offset went to %d in the outage", f, got)
			}
			dep.down.Store(false)
			w.drain()
			w.wantEffectSet(id("a1"), id("a2"), id("a3"), id("b1"), id("b2"), id("c1"))
			if ofKey := testenv.All[string](w.Database, `SELECT id FROM postroom.effect ORDER BY key, n`); !slices.IsSorted(ofKey) {
				t.Errorf("%s: the order was %q", f, ofKey)
			}
			w.want(0, `SELECT count(*) FROM postroom.parked`)
			awaitReadiness(t, in, "200")
			stop()
			if text := logged.String(); !strings.Contains(text, "the registry is away") || strings.Contains(text, "Cents") {
				t.Errorf("%s: the log lacks the outage, or has a payload:\n%s", f, text)
			}
		}
	})
}

func firstAttempt(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
	if m.Attempt != 1 {
		return fmt.Errorf("attempt %d", m.Attempt)
	}
	return nil
}

func TestOutage_CostsParkedMessagesNoAttemptAndNoBudget(t *testing.T) {
	forEachNeed(t, func(t *testing.T, n need, w *world, dep *dependency) {
		budget, err := retry.NewBudget(retry.BudgetConfig{Name: "one", Ratio: -1, PerSecond: 1e-6, Burst: 1})
		testenv.Must(t, err)
		policy := slow
		policy.Budget, policy.StopOnEmptyBudget = budget, true
		var fails failing
		fails.Store("a1", errBoom)
		fails.Store("b1", retry.Permanent(errBoom))
		in := w.needing(n, "single", dep, inbox.Config{Retry: policy, PollInterval: 10 * time.Millisecond}, fails.handle)
		w.log.sendTo(0, paid("a1", 1), paid("a2", 1), paid("b1", 1))
		w.run(in)
		retrying, dead := w.awaitParked("a1", "retrying"), w.awaitParked("b1", "dead:permanent")
		w.drain()

		fails.Clear()
		dep.down.Store(true)
		w.Do(`UPDATE postroom.parked SET due_at = now(), first_failed_at = now() - interval '30 days' WHERE id = $1`, retrying)
		w.act(w.store.Redrive, dead)
		dep.awaitTries(t, 8)
		awaitReadiness(t, in, "the registry is away")
		w.await(0, `SELECT count(*) FROM postroom.parked WHERE first_failed_at < now() - interval '1 day'`)
		w.want(2, `SELECT sum(attempts) FROM postroom.parked`)
		w.want(0, `SELECT count(*) FROM postroom.parked WHERE state = 'dead'`)
		dep.down.Store(false)
		w.wantEffectSet("a1", "a2", "b1")
		w.nothingParked()
		awaitReadiness(t, in, "200")

		dep.down.Store(true)
		replay := w.requestReplay(inboxstore.ReplayRequest{Again: true})
		dep.awaitTries(t, 4)
		dep.down.Store(false)
		w.awaitReplay(replay)
		w.wantEffectSet("a1", "a2", "b1", "a1", "a2", "b1")
	})
}

func TestOutage_OwnLoopsAndTests(t *testing.T) {
	forEachNeed(t, func(t *testing.T, n need, w *world, dep *dependency) {
		var fails failing
		in := w.needing(n, "single", dep, inbox.Config{Retry: once}, fails.handle)
		it := inboxtest.New(t, in)
		fails.Store("t1", errBoom)
		wantVerdicts(t, "attempts", it.DeliverRecord(paid("t1", 1)))
		fails.Clear()
		it.Redrive("t1")
		dep.down.Store(true)
		wantVerdicts(t, "unavailable", it.DeliverRecord(paid("u1", 1)))
		wantVerdicts(t, "unavailable", it.Retry()...)
		dep.down.Store(false)
		wantVerdicts(t, "applied applied", append(it.Retry(), it.DeliverRecord(paid("u1", 1)))...)

		dep.down.Store(true)
		w.work(in)
		var err error
		if n == "extractor" { // Deliver calls none
			w.InTx(func(tx *sqlx.Tx) error {
				_, err = in.Claim(w.ctx, tx, paid("c1", 1))
				return nil
			})
		} else {
			err = in.Deliver(w.ctx, outbox.Message{Topic: topic, Type: "paid", ID: "d1", Payload: []byte(cents(1))})
		}
		if !errors.Is(err, inbox.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
		processed := make(chan error, 1)
		go func() { processed <- in.Process(w.ctx, paid("p1", 1)) }()
		dep.awaitTries(t, 3)
		dep.down.Store(false)
		testenv.Must(t, <-processed)
		w.wantEffects("t1", "u1", "p1")
		w.nothingParked()
	})
}

func TestOutage_PutsOffTheComparisonOfACopy(t *testing.T) {
	t.Parallel()
	w, dep := newWorld(t, 1), new(dependency)
	var fails failing
	it := inboxtest.New(t, w.needing("codec", "single", dep, inbox.Config{Retry: quick}, fails.handle))
	fails.Store("a1", errBoom)
	wantVerdicts(t, "applied retrying", it.DeliverRecord(paid("a0", 1)), it.DeliverRecord(paid("a1", 7)))
	dep.down.Store(true)
	wantVerdicts(t, "queued", it.DeliverRecord(record("a0", "a", " "+cents(1), "ce_type", "paid")))
	fails.Clear()
	wantVerdicts(t, "applied unavailable", it.Retry()...)
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE undecided AND attempts = 0 AND state = 'retrying'`)
	dep.down.Store(false)
	wantVerdicts(t, "duplicate", it.Retry()...)
	w.wantEffects("a0", "a1")
}

func TestOutage_ThatOutlastsTheHandlersTimeoutIsNoAttempt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{Retry: once, Timeout: 300 * time.Millisecond})
	var answered atomic.Bool
	in.Handle(inbox.Route{}, func(ctx context.Context, _ *sqlx.Tx, _ inbox.Message) error {
		<-ctx.Done()
		answered.Store(true)
		return fmt.Errorf("%w: %w", inbox.ErrUnavailable, ctx.Err())
	})
	got, want := inboxtest.New(t, in).DeliverRecord(record("a", "a", "")), "unavailable"
	if !answered.Load() { // a handler is not called if a stall has used up its time
		want = "attempts"
	}
	wantVerdicts(t, want, got)
}

func TestNoStall_ExtractorThatHangsLeaksFewCalls(t *testing.T) {
	t.Parallel()
	w, release := newWorld(t, 2), make(chan struct{})
	var hung atomic.Int64
	in := w.bare(inbox.Config{Timeout: 30 * time.Millisecond, Extract: func(m *inbox.Message) error {
		if string(m.Payload) == "hang" {
			hung.Add(1)
			<-release
		}
		return inbox.ExtractPostroom(m)
	}})
	in.Handle(inbox.Route{Topic: topic, Timeout: testenv.Patience}, w.handler(nil))
	w.log.sendTo(0, record("a1", "a", ""), record("a2", "a", "hang"), record("a3", "a", ""))
	w.run(in)
	w.awaitFault("partition 0 waits at offset 1, since the extractor ignores its context")
	w.wantEffects("a1")
	w.log.sendTo(1, record("b1", "b", ""))
	w.wantEffects("a1", "b1")
	if n := hung.Load(); n > 4 {
		t.Errorf("%d calls hang", n)
	}
	close(release)
	w.wantEffects("a1", "b1", "a2", "a3")
	w.want(0, `SELECT count(*) FROM postroom.parked`)
}
