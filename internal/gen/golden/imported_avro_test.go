package golden

import (
	"context"
	"encoding/binary"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	schemaregistry "github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/gen/golden/imported"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// laterRefund has gained a field and a symbol since refund.avsc was imported, and lacks the fields that have defaults there.
const laterRefund = `{"type": "record", "name": "RefundIssued", "namespace": "com.example.billing", "fields": [
	{"name": "added", "type": "string"},
	{"name": "refund_id", "type": "string"},
	{"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}},
	{"name": "issued_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
	{"name": "value_date", "type": {"type": "int", "logicalType": "date"}},
	{"name": "cause", "type": {"type": "enum", "name": "Cause", "symbols": ["OTHER", "DAMAGED", "LATE"]}},
	{"name": "target", "type": [{"type": "record", "name": "Voucher", "fields": [{"name": "code", "type": "string"}]}, "long"]}]}`

func TestImported_ARedrivenRecordIsComparedOnceItsIDCanBeRead(t *testing.T) {
	t.Parallel()
	theirs := srfake.New()
	t.Cleanup(theirs.Close)
	const seen, unseen = "0198c5a2-7b1e-7000-8000-000000000001", "0198c5a2-7b1e-7000-8000-000000000002"
	refund := func(schema uint32, id string, amount int64) []byte {
		value, err := avro.MustParse(laterRefund).AppendEncode(binary.BigEndian.AppendUint32([]byte{0}, schema), map[string]any{
			"added": "x", "refund_id": id, "amount": big.NewRat(amount, 1), "issued_at": 0, "value_date": 0, "cause": "OTHER", "target": int64(1),
		})
		testenv.Must(t, err)
		return value
	}
	c := newConsumer(t)
	var in *inboxtest.Consumer
	deployKnowing := func(schema int) {
		theirs.SeedSchema("refunds-value", schema, schema, sr.Schema{Schema: laterRefund})
		codec, err := schemaregistry.New(schemaregistry.Config{URL: theirs.URL(), Timeout: time.Minute})
		testenv.Must(t, err)
		c.deploy()
		imported.OnRefundIssued(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.RefundIssued) error {
			return c.note(ctx, tx, "%s", e.Amount)
		}, inbox.EventConfig{Codec: codec})
		in = inboxtest.New(t, c.Inbox)
	}
	send := func(value []byte, want inbox.Result) string {
		t.Helper()
		offset := int64(c.db.Int(`SELECT nextval('postroom.offsets')`))
		o := in.DeliverRecord(inbox.Record{Topic: imported.TopicRefunds, Offset: offset, Payload: value})
		equal(t, o.Result, want)
		return o.MessageID
	}
	redrive := func(id string, want inbox.Result, reason inbox.Reason) {
		t.Helper()
		in.Redrive(id)
		if got := in.Retry(); len(got) != 1 || got[0].Result != want || got[0].Reason != reason {
			t.Fatalf("%s: got %+v, want %s %s", id, got, want, reason)
		}
	}
	c.db.Do(`CREATE SEQUENCE postroom.offsets`)

	deployKnowing(1)
	send(refund(1, seen, 1), inbox.Applied)
	same, other, fresh := send(refund(2, seen, 1), inbox.Dead), send(refund(2, seen, 2), inbox.Dead), send(refund(2, unseen, 3), inbox.Dead)
	deployKnowing(2)
	redrive(same, inbox.Duplicate, "")
	redrive(other, inbox.Dead, inbox.Reason("conflict"))
	if cause := in.Parked()[0].Error; !strings.Contains(cause, seen) {
		t.Errorf("the conflict does not name its id: %s", cause)
	}
	redrive(other, inbox.Applied, "")
	redrive(fresh, inbox.Applied, "")
	send(refund(1, unseen, 3), inbox.Duplicate)
	c.effects("n", "1.00", "2.00", "3.00")
}

func TestImported_AForeignAvroRecordReachesItsHandlerOnce(t *testing.T) {
	t.Parallel()
	theirs := srfake.New()
	t.Cleanup(theirs.Close)
	id, _, err := theirs.RegisterSchema("refunds-value", sr.Schema{Schema: laterRefund})
	testenv.Must(t, err)
	const refundID = "0198c5a2-7b1e-7000-8000-00000000002a"
	at := time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	value, err := avro.MustParse(laterRefund).AppendEncode(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), map[string]any{
		"added": "x", "refund_id": refundID, "amount": big.NewRat(900719925474099310, 100), "issued_at": at, "value_date": at,
		"cause": "LATE", "target": map[string]any{"code": "V1"},
	})
	testenv.Must(t, err)

	codec, err := schemaregistry.New(schemaregistry.Config{URL: theirs.URL(), Timeout: time.Minute})
	testenv.Must(t, err)
	c := newConsumer(t)
	imported.OnRefundIssued(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.RefundIssued) error {
		return c.note(ctx, tx, "%s %s %t %s %s %s %v", e.RefundID, e.Amount, e.IssuedAt.Equal(at), e.ValueDate, e.Cause, e.Target.Voucher.Code, e.Note)
	}, inbox.EventConfig{Codec: codec})
	s := &stranger{consumer: c, inbox: inboxtest.New(t, c.Inbox)}

	s.send(imported.TopicRefunds, value, inbox.Applied)
	s.send(imported.TopicRefunds, value, inbox.Duplicate)
	s.send(imported.TopicRefunds, value[:len(value)-2], inbox.Dead)
	c.effects("n", refundID+" 9007199254740993.10 true 2026-03-01 OTHER V1 <nil>")
}
