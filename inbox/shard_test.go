package inbox_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

// A shardMap sends a key to the shard of its first letter, unless it has a name, an error or a panic's value for it.
type shardMap struct{ sync.Map }

func (s *shardMap) as(name string) inbox.Shard {
	return inbox.Shard{Name: name, All: []string{"w", "e"}, Of: func(m inbox.Message) (string, error) {
		switch found, _ := s.Load(string(m.Key)); found := found.(type) {
		case nil:
			return string(m.Key[:1]), nil
		case string:
			return found, nil
		case error:
			return "", found
		default:
			panic(found)
		}
	}}
}

func (w *world) passedOver() (offsets []int64) {
	return testenv.All[int64](w.Database, `SELECT first_offset + n FROM postroom.inbox_passed, generate_series(0, 4095) n WHERE get_bit(bits, n) = 1 ORDER BY 1`)
}

func (w *world) wantPassedOver(offsets ...int64) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprint("offsets ", offsets, " to be passed over"), func() bool { return fmt.Sprint(w.passedOver()) == fmt.Sprint(offsets) })
}

func TestShard_PassesOverOthersAtABitEach(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const total = 10_000
	var own []string
	for i := range total {
		r := record(fmt.Sprint("m", i), "w", "")
		if i%1000 == 7 {
			r.Key, own = []byte("e"), append(own, fmt.Sprint("m", i))
		}
		w.log.send(r)
	}
	w.log.page = 1000
	stop := w.run(w.inbox(inbox.Config{Shard: new(shardMap).as("e")}, nil))
	w.drain()
	w.wantEffects(own...)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker WHERE group_id = 'billing.e'`)
	stop()
	w.want(len(own), `SELECT count(*) FROM postroom.inbox`)
	w.want(3, `SELECT count(*) FROM postroom.inbox_passed`)
	w.want(0, `SELECT count(*) FROM postroom.inbox_ignored`)
	if stored, seen := len(w.passedOver()), w.seen.count(inbox.OtherShard); stored != total-len(own) || seen != stored {
		t.Errorf("%d offsets are stored and %d observed, want %d", stored, seen, total-len(own))
	}

	// The offsets that it is to read again may be other records' by then.
	w.log.locked(func() { w.log.records[0], w.log.committed[0], w.log.marks[0] = w.log.records[0][:3], 3, "" })
	w.run(w.inbox(inbox.Config{Shard: new(shardMap).as("e")}, nil))
	w.wantPassedOver(0, 1, 2)
}

func TestShard_AMessageWithoutAShardWaitsInEach(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 1)
		var shards shardMap
		shards.Store("error", errBoom)
		shards.Store("w-panic", 1)
		w.log.send(record("a", "error", ""), record("b", "w-panic", ""), record("c", "unlisted", ""), record("a2", "error", ""),
			record("b2", "w-panic", ""), record("fine", "e", ""), record("theirs", "w", ""))
		w.run(w.inboxIn(f, inbox.Config{Shard: shards.as("e"), Retry: once}, nil))
		rows := []int64{w.awaitParked("a", "dead:attempts"), w.awaitParked("b", "dead:attempts"), w.awaitParked("c", "dead:attempts")}
		w.drain()
		w.wantEffects("fine")
		w.want(1, `SELECT count(*) FROM postroom.parked WHERE message_id = 'c' AND last_error LIKE '%"u", which is not in Shard.All%'`)

		shards.Clear()
		shards.Store("unlisted", "w")
		rows = testenv.All[int64](w.Database, `SELECT id FROM postroom.parked WHERE state = 'dead' OR id = $1`, rows[0])
		w.act(w.store.Redrive, rows...)
		w.wantEffects("fine", "a", "a2")
		w.nothingParked()
		w.wantPassedOver(1, 2, 4, 6)
		w.want(3, `SELECT count(*) FROM postroom.inbox`)
	})
}

func TestShard_AParkedMessageWhoseKeyMovesIsNotDropped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var (
		shards shardMap
		fails  failing
	)
	fails.Store("own", errBoom)
	fails.Store("late", errBoom)
	shards.Store("e2", errBoom)
	w.log.send(record("own", "e1", ""), record("late", "e2", ""), record("theirs", "w", ""))
	w.run(w.inbox(inbox.Config{Shard: shards.as("e"), Retry: once}, fails.handle))
	own, late := w.awaitParked("own", "dead:attempts"), w.awaitParked("late", "dead:attempts")
	shards.Clear()
	w.act(w.store.Redrive, late) // it proves to be this shard's, so the other drops it
	w.await(1, `SELECT count(*) FROM postroom.parked WHERE id = $1 AND state = 'dead' AND redrives = 1`, late)

	fails.Clear()
	for key, shard := range map[string]string{"e1": "w", "e2": "w", "w": "e"} {
		shards.Store(key, shard)
	}
	w.act(w.store.Redrive, own, late)
	w.await(2, `SELECT count(*) FROM postroom.parked WHERE reason = 'permanent' AND last_error LIKE '%moved to shard w%'`)

	// A replay goes by the present map.
	replay := w.requestReplay(inboxstore.ReplayRequest{})
	w.awaitReplay(replay)
	w.wantEffects("theirs")
	w.want(1, `SELECT sum(handled) FROM postroom.replay_span`)
}

func TestKeyOrder_AMovedKeyWaitsOnlyInItsOwnShard(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	handler, release := holding("e1")
	w.log.sendTo(0, record("e1", "e", ""), record("w1", "w", ""))
	w.log.sendTo(1, moved("w2", "w", ";1;0:2"), moved("e2", "e", ";1;0:2"))
	w.run(w.inbox(inbox.Config{Shard: new(shardMap).as("e")}, handler))
	testenv.Eventually(t, "the other shard's moved key to be passed", func() bool { return w.log.offset(1) == 1 })
	release()
	w.wantEffects("e1", "e2")
}

func TestNoSilence_AShardMapThatHangs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	answer := make(chan struct{})
	release := sync.OnceFunc(func() { close(answer) })
	defer release()
	shard := inbox.Shard{Name: "e", All: []string{"e"}, Of: func(inbox.Message) (string, error) {
		<-answer
		return "e", nil
	}}
	w.log.send(record("m", "e", ""))
	stop := w.run(w.inbox(inbox.Config{Shard: shard, Timeout: 100 * time.Millisecond}, nil))
	w.awaitFault("Shard.Of has not returned")
	stop()
	w.nothingParked()

	release()
	w.run(w.inbox(inbox.Config{Shard: shard}, nil))
	w.drain()
	w.wantEffects("m")
}

func TestShard_OneRecordAtATime(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	var shards shardMap
	shards.Store("secret", []string{"secret"})
	in := w.inbox(inbox.Config{Shard: shards.as("e")}, nil)
	stop := w.work(in)
	w.await(1, `SELECT count(*) FROM postroom.inbox_worker`) // Process does not wait for Work to join the shards
	w.process(in, record("theirs", "w", ""), record("own", "e", ""))
	if err := in.Deliver(w.ctx, outbox.Message{Topic: topic, ID: "hook", Key: []byte("w")}); !errors.Is(err, inbox.ErrOtherShard) {
		t.Errorf("another shard's webhook gave %v", err)
	}
	if err := in.Deliver(w.ctx, outbox.Message{Topic: topic, ID: "hook", Key: []byte("secret")}); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a panic gave %v", err)
	}
	w.InTx(func(tx *sqlx.Tx) error {
		fresh, err := w.bare(inbox.Config{Shard: shards.as("e")}).Claim(w.ctx, tx, record("claimed", "w", ""))
		if fresh {
			t.Error("another shard's message was claimed")
		}
		return err
	})
	w.wantEffects("own")
	w.want(1, `SELECT count(*) FROM postroom.inbox`)
	stop()

	// The database knows which shard it is, until that name is retired.
	other := shards.as("w")
	if err := w.inbox(inbox.Config{Shard: other}, nil).Work(w.ctx); err == nil || !strings.Contains(err.Error(), `the database is that of shard "e"`) {
		t.Errorf("another shard on this database gave %v", err)
	}
	other.All = []string{"w"}
	w.work(w.inbox(inbox.Config{Shard: other}, nil))
	w.await(1, `SELECT count(*) FROM postroom.inbox_shard WHERE name = 'w' AND retired -> 'e' IS NOT NULL`)
}

func TestShard_BadSettings(t *testing.T) {
	t.Parallel()
	of, db := new(shardMap).as("e").Of, testenv.DB(t).DB
	for want, shard := range map[string]inbox.Shard{
		"Shard.Of is nil":       {Name: "e", All: []string{"e"}},
		"not in Shard.All":      {Name: "e", Of: of},
		"a name in Shard.All":   {Name: "e", All: []string{"e", "w w"}, Of: of},
		`Shard.Name is "", whi`: {All: []string{"e"}, Of: of},
	} {
		in, err := inbox.New(db, consumer, inbox.Config{Shard: shard})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v and %v, want %s", in, err, want)
		}
	}
}
