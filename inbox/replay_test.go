package inbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

func (w *world) requestReplay(r inboxstore.ReplayRequest) (id int32) {
	w.t.Helper()
	if r.Consumer = consumer; r.Topic == "" {
		r.Topic = topic
	}
	w.InTx(func(tx *sqlx.Tx) (err error) {
		id, err = w.store.RequestReplay(w.ctx, tx, r)
		return err
	})
	return id
}

func (w *world) awaitReplay(id int32) {
	w.t.Helper()
	w.await(1, `SELECT count(*) FROM postroom.replay WHERE id = $1 AND state = 'done'`, id)
}

func TestReplay_MissedAndAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	start := time.Now().Add(-time.Hour)
	for i, m := range [][3]string{{"a1", "a", "old"}, {"a2", "a", "new"}, {"a1", "a", "old"}, {"b1", "b", "old"}, {"dead", "d", "old"}, {"dropped", "e", "old"}} {
		r := record(m[0], m[1], "", "ce_type", m[2])
		r.Timestamp = start.Add(time.Duration(i) * time.Minute)
		w.log.send(r)
	}
	var fails failing
	fails.Store("dead", errBoom)
	fails.Store("dropped", errBoom)
	in := w.bare(inbox.Config{Retry: once, Workers: 1})
	in.Handle(inbox.Route{Type: "old"}, w.handler(fails.handle))
	stop := w.run(in)
	w.drain()
	stop()
	w.act(w.store.Discard, w.awaitParked("dropped", "dead:attempts"))

	in = w.inbox(inbox.Config{Retry: quick, Workers: 1}, func(ctx context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if !m.Replay || inbox.Logger(ctx) == slog.Default() {
			t.Errorf("%s does not know that it is replayed, or has missed the middleware", m.ID)
		}
		if m.ID == "b1" && m.Attempt == 1 {
			return errBoom
		}
		return nil
	})
	in.Use(inbox.Logging(nil))
	w.run(in)
	for _, c := range []struct {
		request inboxstore.ReplayRequest
		want    []string
	}{
		{inboxstore.ReplayRequest{}, []string{"a2"}},
		{inboxstore.ReplayRequest{Again: true}, []string{"a1", "a2", "b1"}},
		{inboxstore.ReplayRequest{Again: true, Key: []byte("a"), Type: new("old")}, []string{"a1"}},
		{inboxstore.ReplayRequest{Again: true, Partition: new(0), FromOffset: new(int64(1)), ToOffset: new(int64(2))}, []string{"a2"}},
		{inboxstore.ReplayRequest{Again: true, FromTime: new(start.Add(150 * time.Second))}, []string{"b1"}},
		{inboxstore.ReplayRequest{Again: true, ToTime: new(start.Add(-time.Hour))}, nil},
	} {
		w.Do(`DELETE FROM postroom.effect`)
		id := w.requestReplay(c.request)
		w.awaitReplay(id)
		w.await(1, `SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL`)
		w.wantEffects(c.want...)
		w.want(len(c.want), `SELECT sum(handled) FROM postroom.replay_span WHERE replay_id = $1`, id)
	}
}

func TestReplay_ResumesWithoutRepeats(t *testing.T) {
	inEachForm(t, func(t *testing.T, f form) {
		w := newWorld(t, 2)
		w.log.page = 5
		const n = 40
		for i := range n {
			w.log.send(record(fmt.Sprint("m", i), fmt.Sprint("k", i%6), ""))
		}
		var stalled atomic.Bool
		stalled.Store(true)
		w.log.onRead = func(ctx context.Context, s transport.Span) error {
			if s.From >= 10 && stalled.Load() {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		stop := w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.drain()
		id := w.requestReplay(inboxstore.ReplayRequest{Again: true})
		w.await(10, `SELECT coalesce(sum(next_offset - from_offset), 0) FROM postroom.replay_span`)
		stop()
		w.Do(`UPDATE postroom.replay_span SET next_offset = from_offset`) // as if it had died before saving its progress
		stalled.Store(false)
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.run(w.inboxIn(f, inbox.Config{}, nil))
		w.awaitReplay(id)
		w.want(n, `SELECT count(*) FROM (SELECT FROM postroom.effect GROUP BY id HAVING count(*) = 2) twice`)
	})
}

func TestReplay_FaultShowsUntilItIsCancelled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.run(w.inbox(inbox.Config{}, nil))
	w.await(1, `SELECT count(*) FROM postroom.consumer`)
	wrong, next := w.requestReplay(inboxstore.ReplayRequest{Topic: "odrers"}), w.requestReplay(inboxstore.ReplayRequest{})
	w.await(1, `SELECT count(*) FROM postroom.replay WHERE fault = 'no such topic'`)
	w.InTx(func(tx *sqlx.Tx) error {
		_, err := w.store.CancelReplay(w.ctx, tx, wrong)
		return err
	})
	w.awaitReplay(next)
	testenv.Eventually(t, "the fault to end", func() bool { return w.Int(`SELECT count(*) FROM postroom.inbox_worker WHERE fault = ''`) == 1 })
}
