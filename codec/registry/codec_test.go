package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/billing"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

var (
	someTime    = time.Date(2026, 3, 1, 12, 30, 0, 123456000, time.UTC)
	someInvoice = billing.InvoiceIssued{
		InvoiceID: "INV-1", TotalCents: 1<<63 - 1, IssuedAt: someTime, Customer: uuid.MustParse("0195f3a0-0000-7000-8000-000000000001"),
		Lines: []billing.Line{{SKU: "<ü>", Quantity: 2}},
	}
	someRefund = billing.RefundMade{Shop: "a&b", Number: 7, Cents: 1<<53 + 1}
	somePayout = &billing.PayoutSent{
		PayoutId: "PAY-1", Amount: &billing.Amount{Currency: "EUR", Cents: -5}, SentAt: timestamppb.New(someTime), Labels: map[string]string{"a": "b"},
	}
)

// publishAll returns an invoice, a refund and a payout, having checked that each is decoded as it was.
func publishAll(t *testing.T, c outbox.Codec) []outbox.Message {
	t.Helper()
	p, r := billing.NewRecordingPublisher()
	p = p.WithCodec(c)
	testenv.Must(t, errors.Join(p.InvoiceIssued(t.Context(), nil, someInvoice), p.RefundMade(t.Context(), nil, someRefund), p.PayoutSent(t.Context(), nil, somePayout)))
	if got := r.InvoiceIssued()[0]; !reflect.DeepEqual(*got, someInvoice) {
		t.Errorf("got %+v", got)
	}
	if got := r.RefundMade()[0]; !reflect.DeepEqual(*got, someRefund) {
		t.Errorf("got %+v", got)
	}
	if got := r.PayoutSent()[0]; !proto.Equal(got, somePayout) {
		t.Errorf("got %+v", got)
	}
	return r.Messages()
}

func (f *fakeRegistry) subjects() []string {
	subjects, err := f.client(Config{}).api.Subjects(f.t.Context())
	testenv.Must(f.t, err)
	slices.Sort(subjects)
	return subjects
}

func TestTheWireFormatOfKeysAndValues(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	c := f.client(Config{AutoRegister: true})
	msgs := publishAll(t, c)
	for i, want := range []struct{ key, json string }{
		{"\x0aINV-1", `{"invoice_id":"INV-1","total_cents":9223372036854775807,"issued_at":"2026-03-01T12:30:00.123456Z",` +
			`"customer":"0195f3a0-0000-7000-8000-000000000001","lines":[{"sku":"<ü>","quantity":2}],"note":null}`},
		{`{"shop":"a&b","number":7}`, `{"shop":"a\u0026b","number":7,"cents":9007199254740993}`},
		{"\x00\x0a\x05PAY-1", `{"payout_id":"PAY-1","amount":{"currency":"EUR","cents":"-5"},"sent_at":"2026-03-01T12:30:00.123456Z","labels":{"a":"b"}}`},
	} {
		m := msgs[i]
		key, _ := f.GetSchema(m.Topic+"-key", 1)
		if string(m.Key) != string(framed(key.ID, want.key)) {
			t.Errorf("the key of %s is %q", m.Type, m.Key)
		}
		value, _ := f.GetSchema(m.Topic+"-value", 1)
		if !strings.HasPrefix(string(m.Payload), string(prefix(value.ID, nil))) {
			t.Errorf("%s starts with %q", m.Type, m.Payload[:5])
		}

		// The same in the header form, and both back again.
		split := 5
		if m.Type == billing.EventPayoutSent {
			split += 2
		}
		header, err := confluent.AppendEncodeGUID(nil, value.GUID, nil)
		testenv.Must(t, err)
		for body, headers := range map[string]map[string]string{
			string(m.Payload):         nil,
			string(m.Payload[split:]): {"__value_schema_id": string(header) + string(m.Payload[5:split])},
		} {
			text, err := c.ToJSON(t.Context(), m.Topic, false, headers, []byte(body))
			if err != nil || string(text) != want.json {
				t.Errorf("%s is %s, %v", m.Type, text, err)
			}
			if again, err := c.FromJSON(t.Context(), m.Topic, false, headers, []byte(body), text); err != nil || string(again) != body {
				t.Errorf("%s came back as %q, %v", m.Type, again, err)
			}
			_, err = c.FromJSON(t.Context(), m.Topic, false, headers, []byte(body), []byte(`["SECRET"]`))
			wantError(t, err, nil, "does not fit schema")
		}
	}
	if _, err := c.ToJSON(t.Context(), "t", false, nil, []byte(`{}`)); !errors.Is(err, ErrNotEncoded) {
		t.Errorf("plain JSON gave %v", err)
	}
	tombstone, err := billing.NewPublisher(nil).WithCodec(c).InvoiceIssuedMessage(t.Context(), someInvoice, outbox.Options{Tombstone: true})
	if err != nil || tombstone.Payload != nil || string(tombstone.Key) != string(msgs[0].Key) {
		t.Errorf("the tombstone is %+v, %v", tombstone, err)
	}
}

func TestAKeyIsDecodedInEachFormat(t *testing.T) {
	t.Parallel()
	c := newFakeRegistry(t).client(Config{AutoRegister: true})
	var (
		invoice string
		refund  billing.RefundMade
		payout  billing.PayoutKey
	)
	for i, m := range publishAll(t, c) {
		testenv.Must(t, c.DecodeKey(t.Context(), inbox.Record{Key: m.Key}, []any{&invoice, &refund, &payout}[i]))
		wantError(t, c.DecodeKey(t.Context(), inbox.Record{Key: m.Key}, new(bool)), outbox.ErrUndecodable, "the key: ")
	}
	if invoice != "INV-1" || refund.Shop != "a&b" || refund.Number != 7 || payout.GetPayoutId() != "PAY-1" {
		t.Errorf("the keys are %q, %+v and %v", invoice, refund, &payout)
	}
	for _, plain := range [][]byte{nil, []byte("SECRET")} {
		wantError(t, c.DecodeKey(t.Context(), inbox.Record{Key: plain}, &invoice), outbox.ErrUndecodable, "a plain key")
	}
}

func TestSubjectStrategies(t *testing.T) {
	t.Parallel()
	for strategy, want := range map[Strategy]string{
		ByTopic:          "e.invoices-value e.payouts-value e.refunds-value",
		ByRecord:         "billing.PayoutSent invoices.InvoiceIssued refunds.RefundMade",
		ByTopicAndRecord: "e.invoices-invoices.InvoiceIssued e.payouts-billing.PayoutSent e.refunds-refunds.RefundMade",
	} {
		f := newFakeRegistry(t)
		publishAll(t, f.client(Config{AutoRegister: true, Subjects: strategy, TopicPrefix: "e."}))
		subjects := strings.Fields(want + " amount.proto e.invoices-key e.payouts-key e.refunds-key")
		if slices.Sort(subjects); !slices.Equal(f.subjects(), subjects) {
			t.Errorf("%s gave %q", strategy, f.subjects())
		}
	}
}

func TestTheOutboxsTopicPrefixReachesTheSubject(t *testing.T) {
	t.Parallel()
	f, db := newFakeRegistry(t), testenv.DB(t)
	box, err := outbox.New(outbox.Config{Schema: db.Schema, TopicPrefix: "staging."})
	testenv.Must(t, err)
	p := billing.NewPublisher(box).WithCodec(f.client(Config{AutoRegister: true}))
	db.InTx(func(tx *sqlx.Tx) error { return p.InvoiceIssued(t.Context(), tx, someInvoice) })
	if got := f.subjects(); !slices.Equal(got, []string{"staging.invoices-key", "staging.invoices-value"}) {
		t.Errorf("got %q", got)
	}
}

func TestNothingIsRegisteredOrWrittenAsPlainJSONUnasked(t *testing.T) {
	t.Parallel()
	f, p := newFakeRegistry(t), billing.NewPublisher(nil)
	_, err := p.WithCodec(f.client(Config{})).PayoutSentMessage(t.Context(), somePayout)
	wantError(t, err, nil, `does not have the schema under subject "payouts-key"`)
	if got := f.subjects(); len(got) > 0 {
		t.Errorf("it registered %q", got)
	}
	_, err = p.RefundMadeMessage(t.Context(), someRefund)
	wantError(t, err, nil, "needs a codec")
	_, err = p.WithCodec(outbox.JSON{}).RefundMadeMessage(t.Context(), someRefund)
	wantError(t, err, nil, "does not write such keys")
	_, err = outbox.JSON{}.Encode(t.Context(), avroEnvelope(`"int"`), 1)
	wantError(t, err, nil, "declares a schema")

	m, err := p.WithCodec(f.client(Config{})).ReminderSentMessage(t.Context(), billing.ReminderSent{InvoiceID: "a"})
	if err != nil || string(m.Key) != "a" || string(m.Payload) != `{"invoice_id":"a"}` {
		t.Errorf("an event without a schema is %+v, %v", m, err)
	}
	p, r := billing.NewRecordingPublisher()
	testenv.Must(t, p.RefundMade(t.Context(), nil, someRefund))
	if got := r.RefundMade()[0]; *got != someRefund || string(r.Messages()[0].Key) != "a&b:7" {
		t.Errorf("without a codec the recorder has %+v", r.Messages())
	}
}

func TestKeyOrder_AKeyKeepsItsSchemasID(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	// Other teams' clients registered them in their own words, and have since registered later versions.
	text := f.add("invoices-key", sr.TypeAvro, `{"type":"string","avro.java.string":"String"}`)
	f.add("invoices-key", sr.TypeAvro, `"string"`)
	message := f.add("payouts-key", sr.TypeProtobuf, `syntax = "proto3"; package billing; message Other {} message PayoutKey { string payout_id = 1; }`)
	f.add("payouts-key", sr.TypeProtobuf, `syntax = "proto3"; package billing; message PayoutKey { string payout_id = 1; }`)
	c := f.client(Config{AutoRegister: true})
	msgs := publishAll(t, c)
	if string(msgs[0].Key) != string(framed(text, "\x0aINV-1")) || string(msgs[2].Key) != string(framed(message, "\x02\x02\x0a\x05PAY-1")) {
		t.Errorf("the keys are %q and %q", msgs[0].Key, msgs[2].Key)
	}

	changed := outbox.Schema{Format: outbox.Avro, Key: `["null","string"]`}
	_, err := c.EncodeKey(t.Context(), outbox.Envelope{Topic: "invoices", Schema: changed}, []outbox.KeyPart{{Text: "a"}})
	wantError(t, err, nil, "move keys to other partitions")
	for _, judge := range []func(context.Context, Declaration) (Verdict, error){c.Check, c.Register} {
		if v, err := judge(t.Context(), Declaration{Topic: "invoices", IsKey: true, Schema: changed}); err != nil || v.ID != 0 || len(v.Reasons) != 1 {
			t.Errorf("got %+v, %v", v, err)
		}
	}
	if _, ok := f.GetSchema("invoices-key", 3); ok {
		t.Error("the key's subject has gained a version")
	}
}

func TestCheckChangesNothingAndRegisterIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	c, payout := f.client(Config{}), Declaration{Topic: "payouts", Message: somePayout.ProtoReflect().Descriptor()}
	judged := func(v Verdict, err error) string {
		testenv.Must(t, err)
		return fmt.Sprint(v.Subject, " ", v.ID != 0, " ", v.Reasons)
	}
	if got := judged(c.Check(t.Context(), payout)); got != "payouts-value false []" || len(f.subjects()) > 0 {
		t.Errorf("got %s, and the subjects %q", got, f.subjects())
	}
	f.add("payouts-value", sr.TypeProtobuf, `syntax = "proto3"; package billing; message PayoutSent { int64 payout_id = 1; }`)
	if got := judged(c.Check(t.Context(), payout)); !strings.Contains(got, "field 1 was written as int64") {
		t.Errorf("with an import that is not registered: %s", got)
	}
	for _, judge := range []func(context.Context, Declaration) (Verdict, error){c.Register, c.Register, c.Check} {
		if got := judged(judge(t.Context(), payout)); got != "payouts-value true []" {
			t.Error(got)
		}
	}
	if v, _ := f.GetSchema("payouts-value", 2); len(v.References) != 1 || v.References[0].Subject != "amount.proto" {
		t.Errorf("its references are %+v", v.References)
	}

	f.do(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			return false
		}
		if strings.HasPrefix(r.URL.Path, "/compatibility") {
			_, _ = w.Write([]byte(`{"is_compatible":false,"messages":["TYPE_MISMATCH"]}`))
		} else if strings.HasSuffix(r.URL.Path, "/versions") {
			http.Error(w, `{"message":"TYPE_MISMATCH"}`, http.StatusConflict)
		}
		return strings.HasSuffix(r.URL.Path, "/versions")
	})
	for _, judge := range []func(context.Context, Declaration) (Verdict, error){c.Check, c.Register} {
		if got := judged(judge(t.Context(), Declaration{Topic: "t", Schema: avroEnvelope(`"int"`).Schema})); !strings.HasPrefix(got, "t-value false [TYPE_MISMATCH") {
			t.Error(got)
		}
	}
}

func TestReferencesAreFollowed(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	ref := func(name, subject string) sr.SchemaReference {
		return sr.SchemaReference{Name: name, Subject: subject, Version: 1}
	}
	const money = `{"type":"record","name":"m.Money","fields":[{"name":"cents","type":"long"}]}`
	f.add("money", sr.TypeAvro, money)
	f.add("tax", sr.TypeAvro, `{"type":"record","name":"m.Tax","fields":[{"name":"due","type":"Money"}]}`, ref("m.Money", "money"))
	avro := f.add("t-value", sr.TypeAvro, `{"type":"record","name":"Bill","fields":[{"name":"net","type":"m.Money"},{"name":"tax","type":"m.Tax"}]}`,
		ref("m.Money", "money"), ref("m.Tax", "tax"))
	c := f.client(Config{})
	var bill any
	testenv.Must(t, c.Decode(t.Context(), outbox.Envelope{}, framed(avro, "\x02\x04"), &bill))
	// The program's own copy has it all in one text.
	own := avroEnvelope(`{"type":"record","name":"Bill","fields":[{"name":"net","type":` + money + `},
		{"name":"tax","type":{"type":"record","name":"m.Tax","fields":[{"name":"due","type":"Money"}]}}]}`)
	if got, err := c.Encode(t.Context(), own, bill); err != nil || string(got) != string(framed(avro, "\x02\x04")) {
		t.Errorf("%v is %q, %v", bill, got, err)
	}

	f.add("cents", sr.TypeJSON, `{"type":"integer"}`)
	json := f.add("j", sr.TypeJSON, `{"$id":"https://shop.example/a/bill.json","properties":{"net":{"$ref":"../cents.json"}}}`, ref("../cents.json", "cents"))
	testenv.Must(t, c.Decode(t.Context(), outbox.Envelope{}, framed(json, `{"net":1}`), &bill))
	wantError(t, c.Decode(t.Context(), outbox.Envelope{}, framed(json, `{"net":"SECRET"}`), &bill), outbox.ErrUndecodable, "breaks its schema at #/type")

	f.do(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasPrefix(r.URL.Path, "/subjects/tax") {
			http.Error(w, `{"error_code":40402}`, http.StatusNotFound)
		}
		return strings.HasPrefix(r.URL.Path, "/subjects/tax")
	})
	wantError(t, readNumber(t.Context(), f.client(Config{}), avro), outbox.ErrUndecodable, `version 1 of subject "tax"`)
}

func TestAPayloadOfAnotherKindIsNeverMisread(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	c := f.client(Config{AutoRegister: true})
	msgs := publishAll(t, c)
	invoice, refund, payout := msgs[0].Payload, msgs[1].Payload, msgs[2].Payload
	asProto := outbox.Envelope{ContentType: "application/protobuf"}
	f.SeedSchema("encrypted", 1, 900, sr.Schema{Schema: `"string"`, SchemaRuleSet: &sr.SchemaRuleSet{
		DomainRules: []sr.SchemaRule{{Name: "pii", Type: "ENCRYPT", Kind: sr.SchemaRuleKindTransform, Mode: sr.SchemaRuleModeWriteRead}},
	}})
	for words, tc := range map[string]struct {
		env     outbox.Envelope
		payload []byte
		into    any
	}{
		"its format is avro":         {asProto, invoice, new(billing.PayoutSent)},
		"its format is protobuf":     {outbox.Envelope{}, payout, new(billing.RefundMade)},
		"its format is json":         {avroEnvelope(`"int"`), refund, new(int)},
		"it is a billing.PayoutSent": {asProto, payout, new(billing.Bank)},
		"names no message":           {asProto, slices.Concat(payout[:5], []byte("\x02\x7e")), new(billing.PayoutSent)},
		"index is damaged":           {asProto, slices.Concat(payout[:5], []byte("\xfe\xff\xff\xff\x0f")), new(billing.PayoutSent)},
		"wire-format":                {asProto, payout[:len(payout)-1], new(billing.PayoutSent)},
		"not in the schema registry": {avroEnvelope(`"int"`), []byte(`{"SECRET":1}`), new(int)},
		"holds no schema id":         {outbox.Envelope{Headers: map[string]string{"__value_schema_id": "SECRET"}}, invoice, new(int)},
		"runs no rules":              {outbox.Envelope{}, framed(900, "\x0cSECRET"), new(string)},
		"cut short":                  {outbox.Envelope{}, invoice[:8], new(billing.InvoiceIssued)},
	} {
		wantError(t, c.Decode(t.Context(), tc.env, tc.payload, tc.into), outbox.ErrUndecodable, words)
	}
	_, err := c.Encode(t.Context(), outbox.Envelope{Headers: map[string]string{"__value_schema_id": "x"}}, somePayout)
	wantError(t, err, nil, "remove that")

	lax, invalid := f.client(Config{AcceptInvalidJSON: true}), slices.Concat(refund[:5], []byte(`{"cents":1,"x":2}`))
	wantError(t, c.Decode(t.Context(), outbox.Envelope{}, invalid, new(billing.RefundMade)), outbox.ErrUndecodable, "its schema")
	testenv.Must(t, lax.Decode(t.Context(), outbox.Envelope{}, invalid, new(billing.RefundMade)))
}

func TestEffectOnce_TheSameEventUnderANewSchemaIDIsADuplicate(t *testing.T) {
	t.Parallel()
	f, db := newFakeRegistry(t), testenv.DB(t)
	msgs := publishAll(t, f.client(Config{AutoRegister: true}))
	in, err := inbox.New(db.DB, "ledger", inbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	effects, cfg := 0, inbox.EventConfig{Codec: f.client(Config{})}
	billing.HandleInvoiceIssued(in, count[billing.InvoiceIssued](&effects), cfg)
	billing.HandleRefundMade(in, count[billing.RefundMade](&effects), cfg)
	billing.HandlePayoutSent(in, count[billing.PayoutSent](&effects), cfg)
	ledger := inboxtest.New(t, in)
	deliver := func(m outbox.Message, payload string, want inbox.Result, reason inbox.Reason) {
		t.Helper()
		m.Payload = []byte(payload)
		if got := ledger.Deliver(m); got.Result != want || got.Reason != reason {
			t.Errorf("%s: got %s %s, want %s %s; parked: %+v", m.Type, got.Result, got.Reason, want, reason, ledger.Parked())
		}
	}

	// Each schema gains a field, which the repeat fills.
	for i, change := range []struct{ old, new, tail, newTail, same, other string }{
		{`"fields":[`, `"fields":[{"name":"added","type":"null"},`, "", "", "<ü>", "<ö>"},
		{`"properties":{`, `"properties":{"added":{},`, "}", `,"added":1}`, "993", "994"},
		{`string note = 6;`, `string note = 6; int32 added = 7;`, "", "\x38\x01", "EUR", "USD"},
	} {
		m := msgs[i]
		first, _ := f.GetSchema(m.Topic+"-value", 1)
		text := strings.Join(strings.Fields(first.Schema.Schema), " ")
		text = strings.Replace(strings.NewReplacer(`": `, `":`).Replace(text), change.old, change.new, 1)
		id := f.add(m.Topic+"-value", first.Type, text, first.References...)
		if !strings.Contains(text, "added") || id == first.ID {
			t.Fatalf("the schema has not changed: %s", text)
		}
		repeat := string(framed(id, strings.TrimSuffix(string(m.Payload[5:]), change.tail)+change.newTail))
		deliver(m, string(m.Payload), inbox.Applied, "")
		deliver(m, repeat, inbox.Duplicate, "")
		deliver(m, strings.Replace(repeat, change.same, change.other, 1), inbox.Dead, inbox.ReasonConflict)
	}
	if effects != 3 {
		t.Errorf("%d effects", effects)
	}

	// A message from before the event had a schema, and one whose schema is unknown.
	old := outbox.Message{Topic: billing.TopicInvoices, Type: billing.EventInvoiceIssued, ContentType: "application/json"}
	deliver(old, `{"invoice_id":"INV-0"}`, inbox.Applied, "")
	deliver(old, string(framed(999, "SECRET")), inbox.Dead, inbox.ReasonUndecodable)
}

func count[T any](n *int) func(context.Context, *sqlx.Tx, inbox.Event[T]) error {
	return func(context.Context, *sqlx.Tx, inbox.Event[T]) error {
		*n++
		return nil
	}
}
