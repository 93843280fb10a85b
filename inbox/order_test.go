package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/retry"
)

func TestKeyOrder_FailedMessageIsNotOvertaken(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		var fails failing
		fails.Store("k1", errBoom)
		const trace = "0af7651916cd43dd8448eb211c80319c"
		w.log.send(record("k1", "k", "", "traceparent", "00-"+trace+"-b7ad6b7169203331-01"),
			record("k2", "k", ""), record("other", "o", ""), record("k3", "k", ""))
		policy := quick
		policy.MaxAttempts = 3
		stop := w.run(w.inboxIn(f, inbox.Config{Retry: policy, Owner: "payments"}, fails.handle))
		row := w.awaitParked("k1", "dead:attempts")
		w.drain()
		w.wantEffects("other")
		w.want(3, `SELECT count(*) FROM postroom.parked_attempt WHERE error = 'boom' AND trace_id = $1 AND (wait IS NULL) = (attempt = 3)`, trace)
		w.want(2, `SELECT count(*) FROM postroom.parked WHERE state = 'queued' AND attempts = 0 AND owner = 'payments'`)

		stop()
		fails.Clear()
		w.act(w.store.Redrive, row)
		w.log.send(record("k4", "k", ""))
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.wantEffects("other", "k1", "k2", "k3", "k4")
		w.nothingParked()
	})
}

func TestKeyOrder_GoOnPastDeadLetters(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("k1", errBoom)
	fails.Store("k3", retry.Permanent(errBoom))
	w.log.send(record("k1", "k", ""), record("k2", "k", ""), record("k3", "k", ""), record("k4", "k", ""))
	policy := quick
	policy.MaxAttempts = 2
	w.run(w.inbox(inbox.Config{Retry: policy, GoOnPastDeadLetters: true}, fails.handle))
	rows := []int64{w.awaitParked("k3", "dead:permanent"), w.awaitParked("k1", "dead:attempts")}
	w.wantEffects("k2", "k4")
	w.want(0, `SELECT count(*) FROM postroom.inbox_key`)
	fails.Clear()
	w.act(w.store.Redrive, rows...)
	w.wantEffects("k2", "k4", "k1", "k3")
	w.nothingParked()
}

// The transaction that frees the key is held open while the next message tries to park behind it.
func TestKeyOrder_ParkedBehindNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("k1", errBoom)
	in := w.inbox(inbox.Config{Retry: once}, fails.handle)
	w.work(in)
	w.process(in, record("k1", "k", ""))
	row := w.awaitParked("k1", "dead:attempts")
	fails.Clear()

	second := make(chan error, 1)
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := w.store.Discard(w.ctx, tx, row)
		go func() { second <- in.Process(w.ctx, record("k2", "k", "")) }()
		w.awaitLockWait(1)
		return err
	})
	testenv.Must(t, testenv.Receive(t, "the second message", second))
	w.process(in, record("k1", "k", ""))
	w.wantEffects("k2")
	w.nothingParked()
}

func TestKeyOrder_ParkingDoesNotWaitForARunningRetry(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	entered, leave := make(chan struct{}), make(chan struct{})
	in := w.inbox(inbox.Config{Retry: quick}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == "k1" && m.Attempt == 1 {
			return errBoom
		} else if m.ID == "k1" {
			close(entered)
			<-leave
		}
		return nil
	})
	w.work(in)
	w.process(in, record("k1", "k", ""))
	testenv.Receive(t, "the retry", entered)
	w.process(in, record("k2", "k", ""), record("k3", "k", ""))

	running, queued := w.awaitParked("k1", "retrying"), w.awaitParked("k2", "queued")
	if c := w.act(w.store.Discard, running, queued); !slices.Equal(c.Busy, []int64{running}) || !slices.Equal(c.Changed, []int64{queued}) {
		t.Errorf("discarding a running and a queued message gave %+v", c)
	}
	w.InTx(func(tx *sqlx.Tx) error {
		if _, err := w.store.Erase(w.ctx, tx, running); !errors.Is(err, inboxstore.ErrBusy) {
			t.Errorf("erasing a running message gave %v", err)
		}
		return nil
	})
	close(leave)
	w.wantEffects("k1", "k3")
	w.nothingParked()
}

// beforeCommit is a pool that calls do before each commit.
type beforeCommit struct {
	pgtx.DB
	do func()
}

func (db *beforeCommit) BeginAt(ctx context.Context, level sql.IsolationLevel) (pgtx.Tx, error) {
	tx, err := db.DB.BeginAt(ctx, level)
	return beforeCommitTx{tx, db.do}, err
}

type beforeCommitTx struct {
	pgtx.Tx
	do func()
}

func (tx beforeCommitTx) Commit(ctx context.Context) error {
	tx.do()
	return tx.Tx.Commit(ctx)
}

// A new owner's batch waits for the claim of k1, which the old owner then commits as parked.
// The batch's first snapshot is from before that, and shows nothing in the way of k2.
func TestKeyOrder_PredecessorParkedWhileTheClaimWaits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.send(record("k1", "k", ""), record("k2", "k", ""))
	old := &beforeCommit{DB: pgtx.FromSQL(w.DB), do: func() {}}
	owner := inboxstore.NewReplica(old, inboxstore.Settings{Schema: w.Name, Consumer: consumer, Timeout: testenv.Patience, Workers: 1, DeadLettersHold: true})
	scope, err := owner.ScopeID(w.ctx, topic, "", inbox.Forever)
	testenv.Must(t, err)
	k1 := record("k1", "k", "")
	old.do = func() {
		w.run(w.inboxIn("batch", inbox.Config{}, nil))
		w.awaitLockWait(1)
	}
	_, err = owner.Park(w.ctx, inboxstore.Replay{}, []inboxstore.Entry{{
		Record: transport.Record(k1), Parking: &inboxstore.Parking{Reason: state.DeadPermanent},
		Claim: inboxstore.Claim{ID: "k1", Scope: scope, Version: 1, Digest: inboxstore.Digest(k1.Key, "", k1.Payload),
			KeyID: inboxstore.KeyID(consumer, topic, k1.Key, "")},
	}})
	testenv.Must(t, err)
	w.drain()
	w.awaitParked("k2", "queued")
	w.wantEffects()
}

func TestNoStall_KeylessMessagesDoNotWaitAndEmptyKeysDo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("none1", errBoom)
	fails.Store("empty1", errBoom)
	empty1, empty2 := record("empty1", "", ""), record("empty2", "", "")
	empty1.Key, empty2.Key = []byte{}, []byte{}
	w.log.send(record("none1", "", ""), empty1, record("none2", "", ""), empty2)
	w.run(w.inbox(inbox.Config{Retry: slow}, fails.handle))
	w.drain()
	w.wantEffects("none2")
	w.awaitParked("empty2", "queued")
}

func TestNoStall_OneBadMessageInABatchParksAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	for i := range 50 {
		w.log.send(record(fmt.Sprint("m", i), fmt.Sprint("k", i), ""))
	}
	var largest atomic.Int64
	in := w.bare(inbox.Config{Retry: quick, Workers: 1})
	in.HandleBatch(inbox.Route{BatchSize: 32}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		largest.Store(max(largest.Load(), int64(len(batch))))
		for _, m := range batch {
			if m.ID == "m17" {
				return fmt.Errorf("%w: version 9", inbox.ErrUndecodable)
			}
			if err := w.handler(nil)(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	})
	w.run(in)
	w.drain()
	w.awaitParked("m17", "dead:undecodable")
	w.want(1, `SELECT count(*) FROM postroom.parked`)
	w.want(49, `SELECT count(*) FROM postroom.effect`)
	if largest.Load() != 32 {
		t.Errorf("the largest batch had %d messages, want 32", largest.Load())
	}
}

func TestNoStall_BusyFailingKeyDrainsInBatches(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var fails failing
	fails.Store("m0", errBoom)
	fails.Store("m150", errBoom)
	var ids []string
	for i := range 300 {
		ids = append(ids, fmt.Sprint("m", i))
		w.log.send(record(ids[i], "hot", ""))
	}
	w.log.send(record("healthy", "h", ""))
	w.run(w.inboxIn("batch", inbox.Config{Retry: once, BreakerKeys: 5}, fails.handle))
	w.drain()
	w.wantEffects("healthy")
	w.want(0, `SELECT count(*) FROM postroom.inbox_worker WHERE fault <> ''`)

	fails.Delete("m0")
	w.act(w.store.Redrive, w.awaitParked("m0", "dead:attempts"))
	w.act(w.store.Discard, w.awaitParked("m150", "dead:attempts"))
	w.wantEffects(slices.Concat([]string{"healthy"}, ids[:150], ids[151:])...)
	if n := w.Int(`SELECT count(DISTINCT xmin::text) FROM postroom.effect`); n > 20 {
		t.Errorf("the key drained in %d transactions", n)
	}
	w.nothingParked()
}

func TestBreaker_DoesNotCopyTheTopic(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		const n = 300
		for i := range n {
			w.log.send(record(fmt.Sprint("m", i), fmt.Sprint("k", i), ""))
		}
		var fixed atomic.Bool
		w.run(w.inboxIn(f, inbox.Config{Retry: slow, BreakerKeys: 10}, func(context.Context, *sqlx.Tx, inbox.Message) error {
			if fixed.Load() {
				return nil
			}
			return errBoom
		}))
		w.awaitFault("only probes")
		atOpening := w.Int(`SELECT count(*) FROM postroom.parked`)
		w.await(1, `SELECT (count(*) > $1)::int FROM postroom.parked`, atOpening) // it does probe
		fixed.Store(true)
		w.drain()
		parked := w.Int(`SELECT count(*) FROM postroom.parked`)
		if parked > 60 {
			t.Errorf("%d of %d messages were parked", parked, n)
		}
		w.want(n-parked, `SELECT count(*) FROM postroom.effect`)
		w.await(1, `SELECT count(*) FROM postroom.inbox_worker WHERE fault = ''`)
	})
}

func TestRun_BuffersAreBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.log.page = 5
	for i := range 100 {
		w.log.send(record(fmt.Sprint("m", i), "k", string(make([]byte, 10_000))))
	}
	var handled int
	w.run(w.inbox(inbox.Config{MaxBufferedBytes: 100_000}, func(context.Context, *sqlx.Tx, inbox.Message) error {
		w.log.locked(func() {
			if ahead := w.log.fetched - handled; ahead > 15 {
				t.Errorf("%d records of 10 kB are in memory", ahead)
			}
			handled++
		})
		return nil
	}))
	w.drain()
}
