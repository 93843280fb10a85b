package inbox_test

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func ExampleTenant_schemas() {
	t := testenv.NewExample(`CREATE SCHEMA tenant_acme CREATE TABLE invoice (id text)`, `CREATE SCHEMA tenant_zeta CREATE TABLE invoice (id text)`)
	defer t.Close()
	db := t.DB()
	in, err := inbox.New(db.DB, "billing", inbox.Config{})
	testenv.Must(t, err)

	// snippet: schemas
	in.Use(inbox.Tenant(inbox.TenantConfig{Schema: "tenant_*"}))
	in.Handle(inbox.Route{Topic: "orders"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO invoice (id) VALUES ($1)`, m.ID) // tenant_acme.invoice, for the tenant acme
		return err
	})
	// snippet: end

	consumer := inboxtest.New(t, in)
	for i, tenant := range []string{"acme", "zeta", "nobody"} {
		fmt.Println(tenant, consumer.Deliver(outbox.Message{Topic: "orders", ID: fmt.Sprint("order-", i), Headers: map[string]string{"tenant": tenant}}).Result)
	}
	fmt.Println(testenv.All[string](db, `TABLE tenant_acme.invoice`), testenv.All[string](db, `TABLE tenant_zeta.invoice`))
	// Output:
	// acme applied
	// zeta applied
	// nobody dead
	// [order-0] [order-1]
}

// snippet: shard

// shardOf is the same in every shard. Yours may hash the key, or read a map that it keeps up to date.
var shardOf = map[string]string{"acme": "eu-1", "zeta": "eu-2"}

func newBilling(db *sqlx.DB, shard string) (*inbox.Inbox, error) {
	return inbox.New(db, "billing", inbox.Config{Shard: inbox.Shard{
		Name: shard,
		All:  []string{"eu-1", "eu-2"},
		Of: func(m inbox.Message) (string, error) {
			if shard, known := shardOf[m.Header("tenant")]; known {
				return shard, nil
			}
			return "", fmt.Errorf("tenant %q has no shard yet", m.Header("tenant"))
		},
	}})
}

// snippet: end

func ExampleShard() {
	t := testenv.NewExample()
	defer t.Close()
	in, err := newBilling(t.DB().DB, "eu-1")
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: "orders"}, func(context.Context, *sqlx.Tx, inbox.Message) error { return nil })

	consumer := inboxtest.New(t, in)
	for _, tenant := range []string{"acme", "zeta", "new"} {
		fmt.Println(tenant, consumer.Deliver(outbox.Message{Topic: "orders", Headers: map[string]string{"tenant": tenant}}).Result)
	}
	// Output:
	// acme applied
	// zeta other_shard
	// new retrying
}
