package neighbours

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/integration/neighbours/sqlc/onpgx"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func TestEffectOnce_SqlcInAPgxHandler(t *testing.T) {
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL())
	db.Do(`CREATE TABLE orders (id text)`)
	pool := testenv.Pgx(t, db.URL)
	in, err := pgxinbox.New(pool, "orders", inbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		return onpgx.New(pool).WithTx(tx).InsertOrder(ctx, m.ID)
	})
	inboxtest.New(t, in).Attack(outbox.Message{Topic: "orders"}, func() int { return db.Int(`SELECT count(*) FROM orders`) })
}
