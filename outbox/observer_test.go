package outbox_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

type brokenObserver struct{}

func (brokenObserver) Enqueue(_ context.Context, msgs []outbox.Message) (map[string]string, func(error)) {
	if msgs[0].Topic == "early" {
		panic("broken")
	}
	return nil, func(error) { runtime.Goexit() }
}

func TestBoundary_Observer(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	box, err := outbox.New(outbox.Config{Schema: db.Schema, Observer: brokenObserver{}})
	testenv.Must(t, err)
	for _, topic := range []string{"early", "late"} {
		db.InTx(func(tx *sqlx.Tx) error {
			return box.Enqueue(t.Context(), tx, outbox.Message{Topic: topic, Payload: []byte("{}")})
		})
	}
	if n := db.Int(`SELECT count(*) FROM postroom.outbox`); n != 2 {
		t.Errorf("%d messages were enqueued, want 2", n)
	}
}
