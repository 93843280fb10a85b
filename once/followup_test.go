package once_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/examples/shop/provider"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

const enqueueBySQL = `SELECT postroom.enqueue('audit', 'x')`

// loseAll removes the operations and messages, as a restore would, and returns the messages' ids.
func loseAll(t *testing.T, db *testenv.Database, want int) []string {
	t.Helper()
	ids := testenv.All[string](db, `SELECT message_id FROM postroom.outbox ORDER BY seq`)
	if distinct := slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) != want || len(distinct) != want {
		t.Fatalf("the follow-ups have the ids %q, want %d distinct ones", ids, want)
	}
	db.Do(`DELETE FROM postroom.outbox; DELETE FROM postroom.operation`)
	return ids
}

func TestEffectOnce_AHooksFollowUpsKeepTheirIDs(t *testing.T) {
	w := newWorld(t, provider.Config{})
	p := w.process(spec{OnResult: func(ctx context.Context, tx *sqlx.Tx, o once.Outcome[payment, string]) error {
		if _, err := tx.ExecContext(ctx, w.db.SQL(enqueueBySQL)); err != nil {
			return err
		}
		return w.notify(ctx, tx, o)
	}})
	p.submit(key, pay)
	for range 2 {
		p.reject("ch_1")
		w.decide(w.admin.Reopen)
	}
	p.confirm("ch_2")
	first := loseAll(t, w.db, 6)

	// This time it succeeds at once, and by a worker's call.
	p.submit(key, pay)
	p.run()
	w.until(`SELECT count(*) FROM postroom.outbox`)
	if again := loseAll(t, w.db, 2); !slices.Equal(again, first[4:]) {
		t.Errorf("the rerun gave the ids %q, want those of the success, %q", again, first[4:])
	}
}

// A webhook's handler that confirms an operation may find its hook done when it runs again.
func TestEffectOnce_AHookLeavesItsCallersFollowUpsAlone(t *testing.T) {
	w := newWorld(t, provider.Config{})
	p := w.process(spec{})
	p.submit(key, pay)
	handle := func() (ids [2]string) {
		w.db.InTx(func(tx *sqlx.Tx) error {
			tx.MustExec(`SELECT set_config('postroom_outbox.seed', repeat('0', 44), true)`)
			return errors.Join(tx.Get(&ids[0], w.db.SQL(enqueueBySQL)),
				p.Confirm(t.Context(), tx, key, result{Reference: "ch_1"}), tx.Get(&ids[1], w.db.SQL(enqueueBySQL)))
		})
		return ids
	}
	if first, again := handle(), handle(); first != again || first[0] == first[1] {
		t.Errorf("the handler's ids were %q, and then %q", first, again)
	}
}

func TestEffectOnce_LocalWorksFollowUpsKeepTheirIDs(t *testing.T) {
	run := func(l *ledger) []string {
		_, _, err := l.book(t.Context(), 5, func(tx *sqlx.Tx) error {
			_, err := tx.ExecContext(t.Context(), l.db.SQL(enqueueBySQL))
			return err
		})
		testenv.Must(t, err)
		return loseAll(t, l.db, 2)
	}
	l := newLedger(t, once.LocalSpec[int]{})
	if first, again := run(l), run(l); !slices.Equal(again, first) {
		t.Errorf("the rerun gave the ids %q, want %q", again, first)
	}

	// A key that is used again after its retention is another effect.
	brief := ledgerOn(t, l.db, once.LocalSpec[int]{Retention: time.Hour})
	first := run(brief)
	l.db.Do(`ALTER TABLE postroom.operation ALTER created_at SET DEFAULT clock_timestamp() + interval '1 hour'`)
	defer l.db.Do(`ALTER TABLE postroom.operation ALTER created_at SET DEFAULT clock_timestamp()`)
	if later := run(brief); later[0] == first[0] || later[1] == first[1] {
		t.Errorf("a later use of the key gave the same ids, %q", later)
	}
}
