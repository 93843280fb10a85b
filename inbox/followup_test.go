package inbox_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func (w *world) outbox() *outbox.Outbox {
	box, err := outbox.New(outbox.Config{Schema: w.Schema})
	testenv.Must(w.t, err)
	return box
}

// takeFollowUps empties the outbox, and returns each id with its payload. The ids must be distinct UUIDv7s.
func (w *world) takeFollowUps(want int) map[string]string {
	w.t.Helper()
	type followUp struct{ ID, Payload string }
	got := map[string]string{}
	for _, f := range testenv.All[followUp](w.Database, `WITH now AS (DELETE FROM postroom.outbox RETURNING message_id, payload),
		later AS (DELETE FROM postroom.scheduled RETURNING message_id, payload)
		SELECT message_id AS id, convert_from(payload, 'UTF8') AS payload FROM (TABLE now UNION ALL TABLE later) m`) {
		if id, err := uuid.Parse(f.ID); err != nil || id.Version() != 7 || id.Variant() != uuid.RFC4122 {
			w.t.Errorf("the id %q is no UUIDv7", f.ID)
		}
		got[f.ID] = f.Payload
	}
	if len(got) != want {
		w.t.Fatalf("the follow-ups are %v, want %d distinct ids", got, want)
	}
	return got
}

// loseEffects leaves the inbox as a restore to before its first message would.
func (w *world) loseEffects() {
	w.Do(`DELETE FROM postroom.inbox; DELETE FROM postroom.parked; DELETE FROM postroom.inbox_key`)
}

func follow(key, payload string) outbox.Message {
	return outbox.Message{Topic: "invoices", Key: []byte(key), Payload: []byte(payload)}
}

func TestEffectOnce_FollowUpsKeepTheirIDs(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		box, failed := w.outbox(), new(sync.Map)
		perMessage := 6
		if f != "batch" {
			perMessage += 2
		}
		w.run(w.inboxIn(f, inbox.Config{Retry: quick}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			ctx, later := inbox.WithCause(ctx, m), follow("k", m.ID+" later")
			later.DeliverAt = time.Now().Add(time.Hour)
			if err := box.Enqueue(ctx, tx, follow("k", m.ID+" first"), follow("k", m.ID+" second"), later); err != nil {
				return err
			}
			var g errgroup.Group
			for _, key := range []string{"x", "y", "y"} {
				g.Go(func() error { return box.Enqueue(ctx, tx, follow(key, m.ID+key)) })
			}
			err := g.Wait()
			if err == nil && f != "batch" {
				_, err = tx.ExecContext(ctx, w.SQL(`SELECT postroom.enqueue('invoices', convert_to($1::text || n, 'UTF8'), 'k') FROM generate_series(1, 2) n`), m.ID)
			}
			if _, before := failed.LoadOrStore(m.ID, true); m.ID == "m2" && !before {
				return errBoom
			}
			return err
		}))
		w.log.send(record("m1", "a", "1", "ce_time", ago(0)), record("m2", "b", "2"), record("m3", "a", "3"))
		w.wantEffectSet("m1", "m2", "m3")
		w.nothingParked()
		w.want(3*(perMessage-1), `SELECT count(*) FROM postroom.outbox WHERE headers->>'postroom_derived' = '1'`)
		first := w.takeFollowUps(3 * perMessage)

		// The rerun has other batches, and a duplicate in the first of them.
		w.Do(`DELETE FROM postroom.inbox WHERE id = 'm3'`)
		w.awaitReplay(w.requestReplay(inboxstore.ReplayRequest{}))
		w.Do(`DELETE FROM postroom.inbox WHERE id <> 'm3'`)
		w.awaitReplay(w.requestReplay(inboxstore.ReplayRequest{}))
		if again := w.takeFollowUps(3 * perMessage); !maps.Equal(again, first) {
			t.Errorf("the rerun enqueued %v, want %v", again, first)
		}

		// Each replay of everything is another effect, whether it runs at once or is parked first.
		failed.Clear()
		for range 2 {
			w.awaitReplay(w.requestReplay(inboxstore.ReplayRequest{Again: true}))
			w.nothingParked()
			maps.Copy(first, w.takeFollowUps(3*perMessage))
		}
		if len(first) != 9*perMessage {
			t.Errorf("three effects of each message gave %d ids, want %d", len(first), 9*perMessage)
		}
	})
}

func TestEffectOnce_DifferentFollowUpsNeverShareAnID(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	box := w.outbox()
	enqueue := func(ctx context.Context, tx *sqlx.Tx, _ inbox.Message) error {
		return box.Enqueue(ctx, tx, follow("k", "same"))
	}
	in := w.inbox(inbox.Config{}, enqueue)
	w.work(in)
	other, err := inbox.New(w.DB, "shipping", w.config(inbox.Config{}))
	testenv.Must(t, err)
	other.Handle(inbox.Route{Topic: topic}, enqueue)
	w.work(other)

	// Two consumers, and a conflict that is corrected to the first message's very payload.
	w.process(other, record("m", "a", "1"))
	w.process(in, record("m", "a", "1"), record("m", "a", "2"))
	row := w.awaitParked("m", "dead:conflict")
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := w.store.Correct(w.ctx, tx, row, []byte("1"))
		return err
	})
	w.nothingParked()
	ids := w.takeFollowUps(3)

	// A copy of the database.
	w.loseEffects()
	w.Do(`UPDATE postroom.relay_lease SET outbox_id = gen_random_uuid()`)
	w.process(in, record("m", "a", "1"))
	if maps.Copy(ids, w.takeFollowUps(1)); len(ids) != 4 {
		t.Errorf("a copy gave one of its original's ids")
	}
}

// What may commit more than once for a message, or belongs to no one message, keeps random ids.
func TestEffectOnce_FollowUpsWithoutOneCauseAreNotDerived(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	box, in := w.outbox(), w.bare(inbox.Config{})
	in.HandleBatch(inbox.Route{Topic: topic}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		w.InTx(func(own *sqlx.Tx) error {
			return box.Enqueue(inbox.WithCause(ctx, batch[0]), own, follow("k", "own transaction"))
		})
		if _, err := tx.ExecContext(ctx, w.SQL(`SELECT postroom.enqueue('invoices', 'unnamed')`)); err != nil {
			return err
		}
		return box.Enqueue(ctx, tx, follow("k", "unnamed"))
	})
	w.work(in)
	for range 2 {
		w.process(in, record("m", "a", "1"))
		w.loseEffects()
	}
	w.takeFollowUps(6)
}

func TestNoStall_ARerunsDifferingCopyHoldsNoKey(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		var want []string
		for _, run := range []string{"first", "second"} {
			for i := range 30 { // enough to trip the breaker
				w.log.send(record(fmt.Sprint("f", i), fmt.Sprint("k", i), run, "postroom_derived", "1"))
				want = append(want, fmt.Sprint("f", i))
			}
		}
		w.log.send(record("next", "k0", ""))
		w.wantEffectSet(slices.Concat(want[:30], []string{"next"})...)
		w.await(30, `SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND reason = 'conflict' AND NOT holds`)
		w.want(0, `SELECT count(*) FROM postroom.inbox_key`)
		w.want(0, `SELECT count(*) FROM postroom.inbox_worker WHERE fault <> ''`)
	})
}
