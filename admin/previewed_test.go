package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

var everything = admin.Filter{All: true}

func confirming(preview admin.Outcome) admin.Intent {
	in := because
	in.Seen = preview.At
	return in
}

func (d desk) preview(n int64, action admin.Action, f admin.Filter) admin.Outcome {
	d.t.Helper()
	out := must(d.reader.Act(d.t.Context(), action, f, dryRun))(d.t)
	if out.Changed != n {
		d.t.Fatalf("%s: the dry run should count %d: %+v", action, n, out)
	}
	return out
}

func (d desk) confirm(n int64, f admin.Filter, preview admin.Outcome) admin.Outcome {
	d.t.Helper()
	out := must(d.operator.Act(d.t.Context(), preview.Action, f, confirming(preview)))(d.t)
	if out.Changed != n {
		d.t.Fatalf("%s: the confirmation should change %d: %+v", preview.Action, n, out)
	}
	return out
}

// key enqueues a head and its followers, whose ids are KEY/0 and up.
func (d desk) key(key, head string, followers int) {
	d.t.Helper()
	messages := []outbox.Message{d.Message(key+"/0", key, head)}
	for i := range followers {
		messages = append(messages, d.Message(fmt.Sprint(key, "/", i+1), key, "follower"))
	}
	d.Enqueue(messages...)
}

func TestAsPreviewed_AllowanceEndsBeforeTheConfirmation(t *testing.T) {
	t.Parallel()
	d := deskAt(t, rig.New(t, time.Hour))
	stop := d.StartWorker()
	for i := range 5 {
		testenv.Must(t, d.Submit(fmt.Sprint("order:", i), "lost"))
	}
	d.Await(5, "operation WHERE attention IS NOT NULL")
	stop()
	d.Do(`UPDATE postroom.operation SET quiet_at = clock_timestamp() WHERE key < 'order:2'`)
	preview := d.preview(2, admin.Resend, everything)
	page := d.detail("operation:charge@order:4")
	d.DoUnstamped(`UPDATE postroom.operation SET quiet_at = clock_timestamp() WHERE key >= 'order:2'`)

	d.confirm(2, everything, preview)
	late := because
	late.Seen = page.At
	equal(t, "resolved as failed", must(d.operator.Resolve(t.Context(), refs(page.Ref), admin.Resolution{Failed: true}, late))(t).Changed, 0)
	equal(t, "resolved as succeeded", must(d.operator.Resolve(t.Context(), refs(page.Ref), admin.Resolution{Succeeded: true}, late))(t).Changed, 1)

	again := dryRun
	again.Seen = preview.At
	equal(t, "a second dry run's time", must(d.reader.Act(t.Context(), admin.Resend, everything, again))(t).At, preview.At)
}

// Each case is written before the preview, by a transaction that commits after it.
func TestAsPreviewed_CommitsAfterThePreview(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		action admin.Action
		write  string
	}{
		"parked": {admin.Discard, `INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, type, digest, scope_id, replay_id,
			lane, state, holds, reason, attempts, dead_at, owner, trace_id, cause, last_error)
			VALUES ('billing', $1, 't', 0, 0, '', 0, 0, 0, gen_random_uuid(), 'dead', true, 'permanent', 1, now(), '', '', '', '')`},
		"held": {admin.Redrive, `INSERT INTO postroom.held (id, slot, enqueued_at, refusals, refused, gate, reason, topic, message_id)
			VALUES (length($1), length($1), now(), 1, true, 'key', 'too_large', 't', $1)`},
		"flood": {admin.Skip, `INSERT INTO postroom.inbox_flood (consumer, topic, partition, record_offset, message_time, owner) VALUES ('billing', $1, 0, 0, now(), '')`},
		"gap":   {admin.Dismiss, `INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('billing', $1, 0, 9, 9, '')`},
		"operation": {admin.Resend, `INSERT INTO postroom.operation (name, key, state, fingerprint, retention, attention, attention_at)
			VALUES ('charge', $1, 'unknown', '', '1 day', 'unknown', now())`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.Do(c.write, "early")
			d.Do(`SELECT pg_sleep(0.003)`) // writers are told apart by the millisecond in which they began
			open := d.MustBegin()
			defer open.Rollback()
			open.MustExec(d.SQL(c.write), "belated")
			preview := d.preview(1, c.action, everything)
			testenv.Must(t, open.Commit())
			d.confirm(1, everything, preview)
			d.confirm(1, everything, d.preview(1, c.action, everything))
		})
	}
}

func TestAsPreviewed_ApplicationsOpenTransactionHidesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	open := d.As("once").MustBegin()
	defer open.Rollback()
	testenv.Must(t, d.Charge.Submit(t.Context(), open, once.Key("order:1"), "uncommitted"))
	testenv.Must(t, d.Submit("order:2", "committed"))
	f, failed := admin.Filter{State: "received", All: true}, admin.Resolution{Failed: true}
	preview := must(d.reader.Resolve(t.Context(), f, failed, dryRun))(t)
	testenv.Must(t, open.Commit())
	out := must(d.operator.Resolve(t.Context(), f, failed, confirming(preview)))(t)
	equal(t, "counted and changed", []int64{preview.Changed, out.Changed}, []int64{1, 1})
	d.Await(1, "operation WHERE key = 'order:1' AND state = 'received'")
}

func TestAsPreviewed_RedrivenAndDeadAgain(t *testing.T) {
	t.Parallel()
	d := deskAt(t, rig.New(t, time.Millisecond).Start())
	d.key("a", "poison", 1)
	d.key("b", rig.TooLarge(""), 1)
	d.Await(2, "parked")
	d.Await(2, "held")
	open := admin.Filter{State: "open", All: true}
	preview := d.preview(4, admin.Discard, open)

	d.act(2, admin.Redrive, everything)
	d.Send("a/late", "a", "follower")
	d.Send("b/late", "b", "follower")
	d.Await(1, "parked WHERE state = 'dead' AND attempts = 2")
	d.Await(1, "held WHERE refused AND refusals = 2")
	d.Await(3, "parked")
	d.Await(3, "held")
	d.confirm(2, open, preview)
	equal(t, "what stays", testenv.All[string](d.Database,
		`SELECT message_id FROM postroom.parked WHERE closed_at IS NULL UNION SELECT message_id FROM postroom.held ORDER BY 1`), []string{"a/0", "a/late", "b/0", "b/late"})
}

func TestAsPreviewed_FloodTakesOnlyEarlierDeadLetters(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const tooOld = `INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, type, digest, scope_id, replay_id,
		lane, state, holds, reason, attempts, dead_at, owner, trace_id, cause, last_error)
		VALUES ('billing', $1, 't', 0, 0, '', 0, 0, 0, gen_random_uuid(), 'dead', true, 'too_old', 0, now(), '', '', '', '')`
	d.Do(tooOld, "early")
	d.Do(`INSERT INTO postroom.inbox_flood (consumer, topic, partition, record_offset, message_time, owner) VALUES ('billing', 't', 0, 0, now(), '')`)
	preview := d.preview(1, admin.Skip, everything)
	d.Do(tooOld, "late")
	d.confirm(1, everything, preview)
	equal(t, "discarded", testenv.All[string](d.Database, `SELECT message_id FROM postroom.parked WHERE state = 'discarded'`), []string{"early"})
}

func TestAsPreviewed_RetriedSinceThePreview(t *testing.T) {
	t.Parallel()
	d := deskAt(t, rig.New(t, time.Millisecond).Start())
	d.Send("m", "k", "flaky")
	d.Await(1, "parked WHERE attempts = 1 AND lease IS NULL")
	f := admin.Filter{State: "retrying", All: true}
	redrive, discard := d.preview(1, admin.Redrive, f), d.preview(1, admin.Discard, f)
	d.Do(`UPDATE postroom.parked SET due_at = now()`)
	d.Await(1, "parked WHERE attempts = 2 AND lease IS NULL")
	d.confirm(0, f, redrive)
	d.confirm(1, f, discard)
}

func TestAsPreviewed_RangeOfTimeStaysPut(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner, at)
		VALUES ('billing', 't', 0, 1, 1, '', now() - interval '2 hours'), ('billing', 't', 0, 2, 1, '', now() - interval '1 minute')`)
	f := admin.Filter{ToAgo: new(time.Hour)}
	preview := d.preview(1, admin.Dismiss, f)
	d.DoUnstamped(`UPDATE postroom.inbox_gap SET at = clock_timestamp() - interval '1 hour' WHERE record_offset = 2`)
	d.await(2, f)
	d.confirm(1, f, preview)
}

func TestAsPreviewed_PausedAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	topic := admin.Target{Topic: d.Topic}
	must(d.operator.Pause(t.Context(), topic, because))(t)
	preview := must(d.reader.Resume(t.Context(), topic, dryRun))(t)
	equal(t, "resumed", must(d.operator.Resume(t.Context(), topic, confirming(preview)))(t).Changed, 1)
	must(d.operator.Pause(t.Context(), topic, because))(t)
	equal(t, "resumed by the same form", must(d.operator.Resume(t.Context(), topic, confirming(preview)))(t).Changed, 0)
	d.Await(1, "paused_topic")
}

func TestAsPreviewed_InterruptedDiscardFreesNothing(t *testing.T) {
	t.Parallel()
	for table, head := range map[string]string{"held": rig.TooLarge(""), "parked": "poison"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			d := deskAt(t, rig.New(t, time.Millisecond).Start())
			d.key("k", head, 649)
			d.Await(650, table)
			f := admin.Filter{Key: []byte("k"), State: "open"}
			in := confirming(d.preview(650, admin.Discard, f))

			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			in.Progress = func(int64, int64) { interrupt() }
			out, err := d.operator.Act(ctx, admin.Discard, f, in)
			equal(t, "after the interruption", []any{errors.Is(err, context.Canceled), out.Changed, out.Unknown}, []any{true, 200, 0})
			equal(t, "its head", len(d.await(1, admin.Filter{})), 1)
			d.Send("other", "other", "another key")
			d.AwaitEffects("another key")

			in.Progress = nil
			equal(t, "the rest", must(d.operator.Act(t.Context(), admin.Discard, f, in))(t).Changed, 450)
			d.Send("next", "k", "the key goes on")
			d.AwaitEffects("another key", "the key goes on")
		})
	}
}

// stallRelease has the relay publish the first page of n held messages, which it cannot record until sentLog ends.
func (d desk) stallRelease(n int) (sentLog *sqlx.Tx) {
	t := d.t
	topic := admin.Target{Topic: d.Topic}
	must(d.operator.Pause(t.Context(), topic, because))(t)
	d.StartRelay()
	d.key("k", "head", n-1)
	d.Await(n, "held")
	sentLog = d.MustBegin()
	t.Cleanup(func() { _ = sentLog.Rollback() })
	sentLog.MustExec(d.SQL(`LOCK postroom.sent`))
	must(d.operator.Resume(t.Context(), topic, because))(t)
	testenv.Eventually(t, "the relay has published", func() bool {
		return d.Int(`SELECT count(*) FROM pg_locks WHERE relation = $1::regclass AND NOT granted`, d.SQL("postroom.sent")) > 0
	})
	return sentLog
}

func TestAsPreviewed_DiscardWhileTheRelayReleases(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	sentLog := d.stallRelease(3000)
	out := must(d.operator.Act(t.Context(), admin.Discard, admin.Filter{State: "open", All: true}, because))(t)
	testenv.Must(t, sentLog.Rollback())
	d.Await(0, "held")
	if len(out.Skipped) != 1 || !strings.Contains(out.Skipped[0].Why, "may be publishing") {
		t.Fatalf("the outcome is %+v", out)
	}
	d.Await(3000-int(out.Changed), "sent")
	d.Await(0, "sent JOIN postroom.held_original USING (message_id)")
	d.Await(0, "held_taken")
}

func TestAsPreviewed_CountsAreWhatHappened(t *testing.T) {
	t.Parallel()
	d := deskAt(t, rig.New(t, time.Millisecond).Start())
	d.Send("dead", "a", "poison")
	d.Send("large", "b", rig.TooLarge(""))
	held := d.await(2, admin.Filter{})[1]

	lock := d.MustBegin()
	defer lock.Rollback()
	lock.MustExec(d.SQL(`LOCK postroom.inbox_gap, postroom.held`))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	out, err := d.operator.Act(ctx, admin.Redrive, everything, because)
	equal(t, "after a failure while counting", []any{err != nil, out.Matched, out.Changed, out.Unknown}, []any{true, 0, 0, 0})
	testenv.Must(t, lock.Rollback())

	out = d.act(1, admin.Discard, refs(held.Ref))
	equal(t, "one refused message", []any{out.Matched, out.Skipped}, []any{1, "[]"})

	proxied, proxy := d.Proxied()
	cut, err := admin.New(proxied.DB, admin.Config{Schema: d.Schema})
	testenv.Must(t, err)
	wrote := make(chan struct{}, 100)
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte(".audit (who")) {
			wrote <- struct{}{}
		} else if len(wrote) > 0 && bytes.Contains(request, []byte("COMMIT")) {
			return netfault.ResetAfter
		}
		return netfault.Pass
	})
	out, err = cut.Act(t.Context(), admin.Discard, everything, because)
	equal(t, "after a commit without an answer", []any{errors.Is(err, admin.ErrUnknownOutcome), out.Changed, out.Unknown}, []any{true, 0, 1})
}

func TestAsPreviewed_CorrectedFollowerKeepsItsOriginal(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartRelay()
	d.StartConsumer(rig.Consumer, inbox.Config{})
	d.key("k", "poison", 1)
	follower := d.await(1, admin.Filter{State: "queued"})[0].Ref
	must(d.operator.Correct(t.Context(), follower, []byte("corrected"), because))(t)
	d.act(1, admin.Discard, everything)
	d.AwaitEffects("corrected")
	equal(t, "the original", string(d.detail(follower).Message.Original), "follower")
}

func TestAsPreviewed_PreviewOnAReplica(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	db := testenv.DBAt(t, server.URL())
	standby, err := server.StartReplica(t.Context(), server.Addr())
	testenv.Must(t, err)
	t.Cleanup(standby.Close)
	replica := testenv.Open(t, standby.URL(), db.Schema)
	primary, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	reader, err := admin.New(replica.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	const gap = `INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('billing', 't', 0, $1, 1, '')`
	preview := func() admin.Outcome {
		testenv.Eventually(t, "the replica has the gap", func() bool {
			_, err := reader.Case(t.Context(), "gap:billing@t@0@2")
			return err == nil
		})
		return must(reader.Act(t.Context(), admin.Dismiss, everything, dryRun))(t)
	}

	open := db.MustBegin()
	defer open.Rollback()
	open.MustExec(db.SQL(gap), 1)
	db.Do(gap, 2)
	unsure := preview()
	testenv.Must(t, open.Commit())
	_, err = primary.Act(t.Context(), admin.Dismiss, everything, confirming(unsure))
	equal(t, "confirming what a replica could not settle", []any{unsure.Changed, errors.Is(err, admin.ErrInvalid)}, []any{1, true})

	testenv.Eventually(t, "the replica counts both", func() bool { return preview().Changed == 2 })
	sure := preview()
	db.Do(gap, 3)
	equal(t, "dismissed", must(primary.Act(t.Context(), admin.Dismiss, everything, confirming(sure)))(t).Changed, 2)
}

func TestAsPreviewed_InterruptedErasureFreesNothing(t *testing.T) {
	t.Parallel()
	for table, head := range map[string]string{"held": rig.TooLarge(""), "parked": "poison"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			d := deskAt(t, rig.New(t, time.Millisecond).Start())
			d.key("k", head, 249)
			d.Await(250, table)
			d.Await(0, "outbox") // the relay may delete a row after its consumer has it
			subject, in := admin.Subject{Key: []byte("k"), Discard: true}, because
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			in.Progress = func(int64, int64) { interrupt() }
			out, err := d.operator.Erase(ctx, subject, in)
			equal(t, "after the interruption", []any{errors.Is(err, context.Canceled), out.Changed}, []any{true, 200})
			equal(t, "its head", d.await(1, admin.Filter{})[0].ID, "k/0")

			equal(t, "the rest", must(d.operator.Erase(t.Context(), subject, because))(t).Changed, 50)
			d.Send("next", "k", "the key goes on")
			d.AwaitEffects("the key goes on")
		})
	}
}

func TestAsPreviewed_EraseWhileTheRelayReleases(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	sentLog := d.stallRelease(1200)
	e := must(d.operator.Erase(t.Context(), admin.Subject{Key: []byte("k"), Discard: true}, because))(t)
	testenv.Must(t, sentLog.Rollback())
	if len(e.Skipped) != 1 || !strings.Contains(e.Skipped[0].Why, "may be publishing") {
		t.Fatalf("the outcome is %+v", e.Outcome)
	}
	d.Await(0, "held")
	d.Await(1200-int(e.Changed), "sent")
	d.Await(int(e.Changed), "held_original WHERE erased")
	d.Await(0, "sent JOIN postroom.held_original USING (message_id)")
}

func TestAsPreviewed_AReplayRepeatsNothingThatCameLater(t *testing.T) {
	t.Parallel()
	for name, r := range map[string]admin.ReplayRequest{
		"all": {All: true}, "offsets": {Partition: new(0), FromOffset: new(int64(0))}, "an age": {ToAgo: new(time.Duration(0))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.Start()
			d.Send("m1", "k", "counted")
			d.AwaitEffects("counted")
			r.Consumer, r.Again = rig.Consumer, true
			preview := must(d.operator.Replay(t.Context(), r, dryRun))(t)
			d.Send("m2", "k", "later")
			d.AwaitEffects("counted", "later")
			seen := because
			seen.Seen = preview.At
			equal(t, "requested", must(d.operator.Replay(t.Context(), r, seen))(t).Changed, 1)
			d.Await(1, "replay WHERE state = 'done'")
			equal(t, "offsets counted", *preview.Replay.Total, 1)
			d.AwaitEffects("counted", "later", "replayed counted")
			again := must(d.operator.Replay(t.Context(), r, seen))(t)
			equal(t, "confirmed twice", []any{again.Changed, again.Replay.ID, d.Int(`SELECT count(*) FROM postroom.replay`)}, []any{0, 0, 1})
		})
	}
}
