package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/pgxinbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	operations "github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/pgxonce"
	"github.com/postroom/postroom/outbox"
)

// Tenant schemas have the same names in them, and each has a type of its own.
type tenantSchemas struct {
	*world
	cfg inbox.TenantConfig
}

const insertInvoice = `INSERT INTO invoice (id, status) VALUES ($1, $2) RETURNING status`

func newTenantSchemas(t *testing.T, tenants ...string) tenantSchemas {
	s := tenantSchemas{newWorld(t, 1), inbox.TenantConfig{Schema: testenv.Name("t") + "_*"}}
	for _, tenant := range tenants {
		s.Do(fmt.Sprintf(`CREATE SCHEMA %s; CREATE TYPE %[1]s.status AS ENUM ('open'); CREATE TABLE %[1]s.invoice (id text, status %[1]s.status)`, s.schema(tenant)))
		t.Cleanup(func() { _, _ = s.Exec(`DROP SCHEMA ` + s.schema(tenant) + ` CASCADE`) })
	}
	return s
}

func (s tenantSchemas) schema(tenant string) string {
	return pq.QuoteIdentifier(strings.Replace(s.cfg.Schema, "*", tenant, 1))
}

// wantInvoices waits for n, and requires that each is the tenant's own.
func (s tenantSchemas) wantInvoices(tenant string, n int) {
	s.t.Helper()
	s.await(n, `SELECT count(*) FROM `+s.schema(tenant)+`.invoice`)
	s.want(n, `SELECT count(*) FROM `+s.schema(tenant)+`.invoice WHERE starts_with(id, $1)`, tenant)
}

// handleIn registers h in a form, to fail at the first attempt of every fifth message.
func handleIn[Tx any](f form, in *inbox.Of[Tx], h func(context.Context, Tx, string) error) {
	one := func(ctx context.Context, tx Tx, m inbox.Message) error {
		if err := h(ctx, tx, m.ID); err != nil || m.Offset%5 != 4 || m.Attempt > 1 {
			return err
		}
		return errBoom
	}
	if f != "batch" {
		in.Handle(inbox.Route{Topic: topic}, one)
		return
	}
	in.HandleBatch(inbox.Route{Topic: topic}, func(ctx context.Context, tx Tx, batch []inbox.Message) (err error) {
		for _, m := range batch {
			err = errors.Join(err, one(ctx, tx, m))
		}
		return err
	})
}

func (s tenantSchemas) runOnSQLX(f form, cfg inbox.Config) {
	in, err := inbox.New(s.DB, consumer, cfg)
	testenv.Must(s.t, err)
	store, err := operations.New(s.DB, operations.Config{Schema: s.Schema, Logger: cfg.Logger, PollInterval: cfg.PollInterval})
	testenv.Must(s.t, err)
	write := func(ctx context.Context, tx *sqlx.Tx, id string) error {
		return tx.GetContext(ctx, new(string), insertInvoice, id, "open")
	}
	charge, err := operations.Declare(store, operations.Spec[string, string]{Name: "charge", Call: succeed,
		OnResult: func(ctx context.Context, tx *sqlx.Tx, o operations.Outcome[string, string]) error {
			return write(ctx, tx, o.Input)
		}})
	testenv.Must(s.t, err)
	in.Use(inbox.Tenant(s.cfg))
	handleIn(f, in, func(ctx context.Context, tx *sqlx.Tx, id string) error {
		return errors.Join(write(ctx, tx, id), write(ctx, tx, id), charge.Submit(ctx, tx, operations.Key(id), id))
	})
	testenv.Go(s.t, store.Run)
	s.run(in)
}

func (s tenantSchemas) runOnPgx(f form, cfg inbox.Config) {
	pool := testenv.Pgx(s.t, s.URL)
	in, err := pgxinbox.New(pool, consumer, cfg)
	testenv.Must(s.t, err)
	store, err := pgxonce.New(pool, operations.Config{Schema: s.Schema, Logger: cfg.Logger, PollInterval: cfg.PollInterval})
	testenv.Must(s.t, err)
	write := func(ctx context.Context, tx pgx.Tx, id string) error {
		return tx.QueryRow(ctx, insertInvoice, id, "open").Scan(new(string))
	}
	charge, err := pgxonce.Declare(store, operations.Spec[string, string]{Name: "charge", Call: succeed},
		func(ctx context.Context, tx pgx.Tx, o operations.Outcome[string, string]) error {
			return write(ctx, tx, o.Input)
		})
	testenv.Must(s.t, err)
	in.Use(pgxinbox.Tenant(s.cfg))
	handleIn(f, in.Of, func(ctx context.Context, tx pgx.Tx, id string) error {
		var batch pgx.Batch
		batch.Queue(insertInvoice+";", id, "open").QueryRow(func(r pgx.Row) error { return r.Scan(new(string)) })
		return errors.Join(write(ctx, tx, id), tx.SendBatch(ctx, &batch).Close(), charge.Submit(ctx, tx, operations.Key(id), id))
	})
	testenv.Go(s.t, store.Run)
	testenv.Go(s.t, func(ctx context.Context) error { return in.Run(ctx, s.log) })
}

func succeed(context.Context, operations.Request[string]) (operations.Result[string], error) {
	return operations.Result[string]{}, nil
}

func TestTenant_SchemasNeverMix(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		for driver, run := range map[string]func(tenantSchemas, form, inbox.Config){"sqlx": tenantSchemas.runOnSQLX, "pgx": tenantSchemas.runOnPgx} {
			t.Run(driver, func(t *testing.T) {
				tenants := []string{"north", `So"u,th`}
				s := newTenantSchemas(t, tenants...)
				for i := range 10 {
					s.log.send(record(fmt.Sprint(tenants[i%2], i), fmt.Sprint("k", i%3), "", "tenant", tenants[i%2]))
				}
				run(s, f, s.config(inbox.Config{Workers: 1, SharedCommit: f == "shared", Retry: quick, PollInterval: 50 * time.Millisecond}))
				for _, tenant := range tenants {
					s.wantInvoices(tenant, 15) // two of a handler's, and one of its hook's
				}
				s.want(0, `SELECT count(*) FROM postroom.parked_attempt WHERE error NOT LIKE '%boom%'`)
				s.want(0, `SELECT count(*) FROM postroom.operation_event WHERE to_state = from_state AND cause <> ''`)
			})
		}
	})
}

func TestTenant_AnUnknownNameReachesNoSchema(t *testing.T) {
	t.Parallel()
	longest := strings.Repeat("l", 63-len(testenv.Name("t")+"_"))
	s := newTenantSchemas(t, "north", longest)
	s.cfg.Shared = []string{s.Schema}
	s.Do(`CREATE TABLE postroom.invoice (id text, status text)`)
	names := []string{"absent", "North", "north ", `north"`, `x","` + strings.Trim(s.schema("north"), `"`), "x, public", "nort%", "*", longest + "l", "north\x00", "\xff"}
	for i, name := range names {
		s.log.send(record(fmt.Sprint("m", i), "", "", "tenant", name))
	}
	s.log.send(record("north1", "", "", "tenant", "north"))
	in := s.bare(inbox.Config{SharedCommit: true, Workers: 1})
	in.Use(inbox.Tenant(s.cfg))
	in.Handle(inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, `CREATE TEMPORARY TABLE invoice (id text, status text) ON COMMIT DROP`)
		return errors.Join(err, tx.GetContext(ctx, new(string), insertInvoice, m.ID, "open"))
	})
	s.run(in)
	s.await(len(names), `SELECT count(*) FROM postroom.parked WHERE reason = 'permanent' AND last_error LIKE '%the tenant is not known%'`)
	s.wantInvoices("north", 1)
	s.wantInvoices(longest, 0)
	s.want(0, `SELECT count(*) FROM postroom.invoice`)

	asIs := inbox.TenantConfig{SchemaOf: func(tenant string) string { return tenant }, Shared: []string{"public"}}
	box, err := outbox.New(outbox.Config{Schema: s.Schema})
	testenv.Must(t, err)
	s.InTx(func(tx *sqlx.Tx) error {
		for _, name := range []string{"$user", "pg_temp", "pg_catalog", "information_schema", "public"} {
			if _, err := inbox.SetTenant(s.ctx, tx, asIs, name); !errors.Is(err, inbox.ErrUnknownTenant) {
				t.Errorf("the tenant %s gave %v", name, err)
			}
			if box.Enqueue(asIs.With(s.ctx, name), tx, outbox.Message{Topic: topic}) == nil {
				t.Errorf("the tenant %s travels", name)
			}
		}
		for _, cfg := range []inbox.TenantConfig{{Schema: "*"}, {Schema: "tenant"}, {Schema: "t_*", SchemaOf: asIs.SchemaOf}, {Shared: asIs.Shared}} {
			if _, err := inbox.SetTenant(s.ctx, tx, cfg, "north"); err == nil || !strings.Contains(err.Error(), "TenantConfig") {
				t.Errorf("%+v gave %v", cfg, err)
			}
		}
		return nil
	})
}

func TestTenant_ASchemaThatTheRoleMayNotUseIsNotPassedOver(t *testing.T) {
	t.Parallel()
	w, role := tenantWorld(t)
	w.InTx(func(tx *sqlx.Tx) error {
		closed := testenv.Name("closed")
		tx.MustExec(`SAVEPOINT before; CREATE SCHEMA ` + closed)
		_, err := inbox.SetTenant(w.ctx, tx, inbox.TenantConfig{Role: role, Schema: "closed*", Shared: []string{"public"}}, strings.TrimPrefix(closed, "closed"))
		if !errors.Is(err, inbox.ErrUnknownTenant) {
			t.Errorf("got %v", err)
		}
		_, err = tx.Exec(`ROLLBACK TO before`)
		return err
	})
}
