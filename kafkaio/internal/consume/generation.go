package consume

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
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A generation is the time from one rebalance to the next.
type generation struct {
	*member
	number   int32
	assigned []broker.TopicPartition
	// planned is nil except on the group's leader. It has the partition count that was shared out
	// for each topic of any member, zero for a missing one.
	planned map[string]int
	// leaderSetsStarts is whether the leader is a Postroom consumer, which commits every partition's start.
	leaderSetsStarts bool

	revoke    context.CancelFunc // asks the workers to give up their partitions
	fetcher   *fetcher
	committer *committer
}

// assign shares the partitions out, on the group's leader.
func (g *generation) assign(ctx context.Context, members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error) {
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
	md, err := g.checkTopics(ctx, slices.Collect(maps.Keys(g.planned)))
	if err != nil {
		return nil, err
	}
	for topic := range g.planned {
		g.planned[topic] = len(md.Topics[topic].Partitions)
	}
	var assignments []syncgroup.RequestAssignment
	for id, partitions := range distribute(wants, g.planned) {
		encoded, err := encodeAssignment(partitions)
		if err != nil {
			return nil, err
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: id, Assignment: encoded})
	}
	return assignments, nil
}

// run consumes the assigned partitions until the group rebalances or ctx ends, and they have drained.
func (g *generation) run(ctx context.Context) {
	g.log.Info("joined the consumer group", "generation", g.number, "partitions", len(g.assigned), "leader", g.planned != nil)
	owned, revoke := context.WithCancel(ctx)
	defer revoke()
	g.revoke = revoke
	g.committer = &committer{
		coordinator: g.coordinator, faults: g.faults, generation: g.number, memberID: g.id,
		revoke: revoke, stopping: ctx.Done(), pending: wait.NewSignal(), ended: make(chan struct{}),
	}
	g.fetcher = newFetcher(owned, g.member, g.committer, len(g.assigned))

	// Heartbeats and commits go on while the workers drain, or the partitions would move too soon.
	draining, drained := context.WithCancel(context.WithoutCancel(ctx))
	var background, workers sync.WaitGroup
	background.Go(func() { g.heartbeat(draining) })
	background.Go(func() { g.committer.run(draining) })
	background.Go(func() { g.watch(owned) })

	g.start(owned, func(starts broker.Offsets) {
		for _, p := range g.fetcher.add(starts) {
			workers.Go(func() { g.consume(owned, p) })
		}
	})
	<-owned.Done()
	workers.Wait()
	drained()
	background.Wait()
	g.fetcher.running.Wait()
	if ctx.Err() == nil {
		g.faults.endGeneration()
	}
}

// consume calls work on a partition, and again if the call ends while the partition is still ours.
func (g *generation) consume(owned context.Context, p *partition) {
	for backoff := broker.NewBackoff(); ; {
		ctx, cancel := context.WithCancel(owned)
		p.endWork = cancel
		g.work(ctx, p)
		cancel()
		g.fetcher.remove(p)
		if !backoff.Sleep(owned) {
			return
		}
		from := p.committed.Load()
		if p.restartAt != nil {
			from = *p.restartAt
			// Left in place, the old offset would pass over records once the log had grown to it.
			for g.committer.commit(owned, broker.Offsets{p.tp: from}) != nil {
				if !backoff.Sleep(owned) {
					return
				}
			}
		}
		p = g.fetcher.add(broker.Offsets{p.tp: from})[0]
	}
}

// heartbeat keeps our place in the group. A broken connection or an absent coordinator does not end the
// generation: the group may well outlast it, and the inbox is safe if two owners overlap.
func (g *generation) heartbeat(ctx context.Context) {
	session, timeout := g.cfg.SessionTimeout, g.pool.Timeout()
	every := min(session/8, g.cfg.RefreshInterval)
	limit := min(max(session/3, time.Second), timeout) // leaves time to try a new connection
	req := &heartbeat.Request{GroupID: g.group, GenerationID: g.number, MemberID: g.id}
	backoff := broker.NewBackoff()
	for next := every; wait.Sleep(ctx, next); {
		res, err := askCoordinator[*heartbeat.Response](ctx, g.coordinator, limit, req)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			err = broker.CodeError(res.ErrorCode)
		}
		if outdated(err) {
			g.revoke()
			err = nil
		}
		if err != nil {
			g.coordinator.forget()
			err, next = fmt.Errorf("heartbeat to group %q: %w", g.group, advise(err)), backoff.Next()
		} else {
			next = every
			backoff.Reset()
		}
		g.faults.set(part(rankGroup, ""), err)
	}
}

// watch follows partitions' leaders. On the group's leader it also starts a rebalance when topics
// or partitions come or go.
func (g *generation) watch(ctx context.Context) {
	planned := slices.Sorted(maps.Keys(g.planned))
	backoff := broker.NewBackoff()
	for {
		md, err := g.checkTopics(ctx, planned)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			err = fmt.Errorf("look up the topics: %w", err)
		}
		g.faults.set(part(rankBroker, ""), err)
		if err == nil {
			g.fetcher.route(md)
			for _, topic := range planned {
				if t := md.Topics[topic]; len(t.Partitions) != g.planned[topic] && !errors.Is(t.Err, kafka.LeaderNotAvailable) {
					g.log.Info("a topic's partition count changed", "topic", topic, "from", g.planned[topic], "to", len(t.Partitions))
					g.revoke()
				}
			}
		}
		due := time.Now().Add(g.cfg.RefreshInterval)
		if !wait.Sleep(ctx, min(backoff.Next(), g.cfg.RefreshInterval)) { // so that requests for a refresh cannot flood the brokers
			return
		}
		if err != nil {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-g.fetcher.refresh:
		case <-time.After(time.Until(due)):
			backoff.Reset()
		}
	}
}
