package relay

import (
	"context"
	"sync/atomic"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/store/stats"
	"github.com/postroom/postroom/relay/internal/plan"
)

// collectFor is how long deletes are collected, so that they are few and form long runs.
// Under a backlog they wait for its next pages, but no longer than backlogCollectFor, since a read may be slow or hang.
const collectFor, backlogCollectFor = 50 * time.Millisecond, 5 * time.Second

// A writer deletes and holds messages and fetches held ones, one call at a time and in the planner's order.
type writer struct {
	cfg        Config
	db         termDatabase
	dispatcher *dispatcher
	stats      *stats.Recorder
	readDelay  *readDelay
	keepAlive  time.Duration
	decoder    decoder
	finishing  atomic.Bool
}

// finish makes the next write the last, which ends the term.
func (w *writer) finish() {
	w.finishing.Store(true)
	w.dispatcher.wake.write.Wake()
	w.dispatcher.wake.writeNow.Wake()
}

func (w *writer) run(ctx context.Context) error {
	// A pool would run a statement again after an error, perhaps beside its first run.
	conn, err := w.db.own(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	wake := w.dispatcher.wake
	for wake.write.Wait(ctx, w.keepAlive) && wake.writeNow.Wait(ctx, w.readDelay.scale(collectFor)) {
		last := w.finishing.Load()
		write, fetch := w.dispatcher.takeWrite()
		if !write.Empty() || fetch == nil {
			if err := w.commit(ctx, conn, &write); err != nil {
				return err
			}
		}
		if last {
			return errDrained
		}
		if fetch != nil {
			if err := w.fetch(ctx, conn, fetch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) commit(ctx context.Context, conn link, write *plan.Write) error {
	for _, topic := range write.Merged {
		if err := conn.do(ctx, func(c *connection) error { return w.db.store.MergeQueues(ctx, c, topic) }); err != nil {
			return err
		}
	}
	if len(write.Layouts) > 0 {
		if err := conn.do(ctx, func(c *connection) error { return w.db.store.SaveLayouts(ctx, c, write.Layouts) }); err != nil {
			return err
		}
	}
	sent := write.SentSpans()
	changes := relaystore.Changes{Sent: sent, SentHeld: write.SentHeldSeqs(), Acks: write.Acks, Moves: write.Moves, Owner: w.cfg.Owner, Returned: write.Returned}
	if w.cfg.SentLog > 0 {
		changes.Log, changes.LogHeld = write.Sent, write.SentHeld
	}
	if err := conn.do(ctx, func(c *connection) error { return w.db.store.Write(ctx, c, changes) }); err != nil {
		return err
	}
	gone := sent.Plus(write.MovedSpans())
	w.dispatcher.locked(func(_ *plan.Planner, unread *plan.Unread) { unread.Removed(gone) })
	w.dispatcher.update(func(p *plan.Planner, _ time.Time) { p.Written(write) })
	w.recordHeld(write.Moves)
	return nil
}

func (w *writer) fetch(ctx context.Context, conn link, f *plan.Fetch) error {
	raw, err := ask(ctx, conn, func(c relaystore.Conn) (relaystore.Page, error) {
		// The share may have shrunk during the wait for a connection.
		bytes := f.Bytes
		w.dispatcher.locked(func(p *plan.Planner, _ *plan.Unread) {
			w.dispatcher.memory.settle(p)
			bytes = min(bytes, p.PageBytes())
		})
		w.dispatcher.memory.reserve(bytes)
		defer w.dispatcher.memory.reserve(-bytes)
		return w.db.store.ReadHeld(ctx, c, f.Queue, f.From, f.Rows, bytes)
	})
	if err != nil {
		return err
	}
	page, err := w.decoder.page(raw, nil)
	if err != nil {
		return err
	}
	w.dispatcher.update(func(p *plan.Planner, now time.Time) { p.Fetched(page, now) })
	return nil
}

// recordHeld counts the messages that were newly held or refused, and logs a topic's refusals as one line.
func (w *writer) recordHeld(moves []relaydata.Move) {
	counts, refusals := map[Held]int{}, map[Held]string{}
	for _, m := range moves {
		h := Held{Topic: m.Topic, Reason: Reason(m.Reason)}
		counts[h] += len(m.Outbox)
		if m.Error != "" {
			counts[h] += len(m.Held)
			refusals[h] = m.Error
		}
	}
	for h, n := range counts {
		if n == 0 {
			continue
		}
		if refusal := refusals[h]; refusal != "" {
			w.cfg.Logger.Error("relay: messages were refused, and hold their keys until they are redriven or discarded",
				"topic", h.Topic, "count", n, "reason", h.Reason, "error", refusal)
		}
		w.stats.Add(h.Topic, stats.Held, n)
		if o := w.cfg.Observer; o != nil {
			o.Held(Held{Topic: h.Topic, Reason: h.Reason, Count: n})
		}
	}
}
