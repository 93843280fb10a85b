package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

const (
	// rebalanceTimeout is how long the group waits for members to give up their partitions.
	// It covers the 20 seconds that inbox.Source allows them.
	rebalanceTimeout = 30 * time.Second
	// leaveTimeout bounds the request to leave the group. If that fails, the partitions move after the session timeout.
	leaveTimeout = time.Second
)

// A member is one call of Consume: it joins the group, runs a generation, and joins again.
//
// It speaks the classic group protocol itself because kafka.ConsumerGroup stops its heartbeats
// while partitions drain, takes any broken connection for a rebalance, asks brokers to create
// missing topics, and cannot be interrupted while it joins.
type member struct {
	cfg    *Config
	group  string
	topics []string
	work   func(context.Context, transport.Assigned)

	pool        *broker.Pool
	coordinator *coordinator
	decoding    slots
	log         *slog.Logger
	faults      *faultReporter

	id      string   // given by the coordinator; changes only between generations
	awaited sync.Map // the names of topics that were seen to be missing
}

func (m *member) run(ctx context.Context) error {
	defer m.leave(ctx)
	for backoff := broker.NewBackoff(); ctx.Err() == nil; {
		g, err := m.join(ctx)
		code, _ := errors.AsType[kafka.Error](err)
		switch {
		case err == nil:
			backoff.Reset()
			m.faults.set(part(rankGroup, ""), nil)
			g.run(ctx)
			continue
		case ctx.Err() != nil:
			continue
		case code == kafka.InvalidSessionTimeout:
			return fmt.Errorf("the brokers refuse a SessionTimeout of %v; keep it between their group.min.session.timeout.ms and group.max.session.timeout.ms: %w",
				m.cfg.SessionTimeout, err)
		case code == kafka.InvalidGroupId:
			return err
		case code == kafka.UnknownMemberId:
			m.id = ""
		case code == kafka.RebalanceInProgress, code == kafka.IllegalGeneration, code == kafka.MemberIDRequired:
		default:
			m.coordinator.forget()
			m.faults.set(part(rankGroup, ""), fmt.Errorf("join group %q: %w", m.group, advise(err)))
		}
		backoff.Sleep(ctx)
	}
	return nil
}

func (m *member) join(ctx context.Context) (*generation, error) {
	addr, err := m.coordinator.find(ctx)
	if err != nil {
		return nil, err
	}
	m.pool.Drop(addr) // the answer may take long, so do not wait for it on a connection that may be dead
	subscription, err := encodeSubscription(m.topics)
	if err != nil {
		return nil, err
	}
	req := &joingroup.Request{
		GroupID:            m.group,
		SessionTimeoutMS:   broker.Millis(m.cfg.SessionTimeout),
		RebalanceTimeoutMS: broker.Millis(rebalanceTimeout),
		ProtocolType:       "consumer",
		// Other clients offer these by default, so a group can be taken over one member at a time.
		Protocols: []joingroup.RequestProtocol{{Name: "roundrobin", Metadata: subscription}, {Name: "range", Metadata: subscription}},
	}
	var joined *joingroup.Response
	for range 2 { // the first answer to a new member only gives it an id
		req.MemberID = m.id
		if joined, err = askCoordinator[*joingroup.Response](ctx, m.coordinator, rebalanceTimeout+m.pool.Timeout(), req); err != nil {
			return nil, err
		}
		if kafka.Error(joined.ErrorCode) != kafka.MemberIDRequired {
			break
		}
		m.id = joined.MemberID
	}
	if err := broker.CodeError(joined.ErrorCode); err != nil {
		return nil, err
	}
	m.id = joined.MemberID

	g := &generation{member: m, number: joined.GenerationID}
	sync := &syncgroup.Request{
		GroupID: m.group, GenerationID: g.number, MemberID: m.id,
		ProtocolType: req.ProtocolType, ProtocolName: joined.ProtocolName,
	}
	if joined.LeaderID == m.id {
		if sync.Assignments, err = g.assign(ctx, joined.Members); err != nil {
			return nil, err
		}
	}
	// If the leader dies now, the coordinator takes a session timeout to notice.
	synced, err := askCoordinator[*syncgroup.Response](ctx, m.coordinator, m.cfg.SessionTimeout+m.pool.Timeout(), sync)
	if err != nil {
		return nil, err
	}
	if err := broker.CodeError(synced.ErrorCode); err != nil {
		return nil, err
	}
	if g.assigned, g.leaderSetsStarts, err = decodeAssignment(synced.Assignments); err != nil {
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
	if _, err := askCoordinator[*leavegroup.Response](ctx, m.coordinator, leaveTimeout, &leavegroup.Request{GroupID: m.group, MemberID: m.id}); err != nil {
		m.log.Warn("could not leave the group; its partitions move after the session timeout", "error", err)
	}
}

// checkTopics asks for the metadata of our topics and of more, and reports those of ours that cannot be read.
func (m *member) checkTopics(ctx context.Context, more []string) (*broker.Metadata, error) {
	topics := slices.Concat(m.topics, more)
	slices.Sort(topics)
	md, err := m.pool.Metadata(ctx, slices.Compact(topics)...)
	if err != nil {
		return nil, err
	}
	var missing []string
	var fault error
	for _, topic := range m.topics {
		switch err := md.Topics[topic].Err; {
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
	m.faults.set(part(rankTopics, ""), fault)
	return md, nil
}
