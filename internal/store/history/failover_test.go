//go:build faults

package history_test

import (
	"os"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A site is a server with a schema, and two workers that have checked it.
type site struct {
	pg    *devserver.Postgres
	db    *testenv.Database
	a, b  *history.Watcher
	first history.State
}

func newSite(t *testing.T) site {
	s := site{pg: testenv.Postgres(t, nil)}
	s.db = testenv.DBAt(t, s.pg.URL())
	s.db.SetMaxIdleConns(0)
	s.a, s.b = worker(s.db), worker(s.db)
	check(t, s.b)
	s.first = check(t, s.a)
	return s
}

func (s site) replace(t *testing.T, start func() (*devserver.Postgres, error)) {
	t.Helper()
	pg, err := start()
	testenv.Must(t, err)
	t.Cleanup(pg.Close)
	testenv.Must(t, pg.Replace(t.Context(), s.pg))
}

func (s site) want(t *testing.T, w *history.Watcher, undecided bool, evidence ...state.Evidence) history.State {
	t.Helper()
	got := wantUnadopted(t, s.db, w, "")
	if got.Incarnation == s.first.Incarnation || got.SchemaID != s.first.SchemaID || got.Undecided != undecided ||
		len(got.Losses) != len(evidence) || len(evidence) > 0 && got.Losses[0].Evidence != evidence[0] {
		t.Fatalf("got %+v, want a new incarnation with undecided %t and losses %v", got, undecided, evidence)
	}
	return got
}

func TestACrashLosesNothing(t *testing.T) {
	s := newSite(t)
	s.pg.Crash()
	testenv.Must(t, s.pg.Start(t.Context()))
	s.want(t, worker(s.db), false)
	s.want(t, s.a, false)
}

func TestAPromotionIsLosslessOnceEveryWorkerVouches(t *testing.T) {
	s := newSite(t)
	s.replace(t, func() (*devserver.Postgres, error) {
		replica, err := s.pg.StartReplica(t.Context(), s.pg.Addr())
		testenv.Must(t, err)
		return replica, replica.Promote(t.Context())
	})
	s.want(t, s.a, true)
	if got := s.want(t, s.b, false); got.Timeline != 2 {
		t.Errorf("timeline %d", got.Timeline)
	}
}

func TestARunningProcessProvesThatASnapshotWasPutBack(t *testing.T) {
	s := newSite(t)
	backup, err := s.pg.Backup(t.Context())
	testenv.Must(t, err)
	check(t, s.a)
	s.replace(t, func() (*devserver.Postgres, error) { return backup.Start(t.Context()) })
	s.want(t, s.a, false, state.WriteMissing)
}

func TestAPointInTimeRestore(t *testing.T) {
	s := newSite(t)
	backup, err := s.pg.Backup(t.Context())
	testenv.Must(t, err)
	s.db.Do(`UPDATE postroom.history_pulse SET seen_at = seen_at - interval '10 minutes'`)
	s.db.Do(`SELECT pg_create_restore_point('old')`)
	check(t, s.a)
	point := check(t, s.a).LastPulse
	s.db.Do(`SELECT pg_create_restore_point('recent')`)
	check(t, s.a)

	old, err := backup.Recover(t.Context(), "old")
	testenv.Must(t, err)
	t.Cleanup(old.Close)
	db := testenv.Open(t, old.URL(), s.db.Schema)
	wantUnadopted(t, db, worker(db), state.Stale)

	s.replace(t, func() (*devserver.Postgres, error) { return backup.Recover(t.Context(), "recent") })
	s.want(t, worker(s.db), true)
	if loss := s.want(t, s.a, false, state.WriteMissing).Losses[0]; loss.RestorePoint.Before(point) || !loss.RestorePoint.Before(loss.DetectedAt) {
		t.Errorf("%+v, with a pulse at %s", loss, point)
	}
}

func TestPgUpgradeNeedsNoPerson(t *testing.T) {
	bin := os.Getenv("POSTROOM_NEWER_POSTGRES_BIN")
	if bin == "" {
		t.Fatal("set POSTROOM_NEWER_POSTGRES_BIN to the programs of a later major release than the tests' own")
	}
	s := newSite(t)
	testenv.Must(t, devserver.ExecSQL(t.Context(), s.pg.URL(), `VACUUM (FULL, FREEZE) `+s.db.SQL(`postroom.migration`)))
	dump := s.db.Dump()
	testenv.Must(t, s.pg.Upgrade(t.Context(), bin))
	s.want(t, s.a, false)
	other := dump.Restore()
	wantUnadopted(t, other, worker(other), state.Elsewhere)
}

func TestKeyOrder_AcrossALogicalCutOver(t *testing.T) {
	pg := testenv.Postgres(t, map[string]string{"wal_level": "logical", "wal_retrieve_retry_interval": "10ms", "max_sync_workers_per_subscription": "3"})
	blue := testenv.DBAt(t, pg.URL())
	check(t, worker(blue))
	const enqueue = `SELECT postroom.enqueue('orders', '', 'k', message_id => $1)`
	blue.Do(`SELECT setval('postroom.outbox_seq_seq', 900)`)
	blue.Do(enqueue, "blue")
	green := blue.Dump("--schema-only").RestoreAt(testenv.Postgres(t, map[string]string{"wal_retrieve_retry_interval": "10ms"}).URL())
	blue.Do(`CREATE PUBLICATION move FOR ALL TABLES`)
	testenv.Must(t, devserver.ExecSQL(t.Context(), green.URL, `CREATE SUBSCRIPTION move CONNECTION '`+blue.URL+`' PUBLICATION move`))
	testenv.Eventually(t, "green has caught up", func() bool {
		return green.Int(`SELECT count(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')`) == 0
	})
	green.Do(`ALTER SUBSCRIPTION move DISABLE`)

	w := worker(green)
	wantUnadopted(t, green, w, state.Elsewhere)
	green.Do(enqueue, "early")
	green.InTx(func(tx *sqlx.Tx) error {
		_, err := history.Adopt(t.Context(), pgtx.FromSQLTx(tx), green.Name, history.Adoption{As: state.AsMoved, Why: "a test"})
		return err
	})
	green.Do(enqueue, "late")
	if s := wantUnadopted(t, green, w, ""); s.Undecided || len(s.Losses) > 0 {
		t.Errorf("%+v", s)
	}
	if got := testenv.One[string](green, `SELECT string_agg(message_id, ' ' ORDER BY seq) FROM postroom.outbox`); got != "blue early late" {
		t.Errorf("the outbox has %s", got)
	}
}
