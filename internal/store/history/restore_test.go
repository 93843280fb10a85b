package history_test

import (
	"net/url"
	"testing"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func wantUnadopted(t *testing.T, db *testenv.Database, w *history.Watcher, why state.Unadopted) history.State {
	t.Helper()
	s := check(t, w)
	if s.Unadopted != why || (s.Incarnation == "") != (why != "") {
		t.Fatalf("unadopted is %q in incarnation %q, want %q", s.Unadopted, s.Incarnation, why)
	}
	if open := testenv.One[bool](db, `SELECT postroom.history_adopted()`); open != (why == "" || why == state.Stale) {
		t.Fatalf("the gate for the previous release is open: %t", open)
	}
	// Its consumers join their group only after a heartbeat.
	_, err := db.Exec(db.SQL(`INSERT INTO postroom.inbox_worker (id, consumer, host, pid, owner, group_id, topics, can_replay, partitions, fault)
		VALUES (1, 'billing', '', 1, '', 'billing', '{}', false, '[]', '') ON CONFLICT (id) DO UPDATE SET seen_at = now()`))
	if (err == nil) != (why == "" || why == state.Stale) {
		t.Fatalf("a heartbeat of the previous release: %v", err)
	}
	return s
}

func TestADumpIsNotAdoptedElsewhereOrInPlace(t *testing.T) {
	db := testenv.OwnDB(t)
	w := worker(db)
	check(t, w)
	dump := db.Dump()
	other := dump.Restore()
	wantUnadopted(t, other, worker(other), state.Elsewhere)
	wantUnadopted(t, db, w, "")
	dump.RestoreInPlace()
	wantUnadopted(t, db, w, state.Elsewhere)
}

func TestATemplateNeedsAdoptingOnlyIfItHasWorked(t *testing.T) {
	db := testenv.OwnDB(t)
	db.SetMaxIdleConns(0)
	u, err := url.Parse(db.URL)
	testenv.Must(t, err)
	for _, why := range []state.Unadopted{"", state.Elsewhere} {
		child := testenv.Open(t, testenv.NewDatabase(t, db.URL, u.Path[1:]), db.Schema)
		if child.Int(`SELECT count(*) FROM postroom.incarnation`) != 0 {
			t.Error("the template's incarnation goes on in its child")
		}
		wantUnadopted(t, child, worker(child), why)
		check(t, worker(db))
	}
}
