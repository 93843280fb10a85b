package admin_test

import (
	"errors"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

func TestNoBlindRetry_ResolveLetsTheMessageGoOn(t *testing.T) {
	t.Parallel()
	d := deskAt(t, rig.New(t, time.Hour))
	d.Start()
	d.Enqueue(d.Message("m1", "k", "pay order@1 lost"), d.Message("m2", "k", "ship"))
	d.await(1, admin.Filter{State: "queued"})
	op := d.detail(d.await(1, admin.Filter{})[0].Ref)
	equal(t, "case", []any{op.Ref, op.State, op.Source, op.BehindCount, op.Actions, op.Operation.InFlightUntil != nil},
		[]any{"operation:charge@order@1", "unknown", "m1", 2, "[resolve]", true})
	equal(t, "deduplicated, at a target that does not", op.Operation.DedupUntil != nil, false)
	equal(t, "what the message waits for", d.detail(op.Behind[0].Ref).WaitsFor[0].Ref, op.Ref)
	equal(t, "status", d.status().Operations[0].Unknown, 1)

	// The request may still be in flight.
	d.act(0, admin.Resend, refs(op.Ref))
	d.act(0, admin.Reopen, refs(op.Ref))
	d.act(0, admin.Redrive, refs(op.Ref))
	equal(t, "resolved as failed", must(d.operator.Resolve(t.Context(), refs(op.Ref), admin.Resolution{Failed: true}, because))(t).Changed, 0)

	found := admin.Resolution{Succeeded: true, Result: []byte(`"found"`), Reference: "ch_77"}
	equal(t, "dry run", must(d.reader.Resolve(t.Context(), refs(op.Ref), found, dryRun))(t).Changed, 1)
	for _, changed := range []int64{1, 0} {
		equal(t, "resolved", must(d.operator.Resolve(t.Context(), refs(op.Ref), found, because))(t).Changed, changed)
	}
	d.AwaitEffects("paid order@1 found", "ship")
	equal(t, "calls and audit", []any{d.Calls.Load(), d.audited()}, []any{1, "[resolve order@1]"})
	equal(t, "found by its reference", must(d.reader.Trace(t.Context(), admin.Search{Text: "ch_77"}))(t).Cases[0].Ref, op.Ref)
}

func TestNoBlindRetry_AFormSentTwiceResendsOnce(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartWorker()
	testenv.Must(t, d.Submit("order:1", "lost"))
	ref := d.await(1, admin.Filter{})[0].Ref
	d.awaitAction(ref, admin.Resend)
	form := because
	form.Seen = d.detail(ref).At
	equal(t, "first", must(d.operator.Act(t.Context(), admin.Resend, refs(ref), form))(t).Changed, 1)
	d.Await(1, "operation WHERE state = 'unknown' AND attempts = 2")
	d.awaitAction(ref, admin.Resend)
	equal(t, "second", must(d.operator.Act(t.Context(), admin.Resend, refs(ref), form))(t).Changed, 0)
	equal(t, "resolved as failed", must(d.operator.Resolve(t.Context(), refs(ref), admin.Resolution{Failed: true, Response: "no charge"}, because))(t).Changed, 1)
	_, err := d.Charge.Do(t.Context(), "order:1", "lost")
	failed, _ := errors.AsType[*once.FailedError](err)
	equal(t, "calls, and what callers get", []any{d.Calls.Load(), failed != nil && failed.Reason == "no charge"}, []any{2, true})
}

func TestReopenAndDismiss(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	testenv.Must(t, errors.Join(d.Submit("order:1", "denied"), d.Submit("order:2", "denied")))
	d.awaitProblem(admin.Fault, "has work that is due, and no worker")
	d.StartWorker()
	cases := d.await(2, admin.Filter{Name: rig.Operation})
	d.Fixed.Store(true)
	d.act(1, admin.Dismiss, refs(cases[0].Ref))
	d.act(1, admin.Reopen, admin.Filter{All: true})
	d.Await(1, "operation WHERE state = 'succeeded' AND key = 'order:2'")
	equal(t, "the dismissed one", []any{d.detail(cases[0].Ref).State, d.status().NeedsPerson}, []any{"permanent_failed", 0})
}

func TestOperationConflictShowsBothSides(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.StartWorker()
	testenv.Must(t, d.Submit("order:1", "5"))
	d.Await(1, "operation WHERE state = 'succeeded'")
	for _, input := range []string{"6", "7"} {
		if _, err := d.Charge.Do(t.Context(), "order:1", input); !errors.Is(err, once.ErrConflict) {
			t.Fatal(err)
		}
	}
	cases := d.await(2, admin.Filter{Kind: admin.KindConflict})
	c := d.detail(cases[0].Ref).Conflict
	equal(t, "sides", []string{string(c.First), string(c.Second)}, []string{`"5"`, `"6"`})
	d.act(1, admin.Run, refs(cases[0].Ref))
	d.act(1, admin.Refuse, refs(cases[0].Ref, cases[1].Ref))
	d.Await(2, "operation WHERE state = 'succeeded'")
	equal(t, "calls and related cases", []int{int(d.Calls.Load()), len(d.detail(cases[0].Ref).Related)}, []int{2, 2})

	equal(t, "erased", must(d.operator.Erase(t.Context(), admin.Subject{Key: []byte("order:1")}, because))(t).Changed, 2)
	d.Await(0, "operation WHERE input IS NOT NULL")
	if _, err := d.Charge.Do(t.Context(), "order:1", "8"); !errors.Is(err, once.ErrConflict) {
		t.Fatal(err)
	}
	must(d.operator.Erase(t.Context(), admin.Subject{ID: "order:1"}, because))(t)
	equal(t, "inputs left, of a conflict after the first erasure too", d.Int(`SELECT count(input) FROM postroom.operation_conflict`), 0)
}
