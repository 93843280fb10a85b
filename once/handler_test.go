package once_test

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

// Waiting would roll back the very write that is waited for.
func TestNoSilence_HandlerWaitsForItsOwnWrite(t *testing.T) {
	for _, write := range []string{"Submit", "Confirm"} {
		t.Run(write, func(t *testing.T) {
			w := newWorld(t, faults(provider.DropAfter))
			reserved := w.db.Connector.Open()
			t.Cleanup(func() { _ = reserved.Close() })
			p := w.processOn(w.db, once.Config{Reserved: reserved}, spec{})
			if write == "Confirm" {
				p.unresolved(once.Unknown)
			}
			in := w.consumer("orders", func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) (err error) {
				if write == "Confirm" {
					err = p.Confirm(ctx, tx, key, result{})
				} else {
					err = p.Submit(ctx, tx, key, pay)
				}
				if err == nil {
					_, err = p.Do(ctx, key, pay)
				}
				return err
			})
			testenv.Must(t, in.Deliver(t.Context(), outbox.Message{Topic: "orders", ID: "a", Payload: []byte("{}")}))
			if w.db.Int(`SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND last_error LIKE '%use OnResult%'`) != 1 {
				t.Fatalf("the message is %s", testenv.One[string](w.db, `SELECT state || ': ' || last_error FROM postroom.parked`))
			}
		})
	}
}
