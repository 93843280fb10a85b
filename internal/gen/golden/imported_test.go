package golden

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/gen/golden/imported"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

// A stranger writes records as another team does: without a Postroom header.
type stranger struct {
	*consumer
	inbox  *inboxtest.Consumer
	offset int64
}

func (s *stranger) send(topic string, value []byte, want inbox.Result, headers ...string) {
	s.t.Helper()
	s.offset++
	r := inbox.Record{Topic: topic, Offset: s.offset, Key: fmt.Append(nil, s.offset), Payload: value}
	if want == inbox.Duplicate {
		r.Key = fmt.Append(nil, s.offset-1)
	}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		r.Headers = append(r.Headers, inbox.Header{Name: name, Value: []byte(value)})
	}
	if got := s.inbox.DeliverRecord(r); got.Result != want {
		s.t.Errorf("%s on %s: %s, want %s; parked are %+v", value, topic, got.Result, want, s.inbox.Parked())
	}
}

func (s *stranger) refused(topic, value, why string, headers ...string) {
	s.t.Helper()
	s.send(topic, []byte(value), inbox.Dead, headers...)
	fails(s.t, fmt.Errorf("%s", testenv.All[string](s.db, `SELECT last_error FROM postroom.parked ORDER BY id DESC LIMIT 1`)), why)
}

const (
	paymentID = `"paymentId":"0198c5a2-7b1e-7000-8000-00000000002a"`
	captured  = `{` + paymentID + `,"type":"captured","amount":{"value":9007199254740993.10,"currency":"EUR"},"method":{"kind":"transfer","last4":"1"},` +
		`"capturedAt":"2026-03-01T10:00:00Z","settlesOn":"2026-03-03","ledgerEntry":9007199254740993,"new":1}`
)

func TestImported_AForeignJSONRecordReachesItsHandlerOnce(t *testing.T) {
	t.Parallel()
	c := newConsumer(t)
	imported.OnPaymentCaptured(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.PaymentCaptured) error {
		return c.note(ctx, tx, "captured %s %d %s card=%t", e.Amount.Value, *e.LedgerEntry, e.SettlesOn, e.Method.Card != nil)
	})
	imported.OnPaymentFailed(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.PaymentFailed) error {
		return c.note(ctx, tx, "failed %s known=%t", e.Reason, e.Reason.Known())
	})
	imported.OnDisputeOpened(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.DisputeOpened) error {
		return c.note(ctx, tx, "dispute %s", e.Evidence)
	})
	imported.OnParcelScanned(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.ParcelScanned) error {
		return c.note(ctx, tx, "parcel %s %v", e.Contents[0].Inside[0].SKU, e.Extra)
	})
	imported.HandleStockCounted(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, m inbox.Event[imported.StockCounted]) error {
		if m.Tombstone {
			return c.note(ctx, tx, "tombstone")
		}
		return c.note(ctx, tx, "%s", m.ID)
	})
	s := &stranger{consumer: c, inbox: inboxtest.New(t, c.Inbox)}
	const payments = imported.TopicPaymentsProd

	s.send(payments, []byte(captured), inbox.Applied)
	s.send(payments, []byte(captured), inbox.Duplicate)
	s.send(payments, []byte(`{`+paymentID+`,"type":"failed","reason":"fraud"}`), inbox.Applied, "ce_type=their.own.name")
	s.send(payments, []byte(`{"type":"added since"}`), inbox.Ignored)
	s.send(payments, nil, inbox.Applied)
	s.refused(payments, `{`+paymentID+`}`, `not a JSON object with the field "type"`)
	s.refused(payments, strings.Replace(captured, `"value"`, `"Value"`, 1), `field "amount.value" is required, and missing`)

	s.send("disputes", []byte(`{`+paymentID+`,"evidence":"aGk="}`), inbox.Applied, "eventType=dispute:opened")
	s.refused("disputes", `{`+paymentID+`}`, `lacks the header "eventType"`)

	const parcel = `{"parcel_id":"P","scan":1,"contents":[{"sku":"a","inside":[{"sku":"b"}]}],"depot":"north"}`
	s.send("parcels", []byte(parcel), inbox.Applied)
	s.refused("parcels", parcel, "parcel.scanned", "ce_type=parcel.scanned", "message_id=1") // the type was a guess, so this is not ignored

	s.send("stock", []byte(`{"countId":"7"}`), inbox.Applied)
	s.send("stock", []byte(`{"countId":"7"}`), inbox.Applied, "message_id=their own")
	s.send("stock", []byte(`{"countId":"8"}`), inbox.Ignored, "ce_type=stock.moved")
	s.send("stock", nil, inbox.Applied)
	s.refused("stock", `{"units":1}`, "CountID")

	c.effects("n", "captured 9007199254740993.10 9007199254740993 2026-03-03 card=false", "failed fraud known=false", "dispute hi",
		"parcel b map[depot:north]", "stock:stock.counted:7", "their own", "tombstone")
}

func TestImported_IsWrittenAsItWasRead(t *testing.T) {
	t.Parallel()
	const text = `{"contents":[],"depot":"north","parcel_id":"P","reference":7,"scan":1}`
	var e imported.ParcelScanned
	testenv.Must(t, json.Unmarshal([]byte(text), &e))
	again, err := json.Marshal(e)
	testenv.Must(t, err)
	equal(t, string(again), text)
}

func TestImported_AReplicaWithoutTheHandlerLeavesTheRecordToOneThatHasIt(t *testing.T) {
	t.Parallel()
	c := newConsumer(t)
	imported.OnStockCounted(c.Inbox, func(ctx context.Context, tx *sqlx.Tx, e *imported.StockCounted) error {
		return c.note(ctx, tx, "counted %s", e.CountID)
	})
	defer c.work()()
	c.deliver(outbox.Message{Topic: imported.TopicStock, Type: imported.EventStockCounted, ID: "1", Payload: []byte(`{"countId":"1"}`)}, nil)

	c.deploy()
	imported.OnDisputeOpened(c.Inbox, func(context.Context, *sqlx.Tx, *imported.DisputeOpened) error { return nil })
	old := &stranger{consumer: c, inbox: inboxtest.New(t, c.Inbox)}
	old.send(imported.TopicStock, []byte(`{"countId":"2"}`), inbox.Queued, "message_id=2")
	c.effects("note", "counted 1", "counted 2")
}
