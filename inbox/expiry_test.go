package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/testenv"
)

const day = 24 * time.Hour

func TestNoSilentExpiry_RedeliveredAfterThePurge(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		var fails failing
		fails.Store("dead", errBoom)
		fails.Store("discarded", errBoom)
		old := ago(20 * day)
		for _, id := range []string{"applied", "dead", "discarded"} {
			w.log.send(record(id, id, "", "ce_time", old))
		}
		w.log.send(record("future", "f", "", "ce_time", ago(-20*time.Hour)))
		stop := w.run(w.inboxIn(f, inbox.Config{Retry: once}, fails.handle))
		w.drain()
		stop()
		w.act(w.store.Discard, w.awaitParked("discarded", "dead:attempts"))
		w.age(14*day + time.Hour)
		stop = w.work(w.inboxIn(f, inbox.Config{}, nil))
		w.await(2, `SELECT count(*) FROM postroom.inbox`)
		w.want(2, `SELECT count(*) FROM postroom.inbox WHERE id IN ('dead', 'future')`)
		w.want(1, `SELECT count(*) FROM postroom.parked`)
		stop()

		w.log.rewind() // as if the offset had never been committed
		w.log.send(record("recent", "r", "", "ce_time", ago(19*day)))
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.drain()
		w.wantEffectSet("applied", "future", "recent")
		w.awaitParked("applied", "dead:too_old")
		w.act(w.store.Redrive, w.awaitParked("discarded", "dead:too_old"))
		w.wantEffectSet("applied", "future", "recent", "discarded")
	})
}

func TestRetention_IsPerHandlerAndFollowsChanges(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	replica := func(retentions map[string]time.Duration) *inbox.Inbox {
		in := w.bare(inbox.Config{})
		for name, retention := range retentions {
			in.Handle(inbox.Route{Type: name, Retention: retention}, w.handler(nil))
		}
		return in
	}
	before := map[string]time.Duration{"short": day, "raised": day, "money": inbox.Forever, "elsewhere": 400 * day}
	old := ago(100 * day)
	for name := range before {
		w.log.send(record(name, name, "", "ce_type", name, "ce_time", old))
	}
	stop := w.run(replica(before))
	w.drain()
	stop()
	w.age(100 * day)
	w.Do(`INSERT INTO postroom.inbox SELECT handled_at, message_time, kept_from, digest, consumer_id, scope_id, 0, 1, n::text::bytea
		FROM postroom.inbox, generate_series(1, 2500) n WHERE id = 'short'`)
	w.run(replica(map[string]time.Duration{"short": day, "raised": 200 * day, "money": inbox.Forever}))
	w.await(3, `SELECT count(*) FROM postroom.inbox`)
	w.log.send(record("unseen", "u", "", "ce_type", "money", "ce_time", old), record("raised", "raised", "", "ce_type", "raised", "ce_time", old))
	w.drain()
	w.wantEffectSet("short", "raised", "money", "elsewhere", "unseen")
	w.want(0, `SELECT count(*) FROM postroom.parked`)
}

func TestNoSilentExpiry_FloodPausesThePartition(t *testing.T) {
	t.Parallel()
	for name, apply := range map[string]bool{"apply": true, "skip": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 2)
			const n = 30
			old := ago(20 * day)
			for i := range n {
				w.log.sendTo(0, record(fmt.Sprint("m", i), fmt.Sprint("k", i%4), "", "ce_time", old))
			}
			cfg := inbox.Config{TooOldLimit: 5, SharedCommit: apply}
			stop := w.run(w.inbox(cfg, nil))
			w.drain()
			stop()
			w.age(15 * day)
			stop = w.work(w.inbox(cfg, nil))
			w.await(0, `SELECT count(*) FROM postroom.inbox`)
			stop()
			w.Do(`TRUNCATE postroom.effect`)

			w.log.rewind()
			w.log.sendTo(0, record("last", "k1", ""))
			w.run(w.inbox(cfg, nil))
			w.awaitFault("partition 0 is paused")
			w.log.sendTo(1, record("other", "o", ""))
			w.wantEffects("other")
			if parked := w.Int(`SELECT count(*) FROM postroom.parked`); parked < 5 || parked > 8 {
				t.Errorf("%d were parked before the pause, want 5 and at most one more for each worker", parked)
			}
			w.InTx(func(tx *sqlx.Tx) error {
				_, err := w.store.DecideFlood(w.ctx, tx, consumer, topic, 0, apply, time.Now())
				return err
			})
			w.drain()
			w.nothingParked()
			if !apply {
				w.wantEffects("other", "last")
				return
			}
			w.want(n+2, `SELECT count(*) FROM postroom.effect`)
			w.want(0, `SELECT count(*) FROM postroom.effect a JOIN postroom.effect b ON a.key = b.key AND a.n < b.n
				WHERE b.id <> 'last' AND coalesce(substring(a.id FROM '\d+')::int, 99) > substring(b.id FROM '\d+')::int`)
		})
	}
}

func TestImport_AppliesNothingTwice(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const id = "0af76519-16cd-43dd-8448-eb211c80319c"
	in := w.inbox(inbox.Config{}, nil)
	if n, err := in.Import(w.ctx, "a", "a", "odd\x00"); n != 2 || err != nil {
		t.Fatalf("imported %d, %v", n, err)
	}
	if _, err := in.Import(w.ctx, "b", ""); err == nil {
		t.Error("an empty id was imported")
	}
	w.want(1, `SELECT postroom.inbox_import('billing', ARRAY['a', $1])`, id)
	w.log.send(record("a", "k", "x"), record("odd\x00", "k", "y"), record(id, "k", "z"), record("b", "k", ""))
	w.run(in)
	w.drain()
	w.wantEffects("b")

	w.age(15 * day)
	w.await(0, `SELECT count(*) FROM postroom.inbox`)
	w.log.send(record("a", "k", "x", "ce_time", ago(time.Hour)))
	w.awaitParked("a", "dead:too_old")
}

func TestClaim_InTheCallersTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{})
	claim := func(r inbox.Record, commit, want bool, wantErr error) {
		t.Helper()
		tx, err := w.BeginTx(w.ctx, nil)
		testenv.Must(t, err)
		defer tx.Rollback()
		if fresh, err := in.Claim(w.ctx, tx, r); fresh != want || !errors.Is(err, wantErr) {
			t.Fatalf("got %t, %v; want %t, %v", fresh, err, want, wantErr)
		}
		if commit {
			testenv.Must(t, tx.Commit())
		}
	}
	m := record("m", "k", "1", "ce_time", ago(20*day))
	claim(m, false, true, nil)
	claim(m, true, true, nil)
	claim(m, true, false, nil)
	claim(record("m", "k", "2"), true, false, inbox.ErrConflict)
	claim(record("", "k", "2"), true, false, inbox.ErrNoID)

	// A snapshot from before the purge must not take the message for new.
	w.age(15 * day)
	err := pgtx.RunWith(w.ctx, w.DB, sql.TxOptions{Isolation: sql.LevelRepeatableRead}, func(tx *sqlx.Tx) error {
		_, err := tx.Exec(`SELECT 1`)
		testenv.Must(t, err)
		w.work(in)
		w.await(0, `SELECT count(*) FROM postroom.inbox`)
		_, err = in.Claim(w.ctx, tx, m)
		return err
	})
	if sqlstate.Of(err) != "40001" {
		t.Errorf("under an old snapshot: %v", err)
	}
	claim(m, true, false, inbox.ErrTooOld)
	claim(m, true, false, inbox.ErrTooOld)
}

func TestVersionGuard_DropsOnlyStaleUpdates(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	in := w.bare(inbox.Config{Retry: quick})
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if newer, err := in.Newer(ctx, tx, "order:"+m.ID[:1], int64(m.ID[1]-'0')); err != nil || !newer {
			return err
		}
		if m.ID == "a3" && m.Attempt == 1 {
			return errBoom // which must undo the guard too
		}
		return w.handler(nil)(ctx, tx, m)
	})
	for _, id := range []string{"a1", "a3", "a2", "b1", "a3 again", "a4"} {
		w.log.send(record(id, "k", ""))
	}
	w.run(in)
	w.wantEffects("a1", "a3", "b1", "a4")
}
