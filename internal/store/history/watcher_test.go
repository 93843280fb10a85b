package history_test

import (
	"testing"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func worker(db *testenv.Database) *history.Watcher {
	return history.NewWatcher(pgtx.FromSQL(db.DB), history.Config{Schema: db.Name, Role: history.Worker})
}

// check tries again, since a pool keeps connections to a server that has gone.
func check(t *testing.T, w *history.Watcher) (s history.State) {
	t.Helper()
	var err error
	for range 5 {
		if s, err = w.Check(t.Context()); err == nil {
			break
		}
	}
	testenv.Must(t, err)
	return s
}

func TestALossIsRecordedOnceAndACloneStopsEveryone(t *testing.T) {
	db := testenv.DB(t)
	a, b := worker(db), worker(db)
	first := check(t, a)
	if first.Err() != nil || first.Undecided || first.Incarnation == "" || check(t, b).Incarnation != first.Incarnation {
		t.Fatalf("first use: %+v", first)
	}
	db.Do(`SELECT postroom.history_check($1)`, first.Incarnation)
	for _, w := range []*history.Watcher{a, b} {
		s, err := w.RecordLoss(t.Context(), state.OffsetAhead, time.Time{})
		if err != nil || len(s.Losses) != 1 || s.Incarnation != first.Incarnation {
			t.Fatalf("after a loss: %+v, %v", s, err)
		}
	}
	_, err := b.MarkClone(t.Context(), first.Incarnation)
	testenv.Must(t, err)
	if _, err := db.Exec(db.SQL(`SELECT postroom.history_check('` + first.Incarnation + `')`)); !history.Changed(err) {
		t.Errorf("work in a clone: %v", err)
	}
	if s := check(t, a); s.Unadopted != state.Clone || s.Incarnation != "" {
		t.Errorf("a clone: %+v", s)
	}
}
