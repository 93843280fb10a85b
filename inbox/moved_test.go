package inbox_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
)

func moved(id, key, after string) inbox.Record { return record(id, key, "", "postroom_after", after) }

// holding keeps one message's handler from returning until release is called.
func holding(id string) (_ inbox.Handler, release func()) {
	released := make(chan struct{})
	return func(ctx context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.ID == id {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}, func() { close(released) }
}

func TestKeyOrder_AMovedKeyWaitsForItsOldPartition(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	handler, release := holding("a1")
	w.log.sendTo(0, record("a1", "a", ""))
	w.log.sendTo(1, moved("a2", "a", ";1;0:1"), record("b1", "b", ""), moved("a3", "a", ";1;0:1"))
	w.run(w.inbox(inbox.Config{}, handler))
	w.awaitFault("keys that moved wait until partition 0 reaches offset 1")
	w.wantEffects("b1")
	release()
	w.await(1, `SELECT (coalesce(string_agg(id, ' ' ORDER BY n), '') = 'a1 a2 a3')::int FROM postroom.effect WHERE key = 'a'`)
	w.await(0, `SELECT count(*) FROM postroom.inbox_worker WHERE fault <> ''`)
}

func TestKeyOrder_AMovedKeyParksBehindItsOldPartitionsDeadLetter(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 2)
		var fails failing
		fails.Store("a2", errBoom)
		fails.Store("a1", errBoom)
		w.log.sendTo(1, moved("a2", "a", ";1;0:1"))
		w.log.sendTo(0, record("a1", "a", ""))
		w.run(w.inboxIn(f, inbox.Config{Retry: once, DeadLetterTopic: "dead"}, fails.handle))
		w.awaitParked("a2", "queued")
		fails.Delete("a1")
		w.act(w.store.Redrive, w.awaitParked("a1", "dead:attempts"))
		w.awaitParked("a2", "dead:attempts")
		w.wantEffects("a1")
		w.want(2, `SELECT count(*) FROM postroom.outbox WHERE headers->>'postroom_after' IS NULL`)
	})
}

// The old partition needs many fetches, while waiting records could fill the memory several times.
func TestNoStall_WaitingKeysLeaveTheOldPartitionItsMemory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 4)
	w.log.page = 5
	for i := range 240 {
		id, key := strconv.Itoa(i), string(rune('a'+i%3))
		if r := record(id, key, string(make([]byte, 2000))); i < 60 {
			w.log.sendTo(0, r)
		} else {
			r.Headers = append(r.Headers, inbox.Header{Name: "postroom_after", Value: []byte(";1;0:60")})
			w.log.sendTo(1+i%3, r)
		}
	}
	w.run(w.inbox(inbox.Config{MaxBufferedBytes: 64 << 10, SharedCommit: true}, nil))
	w.await(240, `SELECT count(*) FROM postroom.effect`)
}

func TestRun_WaitingRecordsKeepWithinTheBudget(t *testing.T) {
	t.Parallel()
	const partitions, size, budget = 16, 100_000, 1_000_000
	w := newWorld(t, partitions+1)
	handler, release := holding("old")
	w.log.sendTo(0, record("old", "old", ""))
	for i := 1; i <= partitions; i++ {
		w.log.sendTo(i, record(strconv.Itoa(i), strconv.Itoa(i), string(make([]byte, size)), "postroom_after", ";1;0:1"))
	}
	fetched := func() (n int) {
		w.log.locked(func() { n = w.log.fetched })
		return n
	}
	in := w.inbox(inbox.Config{MaxBufferedBytes: budget}, handler)
	w.run(in)
	// Each partition reports its lag once it has kept or dropped its record.
	w.await(partitions+1, `SELECT coalesce(max(CASE jsonb_typeof(partitions) WHEN 'array' THEN jsonb_array_length(partitions) END), 0) FROM postroom.inbox_worker`)
	before := fetched()
	release()
	w.await(partitions+1, `SELECT count(*) FROM postroom.effect`)
	if kept := partitions - (fetched() - before); kept*size > budget {
		t.Errorf("%d records of 100 kB waited in memory", kept)
	}
}

func TestNoStall_HeadersThatCannotBeMet(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 4)
	// Both partitions lost their tails, so each one's record is before the offset that the other waits for.
	w.log.sendTo(0, moved("x", "x", ";7;1:5"))
	w.log.sendTo(1, moved("y", "y", ";7;0:5"))
	w.log.sendTo(2, moved("past the end", "a", ";1;3:9"), moved("no such partition", "b", ";1;8:1"), moved("its own", "c", ";1;2:99"),
		moved("garbled", "d", ";1;0:-1"), moved("empty", "e", ""))
	w.run(w.inbox(inbox.Config{}, nil))
	w.wantEffectSet("x", "y", "past the end", "no such partition", "its own", "garbled", "empty")
}

func TestProcessIgnoresWhereAKeyHasMovedFrom(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	in := w.inbox(inbox.Config{}, nil)
	w.work(in)
	w.process(in, moved("a2", "a", ";1;1:1"))
	w.wantEffects("a2")
}
