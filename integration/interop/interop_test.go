//go:build interop

package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/billing"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	keys       = 24
	partitions = 5
	big        = 1<<53 + 1
)

var (
	when   = time.Date(2026, 3, 1, 12, 30, 0, 123456000, time.UTC)
	topics = []string{billing.TopicInvoices, billing.TopicRefunds, billing.TopicPayouts}
)

// The events that each writer sends for key i, as Postroom's types hold them. testdata/peer.py has its own copies.
func events(i int, writer string) (billing.InvoiceIssued, billing.RefundMade, *billing.PayoutSent) {
	invoice := billing.InvoiceIssued{
		InvoiceID: fmt.Sprintf("INV-%d-ü", i), TotalCents: big + int64(i), IssuedAt: when, Customer: uuid.UUID{15: byte(i)},
		Lines: []billing.Line{{SKU: "<日本>", Quantity: int32(-i)}},
	}
	refund := billing.RefundMade{Shop: "a&b \"ü\"\u2028", Number: int64(i), Cents: big + int64(i)}
	payout := &billing.PayoutSent{
		PayoutId: fmt.Sprintf("PAY-%d-ü", i), Amount: &billing.Amount{Currency: "EUR", Cents: -big - int64(i)},
		SentAt: timestamppb.New(when), Labels: map[string]string{"a": "b"},
	}
	if writer != "older" {
		payout.Note = "from " + writer
		invoice.Note, refund.Note = &payout.Note, &payout.Note
	}
	return invoice, refund, payout
}

// A company has one registry and one Kafka, a Python service and a Go service.
type company struct {
	*testenv.Database
	t                *testing.T
	registry, prefix string
	kafka            *kafkaio.Client
}

func newCompany(t *testing.T, registryURL string, topics ...string) *company {
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(t)})
	testenv.Must(t, err)
	c := &company{Database: testenv.DB(t), t: t, registry: registryURL, prefix: testenv.Name("env") + ".", kafka: kafka}
	for _, topic := range topics {
		testenv.CreateTopic(t, testenv.Kafka(t), c.prefix+topic, partitions, nil)
	}
	c.Do(`CREATE TABLE postroom.effect (n serial, key bytea, event text)`)
	return c
}

func TestConfluentsSerializersAndPostroomReadEachOther(t *testing.T) {
	t.Parallel()
	server, err := stack.StartRegistry(t.Context())
	testenv.Must(t, err)
	t.Cleanup(server.Close)
	c := newCompany(t, server.URL(), topics...)

	// Each topic gets three versions of its schema, and every key an event in each.
	c.python("write-older")
	c.requireBackward(billing.TopicInvoices, billing.TopicRefunds)
	c.publish()
	c.python("write-newer", "read-older", "read-newer")
	c.checkKeys()
	c.consume("older", "postroom", "newer")
	c.checkTheRegistrysVerdicts()

	t.Run("Debezium", func(t *testing.T) { testDebezium(t, server.URL()) })
}

// The registry is a fake, since Python puts only a GUID in a header, and the real one has none.
func TestConfluentsHeaderFormIsRead(t *testing.T) {
	t.Parallel()
	fake := srfake.New()
	t.Cleanup(fake.Close)
	c := newCompany(t, fake.URL(), topics...)
	c.python("register-newer")
	c.python("headers-newer") // a new process, whose cache is empty
	for topic, key := range map[string]any{billing.TopicInvoices: new(string), billing.TopicRefunds: new(billing.RefundMade), billing.TopicPayouts: new(billing.PayoutKey)} {
		r := testenv.Read(t, testenv.Brokers(t), c.prefix+topic, func(all []*kgo.Record) bool { return len(all) > 0 })[0]
		if r.Key[0] == 0 || r.Value[0] == 0 {
			t.Errorf("%s has a prefix: %q, %q", topic, r.Key, r.Value)
		}
		header := inbox.Header{Name: "__key_schema_id", Value: []byte(testenv.Header(r, "__key_schema_id"))}
		testenv.Must(t, c.client(false).DecodeKey(t.Context(), inbox.Record{Key: r.Key, Headers: []inbox.Header{header}}, key))
	}
	c.consume("newer")
}

func (c *company) client(autoRegister bool) *registry.Client {
	client, err := registry.New(registry.Config{URL: c.registry, TopicPrefix: c.prefix, AutoRegister: autoRegister, Timeout: time.Minute})
	testenv.Must(c.t, err)
	return client
}

func (c *company) requireBackward(topics ...string) {
	api, err := sr.NewClient(sr.URLs(c.registry))
	testenv.Must(c.t, err)
	for _, topic := range topics {
		testenv.Must(c.t, api.SetCompatibility(c.t.Context(), sr.SetCompatibility{Level: sr.CompatBackward}, c.prefix+topic+"-value")[0].Err)
	}
}

func (c *company) schemaFile(name string) string {
	text, err := os.ReadFile("../../internal/testing/billing/" + name)
	testenv.Must(c.t, err)
	return string(text)
}

func (c *company) python(steps ...string) {
	c.t.Helper()
	python := os.Getenv("POSTROOM_PYTHON")
	if python == "" {
		c.t.Fatal("set POSTROOM_PYTHON to a Python that has testdata/requirements.txt, or use .ci/run interop")
	}
	var files descriptorpb.FileDescriptorSet
	for _, file := range []protoreflect.FileDescriptor{
		timestamppb.File_google_protobuf_timestamp_proto, billing.File_amount_proto, billing.File_payout_key_proto, billing.File_payout_proto,
	} {
		files.File = append(files.File, protodesc.ToFileDescriptorProto(file))
	}
	descriptors, err := proto.Marshal(&files)
	testenv.Must(c.t, err)
	settings, err := json.Marshal(map[string]any{
		"Registry": c.registry, "Brokers": strings.Join(testenv.Brokers(c.t), ","), "Prefix": c.prefix, "Keys": keys, "Partitions": partitions,
		"Avro": c.schemaFile("outbox_invoice.issued.v1.avsc"), "JSON": c.schemaFile("outbox_refund.made.v1.schema.json"), "JSONKey": c.schemaFile("outbox_refund.made.v1.key.schema.json"), "Protobuf": descriptors,
	})
	testenv.Must(c.t, err)
	cmd := exec.CommandContext(c.t.Context(), python, append([]string{"testdata/peer.py"}, steps...)...)
	cmd.Stdin = bytes.NewReader(settings)
	out, err := cmd.CombinedOutput()
	if err != nil || bytes.Count(out, []byte("done: ")) != len(steps) {
		c.t.Fatalf("peer.py %s: %v\n%s", steps, err, out)
	}
}

// publish registers the middle version of each schema, and finds the keys' schemas as Python registered them.
func (c *company) publish() {
	ctx := c.t.Context()
	box, err := outbox.New(outbox.Config{Schema: c.Schema, TopicPrefix: c.prefix})
	testenv.Must(c.t, err)
	p := billing.NewPublisher(box).WithCodec(c.client(true))
	for i := range keys {
		invoice, refund, payout := events(i, "postroom")
		c.InTx(func(tx *sqlx.Tx) error {
			return errors.Join(p.InvoiceIssued(ctx, tx, invoice), p.RefundMade(ctx, tx, refund), p.PayoutSent(ctx, tx, payout))
		})
	}
	publisher, err := c.kafka.Publisher(kafkaio.PublisherConfig{
		TopicPartitioners: map[string]kafkaio.Partitioner{c.prefix + billing.TopicInvoices: kafkaio.LibrdkafkaPartitioner},
	})
	testenv.Must(c.t, err)
	r, err := relay.New(c.Connector, publisher, relay.Config{Schema: c.Schema, Logger: testenv.Logger(c.t)})
	testenv.Must(c.t, err)
	defer testenv.Go(c.t, r.Run)()
	testenv.Eventually(c.t, "the outbox is empty", func() bool { return c.Int(`SELECT count(*) FROM postroom.outbox`) == 0 })
}

// checkKeys checks that the three writers of each key gave it the same bytes and partition, and used three schemas.
func (c *company) checkKeys() {
	for _, topic := range topics {
		places, used, schemas := map[string][]int32{}, map[int32]bool{}, map[string]bool{}
		for _, r := range testenv.Read(c.t, testenv.Brokers(c.t), c.prefix+topic, func(all []*kgo.Record) bool { return len(all) >= 3*keys }) {
			places[string(r.Key)], used[r.Partition], schemas[string(r.Value[:5])] = append(places[string(r.Key)], r.Partition), true, true
		}
		for key, p := range places {
			if len(p) != 3 || p[0] != p[1] || p[0] != p[2] {
				c.t.Errorf("%s: the key %q is in partitions %v", topic, key, p)
			}
		}
		if len(used) < 2 || len(schemas) != 3 {
			c.t.Errorf("%s has %d partitions and %d schemas in use", topic, len(used), len(schemas))
		}
	}
}

func apply[T any](c *company) func(context.Context, *sqlx.Tx, inbox.Event[T]) error {
	return func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[T]) error {
		_, err := tx.ExecContext(ctx, c.SQL(`INSERT INTO postroom.effect (key, event) VALUES ($1, $2)`), m.Key, asJSON(m.Data))
		return err
	}
}

func asJSON(event any) string {
	text, _ := json.Marshal(event)
	return string(text)
}

func (c *company) inbox(name string, extract inbox.ContextExtractor) *inbox.Inbox {
	in, err := inbox.New(c.DB, name, inbox.Config{Schema: c.Schema, TopicPrefix: c.prefix, Logger: testenv.Logger(c.t), ExtractContext: extract})
	testenv.Must(c.t, err)
	return in
}

// run runs the inboxes until there are that many effects.
func (c *company) run(effects int, inboxes ...*inbox.Inbox) {
	for _, in := range inboxes {
		defer testenv.Go(c.t, func(ctx context.Context) error { return in.Run(ctx, c.kafka.Source(kafkaio.SourceConfig{})) })()
	}
	testenv.Eventually(c.t, "every event is applied", func() bool {
		applied := c.Int(`SELECT count(*) FROM postroom.effect`)
		if parked := testenv.All[string](c.Database, `SELECT p::text FROM postroom.parked p LIMIT 1`); len(parked) > 0 {
			c.t.Fatalf("a message is parked: %s", parked)
		}
		return applied >= effects
	})
}

// consume checks that each key has an event of each writer, in that order.
func (c *company) consume(writers ...string) {
	in := c.inbox("ledger", nil)
	cfg := inbox.EventConfig{Codec: c.client(false)}
	billing.HandleInvoiceIssued(in, apply[billing.InvoiceIssued](c), cfg)
	billing.HandleRefundMade(in, apply[billing.RefundMade](c), cfg)
	billing.HandlePayoutSent(in, apply[billing.PayoutSent](c), cfg)
	c.run(len(writers)*keys*len(topics), in)
	got := map[string]bool{}
	for _, history := range testenv.All[string](c.Database, `SELECT string_agg(event, '' ORDER BY n) FROM postroom.effect GROUP BY key`) {
		got[history] = true
	}
	for i := range keys {
		var want [3]string
		for _, writer := range writers {
			invoice, refund, payout := events(i, writer)
			want = [3]string{want[0] + asJSON(invoice), want[1] + asJSON(refund), want[2] + asJSON(payout)}
		}
		for _, history := range want {
			if !got[history] {
				c.t.Fatalf("no key has the events %s\nthere are %v", history, got)
			}
		}
	}
}

func (c *company) checkTheRegistrysVerdicts() {
	ctx, client := c.t.Context(), c.client(false)
	testenv.Must(c.t, client.Load(ctx, topics...))
	for _, d := range []registry.Declaration{
		{Topic: billing.TopicInvoices, Schema: outbox.Schema{Format: outbox.Avro, Text: c.schemaFile("outbox_invoice.issued.v1.avsc")}},
		{Topic: billing.TopicPayouts, Message: new(billing.PayoutSent).ProtoReflect().Descriptor()},
	} {
		if v, err := client.Check(ctx, d); err != nil || v.ID == 0 {
			c.t.Errorf("%s is registered, and Check gave %+v, %v", d.Topic, v, err)
		}
	}
	broken := registry.Declaration{Topic: billing.TopicInvoices, Schema: outbox.Schema{
		Format: outbox.Avro, Text: strings.Replace(c.schemaFile("outbox_invoice.issued.v1.avsc"), `"total_cents"`, `"renamed"`, 1),
	}}
	for _, judge := range []func(context.Context, registry.Declaration) (registry.Verdict, error){client.Check, client.Register} {
		if v, err := judge(ctx, broken); err != nil || v.ID != 0 || len(v.Reasons) == 0 {
			c.t.Errorf("a renamed field gave %+v, %v", v, err)
		}
	}
	if _, err := client.ToJSON(ctx, "", false, nil, []byte{0, 0, 1, 0, 0}); !errors.Is(err, outbox.ErrUndecodable) {
		c.t.Errorf("an unknown id gave %v", err)
	}
}
