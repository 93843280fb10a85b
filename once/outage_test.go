package once_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// A flakyTarget answers 502 while it is down, and always for a key that starts with "poison".
type flakyTarget struct {
	up atomic.Bool
}

func (f *flakyTarget) call(_ context.Context, r request) (result, error) {
	if !f.up.Load() || strings.HasPrefix(string(r.Key), "poison") {
		return result{}, retry.CheckResponse(&http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody})
	}
	return result{Value: "receipt"}, nil
}

func (p *process) submitMany(prefix string, n int) {
	p.w.db.InTx(func(tx *sqlx.Tx) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = p.Submit(p.w.t.Context(), tx, once.Key(fmt.Sprint(prefix, i)), pay)
		}
		return err
	})
}

func (w *world) count(where string) int {
	return w.db.Int(`SELECT count(*) FROM postroom.operation WHERE ` + where)
}

func (w *world) untilCount(where string, n int) {
	w.t.Helper()
	w.until(`SELECT (count(*) >= $1)::int FROM postroom.operation WHERE `+where, n)
}

// freezePause waits for the pause, and puts off its probes until probeNow.
func (w *world) freezePause() {
	w.t.Helper()
	w.until(`SELECT count(*) FROM postroom.operation_outage WHERE paused_at IS NOT NULL`)
	w.db.Do(`UPDATE postroom.operation_outage SET probes = 20, probe_at = now() + interval '1 hour',
		new_key_probes = 20, new_key_probe_at = now() + interval '1 hour'`)
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE state = 'processing'`)
}

func (w *world) probeNow() { w.db.Do(`UPDATE postroom.operation_outage SET probe_at = now()`) }

func TestNoSilence_AnOutageMakesAFewCases(t *testing.T) {
	for _, name := range []string{"502", "timeout"} {
		t.Run(name, func(t *testing.T) {
			w, target := newWorld(t, faults()), new(flakyTarget)
			s := spec{Call: target.call, Workers: 4}
			if name == "timeout" {
				s.Call = func(ctx context.Context, r request) (result, error) {
					if target.up.Load() {
						return target.call(ctx, r)
					}
					ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
					defer cancel()
					<-ctx.Done()
					return result{}, ctx.Err()
				}
			}
			const total = 100
			p := w.process(s)
			p.submitMany("k", total)
			stops := []func(){p.run(), w.process(s).run()}
			w.freezePause()
			for _, stop := range stops {
				stop()
			}
			cases := w.count(`state = 'unknown'`)
			if waiting := w.count(`state = 'received' AND attempts = 0`); cases > 20 || cases+waiting != total {
				t.Fatalf("%d cases, and %d untouched", cases, waiting)
			}

			w.process(s).run() // the pause outlives its processes, and two that run make one probe
			w.process(s).run()
			w.probeNow()
			w.untilCount(`state = 'unknown'`, cases+1)
			a, err := admin.New(w.db.DB, admin.Config{Schema: w.db.Schema})
			testenv.Must(t, err)
			status, err := a.Status(t.Context())
			testenv.Must(t, err)
			if cause := status.Operations[0].PausedBy; !strings.Contains(cause, name) || !strings.Contains(fmt.Sprint(status.Problems), "paused after calls with an unknown outcome ("+state.Cause(cause)) {
				t.Errorf("the status has %+v and %+v", status.Operations, status.Problems)
			}

			target.up.Store(true)
			w.probeNow()
			w.untilCount(`state = 'succeeded' AND attempts = 1`, total-cases-1)
			if n := w.db.Int(`SELECT count(*) FROM postroom.operation_outage`); n != 0 || w.count(`state = 'unknown'`) != cases+1 {
				t.Errorf("%d outages are left, and %d cases of %d", n, w.count(`state = 'unknown'`), cases+1)
			}
		})
	}
}

func TestNoSilence_APartialOutageMakesAFewCases(t *testing.T) {
	w, target := newWorld(t, faults()), new(flakyTarget)
	var calls atomic.Int64
	p := w.process(spec{Workers: 1, Call: func(ctx context.Context, r request) (result, error) {
		if calls.Add(1)%2 == 0 {
			return result{}, nil
		}
		return target.call(ctx, r)
	}})
	const total = 150
	p.submitMany("k", total)
	p.run()
	w.freezePause()
	target.up.Store(true)
	testenv.Eventually(t, "the other keys", func() bool {
		w.probeNow()
		return w.count(`state IN ('succeeded', 'unknown')`) == total
	})
	if cases := w.count(`state = 'unknown'`); cases > 40 {
		t.Errorf("%d cases", cases)
	}
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation_outage`)
}

func TestOutage_CallersOfDoArePausedToo(t *testing.T) {
	w, target := newWorld(t, faults()), new(flakyTarget)
	p := w.process(spec{Call: target.call})
	for i := range 5 {
		_, _ = p.Do(t.Context(), once.Key(fmt.Sprint(i)), pay)
	}
	w.freezePause()
	if e := p.unresolved(once.Received); !e.Paused || e.RetryAfter < time.Minute {
		t.Fatalf("got %+v", e)
	}
	target.up.Store(true)
	w.probeNow()
	p.done()
	_, err := p.Do(t.Context(), "next", pay)
	testenv.Must(t, err)
}

func TestOutage_CallersDoNotPileOntoATargetThatHangs(t *testing.T) {
	w, g := newWorld(t, faults()), newGate(t)
	p := w.process(spec{Timeout: time.Hour, Call: func(_ context.Context, r request) (result, error) {
		if r.Key != "quick" {
			g.hold()
		}
		return result{}, nil
	}})
	_, err := p.Do(t.Context(), "quick", pay) // it shows how long an answer takes
	testenv.Must(t, err)
	errs, callers := make(chan error, 1000), 0
	testenv.Eventually(t, "a call to be held back", func() bool {
		k := fmt.Sprint(callers)
		callers++
		go func() {
			_, err := p.Do(t.Context(), once.Key(k), pay)
			errs <- err
		}()
		w.until(`SELECT count(*) FROM postroom.operation WHERE key = $1`, k)
		if w.count(`state = 'received'`) > 0 {
			return true
		}
		g.await()
		return false
	})
	g.release() // the target was only slow, so every caller gets its result
	for range callers {
		testenv.Must(t, testenv.Receive(t, "a caller", errs))
	}
}

// slowStart holds a call between its lease and its request.
type slowStart struct{ hold func() }

func (slowStart) TraceParent(context.Context) string { return "" }
func (slowStart) Changed(once.Change)                {}
func (s slowStart) Begin(ctx context.Context, _ once.Step) (context.Context, func(error)) {
	s.hold()
	return ctx, nil
}

func TestLostLease_NothingIsSentAfterIt(t *testing.T) {
	w := newWorld(t, faults())
	const lease = 100 * time.Millisecond
	other := w.process(spec{})
	p := w.processOn(w.db, once.Config{Lease: lease, Observer: slowStart{func() {
		w.db.InTx(func(tx *sqlx.Tx) error {
			tx.MustExec(w.db.SQL(`UPDATE postroom.operation SET next_at = now()`)) // the lease runs out
			return other.Reject(t.Context(), tx, key, "ch_000001", "card declined")
		})
		time.Sleep(lease)
	}}}, spec{})
	_, _ = p.Do(t.Context(), key, pay)
	w.is(facts{State: "permanent_failed", Messages: "failed"})
}

func TestNoStall_OtherWorkGoesOnDuringAPause(t *testing.T) {
	w, target := newWorld(t, faults()), new(flakyTarget)
	p := w.process(spec{Call: target.call})
	p.submitMany("k", 30)
	p.run()
	w.freezePause()

	late := testenv.One[string](w.db, `SELECT max(key) FROM postroom.operation WHERE state = 'received'`)
	w.db.Do(`UPDATE postroom.operation SET deadline = now(), next_at = now() WHERE key = $1`, late)
	w.untilCount(`attention = 'limit' AND attempts = 0`, 1)

	w.db.Do(`UPDATE postroom.operation SET quiet_at = now()`)
	unknown := testenv.All[string](w.db, `SELECT key FROM postroom.operation WHERE state = 'unknown'`)
	decide := func(k string, a action) {
		w.db.InTx(func(tx *sqlx.Tx) error { return a(t.Context(), tx, oncestore.Decision{Name: "charge", Key: k}) })
	}
	decide(unknown[0], w.resolve(oncestore.Resolution{Succeeded: true}))
	w.until(`SELECT count(*) FROM postroom.outbox`) // its hook

	target.up.Store(true)
	decide(unknown[1], w.admin.Resend) // a probe, at once
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE state = 'received'`)
}

func TestOutage_LookupsProbeWithoutRisk(t *testing.T) {
	w, target := newWorld(t, faults()), new(flakyTarget)
	p := w.process(spec{Call: target.call, Lookup: func(context.Context, request) (result, error) {
		if target.up.Load() {
			return result{}, once.ErrNotFound
		}
		return result{}, errors.New("down")
	}})
	p.submitMany("k", 30)
	p.run()
	w.until(`SELECT count(*) FROM postroom.operation_outage WHERE lookups_fail AND probe_at >= probed_at + interval '30 seconds'`)
	w.db.Do(`UPDATE postroom.operation_outage SET probe_at = now() + interval '1 hour'`)
	target.up.Store(true)
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE state = 'received'`)
}

func TestNoStall_PoisonInputsDoNotPauseAHealthyTargetForLong(t *testing.T) {
	w, target := newWorld(t, faults()), new(flakyTarget)
	target.up.Store(true)
	p := w.process(spec{Call: target.call, Workers: 1})
	p.submitMany("poison", 7)
	p.submitMany("fine", 60)
	p.run()
	w.untilCount(`state = 'succeeded'`, 60)
}

func TestNoStall_ANewKeyDoesNotWaitBehindOldPoisonInputs(t *testing.T) {
	for _, way := range []string{"Submit", "Do"} {
		t.Run(way, func(t *testing.T) {
			w, target := newWorld(t, faults()), new(flakyTarget)
			target.up.Store(true)
			p := w.process(spec{Call: target.call, Workers: 1})
			p.submitMany("poison", 30)
			stop := p.run()
			w.until(`SELECT count(*) FROM postroom.operation_outage WHERE paused_at IS NOT NULL`)
			stop()
			// This is how a run of probes with poison keys leaves it.
			w.pass(time.Hour)
			w.db.Do(`UPDATE postroom.operation_outage SET probes = 20, probe_at = now() + interval '5 minutes'`)
			if way == "Do" {
				testenv.Eventually(t, "the new key's result", func() bool {
					_, err := p.Do(t.Context(), key, pay)
					return err == nil
				})
				return
			}
			p.submit(key, pay)
			p.run()
			w.untilCount(`state = 'succeeded'`, 1)
		})
	}
}
