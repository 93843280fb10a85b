package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A committer sends a generation's offsets, one request at a time. Commits that come meanwhile
// share the next request, so hundreds of partitions need one connection.
type committer struct {
	coordinator *coordinator
	faults      *faultReporter
	generation  int32
	memberID    string
	revoke      context.CancelFunc // ends the generation
	stopping    <-chan struct{}    // closed when Consume is to return

	pending wait.Signal
	ended   chan struct{}

	mu   sync.Mutex
	next *commitRound
}

type commitRound struct {
	offsets broker.Offsets
	done    chan struct{}
	err     error                           // of the whole request
	refused map[broker.TopicPartition]error // of single partitions
}

// commit tries for as long as the client's timeout, and only briefly during a shutdown.
func (c *committer) commit(ctx context.Context, these broker.Offsets) error {
	began := time.Now()
	for backoff := broker.NewBackoff(); ; {
		err := c.try(ctx, these)
		if err == nil {
			return nil
		}
		limit := c.coordinator.pool.Timeout()
		select {
		case <-c.stopping:
			limit = leaveTimeout / 2
		default:
		}
		if outdated(err) {
			c.revoke()
			return err
		}
		if refusal(err) || time.Since(began) > limit || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// refusal reports whether a broker answered no, and would again.
func refusal(err error) bool {
	code, ok := errors.AsType[kafka.Error](err)
	return ok && !code.Temporary() && !broker.Moving(err) && !outdated(err)
}

func (c *committer) try(ctx context.Context, these broker.Offsets) error {
	c.mu.Lock()
	if c.next == nil {
		c.next = &commitRound{offsets: broker.Offsets{}, done: make(chan struct{})}
	}
	round := c.next
	maps.Copy(round.offsets, these)
	c.mu.Unlock()
	c.pending.Wake()

	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ended:
		return kafka.IllegalGeneration
	case <-round.done:
	}
	for tp := range these {
		if err := round.refused[tp]; err != nil {
			return err
		}
	}
	return round.err
}

func (c *committer) run(ctx context.Context) {
	defer close(c.ended)
	for c.pending.Wait(ctx, 0) {
		c.mu.Lock()
		round := c.next
		c.next = nil
		c.mu.Unlock()
		if round != nil {
			round.err = c.send(ctx, round)
			close(round.done)
		}
	}
}

func (c *committer) send(ctx context.Context, round *commitRound) error {
	req := &offsetcommit.Request{GroupID: c.coordinator.group, GenerationID: c.generation, MemberID: c.memberID, RetentionTimeMs: -1}
	for _, tp := range round.offsets.Sorted() {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Name != tp.Topic {
			req.Topics = append(req.Topics, offsetcommit.RequestTopic{Name: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, offsetcommit.RequestPartition{
			PartitionIndex: tp.Number, CommittedOffset: round.offsets[tp], CommittedLeaderEpoch: -1,
		})
	}
	res, err := askCoordinator[*offsetcommit.Response](ctx, c.coordinator, c.coordinator.pool.Timeout(), req)
	if err != nil {
		return err // the heartbeat reports an absent coordinator
	}
	round.refused = map[broker.TopicPartition]error{}
	for _, t := range res.Topics {
		var fault error
		for _, p := range t.Partitions {
			if err := broker.CodeError(p.ErrorCode); err != nil {
				round.refused[broker.TopicPartition{Topic: t.Name, Number: p.PartitionIndex}] = err
				c.coordinator.forget()
				if refusal(err) {
					fault = fmt.Errorf("commit offsets of topic %s: %w", t.Name, advise(err))
				}
			}
		}
		c.faults.set(part(rankCommit, t.Name), fault)
	}
	return nil
}
