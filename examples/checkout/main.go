// Checkout runs three services on pgx and sqlc, and places some orders. docs/sagas.md explains it.
//
//	postroom dev --service orders --service stock --service payments
//	source .postroom/env && go run ./examples/checkout
//
// After a plain `postroom dev`, the services share its one database.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/examples/checkout/bank"
	"github.com/postroom/postroom/examples/checkout/orders"
	"github.com/postroom/postroom/examples/checkout/payments"
	"github.com/postroom/postroom/examples/checkout/stock"
	"github.com/postroom/postroom/kafkaio"
)

// A checkout has the three services, which in production would be three programs.
type checkout struct {
	orders   *orders.Service
	stock    *stock.Service
	payments *payments.Service
	bank     bank.Bank
}

func newCheckout(ctx context.Context, ordersDB, stockDB, paymentsDB *pgxpool.Pool) (c *checkout, err error) {
	c = new(checkout)
	if c.orders, err = orders.New(ctx, ordersDB); err != nil {
		return nil, err
	}
	if c.stock, err = stock.New(ctx, stockDB); err != nil {
		return nil, err
	}
	c.payments, err = payments.New(ctx, paymentsDB, &c.bank)
	return c, err
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var pools []*pgxpool.Pool
	for _, variable := range []string{"ORDERS_URL", "STOCK_URL", "PAYMENTS_URL"} {
		url := cmp.Or(os.Getenv(variable), os.Getenv("POSTROOM_DATABASE_URL"))
		if url == "" {
			return errors.New("start `postroom dev`, and export the variables that it prints")
		}
		pool, err := pgxpool.New(ctx, url)
		if err != nil {
			return err
		}
		defer pool.Close()
		pools = append(pools, pool)
	}
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{os.Getenv("POSTROOM_BROKERS")}})
	if err != nil {
		return err
	}
	c, err := newCheckout(ctx, pools[0], pools[1], pools[2])
	if err != nil {
		return err
	}

	ctx, stop := context.WithTimeoutCause(ctx, 2*time.Minute, errors.New("an order is still pending; is `postroom dev` running?"))
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.orders.Inbox.Run(ctx, kafka.Source(kafkaio.SourceConfig{})) })
	group.Go(func() error { return c.stock.Inbox.Run(ctx, kafka.Source(kafkaio.SourceConfig{})) })
	group.Go(func() error { return c.payments.Inbox.Run(ctx, kafka.Source(kafkaio.SourceConfig{})) })
	group.Go(func() error { return c.payments.Store.Run(ctx) })
	group.Go(func() error { defer stop(); return c.demo(ctx) })
	return group.Wait()
}

// demo has one lamp, which comes back after a declined card, and which the other tenant cannot buy.
func (c *checkout) demo(ctx context.Context) error {
	if err := c.stock.Add(ctx, "acme", "lamp", 1); err != nil {
		return err
	}
	for _, order := range []struct {
		tenant string
		cents  int64
	}{{"acme", bank.Limit + 1}, {"globex", 4200}, {"acme", 4200}} {
		id, err := c.orders.Place(ctx, order.tenant, "lamp", order.cents)
		state := orders.Pending
		for err == nil && state == orders.Pending {
			time.Sleep(50 * time.Millisecond) // as a customer's page would poll
			state, err = c.orders.State(ctx, order.tenant, id)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		fmt.Printf("%s orders a lamp for %d cents: %s\n", order.tenant, order.cents, state)
	}
	return nil
}
