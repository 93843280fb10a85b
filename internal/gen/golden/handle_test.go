package golden

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/gen/golden/protobuf"
	"github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/internal/gen/golden/versions"
	"github.com/postroom/postroom/internal/pg/pgschema"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A consumer is a real inbox whose handlers note their effects in a table.
type consumer struct {
	t  *testing.T
	db *testenv.Database
	*inbox.Inbox
}

func newConsumer(t *testing.T) *consumer {
	c := &consumer{t: t, db: testenv.DB(t)}
	c.db.Do(`CREATE TABLE postroom.effect (n serial, note text)`)
	c.deploy()
	return c
}

// deploy replaces the inbox with one that has no handlers yet.
func (c *consumer) deploy() {
	var err error
	c.Inbox, err = inbox.New(c.db.DB, "golden", inbox.Config{Schema: c.db.Schema, Logger: testenv.Logger(c.t), PollInterval: 20 * time.Millisecond})
	testenv.Must(c.t, err)
}

func (c *consumer) work() (stop func()) { return testenv.Go(c.t, c.Work) }

func (c *consumer) note(ctx context.Context, tx *sqlx.Tx, format string, args ...any) error {
	_, err := tx.ExecContext(ctx, c.db.SQL(`INSERT INTO postroom.effect (note) VALUES ($1)`), fmt.Sprintf(format, args...))
	return err
}

func (c *consumer) deliver(m outbox.Message, err error) {
	c.t.Helper()
	testenv.Must(c.t, err)
	testenv.Eventually(c.t, "the worker to start", func() bool {
		err = c.Deliver(testenv.Context(c.t), m)
		return !errors.Is(err, inbox.ErrNoWorker)
	})
	testenv.Must(c.t, err)
}

// effects waits for as many effects as are wanted, and compares them in the order given.
func (c *consumer) effects(order string, want ...string) {
	c.t.Helper()
	testenv.Eventually(c.t, "the effects", func() bool { return c.db.Int(`SELECT count(*) FROM postroom.effect`) >= len(want) })
	equal(c.t, testenv.All[string](c.db, `SELECT note FROM postroom.effect ORDER BY `+order), want)
}

// dead waits for a message to be an undecodable dead letter, and checks its error.
func (c *consumer) dead(id, want string) {
	c.t.Helper()
	var causes []string
	testenv.Eventually(c.t, id+" to be dead", func() bool {
		causes = testenv.All[string](c.db, `SELECT last_error FROM postroom.parked WHERE state = 'dead' AND reason = 'undecodable' AND message_id = $1`, id)
		return len(causes) == 1
	})
	fails(c.t, errors.New(causes[0]), want)
}

func (c *consumer) redriveAll() {
	schema, err := pgschema.Parse(c.db.Schema)
	testenv.Must(c.t, err)
	ids := testenv.All[int64](c.db, `SELECT id FROM postroom.parked WHERE state = 'dead'`)
	c.db.InTx(func(tx *sqlx.Tx) error {
		_, err := inboxstore.New(schema).Redrive(c.t.Context(), tx, ids...)
		return err
	})
}

// orders handles the whole topic.
type orders struct{ *consumer }

func (o orders) HandleOrderPlaced(ctx context.Context, tx *sqlx.Tx, m inbox.Event[shop.OrderPlaced]) error {
	return o.note(ctx, tx, "placed %s tombstone=%v %v", m.Key, m.Tombstone, m.Data)
}

func (o orders) HandleOrderShipped(ctx context.Context, tx *sqlx.Tx, m inbox.Event[shop.OrderShipped]) error {
	return o.note(ctx, tx, "shipped to %s", m.Data.Customer.ID)
}

func rawOrder(id, payload string) outbox.Message {
	return outbox.Message{Topic: shop.TopicOrders, Type: shop.EventOrderPlaced, ID: id, Key: []byte(id), Payload: []byte(payload)}
}

func TestHandler_TellsTombstoneFromEmptyAndNull(t *testing.T) {
	t.Parallel()
	ctx, c, p := t.Context(), newConsumer(t), shop.NewPublisher(nil)
	shop.RegisterOrdersHandler(c.Inbox, orders{c})
	c.work()

	c.deliver(p.OrderPlacedMessage(ctx, shop.OrderPlaced{OrderID: "A", TotalCents: 1<<63 - 1}))
	c.deliver(p.OrderPlacedMessage(ctx, shop.OrderPlaced{OrderID: "A"}, outbox.Options{Tombstone: true}))
	c.deliver(p.OrderShippedMessage(ctx, shipped()))
	for id, bad := range map[string]struct{ payload, cause string }{
		"empty":   {"", "is empty"},
		"null":    {"null", "JSON null"},
		"broken":  {`{"order_id"`, "cut short"},
		"invalid": {`{"order_id": "B", "total_cents": -1}`, shop.ErrNegativeTotal.Error()},
	} {
		c.deliver(rawOrder(id, bad.payload), nil)
		c.dead(id, bad.cause)
	}
	c.effects("n", "placed A tombstone=false &{A 9223372036854775807}", "placed A tombstone=true <nil>", "shipped to "+someUUID)
}

func TestBatchHandler_LosesOnlyTheUndecodableMessage(t *testing.T) {
	t.Parallel()
	c := newConsumer(t)
	var largest atomic.Int64
	shop.HandleOrderPlacedBatch(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Event[shop.OrderPlaced]) (err error) {
		if len(batch) > 1 {
			largest.Store(int64(len(batch)))
		}
		for _, m := range batch {
			err = errors.Join(err, c.note(ctx, tx, "%s %v", m.Key, m.Data))
		}
		return err
	})
	var want []string
	source := &onePartition{}
	for i := range 40 {
		id := fmt.Sprintf("%02d", i)
		r := inbox.Record{Topic: shop.TopicOrders, Offset: int64(i), Key: []byte(id), Headers: []inbox.Header{
			{Name: "message_id", Value: []byte(id)}, {Name: "ce_type", Value: []byte(shop.EventOrderPlaced)},
		}}
		switch i {
		case 17:
			r.Payload = []byte("{")
		case 18:
			want = append(want, id+" <nil>")
		default:
			r.Payload = fmt.Appendf(nil, `{"order_id": %q, "total_cents": %d}`, id, i)
			want = append(want, fmt.Sprintf("%s &{%[1]s %d}", id, i))
		}
		source.records = append(source.records, transport.Record(r))
	}
	testenv.Go(t, func(ctx context.Context) error { return c.Run(ctx, source) })
	c.dead("17", "cut short")
	c.effects("note", want...)
	if largest.Load() == 0 {
		t.Error("no batch had more than one message")
	}
}

// onePartition is a source that delivers its records in one fetch.
type onePartition struct{ records []transport.Record }

func (p *onePartition) Consume(ctx context.Context, _ transport.Subscription, work func(context.Context, transport.Assigned)) error {
	work(ctx, p)
	return nil
}

func (p *onePartition) Fetch(ctx context.Context, _ int) (transport.Fetched, error) {
	if records := p.records; records != nil {
		p.records = nil
		return transport.Fetched{Records: records, Next: int64(len(records)), End: int64(len(records))}, nil
	}
	<-ctx.Done()
	return transport.Fetched{}, ctx.Err()
}

func (p *onePartition) Await(ctx context.Context) error {
	if p.records == nil {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (p *onePartition) Describe(context.Context) (transport.Log, error) {
	return transport.Log{Group: "group", Partitions: 1, End: int64(len(p.records))}, nil
}

func (*onePartition) FirstOffset(context.Context) (transport.Start, error) {
	return transport.Start{}, nil
}
func (*onePartition) DescribeOther(context.Context, int) (transport.Log, error) {
	return transport.Log{}, nil
}

func (*onePartition) OffsetAt(context.Context, time.Time) (int64, error) { return 0, nil }
func (*onePartition) Validate(_ context.Context, at transport.Position) (int64, error) {
	return at.Next, nil
}
func (*onePartition) Begin(transport.Position)                          {}
func (*onePartition) PositionAt(next int64) transport.Position          { return transport.Position{Next: next} }
func (*onePartition) CommitMarked(context.Context, int64, string) error { return nil }
func (*onePartition) Topic() string                                     { return shop.TopicOrders }
func (*onePartition) Number() int                                       { return 0 }
func (*onePartition) Commit(context.Context, int64) error               { return nil }

func (c *consumer) greet(ctx context.Context, tx *sqlx.Tx, m inbox.Event[versions.CustomerJoined]) error {
	return c.note(ctx, tx, "v%d %s: %s", m.Version, m.Data.CustomerID, m.Data.Greeting)
}

func TestVersions_ReachTheNewestHandlerUpgraded(t *testing.T) {
	t.Parallel()
	ctx, c, p := t.Context(), newConsumer(t), versions.NewPublisher(nil)
	versions.HandleCustomerJoined(c.Inbox, c.greet)
	c.work()

	c.deliver(p.CustomerJoinedV1Message(ctx, versions.CustomerJoinedV1{ID: "a", Name: "A One"}))
	c.deliver(p.CustomerJoinedV2Message(ctx, versions.CustomerJoinedV2{ID: "b", First: "B", Last: "Two"}))
	c.deliver(p.CustomerJoinedV3Message(ctx, versions.CustomerJoinedV3{ID: "c", Names: []string{"C"}}))
	c.deliver(p.CustomerJoinedV4Message(ctx, versions.CustomerJoinedV4{CustomerID: "d", Names: []string{"D"}}))
	c.deliver(p.CustomerJoinedMessage(ctx, versions.CustomerJoined{CustomerID: "e", Greeting: "Hi"}))
	// The first event again, in another version.
	c.deliver(p.CustomerJoinedMessage(ctx, versions.CustomerJoined{CustomerID: "a", Greeting: "Dear A One"}))
	c.effects("n", "v1 a: Dear A One", "v2 b: Dear B Two", "v3 c: Dear C", "v4 d: Dear D", "v10 e: Hi")
	equal(t, c.db.Int(`SELECT count(*) FROM postroom.parked`), 0)

	c.deliver(p.CustomerJoinedV1Message(ctx, versions.CustomerJoinedV1{ID: "refused", Name: "One"}))
	c.dead("customer.joined:refused", "the name has one word")
	c.deliver(p.CustomerJoinedV2Message(ctx, versions.CustomerJoinedV2{ID: "invalid"}))
	c.dead("customer.joined:invalid", "there is no first name")
	m, err := p.CustomerJoinedMessage(ctx, versions.CustomerJoined{CustomerID: "between"})
	m.Version = 7
	c.deliver(m, err)
	c.dead(m.ID, "does not know that version")
}

func TestVersions_DeadLettersAreRedrivenAfterADeploy(t *testing.T) {
	t.Parallel()
	ctx, c, p := t.Context(), newConsumer(t), versions.NewPublisher(nil)
	firstRelease := &outbox.EventType[versions.CustomerJoinedV1]{Name: versions.EventCustomerJoined, Topic: versions.TopicCustomers, Version: 1}
	inbox.HandleEvent(c.Inbox, firstRelease, func(context.Context, *sqlx.Tx, inbox.Event[versions.CustomerJoinedV1]) error {
		return retry.Permanent(errors.New("a bug"))
	})
	stop := c.work()
	c.deliver(p.CustomerJoinedV1Message(ctx, versions.CustomerJoinedV1{ID: "old", Name: "A One"}))
	c.deliver(p.CustomerJoinedV2Message(ctx, versions.CustomerJoinedV2{ID: "newer", First: "B", Last: "Two"}))
	c.dead("customer.joined:newer", "deploy one that does, then redrive")
	stop()

	c.deploy()
	versions.HandleCustomerJoined(c.Inbox, c.greet)
	c.work()
	c.redriveAll()
	c.effects("note", "v1 old: Dear A One", "v2 newer: Dear B Two")
}

// A registry is a codec that depends on another service, which is down at first.
type registry struct {
	protobuf.Codec
	mu   sync.Mutex
	seen []string
}

type callerKey struct{}

func (r *registry) see(ctx context.Context, env outbox.Envelope) (calls int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, fmt.Sprintln(ctx.Value(callerKey{}), env.Topic, env.Type, env.Version, env.ContentType, env.Headers["tenant"], env.Headers["proto-name"]))
	return len(r.seen)
}

func (r *registry) Encode(ctx context.Context, env outbox.Envelope, event any) ([]byte, error) {
	r.see(ctx, env)
	return r.Codec.Encode(ctx, env, event)
}

func (r *registry) Decode(ctx context.Context, env outbox.Envelope, payload []byte, event any) error {
	if r.see(context.Background(), env) == 2 {
		return errors.New("the registry is down")
	}
	return errors.Join(ctx.Err(), r.Codec.Decode(ctx, env, payload, event))
}

func TestCodec_CarriesProtobuf(t *testing.T) {
	t.Parallel()
	ctx, c, codec := context.WithValue(t.Context(), callerKey{}, "checkout"), newConsumer(t), &registry{}
	paid := &protobuf.OrderPaid{OrderId: "A", PaidAt: timestamppb.New(time.Unix(7, 0)), Method: &protobuf.OrderPaid_Card{Card: "visa"}}
	protobuf.HandleOrderPaid(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[protobuf.OrderPaid]) error {
		return c.note(ctx, tx, "attempt %d, equal %v", m.Attempt, proto.Equal(m.Data, paid))
	}, inbox.EventConfig{Codec: codec, Retry: retry.Policy{BaseWait: time.Millisecond}})
	protobuf.HandleWaited(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[protobuf.Waited]) error {
		return c.note(ctx, tx, "tombstone=%v %v", m.Tombstone, m.Data.AsDuration())
	}, inbox.EventConfig{Codec: protobuf.Codec{}})
	c.work()

	headers := map[string]string{"tenant": "eu"}
	m, err := protobuf.NewPublisher(nil).WithCodec(codec).OrderPaidMessage(ctx, paid, outbox.Options{Headers: headers})
	c.deliver(m, err)
	c.deliver(protobuf.NewPublisher(nil).WithCodec(protobuf.Codec{}).WaitedMessage(ctx, &protobuf.Waited{}, outbox.Options{ID: "zero"}))
	c.effects("note", "attempt 2, equal true", "tombstone=false 0s")

	var read protobuf.OrderPaid
	testenv.Must(t, proto.Unmarshal(m.Payload, &read))
	equal(t, read.GetCard(), "visa")
	equal(t, headers, map[string]string{"tenant": "eu"})
	const envelope = " orders order.paid 1 application/protobuf eu "
	codec.mu.Lock()
	equal(t, codec.seen[:2], []string{"checkout" + envelope + "\n", "<nil>" + envelope + "shop.OrderPaid\n"})
	codec.mu.Unlock()

	m.ID, m.Payload = "garbled", []byte{0xff}
	c.deliver(m, nil)
	c.dead("garbled", "wire-format")
}

func TestCodec_IsRequiredByAnotherContentType(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), newConsumer(t)
	p, recorder := protobuf.NewRecordingPublisher()
	fails(t, p.OrderPaid(ctx, nil, &protobuf.OrderPaid{OrderId: "A"}), "needs a codec")
	fails(t, p.WithCodec(protobuf.Codec{}).OrderPaid(ctx, nil, nil), "the event is nil")
	testenv.Must(t, p.WithCodec(protobuf.Codec{}).OrderPaidBatch(ctx, nil, []*protobuf.OrderPaid{{OrderId: "A"}, {OrderId: "B"}}))
	equal(t, recorder.OrderPaid()[1].GetOrderId(), "B")

	protobuf.HandleOrderPaid(c.Inbox, func(context.Context, *sqlx.Tx, inbox.Event[protobuf.OrderPaid]) error { return nil })
	shop.HandleOrderPlaced(c.Inbox, nil)
	shop.HandleOrderShipped(c.Inbox, orders{c}.HandleOrderShipped, inbox.EventConfig{}, inbox.EventConfig{})
	err := c.Work(ctx)
	for _, want := range []string{"set EventConfig.Codec", "order.placed is nil", "2 EventConfigs"} {
		fails(t, err, want)
	}
}
