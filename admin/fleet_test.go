package admin_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

func namesOf(admins []*admin.Admin) (names []string) {
	for _, a := range admins {
		names = append(names, a.Name())
	}
	return names
}

// emptySchemas makes n schemas, not migrated, whose names are the prefix and a number.
func emptySchemas(t *testing.T, db *testenv.Database, prefix string, n int) {
	for i := range n {
		db.Do(fmt.Sprintf(`CREATE SCHEMA %s%d`, prefix, i))
		t.Cleanup(func() { _, _ = db.Exec(fmt.Sprintf(`DROP SCHEMA IF EXISTS %s%d`, prefix, i)) })
	}
}

func TestFleet_FollowsItsPatterns(t *testing.T) {
	t.Parallel()
	db, p := testenv.DB(t), testenv.Name("t")
	far, proxy := db.Proxied()
	emptySchemas(t, db, p+"_", 3)
	emptySchemas(t, db, p+"x", 1) // _ is no wildcard
	entries := []admin.FleetEntry{{Name: "eu", Schema: p + "_*", DB: far.DB}, {Name: "vip", Schema: p + "_1", DB: far.DB}}
	fleet := made(admin.NewFleet(entries, admin.FleetConfig{}))(t)
	equal(t, "unsearched at first", len(fleet.Unsearched()), 1)
	fleet.Search(t.Context())
	equal(t, "members", namesOf(fleet.Members()), []string{"eu." + p + "_0", "eu." + p + "_2", "vip"})

	kept := fleet.Member("eu." + p + "_0")
	db.Do(`DROP SCHEMA ` + p + `_2`)
	testenv.Must(t, fleet.Set(entries[:1]))
	fleet.Search(t.Context())
	equal(t, "members", namesOf(fleet.Pick("eu")), []string{"eu." + p + "_0", "eu." + p + "_1"})
	for _, wrong := range []admin.FleetEntry{{Name: "eu", DB: db.DB}, {DB: db.DB}, {Name: "x", Schema: "a'*", DB: db.DB}, {Name: "eu." + p + "_9", DB: db.DB}, {Name: "x"}} {
		if fleet.Set([]admin.FleetEntry{entries[0], wrong}) == nil {
			t.Errorf("%+v was taken", wrong)
		}
	}
	proxy.Down()
	fleet.Search(t.Context())
	if len(fleet.Members()) != 2 || fleet.Member(kept.Name()) != kept {
		t.Errorf("an outage or a refused list changed the members to %v", namesOf(fleet.Members()))
	}

	testenv.Must(t, fleet.Set([]admin.FleetEntry{{Name: "all", Schema: "*", DB: db.DB}, {Name: "down", Schema: "*", DB: far.DB}}))
	fleet.Search(t.Context())
	for _, a := range fleet.Members() {
		if s := a.Schema(); s == "public" || s == "information_schema" || strings.HasPrefix(s, "pg_") {
			t.Errorf("* found %s", s)
		}
	}
	testenv.Must(t, fleet.Set([]admin.FleetEntry{{Name: "up", Schema: db.Schema, DB: db.DB}, {Name: "down", Schema: "*", DB: far.DB}}))
	if trace := must(fleet.Trace(t.Context(), admin.Search{Text: "m1"}))(t); !trace.Partial || len(trace.Errors) != 1 || trace.Errors[0].Database != "down" {
		t.Errorf("a trace passes over a pattern that was not searched: %+v", trace)
	}
}

// refusing returns a pool that cannot connect, and counts its tries.
func refusing(t *testing.T, tries *atomic.Int64) *sqlx.DB {
	db, err := pgio.Open(testenv.URL(t), pgio.Config{Password: func(context.Context) (string, error) {
		tries.Add(1)
		return "", errors.New("the vault is sealed")
	}})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestAsk_KeepsItsBoundsAndTriesADownDatabaseOnce(t *testing.T) {
	t.Parallel()
	var (
		tries  atomic.Int64
		admins []*admin.Admin
	)
	for d, db := range []*sqlx.DB{refusing(t, &tries), testenv.Open(t, testenv.URL(t), "").DB, testenv.Open(t, testenv.URL(t), "").DB} {
		for i := range 20 {
			admins = append(admins, made(admin.New(db, admin.Config{Name: fmt.Sprint(d, ".", i)}))(t))
		}
	}
	var (
		mu       sync.Mutex
		now      = map[*sqlx.DB]int{} // nil has all
		most     = map[bool]int{}     // true has all
		full     = make(chan struct{})
		fill     = sync.OnceFunc(func() { close(full) })
		progress int64
	)
	count := func(db *sqlx.DB, n int) {
		mu.Lock()
		defer mu.Unlock()
		now[db], now[nil] = now[db]+n, now[nil]+n
		if most[false], most[true] = max(most[false], now[db]), max(most[true], now[nil]); now[nil] == 3 {
			fill()
		}
	}
	cfg := admin.AskConfig{Parallel: 3, PerDatabase: 2, Progress: func(done, _ int64) { progress = done }}
	answers := admin.Ask(t.Context(), admins, cfg, func(_ context.Context, a *admin.Admin) (string, error) {
		count(a.DB(), 1)
		defer count(a.DB(), -1)
		if <-full; a.Name() == "1.5" {
			panic("secret")
		}
		return a.Name(), nil
	})
	equal(t, "most at once, in a database and in all", []int{most[false], most[true]}, []int{2, 3})
	equal(t, "progress and tries", []int64{progress, tries.Load()}, []int64{60, 1})
	equal(t, "the last answer", answers[59].Value, "2.19")
	failures := admin.Failures(answers)
	if len(failures) != 2 || !failures[0].Down || len(failures[0].Outboxes) != 20 || failures[0].Finding.Check != "database" ||
		failures[1].Name != "1.5" || strings.Contains(failures[1].Err.Error(), "secret") {
		t.Errorf("the failures are %+v", failures)
	}
}

func TestNoSilence_AFleetsAlertsAndGaugesNameWhatIsStuck(t *testing.T) {
	t.Parallel()
	db, p := testenv.DB(t), testenv.Name("t")
	emptySchemas(t, db, p, 30)
	db.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 0, 5, 2, 'growth')`)
	entries := []admin.FleetEntry{{Name: "eu", Schema: db.Schema + "*", DB: db.DB}, {Name: "new", Schema: p + "*", DB: db.DB}}
	down := refusing(t, new(atomic.Int64))
	for i := range 3 {
		entries = append(entries, admin.FleetEntry{Name: fmt.Sprint("down", i), Schema: fmt.Sprint("s", i, "*"), DB: down})
	}
	fleet := made(admin.NewFleet(entries, admin.FleetConfig{Logger: testenv.Logger(t)}))(t)
	fleet.Search(t.Context())
	alerts := make(chan admin.Alert, 100)
	alerter := made(admin.NewFleetAlerter(fleet, func(_ context.Context, a admin.Alert) error { alerts <- a; return nil },
		admin.AlertConfig{PollInterval: 10 * time.Millisecond, QuietTime: time.Second, Logger: testenv.Logger(t)}))(t)
	meter := admin.NewFleetMeter(fleet)
	testenv.Go(t, alerter.Run)
	testenv.Go(t, meter.Run)

	got := map[string]string{}
	for len(got) < 2 {
		a := testenv.Receive(t, "an alert", alerts)
		got[a.Database] = string(a.Kind) + " " + map[bool]string{true: a.Reason}[a.Kind == "database"]
	}
	equal(t, "alerts", got, map[string]string{"down0": "database down", "eu." + db.Schema: "gap "})
	var series map[string]float64
	testenv.Eventually(t, "both databases are read", func() bool {
		series = map[string]float64{}
		meter.Gauges(func(database, metric string, value float64, labels ...string) {
			if metric = strings.TrimPrefix(metric, "postroom_"); metric == "database_up" {
				series[database+" up"] = value
			} else if metric == "outbox_trouble" {
				series[database+" "+labels[1]]++
			}
		})
		return len(series) >= 5
	})
	equal(t, "series", series, map[string]float64{"down0 up": 0, "eu up": 1, "eu needs_person": 1, "new up": 0, "new unreadable": 20})
	testenv.Eventually(t, "it is ready, and names what fails", func() bool {
		w := httptest.NewRecorder()
		alerter.Probes().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/readyz", nil))
		return w.Code == http.StatusOK && strings.Contains(w.Body.String(), "down0: ") && strings.Contains(w.Body.String(), "and 28 more")
	})
}

// made is must for what is not JSON.
func made[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testenv.Must(t, err)
		return v
	}
}

func TestFleetAlerter_ADownDatabaseNamesNoOneSchema(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	far, proxy := db.Proxied()
	fleet := made(admin.NewFleet([]admin.FleetEntry{{Name: "eu", Schema: db.Schema + "*", DB: far.DB}}, admin.FleetConfig{Logger: testenv.Logger(t)}))(t)
	fleet.Search(t.Context())
	equal(t, "outboxes", namesOf(fleet.Members()), []string{"eu." + db.Schema})
	proxy.Down()
	alerts := make(chan admin.Alert, 100)
	testenv.Go(t, made(admin.NewFleetAlerter(fleet, func(_ context.Context, a admin.Alert) error { alerts <- a; return nil },
		admin.AlertConfig{PollInterval: 10 * time.Millisecond, QuietTime: time.Second, ConsoleURL: "https://ops.test/", Logger: testenv.Logger(t)}))(t).Run)
	a := testenv.Receive(t, "an alert", alerts)
	if a.Link != "https://ops.test/?database=eu" || strings.Contains(a.Summary+a.Advice, db.Schema) {
		t.Errorf("the alert is %+v", a)
	}
}
