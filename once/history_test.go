package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// lose records a loss of the last ten minutes.
func (w *world) lose() {
	w.db.Do(`INSERT INTO postroom.history_loss (id, detected_at, restore_point, evidence)
		VALUES (gen_random_uuid(), clock_timestamp(), now() - interval '10 minutes', 'restored')`)
}

// chargeUnrecorded makes a charge of which the database knows nothing.
func (w *world) chargeUnrecorded(k once.Key) {
	_, err := w.call(w.t.Context(), request{Key: k, Input: pay})
	testenv.Must(w.t, err)
}

// endAllowance has every request that was in flight land.
func (w *world) endAllowance() {
	w.db.Do(`UPDATE postroom.operation SET quiet_at = now(), next_at = CASE WHEN next_at IS NOT NULL THEN now() END`)
}

func (w *world) operator() *admin.Admin {
	a, err := admin.New(w.db.DB, admin.Config{Schema: w.db.Schema})
	testenv.Must(w.t, err)
	return a
}

// releasedLease takes a lease as the released build does.
func (w *world) releasedLease() error {
	_, err := w.db.Exec(w.db.SQL(`UPDATE postroom.operation SET state = 'processing', token = 'old', attempts = attempts + 1 WHERE state = 'received'`))
	return err
}

func TestNoBlindRetry_ALossIsLookedUp(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{Lookup: w.lookup, Retry: retry.Policy{MaxAttempts: 1}})
	for i := range 12 { // more than would pause the operation
		p.submit(once.Key(fmt.Sprint("order:", i)), pay)
	}
	w.chargeUnrecorded("order:0")
	w.lose()
	if err := w.releasedLease(); err == nil || !strings.Contains(err.Error(), "has lost") {
		t.Fatalf("the released build's lease gave %v", err)
	}
	p.run()
	w.until(`SELECT (count(*) = 11)::int FROM postroom.operation WHERE state = 'unknown' AND next_at = quiet_at`)
	if _, err := p.Do(t.Context(), "new", pay); err != nil || w.facts().Requests != 2 {
		t.Fatalf("a new key gave %v, with %+v", err, w.facts())
	}
	w.endAllowance()
	w.rests(facts{Requests: 13, Charges: 13, State: strings.Repeat(" succeeded", 13)[1:], Messages: strings.Repeat(" paid", 13)[1:]})
}

func TestNoBlindRetry_TheWindowCountsFromTheRestorePoint(t *testing.T) {
	for window, want := range map[time.Duration]facts{
		time.Hour:        {Requests: 2, Charges: 1, State: "succeeded", Messages: "paid"},
		11 * time.Minute: {Requests: 1, Charges: 1, State: "unknown", Person: "history_lost"},
	} {
		t.Run(window.String(), func(t *testing.T) {
			w := newWorld(t, deduplicating())
			p := w.process(spec{DedupWindow: window})
			p.submit(key, pay)
			w.chargeUnrecorded(key)
			w.lose()
			p.run()
			w.rests(want)
		})
	}
}

func TestNoBlindRetry_WhichOperationsALossPutsInDoubt(t *testing.T) {
	w := newWorld(t, faults())
	var p *process
	p = w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		if strings.HasSuffix(string(o.Key), "parent") {
			return p.Submit(ctx, tx, o.Key+"'s child", pay)
		}
		return nil
	}})
	p.submit("old parent", pay)
	p.submit(key, pay)
	p.reject("")
	before := time.Now().Add(-time.Second)
	w.lose()
	after, message := time.Now().Add(time.Second), []task.Message{{ID: "m"}}
	for k, c := range map[once.Key]task.Cause{
		"old by its time":   {Messages: message, Created: before, Since: after},
		"old by its offset": {Messages: message, Created: after, Since: before},
		"old, with no time": {Messages: message},
		"old, far ahead":    {Messages: message, Created: after.Add(time.Hour)},
		"new by its offset": {Messages: message, Since: after},
		"new parent":        {Messages: message, Created: after},
		"new, with no task": {},
	} {
		w.db.InTx(func(tx *sqlx.Tx) error {
			ctx := task.WithCause(testenv.Context(t), c)
			if cancelled, err := p.Cancel(ctx, tx, "cancel "+k); err != nil || cancelled != (k[0] == 'n') {
				t.Errorf("%s: Cancel gave %v, %v", k, cancelled, err)
			}
			return p.Submit(ctx, tx, k, pay)
		})
	}
	if p.cancel(t.Context(), "old parent") {
		t.Error("an old operation was cancelled")
	}
	w.db.InTx(func(tx *sqlx.Tx) error { return p.Confirm(t.Context(), tx, "old parent", result{}) })
	w.decide(w.admin.Reopen)
	p.run()
	w.until(`SELECT (count(*) = 0)::int FROM postroom.operation WHERE next_at IS NOT NULL`)
	got := testenv.One[string](w.db, `SELECT string_agg(key, '; ' ORDER BY key COLLATE "C") FROM postroom.operation WHERE attention = 'history_lost'`)
	if want := "old by its offset; old by its time; old parent's child; old, far ahead; old, with no time; " + string(key); got != want || w.facts().Requests != 4 {
		t.Fatalf("in doubt: %s\nwant %s\n%+v", got, want, w.facts())
	}
}

func TestAsPreviewed_OneDecisionClearsALoss(t *testing.T) {
	w := newWorld(t, faults())
	p, a := w.process(spec{}), w.operator()
	w.process(spec{Call: func(context.Context, request) (result, error) { return result{}, errors.New("no answer") }}).unresolved(once.Unknown) // a doubt of its own
	old := once.WithTask(t.Context(), once.Task{Source: "job", Created: time.Now().Add(-time.Minute)})
	submitOld := func(k once.Key, want string) {
		t.Helper()
		w.db.InTx(func(tx *sqlx.Tx) error { return p.Submit(old, tx, k, pay) })
		w.until(`SELECT count(*) FROM postroom.operation WHERE key = $1 AND state IN ('unknown', 'succeeded')`, string(k))
		if got, err := p.Status(t.Context(), k); err != nil || string(got.State) != want {
			t.Fatalf("%s: %+v, %v, after %q", k, got, err, w.history())
		}
	}
	act := func(in admin.Intent, want int64) time.Time {
		t.Helper()
		out, err := a.Act(t.Context(), admin.Clear, admin.Filter{All: true}, in)
		if err != nil || out.Changed != want {
			t.Fatalf("got %+v, %v; want %d changed", out, err, want)
		}
		return out.At
	}
	w.lose()
	p.run()
	submitOld("a", "unknown")
	act(admin.Intent{DryRun: true}, 0) // its call may be in flight
	w.endAllowance()
	act(admin.Intent{DryRun: true}, 1)
	submitOld("b", "unknown")
	w.endAllowance()
	seen := act(admin.Intent{DryRun: true}, 2)
	submitOld("c", "unknown")
	act(admin.Intent{Why: "the provider has none", Seen: seen}, 2)
	submitOld("d", "succeeded")
	w.until(`SELECT (count(*) = 3)::int FROM postroom.outbox`)
	w.lose()
	submitOld("e", "unknown")
	w.rests(facts{Requests: 3, Charges: 3, State: "succeeded succeeded unknown succeeded unknown unknown", Messages: "paid paid paid", Person: w.facts().Person})
	if got := testenv.One[string](w.db, `SELECT string_agg(attention, ' ' ORDER BY key) FROM postroom.operation`); got != "history_lost history_lost unknown" {
		t.Errorf("listed for %s", got)
	}
}

func TestNoBlindRetry_NothingRunsInARestoredDump(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	p.done() // its hook is due
	p.submit("waiting", pay)
	p.submit("confirmed", pay)
	w.db = w.db.Dump().Restore()
	w.chargeUnrecorded("waiting")

	p = w.process(spec{Lookup: w.lookup})
	p.run()
	w.until(`SELECT count(*) FROM postroom.operation_worker WHERE fault LIKE '%postroom adopt%'`)
	p.done()
	w.db.InTx(func(tx *sqlx.Tx) error {
		if _, err := p.Cancel(testenv.Context(t), tx, "waiting"); !errors.Is(err, once.ErrUnadopted) {
			t.Errorf("Cancel gave %v", err)
		}
		return p.Confirm(t.Context(), tx, "confirmed", result{})
	})
	if _, err := p.Do(t.Context(), "new", pay); !errors.Is(err, once.ErrUnadopted) || !strings.Contains(err.Error(), "postroom adopt") {
		t.Errorf("Do gave %v", err)
	}
	if err := w.releasedLease(); err == nil || !strings.Contains(err.Error(), "postroom adopt") {
		t.Errorf("the released build's lease gave %v", err)
	}
	w.is(facts{Requests: 2, Charges: 2, State: "succeeded succeeded received"})

	w.adopt()
	w.rests(facts{Requests: 2, Charges: 2, State: "succeeded succeeded succeeded", Messages: "paid paid paid"})
}

func (w *world) adopt() {
	_, err := w.operator().Adopt(w.t.Context(), admin.Adoption{As: admin.AsRestored}, admin.Intent{Why: "a test"})
	testenv.Must(w.t, err)
}

// Each message is charged, and the charge's hook submits a fee. The provider does not deduplicate.
func TestNoBlindRetry_ARestoreUnderARunningConsumer(t *testing.T) {
	t.Parallel()
	r := rig.NewIn(t, testenv.OwnDB(t), time.Second)
	w := worldAt(t, r.Database, faults())
	var p *process
	p = w.process(spec{
		Lookup: w.lookup, Timeout: 2 * time.Second, Allowance: time.Millisecond,
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
			if strings.HasSuffix(string(o.Key), ":fee") {
				return nil
			}
			return p.Submit(ctx, tx, o.Key.Step("fee"), pay)
		},
	})
	in, err := inbox.New(w.db.DB, "billing", inbox.Config{Schema: w.db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: r.Topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		return p.Submit(ctx, tx, once.Key(m.ID), pay)
	})
	r.StartRelay()
	r.Consume("billing", in)
	sent := 0
	send := func() {
		for range 10 {
			sent++
			r.Send(fmt.Sprint("order", sent), "k", "{}")
		}
	}
	const done = `SELECT (count(*) = $1)::int FROM postroom.operation WHERE state = 'succeeded'`

	send()
	r.Await(10, "operation")
	dump := w.db.Dump()
	p.run()
	send()
	w.until(done, 40)
	dump.RestoreInPlace()
	send()
	w.adopt()
	w.until(done, 60)
	if f := w.facts(); f.Requests != 60 || f.Charges != 60 || f.Person != "" {
		t.Fatalf("got %+v", f)
	}
}

func TestNoStall_AnUndecidedFailoverHoldsOnlyOldOperations(t *testing.T) {
	w := newWorld(t, faults())
	p := w.process(spec{})
	_, err := p.Do(t.Context(), "first", pay)
	testenv.Must(t, err)
	for i := range 20 { // more than there are workers
		p.submit(once.Key(fmt.Sprint("old:", i)), pay)
	}
	w.db.Do(`UPDATE postroom.history SET arrival = 'failover', since = clock_timestamp(), undecided_until = now() + interval '1 hour'`)
	p.submit("new", pay)
	p.run()
	w.becomes(facts{Requests: 2, Charges: 2, State: "succeeded succeeded" + strings.Repeat(" received", 20), Messages: "paid paid"})
	w.db.Do(`UPDATE postroom.history SET undecided_until = NULL`)
	w.until(`SELECT (count(*) = 22)::int FROM postroom.operation WHERE state = 'succeeded' AND attempts = 1`)
}
