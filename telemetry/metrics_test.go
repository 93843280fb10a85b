package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
	"github.com/postroom/postroom/telemetry"
)

func TestConsumerMetrics(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "psp", Ratio: -1, PerSecond: 1e-300, Burst: 10})
	testenv.Must(t, err)
	in := r.billing(testenv.DB(t), inbox.Route{Retry: retry.Policy{Budget: budget}}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if failures, _ := strconv.Atoi(m.ID); m.Attempt <= failures {
			return errSecret
		}
		return nil
	})
	r.expect(`dead_letters_total{kind="consumer",name="billing",reason="attempts"} 0`)
	testenv.Go(t, in.Work)
	headers := map[string]string{"ce_time": time.Now().Format(time.RFC3339)}
	for _, id := range []string{"0", "0", "2", "9"} {
		testenv.Eventually(t, "the message is taken", func() bool {
			return in.Deliver(t.Context(), outbox.Message{Topic: "orders", ID: id, Payload: []byte("p"), Headers: headers}) == nil
		})
	}
	r.await(`
		attempts_total{attempt="first",kind="consumer",name="billing",result="success"} 1
		attempts_total{attempt="first",kind="consumer",name="billing",result="failure"} 2
		attempts_total{attempt="retry",kind="consumer",name="billing",result="success"} 1
		attempts_total{attempt="retry",kind="consumer",name="billing",result="failure"} 3
		retries_abandoned_total{kind="consumer",name="billing"} 1
		retries_sum{kind="consumer",name="billing"} 4
		retries_count{kind="consumer",name="billing"} 3
		dead_letters_total{kind="consumer",name="billing",reason="attempts"} 1
		duplicates_total{kind="consumer",name="billing"} 1
		attempts_exhausted_total{kind="consumer",name="billing"} 1
		completion_seconds_count{kind="consumer",name="billing"} 2
		budget_remaining_retries{budget="psp"} 6
		budget_burst_retries{budget="psp"} 10`)
}

func TestOperationMetrics(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	db := testenv.DB(t)
	charge := r.charging(db)
	for range 2 {
		_, err := charge.Do(t.Context(), once.NewKey("0"), 0)
		testenv.Must(t, err)
	}
	if _, err := charge.Do(t.Context(), once.NewKey("0"), 1); !errors.Is(err, once.ErrConflict) {
		t.Fatal(err)
	}
	for _, failures := range []int{2, 9, -1} {
		db.InTx(func(tx *sqlx.Tx) error {
			return charge.Submit(t.Context(), tx, once.NewKey(strconv.Itoa(failures)), failures)
		})
	}
	r.await(`
		attempts_total{attempt="first",kind="operation",name="charge",result="success"} 1
		attempts_total{attempt="first",kind="operation",name="charge",result="failure"} 3
		attempts_total{attempt="retry",kind="operation",name="charge",result="success"} 1
		attempts_total{attempt="retry",kind="operation",name="charge",result="failure"} 3
		attempts_exhausted_total{kind="operation",name="charge"} 1
		retries_abandoned_total{kind="operation",name="charge"} 1
		retries_sum{kind="operation",name="charge"} 4
		retries_count{kind="operation",name="charge"} 3
		attempt_duration_seconds_count{kind="operation",name="charge"} 8
		completion_seconds_count{kind="operation",name="charge"} 2
		dead_letters_total{kind="operation",name="charge",reason="limit"} 1
		dead_letters_total{kind="operation",name="charge",reason="unknown"} 1
		dead_letters_total{kind="operation",name="charge",reason="conflict"} 1
		duplicates_total{kind="operation",name="charge"} 1
		operation_unknown_total{operation="charge"} 1
		operation_conflicts_total{operation="charge"} 1`)
}

func TestLagFollowsPartitionsAndStatusFollowsRelays(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	for _, p := range []inbox.Progress{{End: 50}, {Next: 20, End: 50, Lost: 3}, {Partition: 1, End: 7}, {Partition: 2, End: 900}, {Partition: 2, End: 900, Released: true}} {
		p.Consumer = "billing"
		r.Inbox().Progress(p)
	}
	a, b := r.Relay(), r.Relay()
	a.StatusChanged(relay.Status{Active: true, Fault: errSecret})
	a.StatusChanged(relay.Status{Active: true})
	b.StatusChanged(relay.Status{Fault: errSecret})
	r.expect(`
		inbox_lag_offsets{consumer="billing"} 37
		inbox_lost_offsets_total{consumer="billing"} 3
		relay_active 1
		relay_fault 1`)
}

func TestLabelsAreBounded(t *testing.T) {
	r := newRig(t, telemetry.Config{MaxNames: 3})
	use := func(name string) {
		_, done := r.Outbox().Enqueue(t.Context(), []outbox.Message{{Topic: name}})
		done(nil)
		r.Relay().Held(relay.Held{Topic: name, Reason: relay.Reason(name), Count: 1})
		r.Inbox().Settled(inbox.Outcome{Consumer: name, Result: inbox.Dead, Reason: inbox.Reason(name)})
		r.Once().Changed(once.Change{Operation: name, Reason: name})
		budget, err := retry.NewBudget(retry.BudgetConfig{Name: strings.ToValidUTF8(name, "")})
		testenv.Must(t, err)
		r.Inbox().Settled(inbox.Outcome{Consumer: name, Budget: budget})
	}
	for i := range 4 {
		use(fmt.Sprint("\xff", i))
	}
	before := strings.Count(r.scrape(), "\n")
	for i := range 100 {
		use(fmt.Sprint("n", i))
	}
	if after := strings.Count(r.scrape(), "\n"); after != before {
		t.Errorf("a scrape grew from %d lines to %d", before, after)
	}
	r.expect(`relay_held_messages_total{reason="(other)",topic="(other)"} 101`)
}

func TestNew(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewRegistry()
	metricsOnly, err := telemetry.New(telemetry.Config{Registerer: registry})
	testenv.Must(t, err)
	headers, done := metricsOnly.Outbox().Enqueue(t.Context(), []outbox.Message{{Topic: "t"}})
	if done(nil); len(headers) > 0 {
		t.Errorf("without a provider, the headers are %v", headers)
	}
	for want, cfg := range map[string]telemetry.Config{"or both": {}, "share one": {Registerer: registry}, "negative": {Registerer: registry, MaxNames: -1}} {
		if _, err := telemetry.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// watchFilled watches a database that has something for every gauge.
func (r *rig) watchFilled() {
	db := testenv.DB(r.t)
	testenv.Must(r.t, filler.Fill(r.t.Context(), db.DB, db.Name, 1000))
	db.Do(`INSERT INTO postroom.budget (name, burst, balance, per_second, settled_at) VALUES ('psp', 10, 10, 1, now())`)
	db.Do(`INSERT INTO postroom.inbox_worker (id, consumer, host, pid, owner, group_id, topics, can_replay, partitions, fault, seen_at)
VALUES (1, 'billing', '', 1, '', 'billing', '{orders}', true, '[{"topic": "orders", "partition": 0, "next": 3, "end": 10}]', '', now() + '1 hour')`)
	db.Do(`INSERT INTO postroom.verification VALUES ('orders', 'billing', now() - interval '1 hour', now(), now(), 2, true)`)
	a, err := admin.New(db.DB, admin.Config{Name: "shop", Schema: db.Schema})
	testenv.Must(r.t, err)
	testenv.Must(r.t, r.Watch(a))
}

func TestNoSilence_WhatIsStuckShowsInTheGauges(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	r.watchFilled()
	r.expect(`
		outbox_backlog_messages{database="shop"} 100
		relays{database="shop",state="active"} 0
		held_messages{database="shop",state="refused",topic="images"} 1
		held_messages{database="shop",state="waiting",topic="images"} 4
		parked_messages{consumer="billing",database="shop",state="dead"} 3
		parked_messages{consumer="billing",database="shop",state="queued"} 5
		blocked_keys{consumer="billing",database="shop"} 3
		consumer_lag_offsets{consumer="billing",database="shop"} 7
		operations{database="shop",operation="charge",state="unknown"} 1
		needs_person_cases{database="shop",kind="parked"} 10
		unaccounted_messages{consumer="billing",database="shop",topic="orders"} 2
		shared_budget_remaining_retries{budget="psp",database="shop"} 10`)
	if r.has(`outbox_oldest_age_seconds{database="shop"} 0`) || r.has(`faults{database="shop"} 0`) {
		t.Error("a backlog without a relay has no age, or is no fault")
	}
}

type fakeDatabase struct {
	name  string
	hangs bool
	reads atomic.Int32
}

func (d *fakeDatabase) Name() string { return d.name }

func (d *fakeDatabase) Measure(ctx context.Context, report func(string, float64, ...string)) error {
	d.reads.Add(1)
	for i := range 10 {
		report("postroom_blocked_keys", float64(i), fmt.Sprint("c", i))
	}
	if d.hangs {
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestDatabaseGaugesAreCachedAndBounded(t *testing.T) {
	r := newRig(t, telemetry.Config{MaxNames: 1})
	well, hung := &fakeDatabase{name: "well"}, &fakeDatabase{name: "hung", hangs: true}
	testenv.Must(t, errors.Join(r.Watch(well), r.Watch(hung)))
	if r.Watch(well) == nil {
		t.Error("one name was watched twice")
	}
	var scrapers sync.WaitGroup
	for range 5 {
		scrapers.Go(func() { _, _ = r.registry.Gather() })
	}
	scrapers.Wait()
	if n := hung.reads.Load(); n != 1 {
		t.Errorf("five scrapes made %d readings", n)
	}
	r.expect(`
		database_up{database="well"} 1
		database_up{database="hung"} 0
		database_omitted_series{database="well"} 6
		blocked_keys{consumer="c9",database="well"} 9`)
	if r.has(`blocked_keys{consumer="c9",database="hung"} 9`) {
		t.Error("half a reading was exported")
	}
}
