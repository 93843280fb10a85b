// Package orders is the service that takes orders.
package orders

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/events"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
)

// Tables returns the SQL for the service's own tables.
func Tables(schema string) string {
	return `CREATE TABLE ` + schema + `.orders (id text PRIMARY KEY, total_cents bigint NOT NULL)`
}

// A Service keeps orders in one schema.
type Service struct {
	insertOrder string
	publisher   *events.Publisher
}

// New returns a service that enqueues through box.
func New(schema string, box outbox.Enqueuer) *Service {
	return &Service{`INSERT INTO ` + schema + `.orders VALUES ($1, $2)`, events.NewPublisher(box)}
}

// snippet: place

// Place stores an order and its event. Both exist if tx commits, and neither otherwise.
func (s *Service) Place(ctx context.Context, tx *sqlx.Tx, id string, cents int64) error {
	if _, err := tx.ExecContext(ctx, s.insertOrder, id, cents); err != nil {
		return err
	}
	return s.publisher.OrderPlaced(ctx, tx, events.OrderPlaced{OrderID: id, TotalCents: cents})
}

// snippet: end

// Checkout takes {"total_cents": N} with an Idempotency-Key, and answers with the order.
// A repeat of the request gets the same answer, and places no second order.
func (s *Service) Checkout(store *once.Store) (http.Handler, error) {
	// A real shop would name the customer whom it has authenticated.
	cfg := oncehttp.ServerConfig{Name: "checkout", Owner: "orders", Caller: func(r *http.Request) string { return r.Header.Get("Customer") }}
	return oncehttp.Idempotent(store, cfg, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		var order events.OrderPlaced
		if json.NewDecoder(r.Body).Decode(&order) != nil || order.Validate() != nil {
			http.Error(w, `send {"total_cents": N}, with N above 0`, http.StatusBadRequest)
			return nil //nolint:nilerr // the 400 is the answer, and is stored like any other
		}
		order.OrderID = "ORD-" + rand.Text()[:8]
		if err := s.Place(r.Context(), tx, order.OrderID, order.TotalCents); err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		return json.NewEncoder(w).Encode(order)
	})
}
