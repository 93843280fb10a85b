package relay_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A world is an outbox and a Kafka.
type world struct {
	t testing.TB
	*testenv.Database
	brokers []string
	box     *outbox.Outbox

	// These are for the next relay.
	cfg     relay.Config
	kafka   kafkaio.Config
	publish kafkaio.PublisherConfig
	wrap    func(transport.Session) transport.Session
	tune    func(*relay.Relay)
	// noSlack is for a relay that stops while its database is silent.
	noSlack bool
}

func newWorld(t testing.TB) *world { return worldOf(t, testenv.DB(t), testenv.Brokers(t)) }

func worldOf(t testing.TB, db *testenv.Database, brokers []string) *world {
	box, err := outbox.New(outbox.Config{Schema: db.Schema, MaxMessageBytes: 8 << 20})
	testenv.Must(t, err)
	return &world{
		t: t, Database: db, brokers: brokers, box: box,
		// A lease that a busy machine lets lapse would repeat messages, which some tests count.
		cfg:   relay.Config{Schema: db.Schema, Logger: testenv.Logger(t), PollInterval: 10 * time.Millisecond, Lease: testenv.Patience},
		kafka: kafkaio.Config{Brokers: brokers},
	}
}

// fakeWorld has a Kafka of its own, which the test can make misbehave.
func fakeWorld(t testing.TB, opts ...kfake.Opt) (*world, *kfake.Cluster) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, opts...)...)
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	return worldOf(t, testenv.DB(t), cluster.ListenAddrs()), cluster
}

func (w *world) topic(partitions int) string {
	name := testenv.Name("topic")
	w.create(name, partitions, nil)
	return name
}

func (w *world) create(topic string, partitions int, settings map[string]string) {
	testenv.CreateTopic(w.t, testenv.Kafka(w.t, kgo.SeedBrokers(w.brokers...)), topic, partitions, settings)
}

type openFunc func() transport.Session

func (f openFunc) Open() transport.Session      { return f() }
func (f openFunc) OpenShared() transport.Shared { return f }
func (openFunc) Close()                         {}

// A running relay.
type running struct {
	*relay.Relay
	// Run and probes are the Relay's, or those of the Fleet in its place.
	Run    func(context.Context) error
	probes http.Handler
	stop   func()
	active atomic.Bool
	faults atomic.Int64 // changes of status to one with a fault
	// sent and held are what its observer heard.
	sent, held atomic.Int64
}

func (r *running) Published(p relay.Published) { r.sent.Add(int64(len(p.Messages))) }
func (r *running) Held(h relay.Held)           { r.held.Add(int64(h.Count)) }
func (r *running) StatusChanged(s relay.Status) {
	r.active.Store(s.Active)
	if s.Fault != nil {
		r.faults.Add(1)
	}
}

func (r *running) probe(path string) (ok bool, body string) {
	rec := httptest.NewRecorder()
	r.probes.ServeHTTP(rec, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
	return rec.Code == http.StatusOK, rec.Body.String()
}

func (r *running) ready() bool {
	ok, _ := r.probe("/readyz")
	return ok
}

// failsWith reports whether readiness fails, and names want.
func (r *running) failsWith(want string) func() bool {
	return func() bool {
		ok, body := r.probe("/readyz")
		return !ok && strings.Contains(body, want) && !strings.Contains(body, "not reached yet")
	}
}

// onFleet means that each relay is a fleet of one outbox.
func onFleet() bool { return os.Getenv("POSTROOM_RELAY") == "fleet" }

func (w *world) start() *running { return w.startOn(w.Database) }

func (w *world) startOn(db *testenv.Database) *running { return w.startAs(db, onFleet()) }

func (w *world) startLone() *running { return w.startAs(w.Database, false) }

func (w *world) startAs(db *testenv.Database, fleet bool) *running {
	client, err := kafkaio.New(w.kafka)
	testenv.Must(w.t, err)
	publisher, err := client.Publisher(w.publish)
	testenv.Must(w.t, err)
	if inner, wrap := publisher, w.wrap; wrap != nil {
		publisher = openFunc(func() transport.Session { return wrap(inner.Open()) })
	}
	r, cfg := &running{}, w.cfg
	cfg.Observer = r
	r.Relay, err = relay.New(db.Connector, publisher, cfg)
	testenv.Must(w.t, err)
	r.Hurry()
	if w.tune != nil {
		w.tune(r.Relay)
	}
	if r.Run, r.probes = r.Relay.Run, r.Probes(); fleet {
		f, err := r.AsFleet()
		testenv.Must(w.t, err)
		r.Run, r.probes = f.Run, f.Probes()
	}
	run := r.Run
	if w.noSlack {
		run = func(ctx context.Context) error { return r.Run(wait.WithSlack(ctx, 0)) }
	}
	r.stop = testenv.Go(w.t, run)
	return r
}

// A sendFunc stands between the relay and its session's Send.
type sendFunc func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error

type hooked struct {
	transport.Session
	hook sendFunc
}

func (h hooked) Send(ctx context.Context, leader string, batches []transport.Batch) error {
	return h.hook(ctx, batches, func(ctx context.Context) error { return h.Session.Send(ctx, leader, batches) })
}

func (w *world) onSend(hook sendFunc) {
	w.wrap = func(s transport.Session) transport.Session { return hooked{s, hook} }
}

func (w *world) enqueue(msgs ...outbox.Message) {
	w.t.Helper()
	w.InTx(func(tx *sqlx.Tx) error { return w.box.Enqueue(context.Background(), tx, msgs...) })
}

// open enqueues in a transaction that it leaves open.
func (w *world) open(msgs ...outbox.Message) *sqlx.Tx {
	tx, err := w.BeginTxx(context.Background(), nil)
	testenv.Must(w.t, err)
	w.t.Cleanup(func() { _ = tx.Rollback() })
	testenv.Must(w.t, w.box.Enqueue(context.Background(), tx, msgs...))
	return tx
}

// msg is the nth message of a key. Its id says so.
func msg(topic, key string, n int) outbox.Message {
	return outbox.Message{Topic: topic, Key: []byte(key), ID: fmt.Sprintf("%s/%d", key, n), Payload: []byte("p")}
}

// series is messages from to to-1 for each of some keys.
func series(topic string, keys, from, to int) (msgs []outbox.Message) {
	for n := from; n < to; n++ {
		for k := range keys {
			msgs = append(msgs, msg(topic, "k"+strconv.Itoa(k), n))
		}
	}
	return msgs
}

// read returns a topic's records once it has n distinct ids.
func (w *world) read(topic string, n int) []*kgo.Record {
	w.t.Helper()
	ids, counted := map[string]bool{}, 0
	return testenv.Read(w.t, w.brokers, topic, func(records []*kgo.Record) bool {
		for ; counted < len(records); counted++ {
			ids[testenv.Header(records[counted], "message_id")] = true
		}
		return len(ids) >= n
	})
}

// expect reads n distinct messages made by msg, and checks that each key's first appear in order with no gap.
func (w *world) expect(topic string, n int) []*kgo.Record {
	w.t.Helper()
	records := w.read(topic, n)
	next := map[string]int{}
	for _, r := range records {
		key, number, _ := strings.Cut(testenv.Header(r, "message_id"), "/")
		got, _ := strconv.Atoi(number)
		if key != string(r.Key) || got > next[key] {
			w.t.Fatalf("key %q has message %s/%d where %d is next", r.Key, key, got, next[key])
		}
		next[key] = max(next[key], got+1)
	}
	return records
}

func ids(records []*kgo.Record) string {
	list := make([]string, len(records))
	for i, r := range records {
		list[i] = testenv.Header(r, "message_id")
	}
	return strings.Join(list, " ")
}

// until waits for a table, with or without a WHERE, to have n rows.
func (w *world) until(n int, from string, args ...any) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprintf("%d rows in %s", n, from), func() bool {
		return w.Int("SELECT count(*) FROM postroom."+from, args...) == n
	})
}

func (w *world) untilEmpty() {
	w.t.Helper()
	w.until(0, "outbox")
	w.until(0, "held")
}
