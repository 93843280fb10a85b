package inbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/run/task"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

func TestDeadLetter_SaysWhyAndCanBeRedriven(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "bank", Burst: 1, Ratio: -1, PerSecond: 0.001})
	testenv.Must(t, err)
	var fixed atomic.Bool
	in := w.bare(inbox.Config{Retry: quick, DeadLetterTopic: "dead"})
	cases := map[string]struct {
		policy retry.Policy
		err    error
		reason string
	}{
		"permanent":   {retry.Policy{}, retry.Permanent(errBoom), "permanent"},
		"person":      {retry.Policy{}, retry.NeedsPerson(errBoom), "permanent"},
		"strict":      {retry.Policy{Strict: true}, errBoom, "permanent"},
		"attempts":    {retry.Policy{MaxAttempts: 2}, errBoom, "attempts"},
		"elapsed":     {retry.Policy{MaxElapsed: 100 * time.Millisecond}, errBoom, "time_limit"},
		"after":       {retry.Policy{}, retry.After(errBoom, 7*time.Hour), "time_limit"},
		"stale":       {retry.Policy{Deadline: time.Minute}, nil, "deadline"},
		"overdue":     {retry.Policy{}, nil, "deadline"},
		"budget":      {retry.Policy{Budget: budget, StopOnEmptyBudget: true}, errBoom, "budget"},
		"undecodable": {retry.Policy{}, fmt.Errorf("%w: version 9", inbox.ErrUndecodable), "undecodable"},
	}
	var ids []string
	for id, c := range cases {
		in.Handle(inbox.Route{Type: id, Retry: c.policy}, w.handler(func(context.Context, *sqlx.Tx, inbox.Message) error {
			if fixed.Load() {
				return nil
			}
			return c.err
		}))
		r := record(id, id, "", "ce_type", id, "ce_time", ago(time.Hour))
		if id == "overdue" {
			r.Headers = append(r.Headers, inbox.Header{Name: "ce_deadline", Value: []byte(ago(time.Second))})
		}
		w.log.send(r)
		ids = append(ids, id)
	}
	w.run(in)
	var rows []int64
	for id, c := range cases {
		rows = append(rows, w.awaitParked(id, "dead:"+c.reason))
		w.want(1, `SELECT count(*) FROM postroom.outbox WHERE topic = 'dead' AND key = $1 AND type = $2
			AND headers->>'postroom_dead_reason' = $3 AND headers->>'postroom_dead_message_id' = $2`, []byte(id), id, c.reason)
	}
	w.wantEffects()
	fixed.Store(true)
	w.act(w.store.Redrive, rows...)
	w.wantEffectSet(ids...)
	w.nothingParked()
}

func TestBudget_RetriesWaitForItAtNoCost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	policy := quick
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "bank", Burst: 2, Ratio: -1, PerSecond: 0.001})
	testenv.Must(t, err)
	policy.Budget = budget
	w.log.send(record("m", "k", ""))
	w.run(w.inbox(inbox.Config{Retry: policy}, func(context.Context, *sqlx.Tx, inbox.Message) error { return errBoom }))
	w.await(1, `SELECT count(*) FROM postroom.parked WHERE state = 'retrying' AND attempts = 3 AND due_at > now() + interval '1 minute'`)
	w.Do(`UPDATE postroom.parked SET due_at = now(), first_failed_at = now() - interval '7 hours'`)
	w.awaitParked("m", "dead:budget")
	w.want(3, `SELECT count(*) FROM postroom.parked_attempt`)
}

func TestIdentity_MissingIDsAreNeverMerged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const zero = "00000000-0000-0000-0000-000000000000"
	for i := range 2 {
		absent := record("", "", fmt.Sprint(i))
		absent.Headers = nil
		w.log.send(absent, record("", "", fmt.Sprint(i)), record(zero, "", fmt.Sprint(i)))
	}
	stop := w.run(w.inbox(inbox.Config{}, nil))
	w.drain()
	stop()
	w.log.rewind()
	w.run(w.inbox(inbox.Config{}, nil))
	w.drain()
	w.want(6, `SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND reason = 'no_id'`)
	w.want(6, `SELECT count(*) FROM postroom.parked`)
	w.act(w.store.Redrive, w.awaitParked("no-id:orders/0/4", "dead:no_id"))
	w.wantEffects("no-id:orders/0/4")
}

func TestIdentity_MendedExtractorDeduplicatesWhatItRedrives(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	r := record("", "k", "x", "_watermill_message_uuid", "u1")
	w.log.send(r, r)
	stop := w.run(w.inbox(inbox.Config{}, nil))
	w.drain()
	stop()
	w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked`)...)
	w.log.send(r)
	w.run(w.inbox(inbox.Config{Extract: inbox.ExtractWatermill}, nil))
	w.drain()
	w.nothingParked()
	w.wantEffects("u1")
}

func TestKeyOrder_RedrivenWithoutAnIDGoesBeforeItsLaterCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	first, second := record("", "k", "1", "_watermill_message_uuid", "u1"), record("", "k", "2", "_watermill_message_uuid", "u2")
	w.log.send(first, second)
	stop := w.run(w.inbox(inbox.Config{}, nil))
	w.drain()
	stop()
	w.log.send(first)
	w.run(w.inbox(inbox.Config{Extract: inbox.ExtractWatermill}, nil))
	w.awaitParked("u1", "queued")
	w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE state = 'dead'`)...)
	w.nothingParked()
	w.log.send(first, second)
	w.drain()
	w.wantEffects("u1", "u2")
}

func TestConflict_DecisionIsRemembered(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		first, kept, dropped := record("m", "k", "1"), record("m", "k", "2"), record("m", "k", "3")
		w.log.send(first, record("m", "k", "v2", "ce_eventversion", "2"), kept, kept, dropped, record("next", "k", ""))
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.drain()
		w.wantEffects("m")
		rows := testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE reason = 'conflict' ORDER BY id`)
		if len(rows) != 2 {
			t.Fatalf("%d conflicts, want 2", len(rows))
		}
		w.act(w.store.Discard, rows[1])
		w.act(w.store.Redrive, rows[0])
		w.wantEffects("m", "m", "next")
		w.log.send(first, kept, dropped)
		w.drain()
		w.nothingParked()
		w.want(1, `SELECT (string_agg(payload, '' ORDER BY n) = '12')::int FROM postroom.effect`)
	})
}

func TestConflict_CanCountAsADuplicate(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("m", "k", "1"), record("m", "k", "2"))
	stop := w.run(w.inbox(inbox.Config{IgnoreConflicts: true}, nil))
	w.drain()
	stop()
	w.wantEffects("m")
	w.want(0, `SELECT count(*) FROM postroom.parked`)
	w.want(2, `SELECT sum(count) FROM postroom.stat WHERE name = $1 AND metric IN ('duplicate', 'first_success')`, consumer)
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func TestLog_GetsNoContentThatAnErrorRepeats(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var logged lockedBuffer
	w.log.send(record("m", "shelf", `{"item":"crème brûlée"}`))
	stop := w.run(w.inbox(inbox.Config{Retry: once, Logger: slog.New(slog.NewTextHandler(&logged, nil))},
		func(context.Context, *sqlx.Tx, inbox.Message) error {
			return errors.New("no price for crème brûlée\x1b under shelf")
		}))
	w.drain()
	stop()
	if want := `cause="no price for … …  under …"`; !strings.Contains(logged.String(), want) {
		t.Errorf("the log lacks %s:\n%s", want, logged.String())
	}
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE last_error LIKE '%crème brûlée%'`)
}

func TestOddBytes_AreParkedAndComeBackUnchanged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	odd, long := "\x00\xff'\"\\\n{},", strings.Repeat("é", 300)
	records := []inbox.Record{
		record(odd, odd, odd, "ce_type", odd, odd, odd, "traceparent", odd, "ce_time", odd),
		record(odd+"2", strings.Repeat("\xfe", 100_000), "", "ce_time", "9999-12-31T23:59:59-23:00"),
		record(long+"a", "", "secret-payload", "a", "1", "a", "2", "", ""),
		record(long+"b", "", strings.Repeat("x", 2<<20), "ce_time", "0000-01-01T00:00:00Z"),
		record("'); DROP TABLE effect; --", "", "", "ce_type", long),
		record("0AF76519-16cd-43dd-8448-eb211c80319c", "", ""),
		record("0af76519-16cd-43dd-8448-eb211c80319c", "", ""),
	}
	records[1].Payload = nil
	records[2].Headers[1].Value = nil
	records[4].Key = []byte{}
	w.log.send(records...)
	var (
		again  sync.Map
		logged lockedBuffer
	)
	stop := w.run(w.inbox(inbox.Config{Retry: once, DeadLetterTopic: "dead", Logger: slog.New(slog.NewTextHandler(&logged, nil))},
		func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
			if m.Attempt == 1 {
				return fmt.Errorf("cannot use %q%s%s", m.Payload, odd, strings.Repeat(long, 100))
			}
			again.Store(int(m.Offset), m.Record)
			return nil
		}))
	w.drain()
	w.want(len(records), `SELECT count(*) FROM postroom.parked WHERE reason = 'attempts' AND octet_length(last_error) <= 8192`)
	w.want(len(records), `SELECT count(*) FROM postroom.parked p JOIN postroom.inbox i ON i.id = postroom.inbox_pack(p.message_id)
		WHERE postroom.inbox_unpack(i.id) = p.message_id`)
	w.want(len(records), `SELECT count(*) FROM postroom.outbox`)
	w.want(1, `SELECT count(*) FROM postroom.outbox WHERE headers->>'postroom_dead_omitted' = 'payload'`)
	w.want(1, `SELECT count(*) FROM postroom.outbox WHERE decode(headers->'traceparent'->>'base64', 'base64') = $1`, []byte(odd))
	w.act(w.store.Redrive, testenv.All[int64](w.Database, `SELECT id FROM postroom.parked`)...)
	w.nothingParked()
	stop()
	for i, want := range w.log.records[0] {
		if got, _ := again.Load(i); !reflect.DeepEqual(got, inbox.Record(want)) {
			t.Errorf("record %d came back changed", i)
		}
	}
	if text := logged.String(); !strings.Contains(text, "dead letter") || strings.Contains(text, "secret-payload") {
		t.Errorf("the log lacks the dead letters, or has a payload:\n%s", text)
	}
}

func TestForeignRecords_DoNotBlockTheConsumer(t *testing.T) {
	t.Parallel()
	for _, strict := range []bool{false, true} {
		w := newWorld(t, 1)
		typed := func(id, eventType string, headers ...string) inbox.Record {
			return record(id, id, "{", append([]string{"ce_type", eventType}, headers...)...)
		}
		w.log.send(typed("a", "known"), inbox.Record{Topic: topic, Payload: []byte("raw")}, typed("unknown", "other"),
			typed("version", "known", "ce_eventversion", "x"), typed("first", "known", "message_id", "last"), typed("z", "known"))
		in := w.bare(inbox.Config{DeadLetterUnhandled: strict})
		in.Handle(inbox.Route{Topic: topic, Type: "known"}, w.handler(nil))
		w.run(in)
		w.drain()
		w.wantEffectSet("a", "last", "z")
		w.want(1, `SELECT count(*) FROM postroom.parked WHERE reason = 'no_id' AND payload = 'raw'`)
		w.awaitParked("version", "dead:undecodable")
		if strict {
			w.awaitParked("unknown", "dead:undecodable")
		} else if n := w.seen.count(inbox.Ignored); n != 1 {
			t.Errorf("%d were ignored, want 1", n)
		}
	}
}

func TestRollingDeploy_LosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	replica := func(types ...string) *inbox.Inbox {
		in := w.bare(inbox.Config{})
		for _, name := range types {
			in.Handle(inbox.Route{Topic: topic, Type: name}, w.handler(nil))
		}
		return in
	}
	stop := w.work(replica("old", "new"))
	w.await(2, `SELECT count(*) FROM postroom.inbox_route`)
	stop()
	w.run(replica("old"))
	w.log.send(record("n1", "k", "", "ce_type", "new"), record("o2", "k", "", "ce_type", "old"), record("x", "x", "", "ce_type", "old"))
	w.drain()
	w.wantEffects("x")
	stop = w.work(replica("old", "new"))
	w.wantEffects("x", "n1", "o2")
	stop()

	// The deploy is rolled back for good, so what was parked for it is ignored after all.
	w.log.send(record("n3", "k", "", "ce_type", "new"), record("o4", "k", "", "ce_type", "old"))
	w.awaitParked("o4", "queued")
	w.Do(`UPDATE postroom.inbox_route SET seen_at = now() - interval '6 minutes' WHERE route = 'orders/new'`)
	w.wantEffects("x", "n1", "o2", "o4")
	w.nothingParked()
	w.want(0, `SELECT count(*) FROM postroom.inbox WHERE id = 'n3'`)
}

func TestWaiting_CostsNoAttemptAndEndsWithTheOperation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention) VALUES ('charge', 'c1', 'unknown', '', '1 day')`)
	var resolved atomic.Bool
	created := time.Now().Add(-time.Minute).UTC()
	w.log.send(record("k1", "k", "", "ce_time", created.Format(time.RFC3339Nano)), record("k2", "k", ""))
	w.run(w.inbox(inbox.Config{Retry: once}, func(ctx context.Context, _ *sqlx.Tx, m inbox.Message) error {
		info := task.CauseOf(ctx)
		if info.Consumer != consumer || info.Source != m.ID || m.ID == "k1" && !info.Created.Equal(created) || ctx.Value(observedKey{}) != consumer {
			t.Errorf("the handler of %s got %+v", m.ID, info)
		}
		if !resolved.Load() {
			return fmt.Errorf("charge: %w", &task.Waiting{Operation: "charge", Key: "c1", After: time.Hour})
		}
		return nil
	}))
	w.awaitParked("k1", "waiting")
	w.Do(`UPDATE postroom.parked SET due_at = now() WHERE state = 'waiting'`) // its timer
	testenv.Eventually(t, "a second look", func() bool { return w.seen.count(inbox.Waiting) == 2 })
	resolved.Store(true)
	w.Do(`UPDATE postroom.operation SET state = 'succeeded'`)
	w.wantEffects("k1", "k2")
	w.want(0, `SELECT count(*) FROM postroom.parked_attempt`)
}

func TestOperator_CorrectAndErase(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("fix", "a", "bad"), record("gone", "b", "bad"), record("behind", "b", "good"))
	w.run(w.inbox(inbox.Config{Retry: once}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if string(m.Payload) != "good" {
			return errors.New("bad payload of customer-881")
		}
		return nil
	}))
	fix, gone := w.awaitParked("fix", "dead:attempts"), w.awaitParked("gone", "dead:attempts")
	w.drain()
	for i, payload := range []string{"worse", "good"} {
		w.await(1, `SELECT count(*) FROM postroom.parked WHERE id = $1 AND state = 'dead' AND attempts = $2 AND alerted_at IS NULL`, fix, i+1)
		w.Do(`UPDATE postroom.parked SET alerted_at = now()`)
		w.act(func(ctx context.Context, tx *sqlx.Tx, _ ...int64) (inboxstore.Change, error) {
			return w.store.Correct(ctx, tx, fix, []byte(payload))
		})
	}
	w.wantEffects("fix")
	w.want(1, `SELECT count(*) FROM postroom.parked WHERE state = 'applied' AND payload = 'good' AND original_payload = 'bad'`)

	w.InTx(func(tx *sqlx.Tx) error {
		_, err := w.store.Erase(w.ctx, tx, fix, gone)
		return err
	})
	w.wantEffects("fix", "behind")
	w.want(0, `SELECT count(*) FROM postroom.parked p JOIN postroom.parked_attempt a ON a.parked_id = p.id
		WHERE num_nonnulls(key, payload, original_payload, headers) > 0 OR p::text || a::text LIKE '%customer-881%'`)
	w.log.send(record("fix", "a", "bad"), record("gone", "b", "bad"))
	w.drain()
	w.wantEffects("fix", "behind")
	w.nothingParked()
}

func TestOperator_Pause(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("parked", errBoom)
	w.log.send(record("parked", "p", ""))
	w.run(w.inbox(inbox.Config{Retry: once}, fails.handle))
	row := w.awaitParked("parked", "dead:attempts")
	pause := func(paused, changes bool) {
		w.InTx(func(tx *sqlx.Tx) error {
			changed, err := w.store.Pause(w.ctx, tx, consumer, paused)
			if changed != changes {
				t.Errorf("pausing (%t) reports a change: %t", paused, changed)
			}
			return err
		})
	}
	pause(true, true)
	pause(true, false)
	fails.Clear()
	w.act(w.store.Redrive, row)
	w.log.send(record("new", "n", ""))
	w.awaitFault("paused the consumer")
	w.wantEffects()
	pause(false, true)
	w.wantEffectSet("parked", "new")
}
