package relaystore_test

import (
	"fmt"
	"testing"

	"github.com/postroom/postroom/internal/store/cases"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestNoStall_OperatorsFindHeldMessagesByIDAfterAVacuumOfTheEmptyTable(t *testing.T) {
	t.Parallel()
	db := testenv.DBAt(t, testenv.Postgres(t, nil).URL()) // other tests' snapshots would keep the vacuum from finding it empty
	// With short topics held_queue is no taller than the primary key, and so seems no dearer even for one id.
	const fill = `INSERT INTO postroom.held (id, gate, slot, enqueued_at, refusals, refused, reason, topic, message_id)
		SELECT n, 'key', n, now(), 0, true, 'invalid', 't', 'm' FROM generate_series(1, 20000) n`
	db.Do(`ALTER TABLE postroom.held SET (autovacuum_enabled = off);` + fill + `; ANALYZE postroom.held; DELETE FROM postroom.held`)
	_, err := db.ExecContext(t.Context(), db.SQL(`VACUUM (TRUNCATE off) postroom.held`))
	testenv.Must(t, err)
	db.Do(fill)
	db.Do(`INSERT INTO postroom.held_original (held_id, action, enqueued_at, reason, topic, message_id) VALUES (29000, 'discarded', now(), 'invalid', 't', 'm');
		INSERT INTO postroom.held_taken (topic, gate, slot, through) VALUES ('t', 'key', 19003, 19003)`)

	refsOf := func(ids ...int64) (refs []cases.Ref) {
		for _, id := range ids {
			ref, _ := cases.ParseRef(fmt.Sprint("held:", id))
			refs = append(refs, ref)
		}
		return refs
	}
	ids := []int64{19003, 19001, 19002, 19001}
	refs, held := refsOf(ids...), relayadmin.Held{}
	var rows []cases.Row
	steps := []struct {
		name string
		want int
		run  func(*session.Tx) (int, error)
	}{
		{"select", 3, func(tx *session.Tx) (_ int, err error) {
			rows, err = held.All().Where(cases.Filter{Refs: refs, NeedsPerson: true}).First(tx, 10)
			return len(rows), err
		}},
		{"among", 3, func(tx *session.Tx) (int, error) {
			n, err := held.All().Where(cases.Filter{NeedsPerson: true}).Among(refs).Count(tx)
			return int(n), err
		}},
		{"formerly held", 1, func(tx *session.Tx) (int, error) {
			n, err := relayadmin.FormerlyHeld{}.All().Where(cases.Filter{Refs: refsOf(29000)}).Count(tx)
			return int(n), err
		}},
		{"lock", 0, func(tx *session.Tx) (int, error) {
			return 0, held.Lock(tx, refs, func([]cases.Ref) error { return nil })
		}},
		{"content", 19001, func(tx *session.Tx) (int, error) {
			c, err := relayadmin.ReadContent(tx, rows[0])
			return int(c.Slot), err
		}},
		{"history", 6, func(tx *session.Tx) (int, error) {
			events, err := relayadmin.Events(tx, rows)
			return len(events), err
		}},
		{"correct", 0, func(tx *session.Tx) (int, error) {
			return 0, relaystore.RedriveWith(tx.Ctx, tx.SQL, tx.Schema, 19001, []byte("x"))
		}},
		{"redrive", 2, func(tx *session.Tx) (int, error) {
			n, err := relaystore.Redrive(tx.Ctx, tx.SQL, tx.Schema, ids...)
			return int(n), err
		}},
		{"discard", 2, func(tx *session.Tx) (int, error) {
			gone, err := relaystore.Discard(tx.Ctx, tx.SQL, tx.Schema, ids...)
			return len(gone), err
		}},
	}
	for _, step := range steps {
		testenv.Must(t, session.New(db.DB, db.Name).WriteOnce(t.Context(), func(tx *session.Tx) error {
			before := heldIndexBlocks(t, db, tx.SQL)
			got, err := step.run(tx)
			if n := heldIndexBlocks(t, db, tx.SQL) - before; n > 70 || got != step.want {
				t.Errorf("%s gave %d from %d blocks of indexes, want %d", step.name, got, n, step.want)
			}
			return err
		}))
	}
}
