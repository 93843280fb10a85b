package compat_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	events "github.com/postroom/postroom/internal/compat/testdata/generated/v1"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) {
	if os.Getenv(dyingEnv) != "" {
		dyingConsumer()
	}
	testenv.Main(m)
}

const poll = 20 * time.Millisecond

// A world is one application. A release records it broken, and every later build finishes its work fixed.
// Earlier records depend on its names and on what its code does with them, so only add to it.
type world struct {
	*testenv.Database
	t        *testing.T
	ctx      context.Context
	brokers  []string
	producer *kgo.Client
	kafka    *kafkaio.Client
	admin    *admin.Admin
	box      *outbox.Outbox
	store    *once.Store
	charge   *once.Operation[string, string]
	checkout http.Handler
	// patience is the usual policy: an hour's wait while broken.
	patience retry.Policy
	fixed    atomic.Bool
	calls    sync.Map // an operation's key -> *atomic.Int64
}

// newWorld starts a Kafka of its own, since the topics' names are in the record.
func newWorld(t *testing.T, db *testenv.Database, fixed bool, topics ...string) *world {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...), kfake.SeedTopics(3, "pings"))
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	w := &world{Database: db, t: t, ctx: t.Context(), brokers: cluster.ListenAddrs(), patience: retry.Policy{BaseWait: time.Hour, MaxWait: time.Hour}}
	if w.fixed.Store(fixed); fixed {
		w.patience = retry.Policy{BaseWait: time.Millisecond, MaxWait: poll}
	}
	w.producer = must(kgo.NewClient(kgo.SeedBrokers(w.brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner())))(t)
	t.Cleanup(w.producer.Close)
	w.kafka = must(kafkaio.New(kafkaio.Config{Brokers: w.brokers}))(t)
	w.admin = must(admin.New(db.DB, admin.Config{Schema: db.Schema}))(t)
	w.box = must(outbox.New(outbox.Config{Schema: db.Schema, Source: "/shop"}))(t)
	w.store = must(once.New(db.DB, once.Config{Schema: db.Schema, Reserved: testenv.Open(t, db.URL, db.Schema).DB,
		PollInterval: poll, PurgeInterval: 10 * poll, DrainTimeout: poll, Logger: testenv.Logger(t)}))(t)
	w.charge = must(once.Declare(w.store, once.Spec[string, string]{
		Name: "charge", Owner: "payments", Retry: w.patience, Workers: 1, Timeout: 10 * time.Minute, Call: w.call, Lookup: w.lookup,
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[string, string]) error {
			if o.Err != nil {
				return w.effect(ctx, tx, "charge "+string(o.Key), "failed")
			}
			return w.effect(ctx, tx, "charge "+string(o.Key), o.Result.Value)
		},
	}))(t)
	w.checkout = must(oncehttp.Idempotent(w.store, oncehttp.ServerConfig{Name: "checkout", Caller: func(*http.Request) string { return "account-7" }},
		func(rw http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
			rw.Header().Set("Location", "/orders/1")
			rw.WriteHeader(http.StatusCreated)
			_, err := fmt.Fprint(rw, "thank you")
			return errors.Join(err, w.effect(r.Context(), tx, "checkout", "once"))
		}))(t)
	return w
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testenv.Must(t, err)
		return v
	}
}

func (w *world) effect(ctx context.Context, tx *sqlx.Tx, subject, what string) error {
	_, err := tx.ExecContext(ctx, w.SQL(`INSERT INTO postroom.effect (subject, what) VALUES ($1, $2)`), subject, what)
	return err
}

// call goes by the input, as the handler goes by the payload.
func (w *world) call(ctx context.Context, req once.Request[string]) (res once.Result[string], err error) {
	calls, _ := w.calls.LoadOrStore(string(req.Key), new(atomic.Int64))
	calls.(*atomic.Int64).Add(1)
	switch input := req.Input; {
	case w.fixed.Load() || input == "fine":
		return once.Result[string]{Value: "called", Reference: "ch_" + string(req.Key)}, nil
	case input == "declined":
		return res, once.Rejected(errors.New("the card is declined"))
	case input == "busy":
		return res, retry.Retryable(errors.New("the provider is busy"))
	case input == "accepted":
		return res, once.ErrAccepted
	case input == "suspicious":
		return res, retry.NeedsPerson(errors.New("it looks like fraud"))
	case input == "hangs":
		<-ctx.Done()
	}
	return res, errors.New("no answer")
}

func (w *world) lookup(_ context.Context, req once.Request[string]) (res once.Result[string], err error) {
	switch {
	case !w.fixed.Load():
		return res, errors.New("the provider's search is away")
	case req.Input == "request lost":
		return res, once.ErrNotFound
	}
	return once.Result[string]{Value: "found", Reference: "ch_" + string(req.Key)}, nil
}

func (w *world) handle(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	switch payload, broken := string(m.Payload), !w.fixed.Load(); {
	case payload == "poison" && broken:
		return retry.Permanent(errors.New("no price"))
	case payload == "flaky" && broken:
		return errors.New("the price list is away")
	case payload == "pay":
		if _, err := w.charge.Do(ctx, "of-a-message", "answer lost"); err != nil {
			return err
		}
	case m.Replay && broken && m.ID == "click/2":
		<-ctx.Done()
		return ctx.Err()
	}
	what := m.ID[strings.LastIndex(m.ID, "/")+1:]
	if m.Replay {
		what = "replayed-" + what
	}
	return w.effect(ctx, tx, string(m.Key), what)
}

// billing returns the main consumer. The types' routes each give up for another reason.
func (w *world) billing() *inbox.Inbox {
	in := must(inbox.New(w.DB, "billing", inbox.Config{Schema: w.Schema, Owner: "payments", Retry: w.patience, Timeout: 10 * time.Minute,
		Workers: 2, TooOldLimit: 1, BreakerKeys: -1, PollInterval: poll, DrainTimeout: poll, Logger: testenv.Logger(w.t)}))(w.t)
	budget := must(pgio.NewBudget(w.DB, retry.BudgetConfig{Name: "prices", Burst: 1, Ratio: -1, PerSecond: 0.001}, pgio.SharingConfig{Schema: w.Schema}))(w.t)
	for _, route := range []inbox.Route{
		{},
		{Type: "one.attempt", Retry: retry.Policy{MaxAttempts: 1}},
		{Type: "hurried", Retry: retry.Policy{MaxElapsed: time.Minute, BaseWait: time.Hour, MaxWait: time.Hour}},
		{Type: "budgeted", Retry: retry.Policy{BaseWait: time.Millisecond, MaxWait: time.Millisecond, Budget: budget, StopOnEmptyBudget: true}},
		{Type: "ping", Retry: retry.Policy{MaxAttempts: 1}, Retention: time.Second},
	} {
		in.Handle(route, w.handle)
	}
	events.HandleCustomerJoined(in, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[events.CustomerJoined]) error {
		return w.effect(ctx, tx, m.ID, m.Data.Greeting)
	})
	return in
}

// mail returns a second consumer, which a person pauses.
func (w *world) mail() *inbox.Inbox {
	in := must(inbox.New(w.DB, "mail", inbox.Config{Schema: w.Schema, PollInterval: poll, Logger: testenv.Logger(w.t)}))(w.t)
	in.Handle(inbox.Route{Topic: "invoices"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error { return w.effect(ctx, tx, "mail", m.ID) })
	return in
}

func (w *world) consume(in *inbox.Inbox, topics ...string) {
	source := w.kafka.Source(kafkaio.SourceConfig{Topics: topics, RefreshInterval: 50 * time.Millisecond})
	testenv.Go(w.t, func(ctx context.Context) error { return in.Run(ctx, source) })
}

func (w *world) publisher() relay.Publisher {
	return must(w.kafka.Publisher(kafkaio.PublisherConfig{}))(w.t)
}

func (w *world) relay(publisher relay.Publisher) {
	r := must(relay.New(w.Connector, publisher, relay.Config{Schema: w.Schema, Owner: "platform", SentLog: 24 * time.Hour, Logger: testenv.Logger(w.t)}))(w.t)
	testenv.Go(w.t, r.Run)
}

func (w *world) alert(hook admin.AlertHook) (stop func()) {
	return testenv.Go(w.t, must(admin.NewAlerter(w.admin, hook, admin.AlertConfig{PollInterval: poll, Logger: testenv.Logger(w.t)}))(w.t).Run)
}

// message takes the key from id, which is KEY/N.
func message(topic, id, payload string) outbox.Message {
	key, _, _ := strings.Cut(id, "/")
	return outbox.Message{Topic: topic, Key: []byte(key), ID: id, Type: "step", Payload: []byte(payload)}
}

func typed(name string, m outbox.Message) outbox.Message {
	m.Type = name
	return m
}

func (w *world) enqueue(messages ...outbox.Message) {
	w.t.Helper()
	w.InTx(func(tx *sqlx.Tx) error { return w.box.Enqueue(w.ctx, tx, messages...) })
}

// produce writes to Kafka as another producer would. headers are names and values in turn.
func (w *world) produce(topic string, partition int, key string, headers ...string) {
	w.t.Helper()
	r := &kgo.Record{Topic: topic, Partition: int32(partition), Key: []byte(key), Value: []byte{}}
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headers[i], Value: []byte(headers[i+1])})
	}
	testenv.Must(w.t, w.producer.ProduceSync(w.ctx, r).FirstErr())
}

// produceClicks fills the topic that is replayed. Unlike the others, it is the same before and after the upgrade.
func (w *world) produceClicks() {
	for _, id := range []string{"click/1", "click/2", "click/3"} {
		w.produce("clicks", 0, "click", "message_id", id)
	}
}

func (w *world) postCheckout() *httptest.ResponseRecorder {
	req, answer := httptest.NewRequestWithContext(w.ctx, http.MethodPost, "/checkout", strings.NewReader("cart 17")), httptest.NewRecorder()
	req.Header.Set("Idempotency-Key", "cart-17")
	w.checkout.ServeHTTP(answer, req)
	return answer
}

var because = admin.Intent{Who: "oncall", Why: "a test"}

// await waits until f picks n cases, and returns them.
func (w *world) await(n int, f admin.Filter) (cases []admin.Case) {
	w.t.Helper()
	defer func() {
		if len(cases) != n {
			w.t.Logf("these match: %+v", cases)
		}
	}()
	testenv.Eventually(w.t, fmt.Sprintf("%d cases match %+v", n, f), func() bool {
		cases = must(w.admin.Cases(w.ctx, f, admin.Page{}))(w.t).Cases
		return len(cases) == n
	})
	return cases
}

// act does action to the n cases that f picks, once they are there.
func (w *world) act(action admin.Action, n int, f admin.Filter) {
	w.t.Helper()
	w.await(n, f)
	if out := must(w.admin.Act(w.ctx, action, f, because))(w.t); out.Changed != int64(n) {
		w.t.Fatalf("%s of %+v changed %d cases, want %d: %+v", action, f, out.Changed, n, out.Skipped)
	}
}

func (w *world) correct(f admin.Filter, payload string) {
	w.t.Helper()
	if out := must(w.admin.Correct(w.ctx, w.await(1, f)[0].Ref, []byte(payload), because))(w.t); out.Changed != 1 {
		w.t.Fatalf("%+v was not corrected: %+v", f, out.Skipped)
	}
}
