package relay

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/stats"
)

// gatherFor is how long deletes gather, so that they are few and form long runs.
const gatherFor = 50 * time.Millisecond

// write carries out the core's work on one connection, in order.
func (t *term) write(ctx context.Context) error {
	// A pool would run a statement again after an error, perhaps beside its first run.
	conn, err := t.db.Conn(ctx)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", t.connector, err)
	}
	defer conn.Close()
	var d decoder
	for {
		// Writing nothing now and then keeps the connection from going stale unseen.
		if !t.writable.await(ctx, 30*time.Second) || !t.urgent.await(ctx, t.spaced(gatherFor)) {
			return nil
		}
		last := t.flushed.Load()
		t.mu.Lock()
		w, f := t.core.takeWork(time.Now())
		t.mu.Unlock()
		if !w.empty() || f == nil {
			if err := t.commit(ctx, conn, w); err != nil {
				return err
			}
		}
		if last {
			return errDrained
		}
		if f == nil {
			continue
		}
		raw, err := t.store.ReadHeld(ctx, conn, f.queue.Queue, f.from, f.rows, f.bytes)
		if err != nil {
			return err
		}
		p, err := d.page(raw, nil)
		if err != nil {
			return err
		}
		t.decide(func(now time.Time) { t.core.fetched(p, now) })
	}
}

func seqsOf(receipts []relaystore.Receipt) []int64 {
	seqs := make([]int64, len(receipts))
	for i, r := range receipts {
		seqs[i] = r.Seq
	}
	return seqs
}

func (t *term) commit(ctx context.Context, conn relaystore.Conn, w work) error {
	sent := runsOf(seqsOf(w.sent))
	changes := relaystore.Changes{Sent: sent, SentHeld: seqsOf(w.sentHeld), Moves: w.moves, Owner: t.cfg.Owner, Returned: w.returned}
	if t.cfg.SentLog > 0 {
		changes.Log, changes.LogHeld = w.sent, w.sentHeld
	}
	if err := t.store.Write(ctx, conn, changes); err != nil {
		return err
	}
	var moved []int64
	for _, m := range w.moves {
		moved = append(moved, m.Outbox...)
	}
	gone := sent.plus(runsOf(moved))
	t.decide(func(time.Time) {
		t.unread.removed(gone)
		t.core.written(&w)
	})
	t.announce(w.moves)
	return nil
}

// announce counts the messages that were newly held or refused, and logs a topic's refusals as one line.
func (t *term) announce(moves []relaystore.Move) {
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
			t.cfg.Logger.Error("relay: messages were refused, and hold their keys until they are redriven or discarded",
				"topic", h.Topic, "count", n, "reason", h.Reason, "error", refusal)
		}
		t.stats.Add(h.Topic, stats.Held, n)
		if o := t.cfg.Observer; o != nil {
			o.Held(Held{h.Topic, h.Reason, n})
		}
	}
}

// promoteRows bounds the scheduled messages moved by one statement.
const promoteRows = 2000

// chores moves scheduled messages, learns what operators decided, and removes what has expired.
func (t *term) chores(ctx context.Context) error {
	// A log that was turned off still runs out.
	keepSent := cmp.Or(t.cfg.SentLog, 24*time.Hour)
	var lookAt, tidyAt time.Time
	recalled := ""
	for {
		due, err := t.store.Promote(ctx, t.db, promoteRows)
		if err != nil {
			return err
		}
		if now := time.Now(); !now.Before(lookAt) {
			shut, err := t.store.Shut(ctx, t.db)
			if err != nil {
				return err
			}
			t.decide(func(time.Time) { t.core.sawShut(shut) })
			lookAt = now.Add(t.pace.chores * time.Duration(2+len(shut)/2000)) // a long list is costly
		}
		if recalled, err = t.recall(ctx, recalled); err != nil {
			return err
		}
		if now := time.Now(); !now.Before(tidyAt) {
			// Publishing does not depend on this.
			if err := t.store.Tidy(ctx, t.db, keepSent); err != nil && ctx.Err() == nil && !relaystore.TermEnded(err) {
				t.cfg.Logger.Warn("relay: expired rows stay for now", "error", err)
			}
			tidyAt = now.Add(min(keepSent/16, time.Minute))
		}
		if !wait.Sleep(ctx, min(due, t.pace.chores)) {
			return nil
		}
	}
}

// recall brings back the next few shelved topics, and returns where to go on.
func (t *term) recall(ctx context.Context, after string) (string, error) {
	t.mu.Lock()
	// Topics are shelved only once they have been looked up, so in an outage recalled ones would pile up.
	wanted := t.core.shelved && len(t.core.topics) < 2*t.limits.maxTopics
	t.mu.Unlock()
	if !wanted {
		return after, nil
	}
	n := max(t.limits.maxTopics/10, 1)
	queues, err := t.store.HeldTopics(ctx, t.db, after, n)
	if err != nil {
		return "", err
	}
	t.decide(func(time.Time) { t.core.recall(queues) })
	if len(queues) < n {
		return "", nil
	}
	return queues[n-1].Topic, nil
}
