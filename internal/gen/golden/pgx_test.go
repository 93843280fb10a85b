package golden

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/pgxoutbox"
)

func TestTombstonesReachOnlyHandlersThatAsk(t *testing.T) {
	t.Parallel()
	var (
		db           = testenv.DB(t)
		pool         = testenv.Pgx(t, db.URL)
		publisher, r = shop.NewRecordingPublisherOf[pgx.Tx]()
		seen         []string
	)
	order := shop.OrderPlaced{OrderID: "1", TotalCents: 5}
	testenv.Must(t, publisher.OrderPlacedBatch(t.Context(), nil, []shop.OrderPlaced{order, order}, outbox.Options{}, outbox.Options{Tombstone: true}))
	see := func(e *shop.OrderPlaced) error {
		seen = append(seen, fmt.Sprint(e))
		return nil
	}
	one := func(_ context.Context, _ pgx.Tx, m inbox.Event[shop.OrderPlaced]) error { return see(m.Data) }
	many := func(_ context.Context, _ pgx.Tx, batch []inbox.Event[shop.OrderPlaced]) error {
		return see(batch[0].Data)
	}
	for i, c := range []struct {
		register func(*pgxinbox.Inbox)
		want     []string
	}{
		{func(in *pgxinbox.Inbox) {
			shop.OnOrderPlaced(in, func(_ context.Context, _ pgx.Tx, e *shop.OrderPlaced) error { return see(e) })
		}, []string{"&{1 5}"}},
		{func(in *pgxinbox.Inbox) { shop.HandleOrderPlaced(in, one) }, []string{"&{1 5}", "<nil>"}},
		{func(in *pgxinbox.Inbox) {
			shop.HandleOrderPlacedBatch(in, many, inbox.EventConfig{SkipTombstones: true})
		}, []string{"&{1 5}"}},
	} {
		in, err := pgxinbox.New(pool, fmt.Sprint("consumer", i), inbox.Config{Schema: db.Schema})
		testenv.Must(t, err)
		c.register(in)
		seen = nil
		for _, m := range r.Messages() {
			equal(t, inboxtest.New(t, in).Deliver(m).Result, inbox.Applied)
		}
		equal(t, seen, c.want)
	}
}

func TestPublisherTakesAPgxTx(t *testing.T) {
	t.Parallel()
	db, ctx := testenv.DB(t), t.Context()
	box, err := pgxoutbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	publisher, pool := shop.NewPublisherOf(box).WithCodec(outbox.JSON{}), testenv.Pgx(t, db.URL)
	for _, end := range []error{errors.New("roll back"), nil} {
		equal(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			later, at := shop.OrderPlaced{OrderID: "later"}, time.Now().Add(time.Hour)
			testenv.Must(t, errors.Join(publisher.OrderPlaced(ctx, tx, shop.OrderPlaced{OrderID: "now"}),
				publisher.OrderPlaced(ctx, tx, later, outbox.Options{DeliverAt: at}),
				box.Enqueue(ctx, tx, outbox.Message{Topic: "orders", ID: "plain", DeliverAt: at})))
			typed, typedErr := publisher.CancelOrderPlaced(ctx, tx, later)
			plain, plainErr := box.Cancel(ctx, tx, "plain")
			equal(t, []any{typed, typedErr, plain, plainErr}, []any{true, nil, true, nil})
			return end
		}), end)
	}
	equal(t, db.Int(`SELECT count(*) FROM postroom.outbox`), 1)
	if _, err := box.Cancel(ctx, nil, "plain"); err == nil || publisher.OrderPlaced(ctx, nil, shop.OrderPlaced{OrderID: "1"}) == nil {
		t.Error("a nil transaction was accepted")
	}
}

func TestCancelScheduledEvent(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	recording, recorder := shop.NewRecordingPublisher()
	for _, publisher := range []*shop.Publisher{shop.NewPublisher(box), recording} {
		db.InTx(func(tx *sqlx.Tx) error {
			ctx, later := t.Context(), outbox.Options{DeliverAt: time.Now().Add(time.Hour)}
			err := errors.Join(publisher.OrderPlaced(ctx, tx, shop.OrderPlaced{OrderID: "later", TotalCents: 5}, later),
				publisher.OrderPlaced(ctx, tx, shop.OrderPlaced{OrderID: "now"}))
			for i, id := range []string{"later", "later", "now", ""} {
				cancelled, err := publisher.CancelOrderPlaced(ctx, tx, shop.OrderPlaced{OrderID: id, TotalCents: -1})
				if cancelled != (i == 0) || (err != nil) != (id == "") {
					t.Errorf("cancel %d gave %v, %v", i, cancelled, err)
				}
			}
			return err
		})
	}
	equal(t, db.Int(`SELECT count(*) FROM postroom.scheduled`), 0)
	equal(t, recorder.OrderPlaced(), []*shop.OrderPlaced{{OrderID: "now"}})
}
