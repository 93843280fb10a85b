package admin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire/fixture"
	"github.com/postroom/postroom/outbox"
)

func TestKeyOrder_RedriveReleasesWhatWaits(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Enqueue(d.Message("m1", "k", "poison 1"), d.Message("m2", "k", "second"), d.Message("m3", "k", "third"))
	queued := d.await(2, admin.Filter{State: "queued"})
	dead := d.await(1, admin.Filter{})[0]

	detail := d.detail(dead.Ref)
	equal(t, "case", []any{detail.ID, detail.Reason, detail.Owner, detail.Error, string(detail.Message.Payload), detail.Actions},
		[]any{"m1", "permanent", "payments", `no price for "1"`, "poison 1", "[redrive correct discard]"})
	equal(t, "behind", []any{detail.BehindCount, detail.Behind[0].ID, detail.Behind[1].ID}, []any{2, "m2", "m3"})
	equal(t, "what the last waits for", d.detail(queued[1].Ref).WaitsFor[0].Ref, dead.Ref)
	c := d.status().Consumers[0]
	equal(t, "status", []int64{c.DeadLetters, c.Queued, c.BlockedKeys, int64(c.Running)}, []int64{1, 2, 1, 1})
	d.awaitProblem(admin.Warning, "1 dead letter")
	d.act(0, admin.Redrive, refs(queued[0].Ref))

	file, err := fixture.Parse(must(d.reader.Export(t.Context(), dead.Ref))(t))
	testenv.Must(t, err)
	equal(t, "fixture", []string{file.Topic, string(file.Key), string(file.Payload)}, []string{d.Topic, "k", "poison 1"})

	d.Fixed.Store(true)
	d.act(1, admin.Redrive, admin.Filter{Group: dead.Group})
	d.AwaitEffects("poison 1", "second", "third")
	d.act(0, admin.Redrive, refs(dead.Ref))
	equal(t, "timeline", story(d.detail(dead.Ref).Timeline), "failed parked dead redrive applied")
	entry := must(d.reader.Audit(t.Context(), admin.AuditFilter{Subject: "m1"}, admin.Page{}))(t).Entries
	equal(t, "audit", []any{len(entry), entry[0].Who, entry[0].Why, entry[0].Ref, entry[0].Detail["was"]}, []any{1, "oncall", "a test", dead.Ref, "dead"})
	d.Await(0, "inbox_key")
}

func TestCorrectKeepsTheOriginalAndDiscardKeepsTheClaim(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Enqueue(d.Message("m1", "k\xff", "poison \x00\xff"), d.Message("m2", "k\xff", "poison 2"), d.Message("m3", "k\xff", "last"))
	d.await(2, admin.Filter{State: "queued"})
	first := d.await(1, admin.Filter{Key: []byte("k\xff")})[0]
	equal(t, "corrected", must(d.operator.Correct(t.Context(), first.Ref, []byte("good"), because))(t).Changed, 1)
	second := d.await(1, admin.Filter{ID: "m2"})[0]
	m := d.detail(first.Ref).Message
	equal(t, "payloads", []any{m.Corrected, string(m.Payload), string(m.Original)}, []any{true, "good", "poison \x00\xff"})

	d.act(1, admin.Discard, refs(second.Ref))
	d.AwaitEffects("good", "last")
	d.Fixed.Store(true)
	d.Enqueue(d.Message("m2", "k\xff", "poison 2"), d.Message("m4", "k\xff", "end"))
	d.AwaitEffects("good", "last", "end")
	equal(t, "audit", d.audited(), []string{"correct m1", "discard m2"})
}

func TestRedriveRunsARetryNow_ButNotOnAStaleClick(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Send("m1", "k", "flaky")
	seen := d.detail(d.await(1, admin.Filter{State: "retrying"})[0].Ref)
	click := because
	click.Seen = seen.At
	equal(t, "first click", must(d.operator.Act(t.Context(), admin.Redrive, refs(seen.Ref), click))(t).Changed, 1)
	d.Await(1, "parked WHERE attempts = 2 AND lease IS NULL")
	for _, action := range []admin.Action{admin.Redrive, admin.Discard} {
		out := must(d.operator.Act(t.Context(), action, refs(seen.Ref), click))(t)
		equal(t, "stale click", out.Skipped, []admin.Obstacle{{Why: "it has changed since you looked; look again", Count: 1}})
	}
}

func TestMessageConflictShowsBothSides(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Enqueue(d.Message("m1", "k", "one"), d.Message("m1", "k", "other"))
	detail := d.detail(d.await(1, admin.Filter{Reason: "conflict"})[0].Ref)
	equal(t, "sides", []any{detail.Conflict.Differs, detail.Conflict.FirstAt != nil, string(detail.Conflict.Second)}, []any{"payload", true, "other"})
	d.act(1, admin.Redrive, refs(detail.Ref))
	d.AwaitEffects("one", "other")
}

func TestMessageConflict_ComparesOnlyTheProducersSources(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	north, south := d.Message("m1", "k", "one"), d.Message("m1", "k", "one")
	north.Headers, south.Headers = map[string]string{"ce_source": "/north"}, map[string]string{"ce_source": "/south"}
	d.Enqueue(north, d.Message("m1", "k", "one"), south)
	detail := d.detail(d.await(1, admin.Filter{Reason: "conflict"})[0].Ref)
	equal(t, "difference", detail.Conflict.Differs, "source")
	d.act(1, admin.Redrive, refs(detail.Ref))
	d.AwaitEffects("one", "one")
}

func TestHeldMessages(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Enqueue(d.Message("m1", "k", rig.TooLarge("first")), d.Message("m2", "k", rig.TooLarge("second")), d.Message("m3", "k", "third"))
	d.await(2, admin.Filter{Kind: admin.KindHeld, State: "waiting"})
	first := d.detail(d.await(1, admin.Filter{ID: "m1"})[0].Ref)
	equal(t, "case", []any{first.Kind, first.Reason, first.Owner, first.BehindCount}, []any{"held", "too_large", "platform", 2})
	equal(t, "what the last waits for", d.detail(first.Behind[1].Ref).WaitsFor[0].Ref, first.Ref)
	equal(t, "status", []int64{d.status().Outbox.Held, d.status().Outbox.Refused}, []int64{3, 1})

	d.act(1, admin.Redrive, refs(first.Ref))
	d.Await(1, "held WHERE refused AND refusals = 2")
	must(d.operator.Correct(t.Context(), first.Ref, []byte("small"), because))(t)
	second := d.await(1, admin.Filter{ID: "m2"})[0]
	d.act(1, admin.Discard, admin.Filter{Topic: d.Topic, Reason: "too_large"})
	d.AwaitEffects("small", "third")
	d.Await(0, "held")

	after := d.detail(first.Ref)
	equal(t, "the corrected one", []any{after.State, string(after.Message.Original) == rig.TooLarge("first"), story(after.Timeline)},
		[]any{"published", true, "enqueued redrive correct"})
	equal(t, "the discarded one", d.detail(second.Ref).State, "discarded")
	d.act(0, admin.Discard, refs(second.Ref))
}

func TestPauseLosesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Send("m1", "k", "one")
	d.AwaitEffects("one")
	topic, consumer := admin.Target{Topic: d.Topic}, admin.Target{Consumer: rig.Consumer}
	for _, target := range []admin.Target{topic, consumer} {
		equal(t, "dry run", must(d.reader.Pause(t.Context(), target, dryRun))(t).Changed, 1)
		equal(t, "pause", must(d.operator.Pause(t.Context(), target, because))(t).Changed, 1)
		equal(t, "pause again", must(d.operator.Pause(t.Context(), target, because))(t).Changed, 0)
	}
	// The relay takes a moment to hear of a pause.
	want := []string{"one"}
	testenv.Eventually(t, "the relay holds a message", func() bool {
		want = append(want, fmt.Sprint(len(want)))
		d.Send("", "k", want[len(want)-1])
		return d.status().Outbox.Held > 0
	})
	d.awaitProblem(admin.Warning, "Topic "+d.Topic+" is paused")
	must(d.operator.Resume(t.Context(), topic, because))(t)
	testenv.Eventually(t, "Kafka has the lag", func() bool {
		lag := must(d.operator.Status(t.Context()))(t).Consumers[0].Lag
		return lag != nil && *lag == int64(len(want)-1)
	})
	if f := find(d.status().Problems, admin.Fault, ""); f != nil {
		t.Errorf("a pause is no fault: %+v", f)
	}
	equal(t, "effects while paused", d.Effects(), []string{"one"})
	must(d.operator.Resume(t.Context(), consumer, because))(t)
	d.AwaitEffects(want...)
	equal(t, "audit", d.audited(), []string{"pause", "pause", "resume", "resume"})

	_, err := d.operator.Pause(t.Context(), admin.Target{Consumer: "biling"}, because)
	if !errors.Is(err, admin.ErrNotFound) || !strings.Contains(err.Error(), rig.Consumer) {
		t.Errorf("pausing a mistyped consumer: %v", err)
	}
}

func TestReplay_MissedOnlyAndThenAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartRelay()
	d.StartWorker()
	stop := d.StartConsumer(rig.Consumer, inbox.Config{})
	refund := d.Message("r1", "k", "refund")
	refund.Type = "order.refunded"
	d.Enqueue(refund, d.Message("m1", "k", "pay order:1 5"), d.Message("m2", "other", "plain"))
	d.Await(2, "effect")
	testenv.Eventually(t, "the offsets are committed", func() bool {
		lag := must(d.operator.Status(t.Context()))(t).Consumers[0].Lag
		return lag != nil && *lag == 0
	})
	stop()
	d.Do(`DELETE FROM postroom.effect`)

	missed := admin.ReplayRequest{Consumer: rig.Consumer, All: true}
	equal(t, "offsets in a dry run", *must(d.operator.Replay(t.Context(), missed, dryRun))(t).Replay.Total, 3)
	first := must(d.operator.Replay(t.Context(), missed, because))(t)
	repeat := must(d.operator.Replay(t.Context(), missed, because))(t)
	equal(t, "a repeated request", []int64{repeat.Changed, repeat.Replay.ID}, []int64{0, first.Replay.ID})
	d.awaitProblem(admin.Fault, "is not running, and has work to do")
	unwanted := must(d.operator.Replay(t.Context(), admin.ReplayRequest{Consumer: rig.Consumer, All: true, Again: true}, because))(t)
	for _, changed := range []int64{1, 0} {
		equal(t, "cancelled", must(d.operator.CancelReplay(t.Context(), unwanted.Replay.ID, because))(t).Changed, changed)
	}

	in := d.Inbox(rig.Consumer, inbox.Config{})
	in.Handle(inbox.Route{Topic: d.Topic, Type: refund.Type}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		_, err := tx.ExecContext(ctx, d.SQL(`INSERT INTO postroom.effect (what) VALUES ('refunded')`))
		return err
	})
	d.Consume(rig.Consumer, in)
	d.Await(1, "replay WHERE state = 'done'")
	d.AwaitEffects("refunded")

	must(d.operator.Replay(t.Context(), admin.ReplayRequest{Consumer: rig.Consumer, Key: []byte("k"), Type: rig.Type, Again: true}, because))(t)
	d.Await(2, "replay WHERE state = 'done'")
	d.AwaitEffects("refunded", "replayed paid order:1 ok")
	equal(t, "calls, with the operation's key in force", d.Calls.Load(), 1)
	last := must(d.reader.Replays(t.Context(), admin.Page{Limit: 1}))(t)
	equal(t, "progress", []any{last.Replays[0].Read, *last.Replays[0].Total, last.Replays[0].Handled, last.Next != ""}, []any{3, 3, 1, true})
}

func TestNoSilentExpiry_FloodIsDecidedOnce(t *testing.T) {
	t.Parallel()
	for action, want := range map[admin.Action][]string{admin.Apply: {"new", "a", "b", "c", "end"}, admin.Skip: {"new", "end"}} {
		t.Run(string(action), func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.StartRelay()
			d.StartConsumer(rig.Consumer, inbox.Config{TooOldLimit: 1})
			d.Send("m0", "k", "new")
			d.AwaitEffects("new")
			// As if the inbox had purged all until yesterday, and these had been enqueued before that.
			d.Do(`UPDATE postroom.inbox_scope SET purged_through = now() - interval '1 day'`)
			d.Do(`INSERT INTO postroom.outbox (enqueued_at, topic, message_id, type, key, payload)
				SELECT now() - interval '2 days', $1, id, $2, 'k', id::bytea FROM unnest('{a,b,c}'::text[]) id`, d.Topic, rig.Type)
			flood := d.await(1, admin.Filter{Kind: admin.KindFlood})[0]
			d.awaitProblem(admin.Fault, "paused 1 partition")
			equal(t, "actions", d.detail(flood.Ref).Actions, []admin.Action{admin.Skip, admin.Apply})
			d.act(1, action, refs(flood.Ref))
			d.act(0, action, refs(flood.Ref))
			d.Send("m9", "k", "end")
			d.AwaitEffects(want...)
			d.await(0, admin.Filter{})
		})
	}
}

func TestGapIsListedUntilDismissed(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('a@b', 'orders', 2, 90, 40, '')`)
	gap := d.await(1, admin.Filter{})[0]
	equal(t, "gap", []string{gap.Ref, d.detail(gap.Ref).Error}, []string{"gap:a@b@orders@2@90", "40 offsets of partition 2 were removed, before offset 90"})
	d.act(1, admin.Dismiss, refs(gap.Ref))
	equal(t, "cases left", d.status().NeedsPerson, 0)
}

// Each of them fails again at once, so a change that went by state alone would never end.
func TestBulkRedrive_TakesEachOnceAmongRivals(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	const n = 230
	var messages []outbox.Message
	for i := range n {
		messages = append(messages, d.Message(fmt.Sprint("m", i), fmt.Sprint("k", i), fmt.Sprint("poison ", i)))
	}
	d.Enqueue(messages...)
	d.await(n, admin.Filter{})
	groups := must(d.reader.Groups(t.Context(), admin.Filter{}, admin.Page{}))(t)
	equal(t, "groups", []any{groups.TotalGroups, groups.Groups[0].Count, groups.Groups[0].Actions}, []any{1, n, "[redrive discard]"})

	group := admin.Filter{Group: groups.Groups[0].ID}
	in := because
	in.Seen = must(d.reader.Act(t.Context(), admin.Redrive, group, dryRun))(t).At
	var (
		changed, reports atomic.Int64
		rivals           sync.WaitGroup
	)
	in.Progress = func(int64, int64) { reports.Add(1) }
	for range 3 {
		rivals.Go(func() {
			out, err := d.operator.Act(t.Context(), admin.Redrive, group, in)
			if changed.Add(out.Changed); err != nil {
				t.Error(err)
			}
		})
	}
	rivals.Wait()
	d.Await(n, "parked WHERE state = 'dead' AND redrives = 1")
	equal(t, "changed, audited and reported", []any{changed.Load(), len(d.audited()), reports.Load() >= 2}, []any{n, n, true})

	var total int64
	for _, e := range must(d.reader.Audit(t.Context(), admin.AuditFilter{}, admin.Page{}))(t).Entries {
		parts := must(d.reader.Audit(t.Context(), admin.AuditFilter{PartOf: e.ID}, admin.Page{Limit: 1000}))(t).Entries
		equal(t, "entries of one change", int64(len(parts)), e.More+1)
		total += e.More + 1
	}
	equal(t, "entries of all changes", total, n)
}

func TestAudited_NoEntryNoChange(t *testing.T) {
	t.Parallel()
	a, db := filled(t, 45_000)
	db.Do(`ALTER TABLE postroom.audit ADD CHECK (ref <> 'parked:150') NOT VALID`)
	all := admin.Filter{Kind: admin.KindParked, All: true}
	out, err := a.Act(t.Context(), admin.Discard, all, admin.Intent{Why: "spring"})
	count := func() []int {
		return []int{db.Int(`SELECT count(*) FROM postroom.parked WHERE state = 'discarded'`), db.Int(`SELECT count(*) FROM postroom.audit WHERE why = 'spring' AND who = session_user`)}
	}
	equal(t, "after the second batch failed", []any{err != nil, out.Changed, count()}, []any{true, 200, "[200 200]"})
	db.Do(`ALTER TABLE postroom.audit DROP CONSTRAINT audit_ref_check`)
	equal(t, "a repeat", []any{must(a.Act(t.Context(), admin.Discard, all, admin.Intent{Why: "spring"}))(t).Changed, count()}, []any{250, "[450 450]"})
	for _, stmt := range []string{`UPDATE postroom.audit SET why = ''`, `DELETE FROM postroom.audit`, `TRUNCATE postroom.audit`} {
		if _, err := db.Exec(db.SQL(stmt)); err == nil {
			t.Errorf("%s was allowed", stmt)
		}
	}
}

func TestNeverAll_AndOtherInvalidRequests(t *testing.T) {
	t.Parallel()
	a, db := filled(t, 1000)
	ctx, some, before := t.Context(), refs("parked:1"), db.Int(`SELECT count(*) FROM postroom.audit`)
	discard := func(f admin.Filter, in admin.Intent) error { return errOf(a.Act(ctx, admin.Discard, f, in)) }
	replay := func(r admin.ReplayRequest) error { r.Consumer = "billing"; return errOf(a.Replay(ctx, r, because)) }
	for name, err := range map[string]error{
		"an empty filter":       discard(admin.Filter{}, because),
		"no refs":               discard(admin.Filter{Refs: []string{}}, because),
		"only a kind and state": discard(admin.Filter{Kind: admin.KindParked, State: "dead"}, because),
		"an empty ref":          discard(refs(""), because),
		"no reason":             discard(some, admin.Intent{Why: " "}),
		"NUL in the reason":     discard(some, admin.Intent{Why: "\x00"}),
		"SQL for a state":       discard(admin.Filter{State: "' OR true --", All: true}, because),
		"a name in Latin-1":     discard(admin.Filter{Name: "\xe9"}, because),
		"a mistyped group":      discard(admin.Filter{Group: "parked"}, because),
		"an unknown action":     errOf(a.Act(ctx, "erase", some, because)),
		"no result":             errOf(a.Resolve(ctx, some, admin.Resolution{}, because)),
		"a result not JSON":     errOf(a.Resolve(ctx, some, admin.Resolution{Succeeded: true, Result: []byte("{")}, dryRun)),
		"a shared reference":    errOf(a.Resolve(ctx, admin.Filter{All: true}, admin.Resolution{Succeeded: true, Reference: "r"}, because)),
		"nothing to erase":      errOf(a.Erase(ctx, admin.Subject{Topic: "orders"}, because)),
		"nothing to pause":      errOf(a.Pause(ctx, admin.Target{}, because)),
		"no range":              replay(admin.ReplayRequest{}),
		"a backward range":      replay(admin.ReplayRequest{From: time.Now(), To: time.Now().Add(-time.Hour)}),
		"offsets alone":         replay(admin.ReplayRequest{FromOffset: new(int64(1))}),
		"another's topic":       replay(admin.ReplayRequest{Topic: "images", All: true}),
		"nothing to trace":      errOf(a.Trace(ctx, admin.Search{})),
	} {
		if !errors.Is(err, admin.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	equal(t, "a group that is gone", must(a.Act(ctx, admin.Discard, admin.Filter{Group: "parked-000000000000"}, because))(t).Matched, 0)
	equal(t, "audit entries", db.Int(`SELECT count(*) FROM postroom.audit`), before)
}

func errOf[T any](_ T, err error) error { return err }

func TestPagingAndFiltersAgree(t *testing.T) {
	t.Parallel()
	a, _ := filled(t, 5000)
	must(a.Act(t.Context(), admin.Discard, refs("held:3", "held:9"), because))(t)
	list := func(f admin.Filter, limit int) (found []string) {
		for p := (admin.Page{Limit: limit}); ; {
			page := must(a.Cases(t.Context(), f, p))(t)
			for _, c := range page.Cases {
				found = append(found, c.Ref)
			}
			if p.After = page.Next; p.After == "" {
				return found
			}
		}
	}
	for want, f := range map[int]admin.Filter{
		61: {}, 25: {Kind: admin.KindHeld, State: "any"}, 13: {Name: "billing"}, 3: {Error: "TABLE B"}, 26: {Key: []byte("account-1"), State: "open"},
		0: {To: time.Now().Add(-time.Hour)}, 50: {Type: "order.placed", From: time.Now().Add(-time.Hour)},
	} {
		whole := list(f, 1000)
		if paged := list(f, 4); len(whole) != want || !slices.Equal(paged, whole) {
			t.Errorf("%+v: want %d, got %q whole and %q paged", f, want, whole, paged)
		}
	}
	var grouped []string
	for p := (admin.Page{Limit: 20}); ; {
		page := must(a.Groups(t.Context(), admin.Filter{}, p))(t)
		for _, g := range page.Groups {
			members := list(admin.Filter{Group: g.ID}, 1000)
			equal(t, "size of "+g.ID, int64(len(members)), g.Count)
			grouped = append(grouped, members...)
		}
		if p.After = page.Next; p.After == "" {
			break
		}
	}
	equal(t, "cases by way of groups", slices.Sorted(slices.Values(grouped)), slices.Sorted(slices.Values(list(admin.Filter{}, 1000))))
	equal(t, "the status", must(a.Status(t.Context()))(t).NeedsPerson, 61)
}
