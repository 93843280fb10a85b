package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

type tenantKey struct{}

func addTenant(box *outbox.Outbox) {
	// snippet: use
	box.Use(func(next outbox.EnqueueFunc) outbox.EnqueueFunc {
		return func(ctx context.Context, tx outbox.Tx, msgs ...outbox.Message) error {
			tenant, ok := ctx.Value(tenantKey{}).(string)
			if !ok {
				return errors.New("the request has no tenant")
			}
			for _, m := range msgs {
				m.Headers["tenant"] = tenant
			}
			return next(ctx, tx, msgs...)
		}
	})
	// snippet: end
}

type headerObserver map[string]string

func (o headerObserver) Enqueue(context.Context, []outbox.Message) (map[string]string, func(error)) {
	if o == nil {
		panic("broken")
	}
	return o, nil
}

func TestMiddlewareAndObserversSeeEveryWayOfEnqueuing(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	box, err := outbox.New(outbox.Config{Schema: db.Schema,
		Observer: outbox.Observers(headerObserver{"a": "1"}, nil, headerObserver(nil), headerObserver{"a": "2", "b": "2"})})
	testenv.Must(t, err)
	addTenant(box)
	var (
		ctx   = context.WithValue(t.Context(), tenantKey{}, "north")
		own   = outbox.Message{Topic: "orders", Headers: map[string]string{}}
		typed = outbox.EventType[int]{Name: "counted", Topic: "orders", Version: 1}
	)
	db.InTx(func(tx *sqlx.Tx) error {
		if box.Enqueue(t.Context(), tx, own) == nil {
			t.Error("the middleware's error was lost")
		}
		return errors.Join(box.Enqueue(ctx, tx, own, outbox.Message{Topic: "orders"}), typed.EnqueueValues(ctx, box, nil, tx, nil, []int{1, 2}))
	})
	got := testenv.All[string](db, `SELECT concat(headers->>'tenant', headers->>'a', headers->>'b') FROM postroom.outbox`)
	if fmt.Sprint(got) != "[north12 north12 north12 north12]" || len(own.Headers) > 0 {
		t.Errorf("the headers are %q, and the caller's %q", got, own.Headers)
	}

	box.Use(func(outbox.EnqueueFunc) outbox.EnqueueFunc { return nil })
	db.InTx(func(tx *sqlx.Tx) error {
		if box.Enqueue(ctx, tx, own) == nil {
			t.Error("middleware that returned nil was passed over")
		}
		return nil
	})
}
