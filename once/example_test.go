package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/pgio"
)

func ExampleNewKey() {
	// snippet: keys
	order := once.NewKey("order", "ORD-1042")
	reserve := order.Step("reserve")                             // order:ORD-1042:reserve
	charge := order.Step("charge", "1")                          // order:ORD-1042:charge:1
	send := once.NewKey("invoice", "2026:17").Step("send", "v2") // invoice:2026%3A17:send:v2
	// snippet: end

	fmt.Println(reserve)
	fmt.Println(charge)
	fmt.Println(send)
	// Output:
	// order:ORD-1042:reserve
	// order:ORD-1042:charge:1
	// invoice:2026%3A17:send:v2
}

func openStore() *once.Store {
	// snippet: store
	connector, err := pgio.NewConnector(os.Getenv("DATABASE_URL"), pgio.Config{})
	if err != nil {
		log.Fatal(err)
	}
	db, reserved := connector.Open(), connector.Open()
	reserved.SetMaxOpenConns(4)
	store, err := once.New(db, once.Config{Reserved: reserved})
	// snippet: end
	if err != nil {
		log.Fatal(err)
	}
	return store
}

type Mail struct{ To, Subject string }

func sendMail(context.Context, once.Key, Mail) (id string, err error) { return "msg_1", nil }

func Example() {
	env := testenv.NewExample() // a migrated PostgreSQL at DATABASE_URL
	defer env.Close()

	ctx, store := context.Background(), openStore()
	send, err := once.Declare(store, once.Spec[Mail, struct{}]{
		Name:         "send-invoice",
		Owner:        "billing",
		Timeout:      10 * time.Second,
		ManualResend: true,
		Call: func(ctx context.Context, req once.Request[Mail]) (once.Result[struct{}], error) {
			id, err := sendMail(ctx, req.Key, req.Input)
			return once.Result[struct{}]{Reference: id}, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer testenv.Go(env, store.Run)() // goes on with whatever Do leaves unresolved

	// snippet: do
	key := once.NewKey("invoice", "INV-7").Step("send", "v1")
	res, err := send.Do(ctx, key, Mail{To: "accounts@example.com", Subject: "Your invoice"})
	var (
		unresolved *once.UnresolvedError
		failed     *once.FailedError
	)
	switch {
	case err == nil:
		fmt.Println("sent as", res.Reference)
	case errors.As(err, &failed):
		fmt.Println("not sent:", failed.Reason)
	case errors.As(err, &unresolved):
		fmt.Println("no result yet; it is", unresolved.State)
	default:
		log.Fatal(err)
	}
	// snippet: end

	// Output: sent as msg_1
}

func ExampleLocal_Do() {
	defer testenv.NewExample(`CREATE TABLE account AS SELECT 'A-1' AS id, 100::bigint AS cents`).Close()

	ctx, store := context.Background(), openStore()
	type Deposit struct {
		Account string
		Cents   int64
	}
	// snippet: local
	deposits, err := once.DeclareLocal[Deposit, int64](store, once.LocalSpec[Deposit]{Name: "deposit"})
	if err != nil {
		log.Fatal(err)
	}
	d := Deposit{Account: "A-1", Cents: 500}
	balance, replayed, err := deposits.Do(ctx, once.NewKey("A-1", "slip", "77"), d,
		func(ctx context.Context, tx *sqlx.Tx) (balance int64, err error) {
			err = tx.GetContext(ctx, &balance,
				`UPDATE account SET cents = cents + $2 WHERE id = $1 RETURNING cents`, d.Account, d.Cents)
			return balance, err
		})
	// snippet: end
	fmt.Println(balance, replayed, err)
	// Output: 600 false <nil>
}
