package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
)

// A committer sends a generation's offsets, one request at a time. Commits that come meanwhile
// share the next request, so hundreds of partitions need one connection.
type committer struct {
	g     *generation
	wake  chan struct{}
	ended chan struct{}

	mu   sync.Mutex
	next *commitRound
}

type commitRound struct {
	offsets offsets
	done    chan struct{}
	err     error                    // of the whole request
	refused map[topicPartition]error // of single partitions
}

func newCommitter(g *generation) *committer {
	return &committer{g: g, wake: make(chan struct{}, 1), ended: make(chan struct{})}
}

// commit tries for as long as the client's timeout, and only briefly during a shutdown.
func (c *committer) commit(ctx context.Context, these offsets) error {
	began := time.Now()
	for pause := newBackoff(); ; {
		err := c.try(ctx, these)
		if err == nil {
			return nil
		}
		patience := c.g.pool.client.timeout
		select {
		case <-c.g.stopping:
			patience = leaveTimeout / 2
		default:
		}
		if outdated(err) {
			c.g.revoke()
			return err
		}
		if refusal(err) || time.Since(began) > patience || !pause.Sleep(ctx) {
			return err
		}
	}
}

// refusal reports whether a broker answered no, and would again.
func refusal(err error) bool {
	code, ok := errors.AsType[kafka.Error](err)
	return ok && !code.Temporary() && !moving(err) && !outdated(err)
}

func (c *committer) try(ctx context.Context, these offsets) error {
	c.mu.Lock()
	if c.next == nil {
		c.next = &commitRound{offsets: offsets{}, done: make(chan struct{})}
	}
	round := c.next
	maps.Copy(round.offsets, these)
	c.mu.Unlock()
	nudge(c.wake)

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
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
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
	g := c.g
	req := &offsetcommit.Request{GroupID: g.group, GenerationID: g.number, MemberID: g.id, RetentionTimeMs: -1}
	for _, tp := range round.offsets.sorted() {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Name != tp.topic {
			req.Topics = append(req.Topics, offsetcommit.RequestTopic{Name: tp.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, offsetcommit.RequestPartition{
			PartitionIndex: tp.number, CommittedOffset: round.offsets[tp], CommittedLeaderEpoch: -1,
		})
	}
	res, err := askCoordinator[*offsetcommit.Response](ctx, g.member, g.pool.client.timeout, req)
	if err != nil {
		return err // the heartbeat reports an absent coordinator
	}
	round.refused = map[topicPartition]error{}
	for _, t := range res.Topics {
		var fault error
		for _, p := range t.Partitions {
			if err := codeError(p.ErrorCode); err != nil {
				round.refused[topicPartition{t.Name, p.PartitionIndex}] = err
				g.coordinator.Store(nil)
				if refusal(err) {
					fault = fmt.Errorf("commit offsets of topic %s: %w", t.Name, advise(err))
				}
			}
		}
		g.health.set(concern{rankCommit, t.Name}, fault)
	}
	return nil
}

// nudge wakes whoever waits on ch, which has room for one.
func nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
