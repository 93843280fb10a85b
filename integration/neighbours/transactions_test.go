package neighbours

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/driver/pgdriver"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/postroom/postroom/integration/neighbours/sqlc/onpgx"
	"github.com/postroom/postroom/integration/neighbours/sqlc/onsql"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/outbox/outboxtest"
)

type order struct{ ID string }

// A library inserts an order in its own way, and calls then in the same transaction.
type library func(ctx context.Context, id string, then func(outbox.Tx) error) error

func libraries(t *testing.T, db *testenv.Database) map[string]library {
	all := map[string]library{}
	for name, mode := range map[string]pgx.QueryExecMode{
		"prepared": pgx.QueryExecModeCacheStatement, "exec": pgx.QueryExecModeExec, "simple": pgx.QueryExecModeSimpleProtocol,
	} {
		cfg, err := pgxpool.ParseConfig(db.URL)
		testenv.Must(t, err)
		cfg.ConnConfig.DefaultQueryExecMode = mode
		pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
		testenv.Must(t, err)
		t.Cleanup(pool.Close)
		all["sqlc on pgx, "+name] = func(ctx context.Context, id string, then func(outbox.Tx) error) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if err := onpgx.New(pool).WithTx(tx).InsertOrder(ctx, id); err != nil {
					return err
				}
				return then(outbox.Pgx(tx))
			})
		}
	}
	all["sqlc on database/sql"] = func(ctx context.Context, id string, then func(outbox.Tx) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := errors.Join(onsql.New(db).WithTx(tx).InsertOrder(ctx, id), then(tx)); err != nil {
			return err
		}
		return tx.Commit()
	}
	for _, prepare := range []bool{false, true} {
		g := openGorm(t, db.URL, prepare)
		all[fmt.Sprint("GORM, PrepareStmt ", prepare)] = func(ctx context.Context, id string, then func(outbox.Tx) error) error {
			return g.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Create(&order{id}).Error, then(outbox.Gorm(tx.Statement.ConnPool)))
			})
		}
	}
	b := openBun(t, db.URL)
	all["bun"] = func(ctx context.Context, id string, then func(outbox.Tx) error) error {
		return b.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
			_, err := tx.NewInsert().Model(&order{id}).Exec(ctx)
			return errors.Join(err, then(tx.Tx))
		})
	}
	return all
}

func openGorm(t *testing.T, url string, prepare bool) *gorm.DB {
	g, err := gorm.Open(postgres.Open(url), &gorm.Config{PrepareStmt: prepare})
	testenv.Must(t, err)
	pool, err := g.DB()
	testenv.Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return g
}

func openBun(t *testing.T, url string) *bun.DB {
	b := bun.NewDB(sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(url))), pgdialect.New())
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func TestAtomic_InOtherLibrariesTransactions(t *testing.T) {
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL())
	db.Do(`CREATE TABLE orders (id text PRIMARY KEY)`)
	box := outboxtest.New(t, db.DB.DB)
	want := []outbox.Message{
		{Topic: "t", ID: "tombstone"},
		{Topic: "t", ID: "empty", Key: []byte{}, Payload: []byte{}},
		{Topic: "t", ID: `'"\ ? $1 é`, Type: "x", Key: []byte{0, 0xff}, Payload: []byte("\x00'\\x41 ? $2"), Headers: map[string]string{"h": `'"\`}},
	}
	rollback := errors.New("roll back")
	for name, transact := range libraries(t, db) {
		for _, outcome := range []error{rollback, nil} {
			err := transact(t.Context(), name, func(tx outbox.Tx) error {
				for _, m := range want {
					testenv.Must(t, box.Enqueue(t.Context(), tx, m))
				}
				testenv.Must(t, box.Enqueue(t.Context(), tx, want...))
				testenv.Must(t, box.Enqueue(t.Context(), tx, outbox.Message{Topic: "t", ID: "later", DeliverAt: time.Now().Add(time.Hour)}))
				if found, err := box.Cancel(t.Context(), tx, "later"); !found || err != nil {
					t.Errorf("%s: Cancel gave %v, %v", name, found, err)
				}
				return outcome
			})
			wantMessages, wantOrders := append(want[:3:3], want...), 1
			if outcome != nil {
				wantMessages, wantOrders = nil, 0
			}
			got, orders := box.Take(), db.Int(`SELECT count(*) FROM orders WHERE id = $1`, name)
			if !errors.Is(err, outcome) || !reflect.DeepEqual(got, wantMessages) || orders != wantOrders {
				t.Errorf("%s, ending in %v: got %v, %d orders and\n%#v", name, outcome, err, orders, got)
			}
		}
	}
}

func TestAtomic_OtherLibrariesPoolsAreRefused(t *testing.T) {
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL())
	box := outboxtest.New(t, db.DB.DB)
	for _, pool := range []reflect.Type{reflect.TypeFor[*pgxpool.Pool](), reflect.TypeFor[*pgx.Conn](), reflect.TypeFor[*bun.DB]()} {
		if pool.Implements(reflect.TypeFor[outbox.PgxTx[pgconn.CommandTag]]()) || pool.Implements(reflect.TypeFor[outbox.Tx]()) {
			t.Errorf("%v compiles as a transaction", pool)
		}
	}
	for _, prepare := range []bool{false, true} {
		err := box.Enqueue(t.Context(), outbox.Gorm(openGorm(t, db.URL, prepare).Statement.ConnPool), outbox.Message{Topic: "t"})
		if !strings.Contains(fmt.Sprint(err), "is a pool") {
			t.Errorf("GORM's pool gave %v", err)
		}
	}
	err := openBun(t, db.URL).RunInTx(t.Context(), nil, func(ctx context.Context, tx bun.Tx) error {
		return box.Enqueue(ctx, tx, outbox.Message{Topic: "t"})
	})
	if !strings.Contains(fmt.Sprint(err), "tx.Tx") {
		t.Errorf("bun's own Tx gave %v, want the way out", err)
	}
	box.RequireTypes()
}

func TestMigrationsOnOtherDrivers(t *testing.T) {
	url := testenv.Postgres(t, nil).URL()
	onPgx, err := openGorm(t, url, false).DB()
	testenv.Must(t, err)
	for schema, db := range map[string]*sql.DB{"on_pgx": onPgx, "on_bun": openBun(t, url).DB} {
		cfg := migrations.Config{Schema: schema}
		testenv.Must(t, migrations.Up(t.Context(), db, cfg))
		if state, err := migrations.Status(t.Context(), db, cfg); !state.Usable || err != nil {
			t.Errorf("%s: %+v, %v", schema, state, err)
		}
	}
}
