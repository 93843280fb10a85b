package compat_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/compat"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/once"
)

func TestReleasedDatabaseMigratesAndFinishesItsWork(t *testing.T) {
	t.Parallel()
	if dir := compat.Recording(t); dir != "" && !t.Run("record", func(t *testing.T) { record(t, filepath.Join(dir, "database.sql")) }) {
		return
	}
	for _, dir := range compat.Releases(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			db := restore(t, filepath.Join(dir, "database.sql"))
			requireEveryState(t, db)
			testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema}))

			w := newWorld(t, db, true, append([]string{"customers"}, topics...)...)
			w.readEverything()
			w.repeatWhatWasDone()
			w.goOnBehindWhatIsStuck()
			w.fix()
			w.expectEffects()
			w.expectRecord()
		})
	}
}

var topics = []string{"orders", "clicks", "invoices", "refunds", "secrets", "ledger"}

func (w *world) readEverything() {
	kinds := map[admin.Kind]bool{}
	for _, c := range must(w.admin.Cases(w.ctx, admin.Filter{State: "any"}, admin.Page{Limit: 1000}))(w.t).Cases {
		kinds[must(w.admin.Case(w.ctx, c.Ref))(w.t).Kind] = true
	}
	audit := must(w.admin.Audit(w.ctx, admin.AuditFilter{Who: because.Who, Action: admin.Correct}, admin.Page{}))(w.t).Entries
	if len(kinds) != 6 || len(audit) != 2 {
		w.t.Errorf("the kinds of case are %v, want six; the corrections are %+v, want two", kinds, audit)
	}
	alerts := make(chan admin.Alert, 1)
	defer w.alert(func(_ context.Context, a admin.Alert) error {
		select {
		case alerts <- a:
		default:
		}
		return nil
	})()
	testenv.Receive(w.t, "an alert that was on its way", alerts)
}

// repeatWhatWasDone shows that ids, digests, fingerprints and stored results still mean what they meant.
func (w *world) repeatWhatWasDone() {
	w.enqueue(appliedBefore...)
	w.enqueue(discardedBefore, message("orders", "imported/1", ""), message("orders", "poison/2", ""))
	w.produceClicks()

	if res, err := w.charge.Do(w.ctx, "succeeded", "fine"); err != nil || res.Value != "called" || res.Reference != "ch_succeeded" {
		w.t.Errorf("the stored result is %+v, %v", res, err)
	}
	if failed, ok := errors.AsType[*once.FailedError](errOf(w.charge.Do(w.ctx, "declined", "declined"))); !ok || failed.Reason != "the card is declined" {
		w.t.Errorf("the stored failure is %v", failed)
	}
	if a := w.postCheckout(); a.Code != 201 || a.Header().Get("Location") != "/orders/1" || a.Body.String() != "thank you" {
		w.t.Errorf("the stored response is %d %v %q", a.Code, a.Header(), a.Body)
	}
}

// goOnBehindWhatIsStuck shows that a key still finds its queue, in the relay and in the inbox.
func (w *world) goOnBehindWhatIsStuck() {
	billing := w.billing()
	w.InTx(func(tx *sqlx.Tx) error {
		if must(billing.Newer(w.ctx, tx, "price:SKU-1", 8))(w.t) || !must(w.box.Cancel(w.ctx, tx, "late/1"))(w.t) {
			w.t.Error("the version guard or the schedule has forgotten")
		}
		return nil
	})
	w.enqueue(message("orders", "large/3", ""), message("orders", "poison/3", ""))
	for _, topic := range []string{"invoices", "refunds", "secrets", "ledger"} {
		w.Do(`SELECT postroom.enqueue(topic => $1, payload => '', key => $2, type => 'step', message_id => $3, headers => '{}', deliver_at => NULL)`,
			topic, []byte(topic), topic+"/3")
	}
	w.relay(w.publisher())
	w.consume(billing, append([]string{"pings"}, topics...)...)
	w.consume(w.mail())
	testenv.Go(w.t, w.store.Run)
	w.await(1, admin.Filter{Kind: admin.KindHeld, ID: "large/3", State: "waiting"})
	w.await(1, admin.Filter{Kind: admin.KindHeld, ID: "invoices/3", State: "waiting"})
	w.await(1, parked("poison/3", "queued"))
}

func (w *world) fix() {
	for _, paused := range []admin.Target{{Topic: "invoices"}, {Consumer: "mail"}} {
		if must(w.admin.Resume(w.ctx, paused, because))(w.t).Changed != 1 {
			w.t.Errorf("%+v was not paused", paused)
		}
	}
	w.act(admin.Discard, 1, admin.Filter{Kind: admin.KindHeld, Reason: "invalid"})
	w.act(admin.Discard, 1, admin.Filter{Kind: admin.KindParked, Reason: "no_id"})
	w.correct(admin.Filter{Reason: "undecodable"}, `{"id": "C-2", "name": "B Two"}`)
	w.act(admin.Redrive, 1, admin.Filter{Kind: admin.KindHeld, All: true})
	w.act(admin.Redrive, 8, admin.Filter{Kind: admin.KindParked, All: true})
	w.act(admin.Skip, 1, admin.Filter{Kind: admin.KindFlood, All: true})
	w.act(admin.Dismiss, 1, admin.Filter{Kind: admin.KindGap, All: true})
	w.act(admin.Refuse, 1, admin.Filter{Kind: admin.KindConflict, All: true})
	must(w.admin.Resolve(w.ctx, operation("suspicious", ""), admin.Resolution{Succeeded: true, Result: []byte(`"resolved"`)}, because))(w.t)
	// This one left an outage on record, and no worker here declares it. The dump of a release without outages lacks it.
	unanswered := admin.Filter{Kind: admin.KindOperation, Name: "unanswered", State: "open"}
	must(w.admin.Resolve(w.ctx, unanswered, admin.Resolution{Succeeded: true}, because))(w.t)
}

// wantedEffects are those from before the dump and after it, in order for each subject.
var wantedEffects = map[string]string{
	// In the outbox, or scheduled.
	"pending": "1 2 3", "soon": "1", "customer.joined:C-1": "Dear A",
	// Held.
	"invoices": "1 2 3", "refunds": "1 2 3", "secrets": "1 2 3", "ledger": "1 2 3", "large": "1 2 3", "shrunk": "1 2", "dropped": "2", "redriven": "1 2",
	// Applied, and sent again.
	"applied": "1", "uuid": "0192f0c1-7a00-7000-8000-000000000001", "mail": "invoices/2 invoices/3", "checkout": "once",
	// Parked.
	"poison": "1 2 3", "flaky": "1 2", "pay": "1 2", "attempts": "1", "hurried": "1", "budget": "1", "expired": "1", "conflict": "1 1", "corrected": "1",
	"crash": "1", "customer.joined:C-2": "Dear B", "ping": "1", "old0": "1", "old2": "1", "flood0": "1",
	// One replay goes on from where it was, and another follows.
	"click": "1 2 3 replayed-1 replayed-2 replayed-3 replayed-1 replayed-2 replayed-3",
	// Operations.
	"charge succeeded": "called", "charge declined": "failed", "charge reused": "failed", "charge reused:conflict-1": "called",
	"charge hook-due": "called", "charge received": "called", "charge busy": "called", "charge request-lost": "called", "charge suspicious": "resolved",
	"charge answer-lost": "found", "charge accepted": "found", "charge hangs": "found", "charge of-a-message": "found",
}

func (w *world) effects() map[string]string {
	effects := map[string]string{}
	for _, e := range testenv.All[struct{ Subject, What string }](w.Database, `SELECT subject, what FROM postroom.effect ORDER BY n`) {
		effects[e.Subject] = strings.TrimSpace(effects[e.Subject] + " " + e.What)
	}
	return effects
}

// unfinished returns what is left to do, or "".
func (w *world) unfinished() string {
	s := must(w.admin.Status(w.ctx))(w.t)
	if s.Outbox.Backlog+s.Outbox.Scheduled+s.Outbox.Held+s.NeedsPerson > 0 || len(s.Replays) > 0 {
		return fmt.Sprintf("%+v", s)
	}
	for group, topics := range map[string][]string{"billing": append([]string{"customers"}, topics...), "mail": {"invoices"}} {
		for _, lag := range must(w.kafka.Lag(w.ctx, group, topics...))(w.t) {
			if lag.Behind > 0 {
				return fmt.Sprintf("%+v", lag)
			}
		}
	}
	if open := must(w.admin.Cases(w.ctx, admin.Filter{State: "open"}, admin.Page{}))(w.t).Cases; len(open) > 0 {
		return fmt.Sprintf("%+v", open)
	}
	if n := len(w.effects()); n < len(wantedEffects) { // an operation's hook may follow its result
		return fmt.Sprintf("only %d subjects have effects", n)
	}
	return ""
}

func (w *world) expectEffects() {
	var left string
	defer func() {
		if left != "" {
			w.t.Log("left to do:", left, w.effects())
		}
	}()
	testenv.Eventually(w.t, "all work is finished", func() bool {
		left = w.unfinished()
		return left == ""
	})
	got := w.effects()
	subjects := maps.Clone(got)
	maps.Copy(subjects, wantedEffects)
	for subject := range subjects {
		if got[subject] != wantedEffects[subject] {
			w.t.Errorf("the effects on %s are %q, want %q", subject, got[subject], wantedEffects[subject])
		}
	}
	var calls []string
	w.calls.Range(func(key, n any) bool {
		calls = append(calls, fmt.Sprint(key, " ", n.(*atomic.Int64).Load()))
		return true
	})
	if slices.Sort(calls); !slices.Equal(calls, []string{"busy 1", "received 1", "request-lost 1"}) {
		w.t.Errorf("NoBlindRetry: the calls were %q", calls)
	}
}

// expectRecord pins what other languages' consumers see.
func (w *world) expectRecord() {
	isIt := func(r *kgo.Record) bool { return testenv.Header(r, "message_id") == pendingWithHeaders.ID }
	records := testenv.Read(w.t, w.brokers, "orders", func(all []*kgo.Record) bool { return slices.ContainsFunc(all, isIt) })
	r := records[slices.IndexFunc(records, isIt)]
	for name, want := range map[string]string{
		"ce_specversion": "1.0", "ce_id": "pending/1", "ce_source": "/shop", "ce_type": "step", "ce_eventversion": "2",
		"ce_deadline": "2999-01-01T00:00:00Z", "content-type": "text/plain", "tenant": "é",
	} {
		if got := testenv.Header(r, name); got != want {
			w.t.Errorf("the header %s is %q, want %q", name, got, want)
		}
	}
	enqueued := must(time.Parse(time.RFC3339Nano, testenv.Header(r, "ce_time")))(w.t)
	if string(r.Key) != "pending" || string(r.Value) != "a\x00b" || time.Since(enqueued) < downtime/2 {
		w.t.Errorf("the record has key %q, value %q and time %v", r.Key, r.Value, enqueued)
	}
}
