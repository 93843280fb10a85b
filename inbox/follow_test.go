package inbox_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// sendKeys sends a message for each id, with a key and a payload of its own.
func (w *world) sendKeys(ids []string) {
	records := make([]inbox.Record, len(ids))
	for i, id := range ids {
		records[i] = record(id, id, id)
	}
	w.log.send(records...)
}

// amid returns a backlog with these ids far enough in it that their claims and commits travel with their neighbours'.
func amid(odd ...string) (all, plain []string) {
	for i := range 30 + 3*len(odd) {
		plain = append(plain, fmt.Sprint("m", i))
		if all = append(all, plain[i]); i >= 29 && (i-29)%3 == 0 && (i-29)/3 < len(odd) {
			all = append(all, odd[(i-29)/3])
		}
	}
	return all, plain
}

func TestEffectOnce_CommitThatCarriesTheNextClaim(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`ALTER TABLE postroom.effect ADD UNIQUE (payload) DEFERRABLE INITIALLY DEFERRED`)
	all, plain := amid("commits", "rolls-back", "violates", "sets", "m3", "cut")
	var carried, cuts atomic.Int32
	var cutting atomic.Bool
	in, proxy := w.through(inbox.Config{Workers: 1, Retry: once}, func(_ context.Context, tx *sqlx.Tx, m inbox.Message) error {
		var inherited string
		if err := tx.Get(&inherited, `SELECT concat(NULLIF(current_setting('role'), 'none'), NULLIF(current_setting('lock_timeout'), '0'))`); err != nil {
			return err
		} else if inherited != "" {
			t.Errorf("%s inherited %s", m.ID, inherited)
		}
		cutting.Store(m.ID == "cut")
		_, err := tx.Exec(map[string]string{"commits": `COMMIT`, "rolls-back": `ROLLBACK`, "sets": `SET ROLE pg_monitor`,
			"violates": w.SQL(`INSERT INTO postroom.effect (id, payload) VALUES ('again', 'm0')`)}[m.ID] + `;SELECT`)
		return err
	})
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("COMMIT;BEGIN")) && bytes.Contains(request, []byte("inbox_claim")) {
			carried.Add(1)
		}
		if bytes.Contains(request, []byte("postroom_seal;COMMIT")) && cutting.Load() && cuts.Add(1) == 1 {
			return netfault.ResetAfter
		}
		return netfault.Pass
	})
	w.sendKeys(all)
	w.run(in)
	w.drain()
	w.wantEffectSet(append(plain, "sets", "cut")...)
	parked := testenv.All[string](w.Database, `SELECT message_id FROM postroom.parked WHERE state = 'dead' ORDER BY 1`)
	if got := strings.Join(parked, " "); got != "commits rolls-back violates" || carried.Load() == 0 {
		t.Errorf("the dead letters are %q, and %d commits carried a claim", got, carried.Load())
	}
}

// Neither key may wait for the other, whichever of a commit and the claim that travels with it hangs.
func TestNoStall_CommitThatCarriesTheNextClaim(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]string{
		"the commit hangs": `INSERT INTO postroom.effect (id, payload) VALUES ('rival', 'stuck')`,
		"the claim hangs": `INSERT INTO postroom.inbox (handled_at, kept_from, consumer_id, scope_id, replay_id, version, id)
			SELECT now(), now(), id, 0, 0, 0, 'stuck' FROM postroom.consumer`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.Do(`ALTER TABLE postroom.effect ADD UNIQUE (payload) DEFERRABLE INITIALLY DEFERRED; SELECT postroom.inbox_consumer('billing')`)
			rival := w.MustBegin()
			defer rival.Rollback()
			rival.MustExec(w.SQL(hold))
			all, plain := amid("stuck")
			w.sendKeys(all)
			w.run(w.inbox(inbox.Config{Workers: 2, DatabaseTimeout: time.Hour}, nil))
			testenv.Eventually(t, "the other keys to be reported", func() bool { return w.seen.count(inbox.Applied) == len(plain) })
			testenv.Must(t, rival.Rollback())
			w.wantEffectSet(all...)
		})
	}
}

// A claim that travels with a commit must hold the decoded content, or a copy that was encoded anew could not be compared.
func TestIdentity_ClaimThatTravelsWithACommit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	db, proxy := w.Proxied()
	in, err := inbox.NewOn[*sqlx.Tx](db.Pool(), consumer, w.config(inbox.Config{Workers: 1}))
	testenv.Must(t, err)
	var codec padCodec
	inbox.HandleEvent(in, &outbox.EventType[int]{Name: "paid", Topic: topic, Version: 1}, func(ctx context.Context, tx *sqlx.Tx, e inbox.Event[int]) error {
		codec.hang.Store(e.ID == "m32") // for the next message, which this commit must not wait for
		return w.handler(nil)(ctx, tx, e.Message)
	}, inbox.EventConfig{Codec: &codec})
	var carried atomic.Int32
	proxy.SetRule(func(request []byte) netfault.Action {
		if bytes.Contains(request, []byte("COMMIT;BEGIN")) {
			carried.Add(1)
		}
		return netfault.Pass
	})
	send := func(amount int, ids ...string) {
		records := make([]inbox.Record, len(ids))
		for i, id := range ids {
			payload, err := codec.Encode(w.ctx, outbox.Envelope{}, amount)
			testenv.Must(t, err)
			records[i] = record(id, id, string(payload), wire.Type, "paid")
		}
		w.log.send(records...)
		w.drain()
	}
	stop := w.runWithoutSlack(in)
	var all []string
	for len(all) < 40 || carried.Load() == 0 { // on a busy machine, decoding may miss many commits
		if len(all) > 2000 {
			t.Fatal("no commit carried a claim")
		}
		for range 40 {
			all = append(all, fmt.Sprint("m", len(all)))
		}
		send(1, all[len(all)-40:]...)
	}
	stop()
	w.run(in) // a repeat that is not decoded in time would be parked
	send(1, all...)
	send(2, "m39")
	w.wantEffectSet(all...)
	w.awaitParked("m39", "dead:conflict")
	w.want(1, `SELECT count(*) FROM postroom.parked`)
}
