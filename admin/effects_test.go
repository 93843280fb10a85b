package admin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire/tag"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// A chain runs scripts. A message's payload is one, and so is an operation's input. A script is
// "VERB KEY REST", where REST is the input or payload of what the verb asks for:
//
//	submit, do  the operation "step", whose hook runs its input, or whose call does if that starts with "call "
//	local       local work that runs its input
//	confirm     a webhook for the operation
//	later       a scheduled follow-up
//	now, large  a follow-up, and one that Kafka refuses
//	two         two follow-ups in one call
//	poison      fails for good
type chain struct {
	desk
	step   *once.Operation[string, string]
	local  *once.Local[string, string]
	box    *outbox.Outbox
	worker *sqlx.DB
}

func newChain(t *testing.T) *chain {
	c := &chain{desk: newDesk(t)}
	c.worker = c.As("once", "enqueue")
	store, err := once.New(c.worker, once.Config{
		Schema: c.Schema, Reserved: c.As("once"), PollInterval: 50 * time.Millisecond, PurgeInterval: 100 * time.Millisecond, Logger: c.Logger(),
	})
	testenv.Must(t, err)
	c.step, err = once.Declare(store, once.Spec[string, string]{
		Name: "step", Workers: 2, Call: c.call,
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[string, string]) error {
			return c.run(ctx, tx, strings.TrimPrefix(o.Input, "accept "))
		},
	})
	testenv.Must(t, err)
	c.local, err = once.DeclareLocal[string, string](store, once.LocalSpec[string]{Name: "local"})
	testenv.Must(t, err)
	c.box, err = outbox.New(outbox.Config{Schema: c.Schema})
	testenv.Must(t, err)
	testenv.Go(t, store.Run)
	return c
}

func (c *chain) call(ctx context.Context, req once.Request[string]) (res once.Result[string], err error) {
	if strings.HasPrefix(req.Input, "accept ") {
		return res, once.ErrAccepted
	}
	if script, ok := strings.CutPrefix(req.Input, "call "); ok {
		err = c.inTx(ctx, script)
	}
	return res, err
}

func (c *chain) inTx(ctx context.Context, script string) error {
	tx, err := c.worker.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := c.run(ctx, tx, script); err != nil {
		return err
	}
	return tx.Commit()
}

func (c *chain) run(ctx context.Context, tx *sqlx.Tx, script string) (err error) {
	verb, rest, _ := strings.Cut(script, " ")
	key, rest, _ := strings.Cut(rest, " ")
	m := c.Message(key, "key-of-"+key, rest)
	switch verb {
	case "submit":
		return c.step.Submit(ctx, tx, once.Key(key), rest)
	case "do":
		_, err = c.step.Do(ctx, once.Key(key), rest)
	case "local":
		_, _, err = c.local.Do(ctx, once.Key(key), rest, func(ctx context.Context, tx *sqlx.Tx) (string, error) { return "", c.run(ctx, tx, rest) })
	case "confirm":
		return c.step.Confirm(ctx, tx, once.Key(key), once.Result[string]{})
	case "later":
		m.DeliverAt = time.Now().Add(time.Hour)
		return c.box.Enqueue(ctx, tx, m)
	case "large":
		m.Payload = []byte(rig.TooLarge(rest))
		return c.box.Enqueue(ctx, tx, m)
	case "now":
		return c.box.Enqueue(ctx, tx, m)
	case "two":
		return c.box.Enqueue(ctx, tx, m, c.Message(key+"-twin", "twin-of-"+key, rest))
	case "poison":
		return retry.Permanent(errors.New("poison"))
	}
	return err
}

// consume runs the relay and, once the outbox is empty, a consumer. With name set its handler takes batches.
func (c *chain) consume(name func(context.Context, inbox.Message) context.Context) {
	c.StartRelay()
	c.Await(0, "outbox")
	in, err := inbox.New(c.As("consumer", "once", "enqueue"), rig.Consumer, inbox.Config{
		Schema: c.Schema, Workers: 1, PollInterval: 50 * time.Millisecond, BreakerKeys: -1, Logger: c.Logger(),
	})
	testenv.Must(c.t, err)
	route := inbox.Route{Topic: c.Topic}
	if name == nil {
		in.Handle(route, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			return c.run(ctx, tx, string(m.Payload))
		})
	} else {
		in.HandleBatch(route, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) (err error) {
			for _, m := range batch {
				err = errors.Join(err, c.run(name(ctx, m), tx, string(m.Payload)))
			}
			return err
		})
	}
	c.Consume(rig.Consumer, in)
}

func unnamed(ctx context.Context, _ inbox.Message) context.Context { return ctx }

// settle waits for so many claims and finished operations.
func (c *chain) settle(messages, operations int) {
	c.t.Helper()
	c.Await(messages, "inbox")
	c.Await(0, "outbox")
	c.Await(operations, "operation WHERE expires_at IS NOT NULL")
}

// oneBatch fails the test unless all messages were handled together.
func (c *chain) oneBatch() {
	c.t.Helper()
	equal(c.t, "batches", c.Int(`SELECT count(DISTINCT handled_at) FROM postroom.inbox`), 1)
}

func (c *chain) purge(keys ...string) {
	c.t.Helper()
	for _, key := range keys {
		c.Do(`UPDATE postroom.operation SET expires_at = now() WHERE key = $1`, key)
		c.Await(0, "operation WHERE key = '"+key+"'")
	}
}

func (c *chain) inputs() string {
	return strings.Join(testenv.All[string](c.Database, `SELECT key FROM postroom.operation WHERE input IS NOT NULL ORDER BY key COLLATE "C"`), " ")
}

func idsOf(list []admin.Unreached) string {
	var ids []string
	for _, u := range list {
		ids = append(ids, u.ID)
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// erase checks which operations keep their input, and what is named as unreached.
func (c *chain) erase(sub admin.Subject, left, unreached string) {
	c.t.Helper()
	preview := must(c.reader.Erase(c.t.Context(), sub, dryRun))(c.t)
	e := must(c.operator.Erase(c.t.Context(), sub, because))(c.t)
	what := fmt.Sprintf("erasing %s%s", sub.ID, sub.Key)
	equal(c.t, what+" leaves", c.inputs(), left)
	equal(c.t, what+" does not reach", idsOf(e.Unreached), unreached)
	equal(c.t, what+" reports plain success", len(e.Skipped) == 0, unreached == "")
	equal(c.t, what+" as previewed", []any{e.Matched, e.Changed, e.Unreached}, []any{preview.Matched, preview.Changed, preview.Unreached})
}

func (c *chain) traced(text string) (operations, unreached string) {
	c.t.Helper()
	s := must(c.reader.Trace(c.t.Context(), admin.Search{Text: text, Thorough: true}))(c.t)
	var keys []string
	for _, op := range s.Cases {
		if op.Kind == admin.KindOperation {
			keys = append(keys, op.ID)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, " "), idsOf(s.Unreached)
}

func (c *chain) wantTrace(text, operations, unreached string) {
	c.t.Helper()
	got, missed := c.traced(text)
	equal(c.t, "the trace of "+text, []string{got, "/", missed}, []string{operations, "/", unreached})
}

func byID(id string) admin.Subject   { return admin.Subject{ID: id} }
func byKey(key string) admin.Subject { return admin.Subject{Key: []byte(key)} }

func TestErase_FollowsHooksCallsAndLocalWork(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "submit a1 submit a2 call local a3 submit a4 submit a5 end")
	c.Send("m2", "bob", "do b1 submit b2 end")
	c.Send("m3", "cy", "submit c1 submit c2 submit c3 end")
	c.consume(nil)
	c.settle(3, 10)
	c.wantTrace("m1", "a1 a2 a3 a4 a5", "")
	c.wantTrace("bob", "b1 b2", "")
	c.wantTrace("c3", "c1 c2 c3", "")
	c.erase(byID("m1"), "b1 b2 c1 c2 c3", "")
	c.erase(admin.Subject{Key: []byte("bob"), Topic: "another"}, "b1 b2 c1 c2 c3", "")
	c.erase(byKey("bob"), "c1 c2 c3", "")
	c.erase(byKey("c2"), "c1", "")
}

func TestErase_OutlastsTheMiddleOfALongChain(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	var script string
	var keys []string
	for i := range 20 {
		keys = append(keys, "a"+strconv.Itoa(i))
		script += "submit " + keys[i] + " "
	}
	c.Send("m1", "ann", script+"end")
	c.Send("m2", "bob", "submit b1 submit b2 submit b3 end")
	c.consume(nil)
	c.settle(2, 23)
	c.Send("m3", "cy", "submit b1 submit b2 submit b3 end")
	c.settle(3, 23)
	equal(t, "the last one's causes", c.Int(`SELECT count(*) FROM postroom.operation_cause WHERE key = 'a19'`), 10)
	c.purge(append(keys[:19:19], "b1", "b2")...)
	c.wantTrace("a0", "a19", "")
	c.erase(byKey("ann"), "b3", "")
	c.erase(byID("m3"), "", "")
}

func TestErase_EndsAtACycleAndFollowsASecondAsker(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "submit a end")
	c.Send("m2", "bob", "do b end")
	c.consume(nil)
	c.settle(2, 2)
	c.Send("m3", "cy", "do b end")
	c.settle(3, 2)
	c.wantTrace("m3", "b", "")
	c.erase(byKey("cy"), "a", "")

	// Each of x and y asks for the other.
	for _, key := range []once.Key{"x", "y"} {
		_, _, err := c.local.Do(t.Context(), key, "", func(context.Context, *sqlx.Tx) (string, error) { return "", nil })
		testenv.Must(t, err)
	}
	c.Do(`INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
		VALUES ('local', 'x', 0, $1, 0, 1, true, '', ''), ('local', 'y', 0, $2, 0, 1, true, '', '')`,
		int64(tag.Operation("local", "y")), int64(tag.Operation("local", "x")))
	c.erase(byID("x"), "a", "")
}

func TestErase_AHookUnderAWebhookBelongsToItsOperation(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "submit charge accept submit mail end")
	c.consume(nil)
	c.Await(1, "operation WHERE accepted")
	c.Send("webhook", "provider", "confirm charge")
	c.settle(2, 2)
	c.erase(byID("webhook"), "charge mail", "")
	c.erase(byID("m1"), "", "")
}

func TestErase_TakesAConflictAndLeavesTheFirstAskersOperation(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "submit a first")
	c.consume(nil)
	c.settle(1, 1)
	c.Send("m2", "bob", "submit a submit b end")
	c.Send("m3", "cy", "submit a third")
	conflicts := c.await(2, admin.Filter{Kind: admin.KindConflict})
	c.await(2, admin.Filter{Kind: admin.KindParked})
	second := conflicts[slices.IndexFunc(conflicts, func(c admin.Case) bool { return c.Source == "m2" })]
	c.act(1, admin.Run, refs(second.Ref))
	c.settle(3, 3)
	split := c.detail(second.Ref).Conflict.NewKey
	c.erase(admin.Subject{ID: "m3", Discard: true}, "a "+split+" b", "")
	equal(t, "conflicts with input", testenv.All[string](c.Database, `SELECT source FROM postroom.operation_conflict WHERE input IS NOT NULL`), []string{"m2"})
	c.erase(byID("m1"), split+" b", "")
	c.act(1, admin.Refuse, admin.Filter{Kind: admin.KindConflict, All: true})
	c.purge("a")
	c.erase(admin.Subject{Key: []byte("bob"), Discard: true}, "", "")
}

func TestErase_TakesStoredFollowUps(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "later f1 "+secret)
	c.Send("m2", "ann", "submit a later f2 "+secret)
	c.Send("m3", "ann", "large f3 "+secret)
	c.Send("m4", "ann", "now f4 poison x "+secret)
	c.Send("m5", "bob", "later kept x")
	c.consume(nil)
	c.settle(6, 1)
	c.await(2, admin.Filter{})
	c.purge("a")
	_, sightings := c.trace("m2")
	if !slices.Contains(sightings, "outbox scheduled") {
		t.Errorf("the trace lacks the follow-up: %v", sightings)
	}
	e := must(c.operator.Erase(t.Context(), byKey("ann"), because))(t)
	equal(t, "without discarding", []any{e.Changed, e.Skipped[0].Count, len(e.Unfinished)}, []any{0, 4, 2})
	c.erase(admin.Subject{Key: []byte("ann"), Topic: "another", Discard: true}, "", "")
	c.erase(admin.Subject{ID: "m1", Discard: true}, "", "")
	equal(t, "scheduled", c.Int(`SELECT count(*) FROM postroom.scheduled`), 2)
	c.erase(admin.Subject{Key: []byte("ann"), Topic: c.Topic, Discard: true}, "", "")
	equal(t, "content left", c.holding(), nil)
	equal(t, "scheduled", testenv.All[string](c.Database, `SELECT message_id FROM postroom.scheduled`), []string{"kept"})
}

// Whoever reads the follow-up's topic could try e-mail addresses against a plain hash, or match equal ones.
func TestErase_AFollowUpTellsKafkaNothingOfItsCause(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m1", "ann", "now f1 poison")
	c.Send("m2", "ann", "submit a now f2 poison")
	c.Send("m3", "ann", "two f3 poison")
	c.consume(nil)
	c.settle(7, 1)
	seen := []tag.Tag{tag.Key([]byte("ann")), tag.ID("m1"), tag.ID("m2"), tag.ID("m3"), tag.Topic(c.Topic), tag.Operation("step", "a"), tag.OperationKey("a")}
	for _, parked := range c.await(4, admin.Filter{Kind: admin.KindParked}) {
		headers := c.detail(parked.Ref).Message.Headers
		cause := headers[slices.IndexFunc(headers, func(h admin.Header) bool { return string(h.Name) == tag.Header })].Value
		for _, sent := range tag.Split(string(cause)) {
			if slices.Contains(seen, sent) {
				t.Errorf("%s has %s, which a reader can guess or match", parked.ID, sent)
			}
			if !strings.HasPrefix(parked.ID, "f3") { // one call's messages share their header
				seen = append(seen, sent)
			}
		}
	}
	equal(t, "erased", must(c.operator.Erase(t.Context(), admin.Subject{Key: []byte("ann"), Discard: true}, because))(t).Changed, 5)
}

func TestErase_IgnoresACauseHeaderThatItCannotRead(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	plain := tag.Join(0, tag.Key([]byte("ann")))
	for i, cause := range []string{"", "é'", plain, strings.Repeat(plain+".", 20) + plain} {
		m := c.Message("m"+strconv.Itoa(i), "key"+strconv.Itoa(i), "poison")
		m.Headers = map[string]string{tag.Header: cause}
		c.Enqueue(m)
	}
	equal(t, "in the outbox", must(c.reader.Erase(t.Context(), byKey("ann"), dryRun))(t).Matched, 0)
	c.consume(nil)
	c.await(4, admin.Filter{Kind: admin.KindParked})
	equal(t, "parked", must(c.reader.Erase(t.Context(), byKey("ann"), dryRun))(t).Matched, 0)
}

func TestAsPreviewed_EraseTakesNothingThatCameLater(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Send("m0", "ann", "submit a end")
	c.consume(nil)
	c.settle(1, 1)
	sub := admin.Subject{Key: []byte("ann"), Discard: true}
	for i, script := range []string{"later f x", "submit b end", "poison"} {
		seen := because
		seen.Seen = must(c.reader.Erase(t.Context(), sub, dryRun))(t).At
		c.Send("m"+strconv.Itoa(i+1), "ann", script)
		c.settle(i+2, min(i+1, 2))
		e := must(c.operator.Erase(t.Context(), sub, seen))(t)
		equal(t, "after "+script, []any{e.Changed, e.Skipped}, []any{0, []admin.Obstacle{{Why: "it has changed since you looked; look again", Count: 1}}})
	}
	seen := because
	seen.Seen = must(c.reader.Erase(t.Context(), sub, dryRun))(t).At
	equal(t, "erased", must(c.operator.Erase(t.Context(), sub, seen))(t).Changed, 4)
}

func TestErase_AnInterruptionFreesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	messages := []outbox.Message{d.Message("head", "ann", rig.TooLarge(""))}
	for i := range 250 {
		messages = append(messages, d.Message("m"+strconv.Itoa(i), "ann", "x"))
	}
	d.Enqueue(messages...)
	d.StartRelay()
	d.Await(251, "held")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	in, sub := because, admin.Subject{Key: []byte("ann"), Discard: true}
	in.Progress = func(int64, int64) { cancel() }
	e, err := d.operator.Erase(ctx, sub, in)
	equal(t, "interrupted", []any{e.Changed, errors.Is(err, context.Canceled), d.Int(`SELECT count(*) FROM postroom.held WHERE refused`)}, []any{200, true, 1})
	equal(t, "the rest", must(d.operator.Erase(t.Context(), sub, because))(t).Changed, 51)
	equal(t, "published", d.Int(`SELECT count(*) FROM postroom.sent`), 0)
}

func (c *chain) sendThree() {
	c.Enqueue(c.Message("m1", "ann", "submit a submit a2 end"), c.Message("m2", "bob", "submit b end"), c.Message("m3", "cy", "submit c end"))
}

func TestErase_ABatchHandlerNamesEachCause(t *testing.T) {
	t.Parallel()
	for how, name := range map[string]func(context.Context, inbox.Message) context.Context{
		"WithCause": inbox.WithCause,
		"WithTask": func(ctx context.Context, m inbox.Message) context.Context {
			return once.WithTask(ctx, once.Task{Source: m.ID, Created: m.Time})
		},
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			c := newChain(t)
			c.sendThree()
			c.consume(name)
			c.settle(3, 4)
			c.oneBatch()
			c.wantTrace("m2", "b", "")
			c.erase(byID("m1"), "b c", "")
			c.erase(byKey("cy"), "b", "")
		})
	}
}

func TestErase_NamesWhatABatchHandlerDidNotAttribute(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.sendThree()
	c.Send("m4", "di", "later f x")
	c.consume(unnamed)
	c.settle(4, 4)
	c.oneBatch()
	equal(t, "rows for the batch", c.Int(`SELECT count(*) FROM postroom.operation_batch`), 1)
	c.Send("alone", "eve", "submit e end")
	c.settle(5, 5)
	c.erase(byID("alone"), "a a2 b c", "")

	c.wantTrace("m1", "", "a a2 b c f")
	c.erase(byID("m1"), "a a2 b c", "a a2 b c f")
	c.erase(byKey("bob"), "a a2 b c", "a a2 b c f")
	c.erase(byKey("nobody"), "a a2 b c", "")
	c.erase(byID("a"), "b c", "")
	c.erase(admin.Subject{ID: "f", Discard: true}, "b c", "")
	c.erase(byID("m1"), "b c", "b c")

	c.Do(`UPDATE postroom.operation_batch SET check_at = now()`)
	c.Await(1, "operation_batch WHERE check_at > now()")
	c.purge("a", "a2", "b", "c")
	c.Do(`UPDATE postroom.operation_batch SET check_at = now()`)
	c.Await(0, "operation_batch")
}

func TestErase_ABatchOfOneKeyBelongsToThatKey(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.Enqueue(c.Message("m1", "ann", "submit a end"), c.Message("m2", "ann", "submit b end"))
	c.consume(unnamed)
	c.settle(2, 2)
	c.oneBatch()
	c.erase(byID("m1"), "a b", "a b")
	c.erase(byKey("ann"), "", "")
}

func TestErase_NamesAnOperationWithMoreCausesThanItKeeps(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	var messages []outbox.Message
	for i := range oncestore.MaxCauses + 10 {
		messages = append(messages, c.Message("m"+strconv.Itoa(i), "ann", "submit a end"))
	}
	c.Enqueue(messages...)
	c.consume(inbox.WithCause)
	c.settle(len(messages), 1)
	equal(t, "causes", c.Int(`SELECT count(*) FROM postroom.operation_cause`), oncestore.MaxCauses+1)
	c.erase(byID(messages[len(messages)-1].ID), "a", "a")
	c.erase(byKey("bob"), "a", "")
	c.Send("late", "bob", "submit a end")
	c.settle(len(messages)+1, 1)
	c.erase(byKey("bob"), "a", "a")
	c.erase(byKey("ann"), "", "")
}

// forget leaves the operations as a build of schema 5 stores them. sources is SQL for each one's source.
// The hook's evidence is in the history, which this does not touch.
func (c *chain) forget(sources string) {
	c.Do(`DELETE FROM postroom.operation_cause; DELETE FROM postroom.operation_batch;
		UPDATE postroom.operation SET origin = NULL, baggage = NULL, conversation = NULL, source = ` + sources + `;
		UPDATE postroom.operation SET consumer = '' WHERE source = ''`)
}

func TestErase_NamesWhatAnEarlierReleaseStoredWithoutCauses(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.sendThree()
	c.consume(nil)
	c.settle(3, 4)
	c.forget(`CASE key WHEN 'a2' THEN '' ELSE source END`)
	c.wantTrace("m1", "a", "a2")
	c.erase(byID("m1"), "a2 b c", "a2")
	c.erase(byID("m1"), "a2 b c", "a2")
	c.erase(byID("a2"), "b c", "")
	c.erase(byID("m1"), "b c", "")
	c.erase(byKey("bob"), "b c", "b")
	c.erase(byID("m2"), "c", "")
	c.erase(byKey("bob"), "c", "")
}

func TestErase_DoesNotBelieveAnEarlierReleasesBatch(t *testing.T) {
	t.Parallel()
	c := newChain(t)
	c.sendThree()
	c.consume(unnamed)
	c.settle(3, 4)
	c.oneBatch()
	c.forget(`CASE key WHEN 'a2' THEN '' ELSE 'm1' END`)
	c.erase(byID("m1"), "a a2 b c", "a b c")
	c.erase(byID("m2"), "a a2 b c", "a b c")
	c.erase(byKey("cy"), "a a2 b c", "a b c")
	c.erase(byID("a"), "a2 b c", "a2")
}
