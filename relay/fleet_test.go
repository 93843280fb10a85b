package relay_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// A runningFleet remembers what its observer heard, and its log.
type runningFleet struct {
	*relay.Fleet
	t    testing.TB
	stop func()

	mu    sync.Mutex
	heard map[string]relay.Status
	sent  map[string]int
	log   bytes.Buffer
}

func (f *runningFleet) Held(relay.Held) {}

func (f *runningFleet) Published(p relay.Published) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sent[p.Outbox] += len(p.Messages)
}

func (f *runningFleet) StatusChanged(s relay.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard[s.Outbox] = s
}

func (f *runningFleet) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, _ = f.t.Output().Write(line)
	return f.log.Write(line)
}

func (f *runningFleet) logged(part string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.log.String(), part)
}

// until waits for the observer to hear of an outbox.
func (f *runningFleet) until(name, what string, is func(relay.Status) bool) {
	f.t.Helper()
	testenv.Eventually(f.t, name+" "+what, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		s, ok := f.heard[name]
		return ok && is(s)
	})
}

func (f *runningFleet) untilActive(names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.until(name, "is active", func(s relay.Status) bool { return s.Active && s.Fault == nil })
	}
}

func (f *runningFleet) untilFault(name, want string) {
	f.t.Helper()
	f.until(name, "fails with "+want, func(s relay.Status) bool { return s.Fault != nil && strings.Contains(s.Fault.Error(), want) })
}

func (f *runningFleet) active() (names []string) {
	for _, s := range f.Status() {
		if s.Active {
			names = append(names, s.Outbox)
		}
	}
	return names
}

func (f *runningFleet) passes(path string) bool {
	rec := httptest.NewRecorder()
	f.Probes().ServeHTTP(rec, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
	return rec.Code == http.StatusOK
}

// startFleet takes w's settings, but not its outbox.
func (w *world) startFleet(list []relay.Outbox, tune ...func(*relay.Fleet)) *runningFleet {
	client, err := kafkaio.New(w.kafka)
	testenv.Must(w.t, err)
	publisher, err := client.Publisher(w.publish)
	testenv.Must(w.t, err)
	if inner, wrap := publisher, w.wrap; wrap != nil {
		publisher = openFunc(func() transport.Session { return wrap(inner.Open()) })
	}
	f := &runningFleet{t: w.t, heard: map[string]relay.Status{}, sent: map[string]int{}}
	cfg := relay.FleetConfig{Config: w.cfg, MaxConnections: 4}
	cfg.Observer, cfg.Logger = f, slog.New(slog.NewTextHandler(f, nil))
	f.Fleet, err = relay.NewFleet(list, publisher, cfg)
	testenv.Must(w.t, err)
	f.Hurry()
	for _, change := range tune {
		change(f.Fleet)
	}
	f.stop = testenv.Go(w.t, f.Run)
	return f
}

// tenants returns n outboxes of one database, and a list that names them t0, t1 and so on.
func tenants(t *testing.T, n int) (worlds []*world, list []relay.Outbox) {
	for i := range n {
		w := worldOf(t, testenv.DirectDB(t), testenv.Brokers(t))
		worlds, list = append(worlds, w), append(list, relay.Outbox{Name: fmt.Sprint("t", i), Schema: w.Schema, DB: w.Connector})
	}
	return worlds, list
}

// flows checks that new messages arrive, in order.
func (w *world) flows() {
	w.t.Helper()
	topic := w.topic(2)
	w.enqueue(series(topic, 3, 0, 5)...)
	w.expect(topic, 15)
	w.untilEmpty()
}

func TestFleetSharesTwoConnectionsAndWakesEachOutbox(t *testing.T) {
	t.Parallel()
	worlds, list := tenants(t, 3)
	w, application := worlds[0], testenv.Name("fleet")
	u, err := url.Parse(testenv.DirectURL(t))
	testenv.Must(t, err)
	query := u.Query()
	query.Set("application_name", application)
	u.RawQuery = query.Encode()
	for i := range list {
		list[i].DB, err = pgio.NewConnector(u.String(), pgio.Config{})
		testenv.Must(t, err)
	}
	f := w.startFleet(list, (*relay.Fleet).QuicklyIdle)
	f.untilActive("t0", "t1", "t2")
	const mine = `FROM pg_stat_activity a WHERE application_name = $1`
	asleep := func() bool {
		return w.Int(`SELECT coalesce(max(n), 0) FROM (SELECT count(*) n FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
			AND pid IN (SELECT pid `+mine+`) GROUP BY pid) l`, application) == 3
	}
	for range 2 {
		testenv.Eventually(t, "one connection has the three locks", asleep)
		for _, w := range worlds {
			w.flows()
			if n := w.Int(`SELECT count(*) `+mine, application); n > 4 {
				t.Errorf("%d connections, with a limit of 4", n)
			}
		}
		testenv.Eventually(t, "two connections are left", func() bool { return w.Int(`SELECT count(*) `+mine, application) == 2 })
		w.Do(`SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND pid IN (SELECT pid `+mine+`)`, application)
	}
	f.stop()
	for _, w := range worlds {
		if n := w.Int(`SELECT coalesce(sum(count), 0) FROM postroom.stat WHERE metric = 'published'`); n == 0 {
			t.Error("no counts were stored")
		}
		w.until(0, "relay_instance")
		w.until(1, "relay_lease WHERE holder IS NULL")
		w.until(1, "history_pulse WHERE stopped")
	}
	if f.sent["t1"] != 30 || !f.heard["t1"].Removed {
		t.Errorf("the observer heard of %v, and last %+v", f.sent, f.heard["t1"])
	}
}

func TestFleetFollowsItsListAndItsPatterns(t *testing.T) {
	t.Parallel()
	db := testenv.OwnDB(t)
	w := worldOf(t, db, testenv.Brokers(t))
	pattern := relay.Outbox{Name: "eu", Schema: "*", DB: db.Connector}
	f := w.startFleet([]relay.Outbox{pattern})
	found := "eu." + db.Schema
	f.untilActive(found)
	f.until("eu", "has been searched", func(s relay.Status) bool { return s.Removed })
	token := func() string {
		return testenv.One[string](db, `SELECT coalesce(max(token::text), '') FROM postroom.relay_token`)
	}
	w.flows()
	term := token()

	db.Do(`CREATE SCHEMA unmigrated`)
	f.untilFault("eu.unmigrated", "postroom migrate up")
	if !f.passes("/readyz") || !f.passes("/healthz") {
		t.Error("one unmigrated schema fails a probe")
	}
	db.Do(`DROP SCHEMA unmigrated`)
	f.until("eu.unmigrated", "goes", func(s relay.Status) bool { return s.Removed })

	if err := f.Set([]relay.Outbox{{Name: "a", DB: db.Connector}, {Name: "b", Schema: "no good", DB: db.Connector}}); err == nil {
		t.Fatal("a bad list was accepted")
	}
	other := newWorld(t)
	testenv.Must(t, f.Set([]relay.Outbox{{Name: "us", Schema: other.Schema, DB: other.Connector}, pattern}))
	other.flows()
	testenv.Must(t, f.Set([]relay.Outbox{pattern}))
	f.until("us", "goes", func(s relay.Status) bool { return s.Removed })
	other.until(0, "relay_instance")
	if token() != term {
		t.Error("an outbox that stayed in the list began another term")
	}

	complaints := func() int { return f.logged("level=ERROR") + f.logged("level=WARN") - f.logged("lock timeout") } // a slow DROP is a lock
	before := complaints()
	db.Do(`DROP SCHEMA ` + db.Name.Quoted() + ` CASCADE`)
	f.until(found, "goes", func(s relay.Status) bool { return s.Removed })
	testenv.Eventually(t, "a pattern that finds nothing is ready", func() bool { return f.passes("/readyz") })
	if n := complaints() - before; n > 0 || len(f.Status()) > 0 {
		t.Errorf("a dropped schema logged %d lines, and left %v", n, f.Status())
	}
}

// Its functions still name the former schema. It would take the lease of a new outbox of that name, and publish nothing.
func TestNoStall_ARenamedSchemaIsRefusedAndBlocksNoOther(t *testing.T) {
	t.Parallel()
	db := testenv.OwnDB(t)
	db.Do(`ALTER SCHEMA ` + db.Name.Quoted() + ` RENAME TO retired`)
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, migrations.Config{Schema: db.Schema}))
	w := worldOf(t, db, testenv.Brokers(t))
	f := w.startFleet([]relay.Outbox{{Name: "old", Schema: "retired", DB: db.Connector}, {Name: "typo", Schema: "tnant_*", DB: db.Connector}})
	f.untilFault("old", "was made as "+db.Schema)
	f.until("typo", "has been searched", func(s relay.Status) bool { return s.Removed })
	if n := f.logged(`finds no schema yet`); n != 1 {
		t.Errorf("%d lines for a pattern that finds nothing", n)
	}
	testenv.Must(t, f.Set([]relay.Outbox{{Name: "eu", Schema: "*", DB: db.Connector}}))
	w.flows()
}

func TestNoStall_FleetPassesLockedSchemasAndADeadDatabase(t *testing.T) {
	t.Parallel()
	worlds, list := tenants(t, 4)
	far, proxy := worlds[3].Proxied()
	list[3].DB = far.Connector
	for i := range 20 {
		list = append(list, relay.Outbox{Name: fmt.Sprint("far", i), Schema: testenv.Name("none"), DB: far.Connector})
	}
	w := worlds[0]
	f := w.startFleet(list)
	f.untilActive("t0", "t1", "t2", "t3")
	f.untilFault("far19", "postroom migrate up")
	if n := f.logged("postroom migrate up"); n > 10 {
		t.Errorf("%d lines for 20 schemas with one fault", n)
	}

	worlds[1].flows()

	// One outbox has its deletes blocked, and another all its tables.
	topic := w.topic(1)
	blocking, err := w.Beginx()
	testenv.Must(t, err)
	defer blocking.Rollback()
	for _, stmt := range []string{worlds[1].SQL(`LOCK postroom.acknowledged`), worlds[2].SQL(`LOCK postroom.outbox, postroom.relay_instance`)} {
		_, err = blocking.Exec(stmt)
		testenv.Must(t, err)
	}
	worlds[1].enqueue(series(topic, 2, 0, 5)...)
	w.expect(topic, 10)
	f.untilFault("t2", "lock timeout")
	proxy.Down()
	f.until("t3", "is down", func(s relay.Status) bool { return s.DatabaseDown && s.Database == "t3" })
	f.until("far7", "is down", func(s relay.Status) bool { return s.DatabaseDown })
	w.flows()
	if !f.passes("/readyz") || !f.passes("/healthz") {
		t.Error("the others' faults fail a probe")
	}
	if n := f.logged(`level=ERROR msg="cannot work, and keeps trying; nothing is lost" database=` + far.Connector.String() + " entry=t3 "); n != 1 {
		t.Errorf("%d lines for the database", n)
	}

	testenv.Must(t, blocking.Rollback())
	proxy.Up()
	f.untilActive("t1", "t2", "t3")
	for _, w := range worlds[1:] {
		w.flows()
	}
	if n := len(w.read(topic, 10)); n != 10 {
		t.Errorf("%d records of 10 messages whose delete had to wait", n)
	}
}

func TestNoStall_StuckOutboxesLeaveMemoryForTheRest(t *testing.T) {
	t.Parallel()
	worlds, list := tenants(t, 3)
	w, stuck := worlds[0], testenv.Name("stuck")
	w.create(stuck, 1, nil)
	var waiting atomic.Int32
	w.onSend(func(ctx context.Context, batches []transport.Batch, send func(context.Context) error) error {
		if batches[0].Topic == stuck {
			waiting.Add(1)
			<-ctx.Done()
			return ctx.Err()
		}
		return send(ctx)
	})
	const budget, messages = 1 << 20, 1500
	backlog := func(topic string) []outbox.Message {
		msgs := series(topic, 3, 0, messages/3)
		for i := range msgs {
			msgs[i].Payload = make([]byte, 1000)
		}
		return msgs
	}
	worlds[1].enqueue(backlog(stuck)...)
	worlds[2].enqueue(backlog(stuck)...)
	w.cfg.DrainTimeout = time.Millisecond
	f := w.startFleet(list, func(f *relay.Fleet) { f.SetMemory(budget) })
	testenv.Eventually(t, "two outboxes are stuck", func() bool { return waiting.Load() == 2 })
	topic := w.topic(3)
	w.enqueue(backlog(topic)...)
	w.expect(topic, messages)
	w.untilEmpty()
	if held := f.Memory(); held == 0 || held > budget*3/2 {
		t.Errorf("%d bytes in memory, with a budget of %d", held, budget)
	}
}

func TestKeyOrder_FleetsSpreadWithoutDuplicates(t *testing.T) {
	t.Parallel()
	worlds, list := tenants(t, 4)
	w := worlds[0]
	topics, sent := []string{w.topic(2), w.topic(2), w.topic(2), w.topic(2)}, 0
	traffic := func() {
		for i, w := range worlds {
			w.enqueue(series(topics[i], 2, sent, sent+1)...)
		}
		sent++
	}
	// A lone relay keeps what it has.
	lone := worlds[3].startLone()
	testenv.Eventually(t, "the lone relay is active", lone.active.Load)
	first := w.startFleet(list)
	first.untilActive("t0", "t1", "t2")
	second := w.startFleet(list)
	for {
		want := worlds[0].preferred(second) + worlds[1].preferred(second) + worlds[2].preferred(second)
		if want == 0 { // by chance; another process ranks otherwise
			second.stop()
			second = w.startFleet(list)
			continue
		}
		testenv.Eventually(t, "each outbox is with the process that ranks first", func() bool {
			traffic()
			return len(second.active()) == want && len(first.active()) == 3-want
		})
		break
	}
	if !lone.active.Load() {
		t.Error("a fleet took a lone relay's outbox")
	}
	second.stop()
	lone.stop()
	testenv.Eventually(t, "the first has them all", func() bool {
		traffic()
		return len(first.active()) == 4
	})
	for i, w := range worlds {
		w.untilEmpty()
		if n := len(w.expect(topics[i], 2*sent)); n != 2*sent {
			t.Errorf("outbox %d has %d records of %d messages", i, n, 2*sent)
		}
	}
}

// preferred returns 1 if f ranks first for w's outbox.
func (w *world) preferred(f *runningFleet) int {
	w.until(2, "relay_instance")
	if f.RanksFirst(testenv.One[string](w.Database, `SELECT outbox_id FROM postroom.relay_lease`), testenv.All[string](w.Database, `SELECT id FROM postroom.relay_instance`)) {
		return 1
	}
	return 0
}

func TestFleetEntriesThatReachOneOutboxDoNotFight(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	otherWay, _ := w.Proxied()
	f := w.startFleet([]relay.Outbox{{Name: "a", DB: w.Connector}, {Name: "b", DB: otherWay.Connector}})
	w.flows()
	w.until(2, "relay_instance")
	holder, term := f.active(), testenv.One[string](w.Database, `SELECT token FROM postroom.relay_token`)
	w.until(2, "relay_instance WHERE seen_at > started_at + interval '1 second'") // twice the wait for a handover
	w.flows()
	if w.Int(`SELECT count(*) FROM postroom.relay_token WHERE token = $1`, term) != 1 || len(holder) != 1 || !slices.Equal(holder, f.active()) {
		t.Errorf("%v had the lease, and then %v, or the term changed", holder, f.active())
	}
}

func TestFleetOfDatabasesFromOneTemplate(t *testing.T) {
	t.Parallel()
	template := testenv.OwnDB(t)
	name := testenv.One[string](template, `SELECT current_database()`)
	testenv.Must(t, template.Close())
	var (
		worlds []*world
		list   []relay.Outbox
	)
	for _, tenant := range []string{"a", "b"} {
		db := testenv.Open(t, testenv.NewDatabase(t, testenv.DirectURL(t), name), template.Schema)
		worlds, list = append(worlds, worldOf(t, db, testenv.Brokers(t))), append(list, relay.Outbox{Name: tenant, DB: db.Connector})
	}
	a, b := worlds[0], worlds[1]
	f := a.startFleet(list)
	a.flows()
	b.flows()
	id := testenv.One[string](a.Database, `SELECT outbox_id FROM postroom.relay_lease`)
	if b.Int(`SELECT count(*) FROM postroom.relay_lease WHERE outbox_id = $1`, id) > 0 {
		t.Fatal("they have one id")
	}
	b.Do(`UPDATE postroom.relay_lease SET outbox_id = $1`, id)
	f.untilFault("b", `the id of the outbox "a"`)
	a.flows()
}

func TestFleetPollsForWhatDoesNotNotify(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.NoDoorbell = true
	w.startFleet([]relay.Outbox{{DB: w.Connector}})
	topic := w.topic(1)
	for n := range 3 {
		w.enqueue(msg(topic, "k", n))
		w.untilEmpty()
	}
	w.Do(`SELECT postroom.enqueue($1, 'p', 'k', message_id => 'k/3', deliver_at => now() + interval '300 milliseconds')`, topic)
	w.expect(topic, 4)
	if n := w.Int(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objid = 'postroom.outbox'::regclass`); n > 0 {
		t.Error("it makes writers notify")
	}
}

func TestNewFleetRefusesAnEntryByName(t *testing.T) {
	db, err := pgio.NewConnector("postgres://app:hunter2@127.0.0.1:1/shop", pgio.Config{})
	testenv.Must(t, err)
	for want, list := range map[string][]relay.Outbox{
		`entry 2 of the list, "a": an earlier entry has the same name`: {{Name: "a", DB: db}, {Name: "a", Schema: "s", DB: db}},
		`entry 1 of the list, "": it needs a name`:                     {{DB: db}, {Name: "a", Schema: "s", DB: db}},
		`"a": it needs a connector`:                                    {{Name: "a"}},
		`"a": schema name "x y"`:                                       {{Name: "a", Schema: "x y", DB: db}},
		`"a": schema pattern "pg_*"`:                                   {{Name: "a", Schema: "pg_*", DB: db}},
		`"a" and "b" have the same database and schema`:                {{Name: "a", DB: db}, {Name: "b", Schema: "postroom", DB: db}},
		`"eu.t1" has a name that the pattern of "eu" may give`:         {{Name: "eu", Schema: "t*", DB: db}, {Name: "eu.t1", DB: db}},
	} {
		if _, err := relay.NewFleet(list, openFunc(nil), relay.FleetConfig{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, cfg := range []relay.FleetConfig{{MaxConnections: 3}, {Config: relay.Config{Direct: db}}, {Config: relay.Config{Lease: 1}}} {
		if _, err := relay.NewFleet(nil, openFunc(nil), cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}
