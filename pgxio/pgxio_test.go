package pgxio_test

import (
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
	"github.com/postroom/postroom/pgxio"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestOutboxtestOnAPool(t *testing.T) {
	t.Parallel()
	pool := testenv.Pgx(t, testenv.URL(t), func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })
	box := outboxtest.New(t, pgxio.OpenDB(pool))
	want := []outbox.Message{{Topic: "t", ID: "tombstone"}, {Topic: "t", ID: "empty", Key: []byte{0, 0xff}, Payload: []byte{}, Headers: map[string]string{"h": "é"}}}
	testenv.Must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return box.Enqueue(t.Context(), outbox.Pgx(tx), want...) }))
	if got := box.Take(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestBudgetIsKeptInTheDatabase(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	b, err := pgxio.NewBudget(testenv.Pgx(t, db.URL), retry.BudgetConfig{Name: "payments"}, pgxio.SharingConfig{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	testenv.Eventually(t, "a stored balance", func() bool {
		b.Withdraw(testenv.Context(t))
		return db.Int(`SELECT count(*) FROM postroom.budget WHERE name = 'payments'`) == 1
	})
}
