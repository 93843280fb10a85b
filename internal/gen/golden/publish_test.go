package golden

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/gen/golden/money"
	"github.com/postroom/postroom/internal/gen/golden/names"
	"github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

const someUUID = "0190f0aa-0000-7000-8000-00000000002a"

func shipped() shop.OrderShipped {
	id := uuid.MustParse(someUUID)
	return shop.OrderShipped{
		Tenant: &shop.Tenant{TenantID: new(int32(-7))}, Customer: &shop.Customer{ID: id},
		Parcel: shop.ParcelID(id), Warehouse: 3, Scanner: netip.IPv6Loopback(),
	}
}

func TestPublisher_MakesKeysAndIDsFromFields(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p, recorder := shop.NewRecordingPublisher()
	testenv.Must(t, errors.Join(
		p.OrderPlaced(ctx, nil, shop.OrderPlaced{OrderID: "EU:1", TotalCents: 5}),
		p.PaymentRequested(ctx, nil, shop.PaymentRequested{OrderID: "ORD-1042", Attempt: 2}),
		p.RefundSent(ctx, nil, shop.RefundSent{To: money.NewAccount("DE02")}),
		p.OrderShipped(ctx, nil, shipped()),
		p.PageViewed(ctx, nil, shop.PageViewed{}),
	))
	var got []string
	for _, m := range recorder.Messages() {
		got = append(got, fmt.Sprintf("%s key=%s id=%s", m.Topic, m.Key, m.ID))
	}
	equal(t, got, []string{
		"orders key=EU:1 id=order.placed:EU%3A1",
		"payments key=ORD-1042 id=payment.requested:ORD-1042:2",
		"payments key=DE02 id=",
		"orders key=-7:" + someUUID + " id=order.shipped:" + someUUID + ":3:%3A%3A1",
		"clicks key= id=",
	})
	equal(t, recorder.Messages()[0], outbox.Message{
		Topic: shop.TopicOrders, Type: shop.EventOrderPlaced, Version: 1, ContentType: "application/json",
		Key: []byte("EU:1"), ID: "order.placed:EU%3A1", Payload: []byte(`{"order_id":"EU:1","total_cents":5}`),
	})
	equal(t, recorder.Messages()[4].Key, nil)
}

func TestPublisher_RefusesAnEmptyKeyOrIDField(t *testing.T) {
	t.Parallel()
	p, recorder := shop.NewRecordingPublisher()
	for field, empty := range map[string]func(*shop.OrderShipped){
		"Tenant":          func(e *shop.OrderShipped) { e.Tenant = nil },
		"Tenant.TenantID": func(e *shop.OrderShipped) { e.TenantID = nil },
		"Customer":        func(e *shop.OrderShipped) { e.Customer = nil },
		"Customer.ID":     func(e *shop.OrderShipped) { e.Customer.ID = uuid.Nil },
		"Parcel":          func(e *shop.OrderShipped) { e.Parcel = shop.ParcelID{} },
		"Scanner":         func(e *shop.OrderShipped) { e.Scanner = netip.Addr{} },
	} {
		events := []shop.OrderShipped{shipped(), shipped()}
		empty(&events[1])
		err := p.OrderShippedBatch(t.Context(), nil, events)
		fails(t, err, "field "+field+" is empty")
		if invalid, ok := errors.AsType[*outbox.InvalidError](err); !ok || invalid.Index != 1 {
			t.Errorf("%s: %v is not an InvalidError for the second event", field, err)
		}
	}
	equal(t, recorder.Messages(), nil)
}

func TestPublisher_ValidatesAllBeforeItEnqueuesAny(t *testing.T) {
	t.Parallel()
	p, recorder := shop.NewRecordingPublisher()
	err := p.OrderPlacedBatch(t.Context(), nil, []shop.OrderPlaced{{OrderID: "A"}, {OrderID: "B", TotalCents: -1}})
	if !errors.Is(err, shop.ErrNegativeTotal) {
		t.Errorf("got %v", err)
	}
	equal(t, recorder.Messages(), nil)
}

func TestPublisher_TakesOptionsForAllOrForEach(t *testing.T) {
	t.Parallel()
	ctx, due := t.Context(), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	p, recorder := shop.NewRecordingPublisher()
	events := []shop.OrderPlaced{{OrderID: "A"}, {OrderID: "B"}, {OrderID: "C"}}

	fails(t, p.OrderPlacedBatch(ctx, nil, events, outbox.Options{}, outbox.Options{}), "2 Options for 3 events")
	fails(t, p.OrderPlacedBatch(ctx, nil, events, outbox.Options{ID: "one"}), "would share one ID")
	fails(t, p.OrderPlaced(ctx, nil, events[0], outbox.Options{Headers: map[string]string{"ce_id": "x"}}), "which the relay writes")
	fails(t, p.PageViewed(ctx, nil, shop.PageViewed{}, outbox.Options{Tombstone: true}), "a tombstone needs a key")
	fails(t, new(shop.Publisher).OrderPlaced(ctx, nil, events[0]), "NewPublisher")

	testenv.Must(t, errors.Join(
		p.OrderPlacedBatch(ctx, nil, nil),
		p.OrderPlacedBatch(ctx, nil, events[:2], outbox.Options{Headers: map[string]string{"tenant": "7"}}),
		p.OrderPlacedBatch(ctx, nil, events, outbox.Options{ID: "mine"}, outbox.Options{DeliverAt: due, Deadline: due}, outbox.Options{Tombstone: true}),
	))
	var got []string
	for _, m := range recorder.Messages() {
		got = append(got, fmt.Sprintln(m.ID, m.Headers, m.DeliverAt.Year(), m.Deadline.Year(), m.Payload == nil))
	}
	equal(t, strings.Join(got, ""), `order.placed:A map[tenant:7] 1 1 false
order.placed:B map[tenant:7] 1 1 false
mine map[] 1 1 false
order.placed:B map[] 2030 2030 false
order.placed:C:%tombstone map[] 1 1 true
`)
	equal(t, recorder.OrderPlaced(), []*shop.OrderPlaced{&events[0], &events[1], &events[0], &events[1], nil})
}

func TestRecorder_KeepsWhatAConsumerWouldSee(t *testing.T) {
	t.Parallel()
	p, recorder := shop.NewRecordingPublisher()
	extra := []any{"before"}
	testenv.Must(t, p.PageViewed(t.Context(), nil, shop.PageViewed{Extra: extra}))
	extra[0] = "after"
	equal(t, recorder.PageViewed(), []*shop.PageViewed{{Extra: []any{"before"}}})
	equal(t, recorder.OrderPlaced(), nil)
}

func TestNames_YieldToTheUsers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p, recorder := names.NewRecordingPublisher()
	testenv.Must(t, errors.Join(
		p.OrderBatch(ctx, nil, names.OrderBatch{}),
		p.OrderBatchGen(ctx, nil, []names.Order{{}}),
		p.WithCodecGen(ctx, nil, names.WithCodec{}),
		p.X注文(ctx, nil, names.SomeOrder),
	))
	var got []string
	for _, m := range recorder.Messages() {
		got = append(got, m.Topic+" "+m.Type)
	}
	equal(t, got, []string{"things " + names.EventOrderDashBatch, "things " + p.OrderMessage(), names.Topic2fa + " order.batch", "things cjk"})
	equal(t, names.EventOrderDotBatch, "order.batch")
}
