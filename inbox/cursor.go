package inbox

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/position"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A cursor is an assigned partition whose position is in the database.
type cursor struct {
	transport.Assigned
	all   *positions
	log   *slog.Logger
	kafka transport.Log
	key   inboxstore.PositionKey
	lease int64
	age   position.Age
	// stopping is closed when the partition is to be given up, which giveUp asks for.
	stopping <-chan struct{}
	giveUp   context.CancelFunc

	// These belong to Commit. known is the last serial whose write was answered.
	stored     position.Stored
	known      int64
	yieldUntil time.Time

	// barriers, by their headers, belong to the goroutine that fetches.
	barriers map[string]*barrier

	renames atomic.Bool
	passed  passedOffsets

	mu      sync.Mutex
	ignored map[string]inboxstore.Tally // by type, since the last write
}

// yieldFor is how long a junior party leaves a senior one's commit alone. The senior's members of an earlier release
// would resume from ours.
const yieldFor = 5 * time.Minute

func (c *cursor) announce(s position.Start, t inboxstore.Taking) {
	if s.Yield {
		c.yieldUntil = time.Now().Add(yieldFor)
		c.log.Warn("the group's offset is that of another consumer or database, and is left alone for now; give each its own group", "for", yieldFor)
	}
	if t.Why == "" {
		return
	}
	level := slog.LevelWarn
	if s.Reason == position.Followed && !s.Loss {
		level = slog.LevelInfo
	}
	c.log.Log(context.Background(), level, t.Why, "from", t.From, "to", s.Next)
	c.all.reporter.progress(Progress{Topic: c.key.Topic, Partition: c.key.Partition, Next: s.Next, End: max(s.Next, c.kafka.End), Rewound: max(t.From-s.Next, 0)})
}

// begin starts fetching, and replaces the group's commit, which may be too high.
func (c *cursor) begin(ctx context.Context) {
	c.Begin(c.stored.Position)
	wasInStep := c.stored.InStep
	err := c.commitStored(ctx)
	if err == nil && c.stored.InStep != wasInStep {
		err = c.store(ctx, true)
	}
	if err != nil && ctx.Err() == nil {
		c.log.Info("the first offset was not committed; the next one will be", "error", err)
	}
}

// Commit stores next, and then commits it to Kafka.
//
// Invariant EffectOnce: the write follows the effects in the database's log, so no backup has it without them.
func (c *cursor) Commit(ctx context.Context, next int64) error {
	if next != c.stored.Next {
		c.stored.Position = c.PositionAt(next)
	}
	wasInStep := c.stored.InStep
	err := c.store(ctx, false)
	if err == nil {
		err = c.commitStored(ctx)
	}
	if err == nil && c.stored.InStep != wasInStep {
		err = c.store(ctx, true)
	}
	return err
}

func (c *cursor) stopped() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}

func (c *cursor) commitStored(ctx context.Context) error {
	if time.Now().Before(c.yieldUntil) {
		return nil
	}
	err := c.CommitMarked(ctx, c.stored.Next, position.Mark(c.all.owner(), c.kafka, c.stored))
	c.stored.InStep = c.stored.InStep || err == nil
	return err
}

func (c *cursor) store(ctx context.Context, urgent bool) error {
	c.mu.Lock()
	ignored := slices.Collect(maps.Values(c.ignored))
	clear(c.ignored)
	c.mu.Unlock()
	urgent = urgent || c.stopped()
	c.stored.Serial++
	s, passed := c.stored, c.passed.take()
	err := c.all.writer.write(ctx, urgent, inboxstore.PositionWrite{PositionKey: c.key, Lease: c.lease,
		Next: s.Next, Epoch: s.Epoch, InStep: s.InStep, Serial: s.Serial, Known: c.known, Ignored: ignored, Passed: passed, Renames: c.renames.Load()})
	switch {
	case err == nil:
		c.known = s.Serial
	case errors.Is(err, errPositionTaken):
		c.giveUp() // if the partition is still ours, it begins again
	default:
		c.count(ignored...)
		c.passed.merge(passed)
	}
	return err
}

// fetched notes what the position knows of new messages. Those that are done by now were ignored, or are another shard's.
func (c *cursor) fetched(ds []*delivery) {
	now := time.Now()
	for _, d := range ds {
		if d.renamed {
			c.renames.Store(true)
		}
		if d.elsewhere() {
			continue
		}
		known := notes.Of(&d.Message)
		if known.Since = now; d.entry.Done {
			c.count(tallyOf(d))
		} else if d.Offset < c.age.Below {
			known.Since = c.age.Since
			c.all.terms.judgeAsOfLoss(d, known.Since, time.Time{})
		}
	}
}

func tallyOf(d *delivery) inboxstore.Tally {
	return inboxstore.Tally{Topic: d.Topic, Partition: d.Partition, Type: d.Type, From: d.Offset, To: d.Offset + 1, Count: 1}
}

func (c *cursor) count(tallies ...inboxstore.Tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ignored == nil {
		c.ignored = map[string]inboxstore.Tally{}
	}
	for _, t := range tallies {
		if _, known := c.ignored[t.Type]; !known && len(c.ignored) >= inboxstore.MaxIgnoredTypes {
			t.Type = inboxstore.OtherTypes
		}
		if sum, known := c.ignored[t.Type]; known {
			t.From, t.To, t.Count = min(t.From, sum.From), max(t.To, sum.To), t.Count+sum.Count
		}
		c.ignored[t.Type] = t
	}
}
