package relaystore_test

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestTryEachUndoesAFailedStatementAlone(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	blocking, err := db.Beginx()
	testenv.Must(t, err)
	defer blocking.Rollback()
	_, err = blocking.Exec(db.SQL(`LOCK postroom.outbox`))
	testenv.Must(t, err)
	const fault = `it's "$$" \n \ %s …😀`
	id := uuid.New()
	own := relaystore.NewStatements(db.Name, id)
	beat, err := own.Beat(relaystore.Instance{ID: id, Fault: fault}, time.Hour)
	testenv.Must(t, err)
	results, err := relaystore.TryEach(t.Context(), db, []string{
		db.SQL(`INSERT INTO postroom.paused_topic VALUES ('undone'); SELECT count(*) FROM postroom.outbox`), `SELECT * FROM no_such.outbox`, beat,
	}, testenv.Patience)
	testenv.Must(t, err)
	view, err := own.ViewOf(results[2])
	if !relaystore.Locked(results[0].Err) || !sqlstate.Unmigrated(results[1].Err) || err != nil || view.Holder != id {
		t.Errorf("got %+v", results)
	}
	if got := testenv.One[string](db, `SELECT fault FROM postroom.relay_instance`); got != fault || db.Int(`SELECT count(*) FROM postroom.paused_topic`) != 0 {
		t.Errorf("the fault is %q, or the failed statement left its row", got)
	}

	// On a busy machine the time may run out before the first statement.
	testenv.Eventually(t, "a slow statement is cut off", func() bool {
		results, err = relaystore.TryEach(t.Context(), db, []string{`SELECT pg_sleep(3600)`, `SELECT 1`}, 100*time.Millisecond)
		return err == nil
	})
	if len(results) != 1 || !relaystore.Overran(results[0].Err) {
		t.Errorf("got %+v", results)
	}
}
