package integration_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
)

func newAdmin(t *testing.T, db *testenv.Database) *admin.Admin {
	t.Helper()
	a, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	return a
}

// wholePath takes messages through the relay, a dead letter, an operation in doubt, and a person's changes.
func wholePath(t *testing.T, r *rig.Rig) {
	t.Helper()
	ctx, a, because := t.Context(), newAdmin(t, r.Database), admin.Intent{Why: "a test"}
	const odd = `it's \x41 "NULL"`
	first := r.Message(`a\b'1`, "k\x00\xff\\", "poison 7 "+odd)
	first.Headers = map[string]string{"note": odd}
	r.Enqueue(first, r.Message("NULL", "k\x00\xff\\", "pay order:1 lost"), r.Message("big", "other", rig.TooLarge("big")))
	r.Do(`SELECT postroom.enqueue($1, 'from SQL', type => $2, key => '\x6b00ff5c')`, r.Topic, rig.Type)
	await := func(kind admin.Kind) admin.Detail {
		var list admin.CaseList
		testenv.Eventually(t, fmt.Sprint("a case of kind ", kind), func() bool {
			var err error
			list, err = a.Cases(ctx, admin.Filter{Kind: kind, From: time.Now().Add(-10 * time.Minute), To: time.Now().Add(10 * time.Minute)}, admin.Page{})
			testenv.Must(t, err)
			return len(list.Cases) == 1
		})
		d, err := a.Case(ctx, list.Cases[0].Ref)
		testenv.Must(t, err)
		return d
	}
	changed := func(out admin.Outcome, err error) {
		t.Helper()
		if err != nil || out.Changed != 1 {
			t.Fatalf("%s changed %d, %v", out.Action, out.Changed, err)
		}
	}
	dead := await(admin.KindParked)
	if m := dead.Message; dead.ID != first.ID || !slices.Equal(m.Key, first.Key) || !slices.Equal(m.Payload, first.Payload) || time.Since(*m.Time).Abs() > 10*time.Minute ||
		!slices.ContainsFunc(m.Headers, func(h admin.Header) bool { return string(h.Value) == odd }) {
		t.Errorf("the dead letter %s is %+v", dead.ID, m)
	}
	changed(a.Correct(ctx, dead.Ref, []byte(odd), because))
	changed(a.Resolve(ctx, admin.Filter{Refs: []string{await(admin.KindOperation).Ref}}, admin.Resolution{Succeeded: true, Result: []byte(`"found"`)}, because))
	r.AwaitEffects(odd, "paid order:1 found", "from SQL")
	changed(a.Correct(ctx, await(admin.KindHeld).Ref, []byte("small"), because))
	r.Enqueue(first, r.Message("last", "k\x00\xff\\", "last")) // a duplicate, then proof that it has been read
	r.Await(5, "effect")
	if got := r.Effects()[3:]; !slices.Contains(got, "small") || !slices.Contains(got, "last") {
		t.Errorf("the last effects are %q", got)
	}
	_, err := a.Status(ctx)
	testenv.Must(t, err)
	_, err = a.Trace(ctx, admin.Search{Text: first.ID})
	testenv.Must(t, err)
}

func TestWholePathUnderOddSettings(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, map[string]string{
		"bytea_output": "escape", "DateStyle": "German,DMY", "IntervalStyle": "sql_standard", "TimeZone": "Pacific/Chatham",
		"extra_float_digits": "-15", "search_path": "nowhere", "default_transaction_isolation": "serializable", "default_transaction_deferrable": "on",
		"transform_null_equals": "on", "backslash_quote": "off", "quote_all_identifiers": "on", "client_encoding": "LATIN1",
		"client_min_messages": "debug1", "plan_cache_mode": "force_generic_plan", "check_function_bodies": "off",
	})
	r := rig.NewIn(t, testenv.DBAt(t, createDatabase(t, pg.URL(), "LOCALE_PROVIDER icu ICU_LOCALE 'tr-TR' ENCODING 'UTF8'")), time.Millisecond)
	wholePath(t, r.Start())
}

// createDatabase returns the URL of a new database on the server at url.
func createDatabase(t *testing.T, url, options string) string {
	t.Helper()
	name := testenv.Name("db")
	_, err := testenv.Open(t, url, "").ExecContext(t.Context(), "CREATE DATABASE "+name+" TEMPLATE template0 LOCALE 'C' "+options)
	testenv.Must(t, err)
	return strings.Replace(url, "/postgres?", "/"+name+"?", 1)
}

func TestMigrateRefusesSettingsThatCannotWork(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t, nil).URL()
	script, err := migrations.SQL(migrations.Config{}, 0)
	testenv.Must(t, err)
	for cause, url := range map[string]string{
		"LATIN1":                      createDatabase(t, url, "ENCODING 'LATIN1'"),
		"SQL_ASCII":                   createDatabase(t, url, "ENCODING 'SQL_ASCII'"),
		"standard_conforming_strings": url + "&standard_conforming_strings=off",
		"array_nulls":                 url + "&array_nulls=off",
	} {
		db := testenv.Open(t, url, "")
		if err := migrations.Up(t.Context(), db.DB.DB, migrations.Config{}); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("with %s, migrating gave %v", cause, err)
		}
		guard, _, _ := strings.Cut(script, "\n-- ")
		if _, err := db.Exec(guard); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("with %s, the printed script gave %v", cause, err)
		}
	}
}

func TestSchemaInAnotherEncodingKeepsWorking(t *testing.T) {
	t.Parallel()
	db := testenv.Open(t, createDatabase(t, testenv.Postgres(t, nil).URL(), "ENCODING 'LATIN1'"), testenv.Name("test"))
	script, err := migrations.SQL(migrations.Config{Schema: db.Schema}, 0)
	testenv.Must(t, err)
	db.Do("CREATE SCHEMA " + db.Schema + ";" + script[strings.Index(script, "\n-- 0001"):strings.Index(script, "\n-- 0006")]) // as the first release did
	var logged strings.Builder
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema, Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
	report, err := newAdmin(t, db).Doctor(t.Context(), admin.Checkup{})
	if said := fmt.Sprint(report); err != nil || !strings.Contains(said, "LATIN1") || !strings.Contains(logged.String(), "LATIN1") {
		t.Errorf("the encoding is not named by doctor (%s, %v), or by migrate (%s)", said, err, &logged)
	}
	r := rig.NewIn(t, db, time.Millisecond).Start()
	wholePath(t, r)
	r.Send("euro", "a", "poison 5 € for López")
	r.Await(1, `parked WHERE state = 'dead' AND last_error LIKE '%5 ? for López%'`)
	testenv.Must(t, r.Submit("euro", "5 €"))
	r.Await(1, `operation WHERE state = 'succeeded' AND response = 'charged 5 ?'`)
}

func TestReadOnlyDatabaseBecomesWritable(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t, nil).URL()
	r := rig.NewIn(t, testenv.DBAt(t, url), time.Millisecond)
	r.Do(`ALTER DATABASE postgres SET default_transaction_read_only = on`)
	r.Start()
	r.AwaitLog("renew the lease: pq: cannot execute UPDATE in a read-only transaction")
	r.Do(`ALTER DATABASE postgres RESET default_transaction_read_only`)
	r.Send("m", "k", "pay order:1 x")
	r.AwaitEffects("paid order:1 ok")
}

// The address moves to the primary while the replica, and the connections to it, live on.
func TestOwnPoolLeavesAReplica(t *testing.T) {
	t.Parallel()
	primary := testenv.Postgres(t, nil)
	db := testenv.DBAt(t, primary.URL())
	replica, err := primary.StartReplica(t.Context(), primary.Addr())
	testenv.Must(t, err)
	t.Cleanup(replica.Close)
	moving, proxy := db.Proxied()
	proxy.SetTarget(replica.Addr())
	pool := sqlx.MustOpen("postgres", moving.URL)
	defer pool.Close()
	in, err := inbox.New(pool, "billing", inbox.Config{Schema: db.Schema, Logger: slog.New(slog.DiscardHandler)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: "t", Type: "x"}, func(context.Context, *sqlx.Tx, inbox.Message) error { return nil })
	testenv.Must(t, pool.Ping()) // leaves a connection to the replica idle
	proxy.SetTarget(primary.Addr())
	defer testenv.Go(t, in.Work)()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	// Process tries again by itself while the database fails.
	testenv.Must(t, in.Process(ctx, inbox.Record{Topic: "t", Headers: []inbox.Header{{Name: "ce_id", Value: []byte("m")}, {Name: "ce_type", Value: []byte("x")}}}))
	if n := db.Int(`SELECT count(*) FROM postroom.inbox`); n != 1 {
		t.Errorf("the primary has %d claims, want 1", n)
	}
}
