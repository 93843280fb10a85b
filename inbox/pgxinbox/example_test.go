package pgxinbox_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	events "github.com/postroom/postroom/internal/gen/golden/shop"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgxio"
)

func start(ctx context.Context) (*pgxpool.Pool, *pgxinbox.Inbox, error) {
	// snippet: start
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return nil, nil, err
	}
	if err := pgxio.Migrate(ctx, pool, migrations.Config{}); err != nil {
		return nil, nil, err
	}
	in, err := pgxinbox.New(pool, "billing", inbox.Config{})
	if err != nil {
		return nil, nil, err
	}
	events.OnOrderPlaced(in, func(ctx context.Context, tx pgx.Tx, e *events.OrderPlaced) error {
		_, err := tx.Exec(ctx, `INSERT INTO invoice VALUES ($1, $2)`, e.OrderID, e.TotalCents) // or queries.WithTx(tx)
		return err
	})
	// snippet: end
	return pool, in, nil
}

func Example() {
	env := testenv.EmptyExample()
	defer env.Close()
	env.DB().Do(`CREATE TABLE invoice (order_id text, cents bigint, tenant text DEFAULT current_setting('app.tenant'))`)
	ctx := context.Background()
	pool, in, err := start(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	in.Use(pgxinbox.Logging(slog.Default()), pgxinbox.Tenant(inbox.TenantConfig{}))

	m, err := events.NewPublisher(nil).OrderPlacedMessage(ctx, events.OrderPlaced{OrderID: "ORD-1042", TotalCents: 4200},
		outbox.Options{Headers: map[string]string{"tenant": "north"}})
	if err != nil {
		log.Fatal(err)
	}
	it := inboxtest.New(env, in)
	fmt.Println(it.Deliver(m).Result, it.Deliver(m).Result, testenv.All[string](env.DB(), `SELECT invoice::text FROM invoice`))

	// Output: applied duplicate [(ORD-1042,4200,north)]
}

func Example_once() {
	var (
		pool     *pgxpool.Pool
		in       *pgxinbox.Inbox
		callBank func(context.Context, once.Request[int64]) (once.Result[string], error)
		account  func(*http.Request) string
	)
	// snippet: once
	store, err := pgxonce.New(pool, once.Config{})
	if err != nil {
		log.Fatal(err)
	}
	charge, err := pgxonce.Declare(store, once.Spec[int64, string]{Name: "charge", Call: callBank},
		func(ctx context.Context, tx pgx.Tx, o once.Outcome[int64, string]) error {
			_, err := tx.Exec(ctx, `UPDATE invoice SET paid = $2 WHERE order_id = $1`, o.Key, o.Err == nil)
			return err
		})
	if err != nil {
		log.Fatal(err)
	}
	events.OnOrderPlaced(in, func(ctx context.Context, tx pgx.Tx, e *events.OrderPlaced) error {
		return charge.Submit(ctx, tx, once.NewKey(e.OrderID), e.TotalCents)
	})
	// snippet: end

	place, err := oncehttp.Idempotent(store, oncehttp.ServerConfig{Name: "place", Caller: account},
		func(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
			_, err := tx.Exec(r.Context(), `INSERT INTO orders VALUES ($1)`, r.PathValue("id"))
			return err
		})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("PUT /orders/{id}", place)
}
