package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/postroom/postroom/internal/transport"
)

const (
	// rebalanceTimeout is how long the group waits for members to give up their partitions.
	// It covers the 20 seconds that inbox.Source allows them.
	rebalanceTimeout = 30 * time.Second
	// leaveTimeout bounds the goodbye. Without one, the partitions move after the session timeout.
	leaveTimeout = time.Second
)

// A member is one call of Consume: it joins the group, works a generation, and joins again.
//
// It speaks the classic group protocol itself because kafka.ConsumerGroup stops its heartbeats
// while partitions drain, takes any broken connection for a rebalance, asks brokers to create
// missing topics, and cannot be interrupted while it joins.
type member struct {
	source *Source
	pool   *pool
	group  string
	topics []string
	work   func(context.Context, transport.Partition)
	log    *slog.Logger
	health *health

	id          string // given by the coordinator; changes only between generations
	coordinator atomic.Pointer[string]
	awaited     sync.Map // the names of topics that were seen to be missing
}

func (m *member) run(ctx context.Context) error {
	defer m.leave(ctx)
	for pause := newBackoff(); ctx.Err() == nil; {
		g, err := m.join(ctx)
		code, _ := errors.AsType[kafka.Error](err)
		switch {
		case err == nil:
			pause.Reset()
			m.health.set(concern{rank: rankGroup}, nil)
			g.run(ctx)
			continue
		case ctx.Err() != nil:
			continue
		case code == kafka.InvalidSessionTimeout:
			return fmt.Errorf("the brokers refuse a SessionTimeout of %v; keep it between their group.min.session.timeout.ms and group.max.session.timeout.ms: %w",
				m.source.cfg.SessionTimeout, err)
		case code == kafka.InvalidGroupId:
			return err
		case code == kafka.UnknownMemberId:
			m.id = ""
		case code == kafka.RebalanceInProgress, code == kafka.IllegalGeneration, code == kafka.MemberIDRequired:
		default:
			m.coordinator.Store(nil)
			m.health.set(concern{rank: rankGroup}, fmt.Errorf("join group %q: %w", m.group, advise(err)))
		}
		pause.Sleep(ctx)
	}
	return nil
}

// advise adds the next step to the errors that an operator must mend.
func advise(err error) error {
	switch code, _ := errors.AsType[kafka.Error](err); code {
	case kafka.GroupAuthorizationFailed:
		return fmt.Errorf("%w (grant Read on the group)", err)
	case kafka.TopicAuthorizationFailed:
		return fmt.Errorf("%w (grant Read on the topic)", err)
	case kafka.InconsistentGroupProtocol:
		return fmt.Errorf("%w (stop the group's other clients, or give this consumer a group id of its own)", err)
	default:
		return err
	}
}

func (m *member) findCoordinator(ctx context.Context) (string, error) {
	if addr := m.coordinator.Load(); addr != nil {
		return *addr, nil
	}
	addr, err := m.pool.coordinator(ctx, kafka.CoordinatorKeyTypeConsumer, m.group)
	if err == nil {
		m.coordinator.Store(&addr)
	}
	return addr, err
}

// askCoordinator is askWithin for the group's coordinator, which is looked up again after a failure.
func askCoordinator[R protocol.Message](ctx context.Context, m *member, limit time.Duration, req protocol.Message) (res R, err error) {
	addr, err := m.findCoordinator(ctx)
	if err != nil {
		return res, err
	}
	if res, err = askWithin[R](ctx, m.pool, addr, limit, req); err != nil && ctx.Err() == nil {
		m.coordinator.Store(nil)
	}
	return res, err
}

func (m *member) join(ctx context.Context) (*generation, error) {
	addr, err := m.findCoordinator(ctx)
	if err != nil {
		return nil, err
	}
	m.pool.drop(addr) // the answer may take long, so do not wait for it on a connection that may be dead
	subscription := encodeSubscription(m.topics)
	req := &joingroup.Request{
		GroupID:            m.group,
		SessionTimeoutMS:   millis(m.source.cfg.SessionTimeout),
		RebalanceTimeoutMS: millis(rebalanceTimeout),
		ProtocolType:       "consumer",
		// Other clients offer these by default, so a group can be taken over one member at a time.
		Protocols: []joingroup.RequestProtocol{{Name: "roundrobin", Metadata: subscription}, {Name: "range", Metadata: subscription}},
	}
	var joined *joingroup.Response
	for range 2 { // the first answer to a new member only gives it an id
		req.MemberID = m.id
		if joined, err = askCoordinator[*joingroup.Response](ctx, m, rebalanceTimeout+m.pool.client.timeout, req); err != nil {
			return nil, err
		}
		if kafka.Error(joined.ErrorCode) != kafka.MemberIDRequired {
			break
		}
		m.id = joined.MemberID
	}
	if err := codeError(joined.ErrorCode); err != nil {
		return nil, err
	}
	m.id = joined.MemberID

	g := &generation{member: m, number: joined.GenerationID}
	sync := &syncgroup.Request{
		GroupID: m.group, GenerationID: g.number, MemberID: m.id,
		ProtocolType: req.ProtocolType, ProtocolName: joined.ProtocolName,
	}
	if joined.LeaderID == m.id {
		if sync.Assignments, err = g.lead(ctx, joined.Members); err != nil {
			return nil, err
		}
	}
	// If the leader dies now, the coordinator takes a session timeout to notice.
	synced, err := askCoordinator[*syncgroup.Response](ctx, m, m.source.cfg.SessionTimeout+m.pool.client.timeout, sync)
	if err != nil {
		return nil, err
	}
	if err := codeError(synced.ErrorCode); err != nil {
		return nil, err
	}
	if g.assigned, g.leaderPins, err = decodeAssignment(synced.Assignments); err != nil {
		return nil, fmt.Errorf("read the assignment: %w", err)
	}
	return g, nil
}

func (m *member) leave(ctx context.Context) {
	if m.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	if _, err := askCoordinator[*leavegroup.Response](ctx, m, leaveTimeout, &leavegroup.Request{GroupID: m.group, MemberID: m.id}); err != nil {
		m.log.Warn("could not leave the group; its partitions move after the session timeout", "error", err)
	}
}

// look asks for the layout of our topics and of more, and reports those of ours that cannot be read.
func (m *member) look(ctx context.Context, more []string) (*layout, error) {
	topics := slices.Concat(m.topics, more)
	slices.Sort(topics)
	l, err := m.pool.layout(ctx, slices.Compact(topics)...)
	if err != nil {
		return nil, err
	}
	var missing []string
	var fault error
	for _, topic := range m.topics {
		switch err := l.topics[topic].err; {
		case errors.Is(err, kafka.UnknownTopicOrPartition):
			missing = append(missing, topic)
			m.awaited.Store(topic, true)
		case err != nil && fault == nil:
			fault = fmt.Errorf("topic %s: %w", topic, advise(err))
		}
	}
	if len(missing) > 0 {
		fault = fmt.Errorf("waiting for topics that do not exist: %s; create them, and they are consumed without a restart", strings.Join(missing, ", "))
	}
	m.health.set(concern{rank: rankTopics}, fault)
	return l, nil
}
