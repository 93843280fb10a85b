package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/postroom/postroom/examples/shop/events"
)

func (s *shop) demonstrate(ctx context.Context, orders int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute+time.Duration(orders)*50*time.Millisecond, errors.New("timed out; try --verbose"))
	defer cancel()
	s.say("Placing %d orders. Each checkout is sent twice, and every third event is enqueued twice.", orders)
	repeated := 0
	for n := range orders {
		order, err := s.checkOut(ctx, n)
		if err != nil {
			return err
		}
		if again, err := s.checkOut(ctx, n); err != nil || again != order {
			return errors.Join(err, fmt.Errorf("a repeat of the checkout of %v gave %v", order, again))
		}
		if n%3 == 0 {
			repeated++
			if err := s.repeat(ctx, order); err != nil {
				return err
			}
		}
		if n == orders/2 {
			s.say("Restarting the relay.")
			s.stopRelay()
			if s.stopRelay, err = s.startRelay(ctx, s.ordersSchema); err != nil {
				return err
			}
		}
	}
	s.say("Waiting for billing, whose payment provider drops connections and returns errors.")
	for {
		var settled int
		err := s.db.GetContext(ctx, &settled, `SELECT count(paid) FROM `+s.billingSchema+`.invoices`)
		if err == nil && settled >= orders && s.duplicates.Load() >= int64(repeated) {
			return s.count(ctx, orders)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d of %d orders are settled: %w", settled, orders, errors.Join(context.Cause(ctx), err))
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// checkOut is a customer's request for cart n.
func (s *shop) checkOut(ctx context.Context, n int) (order events.OrderPlaced, err error) {
	body := fmt.Sprintf(`{"total_cents": %d}`, 999+n*250%9000)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/checkout", strings.NewReader(body))
	if err != nil {
		return order, err
	}
	req.Header.Set("Customer", fmt.Sprint("customer-", n%10))
	req.Header.Set("Idempotency-Key", fmt.Sprint("cart-", n))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return order, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return order, fmt.Errorf("checkout answered %s", resp.Status)
	}
	return order, json.NewDecoder(resp.Body).Decode(&order)
}

// repeat enqueues an order's event again. It has the same id, as a relay's repeat after a crash would.
func (s *shop) repeat(ctx context.Context, order events.OrderPlaced) error {
	tx, err := s.db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := events.NewPublisher(s.ordersBox).OrderPlaced(ctx, tx, order); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *shop) count(ctx context.Context, want int) error {
	var rows []struct {
		ID       string `db:"id"`
		Invoices int    `db:"invoices"`
	}
	err := s.db.SelectContext(ctx, &rows, `SELECT o.id, count(i.order_id) AS invoices FROM `+s.ordersSchema+`.orders o
		LEFT JOIN `+s.billingSchema+`.invoices i ON i.order_id = o.id GROUP BY o.id`)
	if err != nil {
		return err
	}
	charged := s.provider.Charged()
	var (
		invoices, charges, requests int
		wrong                       error
	)
	for _, r := range rows {
		invoices, charges = invoices+r.Invoices, charges+charged[r.ID]
		if r.Invoices != 1 || charged[r.ID] != 1 {
			wrong = errors.Join(wrong, fmt.Errorf("%s has %d invoices and %d charges", r.ID, r.Invoices, charged[r.ID]))
		}
	}
	for _, n := range s.provider.Requests() {
		requests += n
	}
	s.say("\n%6d orders\n%6d duplicate messages dropped\n%6d invoices\n%6d requests to the provider\n%6d charges\n",
		len(rows), s.duplicates.Load(), invoices, requests, charges)
	if len(rows) != want {
		wrong = errors.Join(wrong, fmt.Errorf("%d checkouts made %d orders", want, len(rows)))
	}
	if wrong == nil {
		s.say("Each order was billed once and charged once.")
	}
	return wrong
}

func (s *shop) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }
