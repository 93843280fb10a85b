package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// cooperative is the protocol under which members keep their partitions through a rebalance.
const cooperative = "cooperative-sticky"

// protocols are those that we offer, the best first. Kafka picks one that every member offers, so the group is eager
// for as long as one member is, and a group of other clients can be taken over one member at a time.
var protocols = []string{cooperative, "roundrobin", "range"}

// rebalance joins the group, and again whenever that is due, until ctx ends. A join that is under way then goes on
// while the partitions drain, since their last commits need the new generation.
func (m *member) rebalance(ctx, draining context.Context) {
	protocol := ""
	for backoff := broker.NewBackoff(); ; {
		if protocol != cooperative {
			m.held.revokeExcept(nil)
		}
		m.held.awaitRevoked()
		if ctx.Err() != nil {
			return
		}
		attempt, abandon := context.WithCancelCause(draining)
		m.mu.Lock()
		inherits := !m.current.placed && m.coordinator.instance != ""
		m.current.joining, m.abandonJoin = true, abandon
		m.mu.Unlock()
		joined, err := m.join(attempt)
		var assigned []broker.TopicPartition
		if err == nil {
			protocol = joined.ProtocolName
			assigned, err = m.sync(attempt, joined)
		}
		if abandon(err); err != nil {
			m.joinFailed(context.Cause(attempt))
			backoff.Sleep(ctx)
			continue
		}
		backoff.Reset()
		m.log.Info("joined the consumer group", "generation", joined.GenerationID, "protocol", protocol,
			"partitions", len(assigned), "leader", joined.LeaderID == joined.MemberID)
		m.faults.set(part(rankGroup, ""), nil)

		// A static member is given what its predecessor had, which may have read other topics.
		wanted := slices.DeleteFunc(slices.Clone(assigned), func(tp broker.TopicPartition) bool { return !slices.Contains(m.sub.Topics, tp.Topic) })
		handsOver := m.held.revokeExcept(wanted) || inherits && len(wanted) < len(assigned)
		m.held.add(wanted)
		m.update(func(c *membership) { c.joining = false })
		if !handsOver {
			m.rejoin.Wait(ctx, 0)
		}
	}
}

func (m *member) joinFailed(err error) {
	switch remedy := broker.RemedyFor(err); {
	case errors.Is(err, kafka.InvalidSessionTimeout):
		m.fail(fatal{fmt.Errorf("the brokers refuse a SessionTimeout of %v: %w", m.cfg.SessionTimeout, broker.Advise(err))})
	case errors.Is(err, kafka.InvalidGroupId):
		m.fail(fatal{broker.Advise(err)})
	case remedy == broker.Yield:
		m.fail(m.fenced(err))
	case expelled(err):
		m.held.revokeExcept(nil)
		m.update(func(c *membership) {
			if c.joining, c.placed = false, false; errors.Is(err, kafka.UnknownMemberId) {
				c.id = ""
			}
		})
	case remedy != broker.Rejoin:
		m.faults.set(part(rankGroup, ""), fmt.Errorf("join group %q: %w", m.coordinator.group, broker.Advise(m.coordinator.doubt(err))))
	}
}

func (m *member) join(ctx context.Context) (*joingroup.Response, error) {
	select {
	case <-m.rejoin: // this join answers it
	default:
	}
	c := m.coordinator
	metadata, err := subscription{topics: m.sub.Topics, owned: m.held.awaitRevoked(), generation: m.membership().generation}.encode()
	if err != nil {
		return nil, err
	}
	req := &joingroup.Request{
		GroupID: c.group, GroupInstanceID: c.instance, ProtocolType: "consumer",
		SessionTimeoutMS: broker.Millis(m.cfg.SessionTimeout), RebalanceTimeoutMS: broker.Millis(rebalanceTimeout),
	}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, joingroup.RequestProtocol{Name: name, Metadata: metadata})
	}
	addr, err := c.find(ctx)
	if err != nil {
		return nil, err
	}
	c.pool.Drop(addr) // the answer may take long, so do not wait for it on a connection that may be dead
	for {
		req.MemberID = m.membership().id
		joined, err := askCoordinator[*joingroup.Response](ctx, c, rebalanceTimeout+c.pool.Timeout(), req)
		if err != nil {
			return nil, err
		}
		switch err := broker.CodeError(joined.ErrorCode); {
		case err == nil:
			m.update(func(c *membership) { c.id, c.generation, c.placed = joined.MemberID, joined.GenerationID, true })
			return joined, nil
		case errors.Is(err, kafka.MemberIDRequired) && req.MemberID == "" && joined.MemberID != "":
			m.update(func(c *membership) { c.id = joined.MemberID })
		default:
			return nil, err
		}
	}
}

// sync returns our partitions. The group's leader first shares them all out.
func (m *member) sync(ctx context.Context, joined *joingroup.Response) (_ []broker.TopicPartition, err error) {
	c := m.coordinator
	req := &syncgroup.Request{
		GroupID: c.group, GenerationID: joined.GenerationID, MemberID: joined.MemberID, GroupInstanceID: c.instance,
		ProtocolType: "consumer", ProtocolName: joined.ProtocolName,
	}
	var planned map[string]int
	if joined.LeaderID == joined.MemberID {
		if req.Assignments, planned, err = m.assign(ctx, joined.Members); err != nil {
			return nil, err
		}
	}
	m.mu.Lock()
	m.planned = planned
	m.mu.Unlock()
	// If the leader dies now, the coordinator takes a session timeout to notice.
	synced, err := askCoordinator[*syncgroup.Response](ctx, c, min(m.cfg.SessionTimeout, rebalanceTimeout)+c.pool.Timeout(), req)
	if err != nil {
		return nil, err
	}
	if err := broker.CodeError(synced.ErrorCode); err != nil {
		return nil, err
	}
	assigned, err := decodeAssignment(synced.Assignments)
	if err != nil {
		return nil, fmt.Errorf("read the assignment: %w", err)
	}
	return assigned, nil
}

func (m *member) assign(ctx context.Context, joined []joingroup.ResponseMember) (assignments []syncgroup.RequestAssignment, counts map[string]int, err error) {
	var described []groupMember
	if len(joined) > 1 {
		if described, _, err = m.coordinator.describe(ctx); err != nil {
			return nil, nil, fmt.Errorf("list its members: %w", err)
		}
	}
	members, counts := make([]groupMember, len(joined)), map[string]int{}
	for i, j := range joined {
		if at := slices.IndexFunc(described, func(d groupMember) bool { return d.id == j.MemberID }); at >= 0 {
			members[i].party = described[at].party
		} else if len(joined) > 1 {
			return nil, nil, kafka.RebalanceInProgress // it has left, or been replaced
		}
		members[i].id = j.MemberID
		if members[i].subscription, err = decodeSubscription(j.Metadata); err != nil {
			m.log.Warn("a member's subscription cannot be read, so it gets no partitions", "member", j.MemberID, "error", err)
		}
		for _, topic := range members[i].topics {
			counts[topic] = 0
		}
	}
	md, err := m.topics.lookUp(ctx, slices.Collect(maps.Keys(counts))...)
	if err != nil {
		return nil, nil, err
	}
	for topic := range counts {
		counts[topic] = len(md.Topics[topic].Partitions)
	}
	for id, partitions := range distribute(members, counts) {
		encoded, err := encodeAssignment(partitions)
		if err != nil {
			return nil, nil, err
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: id, Assignment: encoded})
	}
	return assignments, counts, nil
}
