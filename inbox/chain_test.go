package inbox_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A backlog is read ahead, so each odd message here changes, or meets its fault, after it has been read.
func TestKeyOrder_BacklogThatIsReadAhead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`ALTER TABLE postroom.effect ADD UNIQUE (payload) DEFERRABLE INITIALLY DEFERRED`)
	var ids []string
	for _, odd := range []string{"discarded", "corrected", "redriven", "sets", "cut", "violates", "read-only", "rolls-back", "pauses", "last"} {
		for i := range 6 {
			ids = append(ids, fmt.Sprint(odd, -6+i))
		}
		ids = append(ids, odd)
	}
	store := inboxstore.New(w.Name)
	row := func(id string) int64 {
		return testenv.One[int64](w.Database, `SELECT id FROM postroom.parked WHERE message_id = $1`, id)
	}
	pause := func(paused bool) {
		w.InTx(func(tx *sqlx.Tx) error {
			_, err := store.Pause(w.ctx, tx, consumer, paused)
			return err
		})
	}
	var released, cutting atomic.Bool
	var passes, cuts atomic.Int32
	in, proxy := w.through(inbox.Config{Retry: once}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if !released.Load() {
			return errBoom
		}
		switch cutting.Store(m.ID == "cut"); m.ID {
		case "discarded-1":
			w.act(store.Discard, row("discarded"))
		case "corrected-1":
			w.act(func(ctx context.Context, tx *sqlx.Tx, rows ...int64) (inboxstore.Change, error) {
				return store.Correct(ctx, tx, rows[0], []byte("right"))
			}, row("corrected"))
		case "redriven-2":
			w.act(store.Redrive, row("redriven"))
		case "pauses":
			pause(true)
		}
		_, err := tx.Exec(map[string]string{"sets": `SET ROLE pg_monitor`, "read-only": `SET TRANSACTION READ ONLY`, "rolls-back": `ROLLBACK`,
			"violates": w.SQL(`INSERT INTO postroom.effect (id, payload) VALUES ('again', 'cut')`)}[m.ID] + `;SELECT`)
		return err
	})
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("inbox_pass")) {
			if passes.Add(1); cutting.Load() && cuts.Add(1) == 1 {
				return netfault.ResetAfter
			}
		}
		return netfault.Pass
	})
	for _, id := range ids {
		w.log.send(record(id, "k", id))
	}
	w.run(in)
	w.drain()
	w.Do(`UPDATE postroom.parked SET state = 'dead', reason = 'attempts', holds = false WHERE message_id = 'redriven'`)
	released.Store(true)
	w.act(store.Redrive, w.awaitParked(ids[0], "dead:attempts"))

	failing := []string{"violates", "read-only", "rolls-back"}
	for _, id := range failing {
		w.await(1, `SELECT count(*) FROM postroom.parked WHERE message_id = $1 AND state = 'dead' AND attempts = 1`, id)
		w.act(store.Discard, row(id))
	}
	w.await(1, `SELECT count(*) FROM postroom.parked WHERE message_id = 'last-6' AND state = 'retrying' AND lease IS NULL`)
	pause(false)
	w.wantEffects(slices.DeleteFunc(ids, func(id string) bool { return id == "discarded" || slices.Contains(failing, id) })...)
	w.nothingParked()
	w.want(1, `SELECT count(*) FROM postroom.effect WHERE id = 'corrected' AND payload = 'right'`)
	if passes.Load() == 0 {
		t.Error("no commit leased the next message")
	}
}
