package inbox

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox/internal/position"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

// positions begins each assigned partition where package position says.
type positions struct {
	consumer string
	log      *slog.Logger
	store    *inboxstore.Replica
	faults   *faults
	reporter *reporter
	terms    *terms
	writer   *positionWriter
}

func (ps *positions) owner() position.Owner {
	return position.Owner{Schema: ps.terms.current.Load().SchemaID, Consumer: ps.consumer}
}

// consume is source.Consume for the present term's party. It stores positions meanwhile.
func (ps *positions) consume(ctx context.Context, source Source, sub transport.Subscription, work func(context.Context, *cursor)) error {
	t, group := ps.terms.current.Load(), sub.Consumer
	if grouped, ok := source.(interface{ Group(consumer string) string }); ok {
		group = grouped.Group(sub.Consumer)
	}
	standing := position.Standing{Owner: ps.owner(), Adopted: t.AdoptedAt, Timeline: t.Timeline, Incarnation: t.Incarnation}
	if ps.faults.keepTrying(&job{stop: ctx}, func() (err error) {
		standing.Since, standing.Started, err = ps.store.Seniority(ctx, inboxstore.Name(group))
		return err
	}) != nil {
		return nil // it fails only when ctx ends
	}
	sub.Party = standing.Party()
	sub.Rivals = func(rivals []transport.Rival) {
		if slices.ContainsFunc(rivals, func(r transport.Rival) bool { return r.Senior && standing.IsClone(r.Party) }) {
			ps.terms.seniorClone.CompareAndSwap(nil, new(time.Now()))
		} else {
			ps.terms.seniorClone.Store(nil)
		}
	}
	defer ps.writer.start(ctx)()
	return source.Consume(ctx, sub, func(ctx context.Context, assigned transport.Assigned) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var c *cursor
		if ps.faults.keepTrying(&job{stop: ctx}, func() (err error) {
			for c == nil && err == nil {
				c, err = ps.take(ctx, assigned)
			}
			return err
		}) == nil {
			c.stopping, c.giveUp = ctx.Done(), cancel
			c.begin(ctx)
			work(ctx, c)
		}
	})
}

func keyOf(topic string, partition int, log transport.Log) inboxstore.PositionKey {
	return inboxstore.PositionKey{Topic: topic, Partition: partition, Group: inboxstore.Name(log.Group), Cluster: inboxstore.Name(log.ClusterID)}
}

// recentLoss is how long after a loss a partition without a position may be one that a backup lacked.
const recentLoss = 7 * 24 * time.Hour

func (ps *positions) facts(found inboxstore.FoundPosition, log transport.Log) position.Facts {
	f := position.Facts{Owner: ps.owner(), Log: log, Stored: (*position.Stored)(found.Stored), Now: found.Now,
		Reached: found.Reached, ClaimsFrom: found.ClaimsFrom, ReadingSince: found.ReadingSince}
	if losses := ps.terms.watcher.State().Losses; len(losses) > 0 && f.Now.Sub(losses[len(losses)-1].DetectedAt) < recentLoss {
		f.RestorePoint = losses[len(losses)-1].RestorePoint
	}
	return f
}

// reached returns the offset before which this database has dealt with a partition's records, whoever owns it, or -1.
func (ps *positions) reached(ctx context.Context, topic string, partition int, log transport.Log) (int64, error) {
	found, err := ps.store.FindPosition(ctx, keyOf(topic, partition, log))
	if err != nil {
		return -1, err
	}
	return position.Reached(ps.facts(found, log)), nil
}

// take decides where a partition begins, and stores that. It returns nil if another owner wrote the position meanwhile.
func (ps *positions) take(ctx context.Context, assigned transport.Assigned) (*cursor, error) {
	log, err := assigned.Describe(ctx)
	if err != nil {
		return nil, err
	}
	key := keyOf(assigned.Topic(), assigned.Number(), log)
	found, err := ps.store.FindPosition(ctx, key)
	if err != nil {
		return nil, err
	}
	kafka, facts := &questions{ctx: ctx, assigned: assigned}, ps.facts(found, log)
	start := position.Decide(facts, kafka)
	if start.Loss && kafka.err == nil {
		// The next commit erases the evidence.
		if err := ps.recordLoss(ctx); err != nil {
			return nil, err
		}
		facts = ps.facts(found, log)
		start = position.Decide(facts, kafka)
	}
	if kafka.err != nil {
		return nil, kafka.err
	}

	past := position.Past{Age: position.Age(found.Age), WrittenAt: found.WrittenAt, Taken: found.Taken, Began: ps.terms.current.Load().Since}
	for _, loss := range ps.terms.watcher.State().Losses {
		past.Losses = append(past.Losses, loss.DetectedAt)
	}
	taking := inboxstore.Taking{PositionKey: key, StoredPosition: inboxstore.StoredPosition(start.Stored), Partitions: log.Partitions,
		Age: inboxstore.Age(position.AgeAt(facts, start, past)), Lease: rand.Int64(), Remade: start.Reason == position.Remade}
	if found.Stored != nil {
		taking.Found, taking.From = found.Stored.Serial, found.Stored.Next
	}
	if log.Commit != nil && (found.Stored == nil || start.Reason == position.WentBack) {
		taking.From = log.Commit.Next
	}
	taking.Why = whyAt(start)
	if taken, err := ps.store.TakePosition(ctx, taking); err != nil || !taken {
		return nil, err
	}
	c := &cursor{Assigned: assigned, all: ps, log: ps.log.With("topic", key.Topic, "partition", key.Partition),
		kafka: log, key: key, lease: taking.Lease, age: position.Age(taking.Age), stored: start.Stored, known: start.Serial}
	c.announce(start, taking)
	return c, nil
}

func (ps *positions) recordLoss(ctx context.Context) error {
	t := ps.terms.current.Load()
	found, err := ps.terms.watcher.RecordLoss(ctx, state.OffsetAhead, time.Time{})
	if err == nil && found.Incarnation != t.Incarnation {
		t.end()
		return history.ErrChanged
	}
	return err
}

// whyAt explains a start that people should know of, or returns "".
func whyAt(s position.Start) string {
	switch {
	case s.Loss:
		return "the database has lost commits, so the consumer goes back to read their messages again"
	case s.Reason == position.WentBack:
		return "the group's offset is ahead of the stored position, and the database has restarted or been restored since that was written"
	case s.Reason == position.Followed:
		return "the group's offset was moved, by a person or by a replica of an earlier release"
	case s.Reason == position.Remade:
		return "the topic was made anew, and is read from its start"
	case s.Reason == position.Truncated:
		return "Kafka has lost the partition's last records, and those that took their place are read"
	}
	return ""
}

// questions is a [position.Kafka] that asks the source. After an error its answers mean nothing.
type questions struct {
	ctx      context.Context //nolint:containedctx // it lasts for one decision
	assigned transport.Assigned
	err      error
}

func (q *questions) answer(offset int64, err error) int64 {
	q.err = errors.Join(q.err, err)
	return offset
}

func (q *questions) FirstOffset() int64 {
	start, err := q.assigned.FirstOffset(q.ctx)
	return q.answer(start.Offset, err)
}

func (q *questions) OffsetAt(t time.Time) int64 { return q.answer(q.assigned.OffsetAt(q.ctx, t)) }

func (q *questions) Validate(at transport.Position) int64 {
	return q.answer(q.assigned.Validate(q.ctx, at))
}
