package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/postroom/postroom/internal/run/wait"
)

// A generation is the time from one rebalance to the next.
type generation struct {
	*member
	number   int32
	assigned []topicPartition
	// planned is nil except on the group's leader. It has the partition count that was shared out
	// for each topic of any member, zero for a missing one.
	planned map[string]int
	// leaderPins is whether the leader is one of ours, which commits every partition's start.
	leaderPins bool

	revoke    context.CancelFunc // asks the workers to give up their partitions
	stopping  <-chan struct{}    // closed when Consume is to return
	fetcher   *fetcher
	committer *committer
}

// lead shares the partitions out.
func (g *generation) lead(ctx context.Context, members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error) {
	wants := make(map[string][]string, len(members))
	g.planned = map[string]int{}
	for _, m := range members {
		topics, err := decodeSubscription(m.Metadata)
		if err != nil {
			g.log.Warn("a member's subscription cannot be read, so it gets no partitions", "member", m.MemberID, "error", err)
		}
		wants[m.MemberID] = topics
		for _, topic := range topics {
			g.planned[topic] = 0
		}
	}
	l, err := g.look(ctx, slices.Collect(maps.Keys(g.planned)))
	if err != nil {
		return nil, err
	}
	for topic := range g.planned {
		g.planned[topic] = len(l.topics[topic].partitions)
	}
	var assignments []syncgroup.RequestAssignment
	for id, partitions := range share(wants, g.planned) {
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: id, Assignment: encodeAssignment(partitions)})
	}
	return assignments, nil
}

// run works the assigned partitions until the group rebalances or ctx ends, and they have drained.
func (g *generation) run(ctx context.Context) {
	g.log.Info("joined the consumer group", "generation", g.number, "partitions", len(g.assigned), "leader", g.planned != nil)
	owned, revoke := context.WithCancel(ctx)
	defer revoke()
	g.revoke, g.stopping = revoke, ctx.Done()
	g.fetcher, g.committer = newFetcher(owned, g), newCommitter(g)

	// Heartbeats and commits go on while the workers drain, or the partitions would move too soon.
	draining, drained := context.WithCancel(context.WithoutCancel(ctx))
	var helpers, workers sync.WaitGroup
	helpers.Go(func() { g.beat(draining) })
	helpers.Go(func() { g.committer.run(draining) })
	helpers.Go(func() { g.watch(owned) })

	g.start(owned, func(starts offsets) {
		for _, f := range g.fetcher.add(starts) {
			workers.Go(func() { g.consume(owned, f) })
		}
	})
	<-owned.Done()
	workers.Wait()
	drained()
	helpers.Wait()
	g.fetcher.lanesDone.Wait()
	if ctx.Err() == nil {
		g.health.endGeneration()
	}
}

// consume calls work on a partition, and again if the call ends while the partition is still ours.
func (g *generation) consume(owned context.Context, f *feed) {
	for pause := newBackoff(); ; {
		ctx, cancel := context.WithCancel(owned)
		f.endWork = cancel
		g.work(ctx, f)
		cancel()
		g.fetcher.remove(f)
		if !pause.Sleep(owned) {
			return
		}
		from := f.committed.Load()
		if f.restartAt != nil {
			from = *f.restartAt
			// Left in place, the old offset would pass over records once the log had grown to it.
			for g.committer.commit(owned, offsets{f.tp: from}) != nil {
				if !pause.Sleep(owned) {
					return
				}
			}
		}
		f = g.fetcher.add(offsets{f.tp: from})[0]
	}
}

// beat keeps our place in the group. A broken connection or an absent coordinator does not end the
// generation: the group may well outlast it, and the inbox is safe if two owners overlap.
func (g *generation) beat(ctx context.Context) {
	session, timeout := g.source.cfg.SessionTimeout, g.pool.client.timeout
	every := min(session/8, g.source.cfg.RefreshInterval)
	limit := min(max(session/3, time.Second), timeout) // leaves time to try a new connection
	req := &heartbeat.Request{GroupID: g.group, GenerationID: g.number, MemberID: g.id}
	pause := newBackoff()
	for next := every; wait.Sleep(ctx, next); {
		res, err := askCoordinator[*heartbeat.Response](ctx, g.member, limit, req)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			err = codeError(res.ErrorCode)
		}
		if outdated(err) {
			g.revoke()
			err = nil
		}
		if err != nil {
			g.coordinator.Store(nil)
			err, next = fmt.Errorf("heartbeat to group %q: %w", g.group, advise(err)), pause.Next()
		} else {
			next = every
			pause.Reset()
		}
		g.health.set(concern{rank: rankGroup}, err)
	}
}

// outdated reports whether err says that the group has moved on from our generation.
func outdated(err error) bool {
	return errors.Is(err, kafka.RebalanceInProgress) || errors.Is(err, kafka.IllegalGeneration) || errors.Is(err, kafka.UnknownMemberId)
}

// watch follows partitions' leaders. On the group's leader it also starts a rebalance when topics
// or partitions come or go.
func (g *generation) watch(ctx context.Context) {
	planned := slices.Sorted(maps.Keys(g.planned))
	pause := newBackoff()
	for {
		l, err := g.look(ctx, planned)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			err = fmt.Errorf("look up the topics: %w", err)
		}
		g.health.set(concern{rank: rankBroker}, err)
		if err == nil {
			g.fetcher.route(l)
			for _, topic := range planned {
				if t := l.topics[topic]; len(t.partitions) != g.planned[topic] && !errors.Is(t.err, kafka.LeaderNotAvailable) {
					g.log.Info("a topic's partition count changed", "topic", topic, "from", g.planned[topic], "to", len(t.partitions))
					g.revoke()
				}
			}
		}
		due := time.Now().Add(g.source.cfg.RefreshInterval)
		if !wait.Sleep(ctx, min(pause.Next(), g.source.cfg.RefreshInterval)) { // so that doubts cannot flood the brokers
			return
		}
		if err != nil {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-g.fetcher.doubt:
		case <-time.After(time.Until(due)):
			pause.Reset()
		}
	}
}
