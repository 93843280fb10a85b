package admin_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/retry"
)

// The other tests have each job's everyday work. This has the rest: schedules, budgets, guards, webhooks and purging.
func TestLeastPrivilege_RareWork(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	ctx := t.Context()
	budget := func(job string) *retry.Budget {
		b, err := pgio.NewBudget(d.As(job), retry.BudgetConfig{Name: job}, pgio.SharingConfig{Schema: d.Schema, Logger: d.Logger()})
		testenv.Must(t, err)
		return b
	}
	for _, job := range []string{"consumer", "once"} {
		budget(job).Withdraw(testenv.Context(t))
	}
	equal(t, "budgets", len(d.status().Budgets), 2)

	d.StartRelay()
	d.StartWorker()
	in := d.Inbox(rig.Consumer, inbox.Config{Retry: retry.Policy{MaxAttempts: 2, BaseWait: time.Millisecond, MaxWait: time.Millisecond}})
	in.Handle(inbox.Route{Topic: d.Topic, Type: "guarded"}, func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		_, err := in.Newer(ctx, tx, "order:1", 1)
		return err
	})
	stop := d.Consume(rig.Consumer, in)
	guarded, due := d.Message("m1", "a", ""), d.Message("m2", "b", "pay order:1 5")
	guarded.Type, due.DeliverAt = "guarded", time.Now()
	d.Enqueue(guarded, due, d.Message("m3", "c", "flaky"))
	d.Await(1, "inbox_version")
	d.AwaitEffects("paid order:1 ok")
	d.Await(1, "parked WHERE reason = 'attempts'")
	equal(t, "imported", must(in.Import(ctx, "old"))(t), 1)

	bare := d.Inbox("bare", inbox.Config{})
	testenv.Must(t, pgtx.Run(ctx, d.As("consumer"), func(tx *sqlx.Tx) error {
		return errOf(bare.Claim(ctx, tx, inbox.Record{Topic: "t", Headers: []inbox.Header{{Name: "message_id", Value: []byte("m")}}}))
	}))

	testenv.Must(t, d.Submit("order:2", "lost"))
	d.Await(1, "operation WHERE state = 'unknown'")
	testenv.Must(t, pgtx.Run(ctx, d.As("once"), func(tx *sqlx.Tx) error { return d.Charge.Confirm(ctx, tx, "order:2", once.Result[string]{}) }))
	store, err := once.New(d.As("once"), once.Config{Schema: d.Schema, Logger: d.Logger()})
	testenv.Must(t, err)
	local, err := once.DeclareLocal[int, int](store, once.LocalSpec[int]{Name: "local"})
	testenv.Must(t, err)
	for input, want := range []error{nil, once.ErrConflict} {
		if _, _, err := local.Do(ctx, "k", input, func(context.Context, *sqlx.Tx) (int, error) { return 0, nil }); !errors.Is(err, want) {
			t.Errorf("local work: got %v, want %v", err, want)
		}
	}

	stop()
	d.Do(`UPDATE postroom.inbox SET kept_from = now() - interval '1 year' WHERE kept_from <> 'infinity';
		UPDATE postroom.operation SET expires_at = now() WHERE name = 'charge'`)
	d.StartConsumer(rig.Consumer, inbox.Config{})
	d.Await(0, "inbox WHERE id IN ('m1', 'm2')")
	d.Await(0, "operation WHERE name = 'charge'")
}

func TestLeastPrivilege_MigrationGivesTheSecretOnlyToConsumers(t *testing.T) {
	t.Parallel()
	d := testenv.DBAt(t, testenv.Postgres(t, nil).URL()) // the shared server may not let new roles log in
	roles := map[string]*testenv.Database{}
	for _, job := range []string{"consumer", "operator"} {
		roles[job] = testenv.Open(t, rig.NewRole(t, d, job, job), d.Schema)
	}
	for _, direction := range []string{"down", "up"} {
		d.Do(string(must(os.ReadFile("../migrations/sql/0006_identity." + direction + ".sql"))(t)))
	}
	for job, role := range roles {
		if _, err := role.Exec(d.SQL(`SELECT FROM postroom.inbox_secret, postroom.inbox_purged`)); (err == nil) != (job == "consumer") {
			t.Errorf("as %s: %v", job, err)
		}
	}
}

func TestLeastPrivilege_DoctorPassesRolesFromBeforeTheMigrations(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	roles := map[string]string{}
	for _, job := range grants.Jobs {
		var role string
		testenv.Must(t, d.As(job).Get(&role, `SELECT current_user`))
		roles[job] = role
	}
	// Going down takes from the roles whatever they had on the newer tables and functions.
	downs := must(filepath.Glob("../migrations/sql/*.down.sql"))(t)[5:]
	for _, file := range slices.Backward(downs) {
		d.Do(string(must(os.ReadFile(file))(t)))
	}
	for _, file := range downs {
		d.Do(string(must(os.ReadFile(strings.Replace(file, ".down.", ".up.", 1)))(t)))
	}
	d.Do(`REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA ` + d.Name.Quoted() + ` FROM PUBLIC`)
	for job, role := range roles {
		for _, f := range must(d.reader.Doctor(t.Context(), admin.Checkup{Role: role, Jobs: []string{job}}))(t).Findings {
			if f.Check == "privileges" && f.Level == admin.Fault {
				t.Errorf("%s: %+v", job, f)
			}
		}
	}
}
