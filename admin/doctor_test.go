package admin_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
)

func connect(t *testing.T, url string) *sqlx.DB {
	db, err := pgio.Open(url, pgio.Config{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func examine(t *testing.T, url string, cfg admin.Config, c admin.Checkup) admin.Report {
	t.Helper()
	db := connect(t, url)
	defer db.Close()
	a, err := admin.New(db, cfg)
	testenv.Must(t, err)
	return must(a.Doctor(t.Context(), c))(t)
}

func expect(t *testing.T, r admin.Report, level admin.Level, text string) admin.Finding {
	t.Helper()
	f := find(r.Findings, level, text)
	if f == nil || level == admin.Fault && r.Healthy {
		t.Fatalf("no %s with %q and a fix in %+v", level, text, r)
	}
	return *f
}

func TestDoctor_Database(t *testing.T) {
	t.Parallel()
	pg := testenv.Postgres(t, nil)
	db := testenv.DBAt(t, pg.URL())
	cfg := admin.Config{Schema: db.Schema}
	r := examine(t, db.URL, cfg, admin.Checkup{})
	equal(t, "healthy", r.Healthy, true)
	expect(t, r, admin.OK, "no transaction pooler")
	expect(t, r, admin.OK, "No old transaction")
	expect(t, r, admin.Warning, "fsync is off")
	expect(t, r, admin.Skipped, "Without Kafka")
	expect(t, examine(t, db.URL, admin.Config{Schema: "absent"}, admin.Checkup{}), admin.Fault, "is not installed")

	pooler, err := stack.StartPgBouncer(t.Context(), pg.Addr())
	testenv.Must(t, err)
	t.Cleanup(pooler.Close)
	expect(t, examine(t, pooler.URL(), cfg, admin.Checkup{}), admin.Warning, "is a transaction pooler")
	db.Do(`SELECT postroom.relay_beat(gen_random_uuid(), 'direct', NULL, true, 'on', '0', NULL, '{}', '[]', '1 hour')`)
	expect(t, examine(t, pooler.URL(), cfg, admin.Checkup{}), admin.OK, "relay direct hears notifications")

	old, err := db.Begin()
	testenv.Must(t, err)
	_, err = old.Exec(`SELECT txid_current()`)
	testenv.Must(t, err)
	f := expect(t, examine(t, db.URL, cfg, admin.Checkup{OldTransaction: time.Nanosecond}), admin.Warning, "has held back vacuum")
	db.Do(f.Fix[strings.Index(f.Fix, "SELECT"):])
	testenv.Eventually(t, "the fix ends the transaction", func() bool { return errOf(old.Exec(`SELECT 1`)) != nil })
	_ = old.Rollback()

	t.Run("privileges", func(t *testing.T) { checkPrivileges(t, db) })

	db.Do(`ALTER SCHEMA ` + db.Name.Quoted() + ` RENAME TO renamed`)
	f = expect(t, examine(t, db.URL, admin.Config{Schema: "renamed"}, admin.Checkup{}), admin.Fault, "was made as "+db.Schema)
	db.Do(f.Fix[strings.Index(f.Fix, "ALTER"):])

	db.Do(`DELETE FROM postroom.migration WHERE version = (SELECT max(version) FROM postroom.migration)`)
	db.Do(`ALTER TABLE postroom.scheduled DROP revised_at CASCADE`) // a later migration's column
	r = examine(t, db.URL, cfg, admin.Checkup{})
	if expect(t, r, admin.Fault, "this build needs"); find(r.Findings, admin.Fault, "The check failed") != nil {
		t.Errorf("an old schema fails a check: %+v", r)
	}
	db.Do(`INSERT INTO postroom.migration (version, oldest_client) VALUES (99, 99)`)
	expect(t, examine(t, db.URL, cfg, admin.Checkup{}), admin.Fault, "too new")

	down, proxy := db.Proxied()
	proxy.Down()
	expect(t, examine(t, down.URL, cfg, admin.Checkup{}), admin.Fault, "does not answer")
}

// That the privileges are enough is shown by all the tests that use a rig.
func checkPrivileges(t *testing.T, db *testenv.Database) {
	cfg, urls := admin.Config{Schema: db.Schema}, map[string]string{}
	for _, job := range grants.Jobs {
		urls[job] = rig.NewRole(t, db, "The "+job, job)
		r := examine(t, urls[job], cfg, admin.Checkup{})
		if f := expect(t, r, admin.OK, "can do these jobs"); !r.Healthy || !strings.Contains(f.Text[strings.Index(f.Text, ":"):], job) {
			t.Errorf("%s: %+v", job, r)
		}
	}
	db.Do(`REVOKE DELETE ON postroom.outbox FROM "The relay"`)
	f := expect(t, examine(t, urls["relay"], cfg, admin.Checkup{}), admin.Fault, "for the job relay")
	equal(t, "fix", f.Fix, "As the schema's owner, run:\nGRANT DELETE ON "+db.Name.Quoted()+`.outbox TO "The relay";`)

	db.Do(`CREATE ROLE bare LOGIN`)
	bare := strings.Replace(db.URL, "postgres@", "bare@", 1)
	expect(t, examine(t, bare, cfg, admin.Checkup{}), admin.Fault, "for no job")
	f = expect(t, examine(t, bare, cfg, admin.Checkup{Jobs: []string{"operator"}}), admin.Fault, "for the job operator")
	db.Do(f.Fix[strings.Index(f.Fix, "GRANT"):])
	expect(t, examine(t, db.URL, cfg, admin.Checkup{Role: "bare", Jobs: []string{"operator"}}), admin.OK, "reader, operator")
	expect(t, examine(t, db.URL, cfg, admin.Checkup{Role: "nobody"}), admin.Fault, "no role nobody")

	run := func(job, stmt string) error {
		pool := connect(t, urls[job])
		defer pool.Close()
		return errOf(pool.Exec(db.SQL(stmt)))
	}
	testenv.Must(t, run("enqueue", `SELECT postroom.enqueue('t', 'p', message_id => 'm', deliver_at => 'tomorrow'); SELECT postroom.cancel('m')`))
	for job, stmt := range map[string]string{
		"enqueue":  `SELECT payload FROM postroom.scheduled`,
		"relay":    `SELECT FROM postroom.parked`,
		"consumer": `SELECT input FROM postroom.operation`,
		"once":     `SELECT FROM postroom.outbox`,
		"alerter":  `UPDATE postroom.parked SET state = 'queued'`,
		"reader":   `INSERT INTO postroom.paused_topic VALUES ('t')`,
		"operator": `INSERT INTO postroom.audit (who, role, action, kind, name, why) VALUES ('', 'another', '', '', '', '')`,
	} {
		if err := run(job, stmt); sqlstate.Of(err) != "42501" {
			t.Errorf("as %s, %s: %v", job, stmt, err)
		}
	}
	reader, err := admin.New(connect(t, urls["reader"]), cfg)
	testenv.Must(t, err)
	if _, err := reader.Pause(t.Context(), admin.Target{Topic: "t"}, because); err == nil || !strings.Contains(err.Error(), "--for operator") {
		t.Errorf("a reader's change: %v", err)
	}
}

func TestDoctor_Kafka(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	ctx := t.Context()
	stopRelay := d.StartRelay()
	d.StartConsumer(rig.Consumer, inbox.Config{Retention: 48 * time.Hour})
	d.Send("m1", "k", "one")
	d.AwaitEffects("one")
	d.Await(1, "topic_size")
	stopRelay()

	weak := testenv.Name("weak")
	testenv.Must(t, d.Kafka.CreateTopic(ctx, kafkaio.TopicSpec{Name: weak, Replication: 1, Settings: map[string]string{"unclean.leader.election.enable": "true"}}))
	grown, err := kadm.NewClient(testenv.Kafka(t)).UpdatePartitions(ctx, 3, d.Topic)
	testenv.Must(t, errors.Join(err, grown.Error()))
	lost := d.Message("m2", "k", "two")
	lost.Topic = testenv.Name("missing")
	d.Enqueue(lost)

	var r admin.Report
	testenv.Eventually(t, "the brokers know of the changes", func() bool {
		r = must(d.operator.Doctor(ctx, admin.Checkup{Topics: []string{weak}}))(t)
		return find(r.Findings, admin.Warning, "has 3 partitions, and had 1") != nil && find(r.Findings, admin.Fault, weak+" may elect") != nil
	})
	expect(t, r, admin.OK, "Kafka answers")
	expect(t, r, admin.Fault, lost.Topic+" does not exist")
	expect(t, r, admin.Warning, weak+" has a replication factor of 1")
	expect(t, r, admin.Warning, "remembers messages for 2 days, and topic "+d.Topic+" keeps them for 7 days")

	d.StartRelay()
	d.Send("m3", "k", "three")
	d.awaitProblem(admin.Fault, "waits for topic "+lost.Topic+" (missing topic)")
	d.Await(1, "topic_size WHERE previous = 1")
	expect(t, must(d.reader.Doctor(ctx, admin.Checkup{}))(t), admin.Warning, "went from 1 to 3 partitions")

	proxy, err := netfault.Start(testenv.Brokers(t)[0])
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	proxy.Down()
	unreachable, err := kafkaio.New(kafkaio.Config{Brokers: []string{proxy.Addr()}, Timeout: time.Second})
	testenv.Must(t, err)
	cfg := admin.Config{Schema: d.Schema, Kafka: unreachable}
	expect(t, examine(t, d.URL, cfg, admin.Checkup{}), admin.Fault, "Kafka does not answer")
	a, err := admin.New(d.DB, cfg)
	testenv.Must(t, err)
	if s := must(a.Status(ctx))(t); !slices.ContainsFunc(s.Problems, func(f admin.Finding) bool { return f.Check == "kafka" }) || len(s.Consumers) != 1 {
		t.Errorf("the status without Kafka: %+v", s)
	}
}
