package admin_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

// twoServices are a shop that publishes with default settings, and a billing service that reads its topic.
type twoServices struct {
	t             *testing.T
	shop, billing desk
	// admins have Kafka, and blind have none.
	admins, blind []*admin.Admin
}

func newTwoServices(t *testing.T) *twoServices {
	w := &twoServices{t: t, shop: newDesk(t), billing: newDesk(t)}
	for i, d := range []desk{w.shop, w.billing} {
		db, cfg := d.As("reader"), admin.Config{Name: []string{"shop", "billing"}[i], Schema: d.Schema}
		w.blind = append(w.blind, w.open(db, cfg))
		cfg.Kafka = d.Kafka
		w.admins = append(w.admins, w.open(db, cfg))
	}
	return w
}

func (w *twoServices) open(db *sqlx.DB, cfg admin.Config) *admin.Admin {
	a, err := admin.New(db, cfg)
	testenv.Must(w.t, err)
	return a
}

func (w *twoServices) startRelay(d desk) {
	publisher, err := d.Kafka.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(w.t, err)
	r, err := relay.New(d.Connector, publisher, relay.Config{Schema: d.Schema, Logger: d.Logger()})
	testenv.Must(w.t, err)
	testenv.Go(w.t, r.Run)
}

// consume has billing read the shop's topic.
func (w *twoServices) consume(name string) (stop func()) {
	own := w.billing.Topic
	w.billing.Topic = w.shop.Topic
	defer func() { w.billing.Topic = own }()
	return w.billing.StartConsumer(name, inbox.Config{})
}

// told returns a trace's journeys, each as "ID: STEP, STEP".
func told(trace admin.Trace) string {
	var journeys []string
	for _, j := range trace.Journeys {
		var steps []string
		for _, m := range j.Steps {
			words := []string{m.State, m.Reason}
			if m.Place == "consumer" || m.Place == "operation" {
				words = slices.Insert(words, 0, m.Name)
			}
			steps = append(steps, strings.TrimSpace(strings.Join(words, " ")))
		}
		title := j.ID + map[bool]string{true: " after " + j.CausedBy}[j.CausedBy != ""]
		journeys = append(journeys, title+": "+strings.Join(steps, ", "))
	}
	return strings.Join(journeys, "; ")
}

// await waits until the databases tell this of text.
func (w *twoServices) await(databases []*admin.Admin, text, want string) (trace admin.Trace) {
	w.t.Helper()
	last := "?"
	testenv.Eventually(w.t, text+" gives "+want, func() bool {
		ctx, cancel := context.WithTimeout(w.t.Context(), testenv.Patience)
		defer cancel()
		trace = must(admin.TraceAll(ctx, admin.Search{Text: text}, databases...))(w.t)
		testenv.Must(w.t, trace.Err())
		if got := told(trace); got != last {
			last = got
			w.t.Logf("%s gives %s; %q", text, got, trace.Notes)
		}
		return last == want
	})
	return trace
}

func TestNoSilence_AnOrderIsFoundWhereverItIs(t *testing.T) {
	t.Parallel()
	w := newTwoServices(t)
	stop := w.consume("pay")
	w.shop.Send("warm", "other", "up")
	w.await(w.admins, "other", "warm: committed, enqueued no_relay, pay unseen unpublished")
	w.startRelay(w.shop)
	w.billing.Await(1, "inbox_position WHERE next_offset = 1")
	w.shop.Await(1, "topic_size")
	stop()

	const id = rig.Type + ":ORD-1"
	w.shop.Enqueue(w.shop.Message(id, "ann", "pay order:1 5"), w.shop.Message("m2", "bob", "poison"), w.shop.Message("m3", "bob", "fine"))
	w.shop.Await(0, "outbox")
	for _, text := range []string{"ORD-1", "ann", id} {
		trace := w.await(w.admins, text, id+": committed, published, pay unseen stopped")
		equal(t, "partial", trace.Partial, false)
		equal(t, "the timeline", story(trace.Timeline()), "enqueued published")
	}
	if trace := w.await(w.blind, "ORD-1", ""); !trace.Partial || !strings.Contains(trace.Summary, "partial") || !strings.Contains(trace.Notes[0], "--brokers") {
		t.Errorf("without Kafka: %+v", trace)
	}
	if trace := w.await(w.admins, "ORD-9", ""); trace.Partial || !strings.Contains(trace.Summary, "shop, billing, nor in the 4 Kafka records") {
		t.Errorf("a mistyped number: %+v", trace)
	}

	must(w.billing.operator.Pause(t.Context(), admin.Target{Consumer: "pay"}, because))(t)
	w.await(w.admins, "ann", id+": committed, published, pay unseen paused")
	must(w.billing.operator.Resume(t.Context(), admin.Target{Consumer: "pay"}, because))(t)
	w.consume("pay")
	w.billing.StartWorker()
	for _, text := range []string{"ann", "order:1", "ch_order:1"} {
		w.await(w.admins, text, id+": committed, published, pay applied, charge succeeded")
	}
	trace := w.await(w.admins, "m3", "m3: committed, published, pay queued behind")
	equal(t, "what it waits for", w.billing.detail(trace.Journeys[0].Steps[2].WaitsFor).State, "dead")
	trace = w.await(w.admins, "bob", "m2: committed, published, pay dead; m3: committed, published, pay queued behind")
	equal(t, "summary", trace.Summary, "2 messages. 1 step for a person, 1 step waiting.")
	if trace.Redact(); strings.Contains(asJSON(t, trace), "bob") || strings.Contains(asJSON(t, trace), "no price") {
		t.Errorf("content is left in %s", asJSON(t, trace))
	}

	// An applied message's claim has only a hash of its key, and in the end the claim goes.
	equal(t, "without Kafka", w.await(w.blind, "other", "").Databases[1].Unreached[0].ID, "warm")
	w.await(w.admins, "other", "warm: committed, published, pay applied")
	w.billing.Do(`WITH gone AS (DELETE FROM postroom.inbox WHERE id = 'warm' RETURNING message_time)
		UPDATE postroom.inbox_scope SET purged_through = (SELECT message_time FROM gone)`)
	w.await(w.admins, "other", "warm: committed, published, pay unseen expired")
}

func TestTraceFollowsFollowUpsAcrossDatabases(t *testing.T) {
	t.Parallel()
	w := newTwoServices(t)
	box, err := outbox.New(outbox.Config{Schema: w.billing.Schema})
	testenv.Must(t, err)
	in, err := inbox.New(w.billing.DB, "invoices", inbox.Config{Schema: w.billing.Schema, Logger: w.billing.Logger()})
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: w.shop.Topic, Type: rig.Type}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		return box.Enqueue(ctx, tx, w.billing.Message("invoice-"+string(m.Payload), "", "pay inv:"+string(m.Payload)+" 5"))
	})
	w.billing.Consume("invoices", in)
	w.startRelay(w.shop)
	stray := w.shop.Message("m3", "cy", "3")
	stray.Type = "order.viewed"
	w.shop.Enqueue(w.shop.Message("m1", "ann", "1"), w.shop.Message("m2", "bob", "2"), stray)
	const first = "m1: committed, published, invoices applied; invoice-1 after m1: committed, "
	w.await(w.admins, "ann", first+"enqueued no_relay")
	equal(t, "summary", w.await(w.admins, "cy", "m3: committed, published, invoices unseen ignored").Summary, "1 message. 1 message that no consumer handles.")

	w.startRelay(w.billing)
	w.await(w.admins, "ann", first+"published, unseen not_known")
	w.shop.Await(1, "topic_size")
	w.billing.Await(1, "topic_size")
	w.shop.Topic = w.billing.Topic
	w.shop.Start()
	const whole = first + "published, billing applied, charge succeeded"
	w.await(w.admins, "ann", whole)
	w.await(w.admins, "ch_inv:1", whole)
	w.await(w.blind, "m1", whole)
}

func TestTraceSaysWhatItCouldNotSearch(t *testing.T) {
	t.Parallel()
	w := newTwoServices(t)
	w.shop.Send("m1", "ann", "fine")
	// It takes connections, and never answers.
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer frozen.Close()
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{frozen.Addr().String()}, Timeout: 100 * time.Millisecond})
	testenv.Must(t, err)
	closed := w.billing.As("reader")
	testenv.Must(t, closed.Close())
	trace := must(admin.TraceAll(t.Context(), admin.Search{Text: "ann"},
		w.open(w.shop.DB, admin.Config{Name: "shop", Schema: w.shop.Schema, Kafka: kafka}), w.open(closed, admin.Config{Name: "billing"})))(t)
	equal(t, "the rest", []any{told(trace), trace.Partial, len(trace.Errors)}, []any{"m1: committed, enqueued no_relay", true, 1})
	if !strings.HasPrefix(trace.Err().Error(), "billing: ") || !strings.Contains(fmt.Sprint(trace.Notes), "Kafka could not be read") {
		t.Errorf("got %v, and the notes %q", trace.Err(), trace.Notes)
	}
}

// keysWithOneHash returns two keys that a claim cannot tell apart.
func keysWithOneHash() (a, b string) {
	seen := map[int64]string{}
	for n := 0; ; n++ {
		key := fmt.Sprint("order-", n)
		hash := inboxstore.Digest([]byte(key), rig.Type, nil) >> 40
		if seen[hash] != "" {
			return seen[hash], key
		}
		seen[hash] = key
	}
}

func TestTraceNeverTellsAnotherKeysMessage(t *testing.T) {
	t.Parallel()
	w := newTwoServices(t)
	own, other := keysWithOneHash()
	w.startRelay(w.shop)
	w.consume("pay")
	w.shop.Send("theirs", other, "fine")
	w.billing.Await(1, "inbox")
	trace := w.await(w.blind, own, "")
	equal(t, "without Kafka", []any{trace.Databases[1].Unreached[0].ID, len(trace.Timeline()), strings.Contains(trace.Summary, "done")}, []any{"theirs", 0, false})
	trace = w.await(w.admins, own, "")
	equal(t, "with Kafka", trace.Found(), false)

	// Its record settles each, also where the scan of a long log does not get to it.
	w.shop.Send("ours", own, "fine")
	w.shop.Do(`INSERT INTO postroom.outbox (topic, message_id, type, payload) SELECT $1, n, 'order.viewed', '' FROM generate_series(1, 200) n`, w.shop.Topic)
	w.billing.Await(1, "inbox_position WHERE next_offset = 202")
	w.shop.Await(0, "outbox") // the relay may delete a row after its consumer has it
	trace = must(admin.TraceReading(t.Context(), own, 1, w.admins...))(t)
	equal(t, "a long log", []any{told(trace), trace.Databases[1].Unreached}, []any{"ours: committed, published, pay applied", "[]"})

	// One id with two keys is one journey, which says whose steps are whose.
	w.shop.Send("ours", "dan", "fine")
	trace = w.await(w.admins, "dan", "ours: committed, published, published, pay applied, pay dead")
	steps := trace.Journeys[0].Steps
	if !strings.Contains(trace.Summary, "the other's") || !strings.Contains(steps[1].Summary, "Another key's") || !strings.Contains(steps[3].Summary, "the first message") {
		t.Errorf("a conflict is told as %+v", trace)
	}
}

func TestTraceReadsALongLogWhereTheStoryIs(t *testing.T) {
	t.Parallel()
	w := newTwoServices(t)
	fill := func(id, key string, n int) {
		w.shop.Do(`INSERT INTO postroom.outbox (topic, message_id, type, key, payload)
			SELECT $1, $2 || n, $3, convert_to($4 || n, 'UTF8'), '' FROM generate_series(1, $5::int) n`, w.shop.Topic, id, rig.Type, key, n)
		w.shop.Await(0, "outbox")
	}
	w.startRelay(w.shop)
	stop := w.consume("pay")
	fill("a", "first-", 1)
	w.billing.Await(1, "inbox_position WHERE next_offset = 1")
	stop()
	fill("b", "key-", 3000)
	for key, want := range map[string]string{
		"first-1":  "a1: committed, published, pay applied",
		"key-2":    "b2: committed, published, pay unseen stopped",
		"key-3000": "b3000: committed, published, pay unseen stopped",
		"key-1500": "",
	} {
		trace := must(admin.TraceReading(t.Context(), key, 400, w.admins...))(t)
		equal(t, key, []any{told(trace), trace.Partial, strings.Contains(fmt.Sprint(trace.Notes), "read in part")}, []any{want, true, true})
	}
}
