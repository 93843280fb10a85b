package consume

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// consumerGroupDescribe is later than kafka-go's list of requests.
const consumerGroupDescribe protocol.ApiKey = 69

// A coordinator sends requests to the broker that is in charge of a group. It has connections of its own,
// so that nothing that happens to a fetch delays a heartbeat.
type coordinator struct {
	pool *broker.Pool
	// finder is the member's other pool, which knows the cluster's brokers and which of them to believe.
	finder *broker.Pool
	group  string
	// instance is empty unless the member is static.
	instance string
	addr     atomic.Pointer[string]
}

func (c *coordinator) find(ctx context.Context) (string, error) {
	if addr := c.addr.Load(); addr != nil {
		return *addr, nil
	}
	addr, err := c.finder.Coordinator(ctx, kafka.CoordinatorKeyTypeConsumer, c.group)
	if err == nil {
		c.addr.Store(&addr)
	}
	return addr, err
}

// doubt has the next request look the coordinator up again, unless err shows that the right one answered.
func (c *coordinator) doubt(err error) error {
	if remedy := broker.RemedyFor(err); err != nil && (remedy == broker.FindCoordinator || remedy == broker.Retry) {
		c.addr.Store(nil)
	}
	return err
}

// askCoordinator is [broker.AskWithin] for the group's coordinator.
func askCoordinator[R protocol.Message](ctx context.Context, c *coordinator, limit time.Duration, req protocol.Message) (res R, err error) {
	addr, err := c.find(ctx)
	if err != nil {
		return res, err
	}
	res, err = broker.AskWithin[R](ctx, c.pool, addr, limit, req)
	return res, c.doubt(err)
}

// askRaw returns the error code that read finds, if the exchange itself went well.
func (c *coordinator) askRaw(ctx context.Context, req broker.RawRequest, read func(r *broker.Reader, version int16) error) error {
	addr, err := c.find(ctx)
	if err != nil {
		return err
	}
	var code error
	req.Repeatable, req.Read = true, func(r *broker.Reader, version int16) { code = read(r, version) }
	err = c.pool.AskRaw(ctx, addr, req)
	return c.doubt(cmp.Or(err, code))
}

func (c *coordinator) heartbeat(ctx context.Context, as membership, limit time.Duration) error {
	return c.askRaw(ctx, broker.RawRequest{
		Key: protocol.Heartbeat, MaxVersion: 3, Wait: limit - c.pool.Timeout(),
		Write: func(w *broker.Writer, version int16) {
			w.String(c.group)
			w.Int32(as.generation)
			w.String(as.id)
			if version >= 3 {
				w.NullableString(c.instance)
			}
		},
	}, func(r *broker.Reader, version int16) error {
		if version >= 1 {
			r.Throttle()
		}
		return broker.CodeError(r.Int16())
	})
}

// leave removes a member, given its id or its instance id. One that is gone already is no error.
func (c *coordinator) leave(ctx context.Context, id, instance string) error {
	err := c.askRaw(ctx, broker.RawRequest{
		Key: protocol.LeaveGroup, MaxVersion: 3,
		Write: func(w *broker.Writer, version int16) {
			w.String(c.group)
			if version < 3 {
				w.String(id)
				return
			}
			w.Array(1)
			w.String(id)
			w.NullableString(instance)
		},
	}, func(r *broker.Reader, version int16) error {
		if version >= 1 {
			r.Throttle()
		}
		code := r.Int16()
		if version >= 3 {
			for range r.Array() {
				_, _ = r.String(), r.String()
				code = cmp.Or(code, r.Int16())
			}
		}
		return broker.CodeError(code)
	})
	if errors.Is(err, kafka.UnknownMemberId) {
		return nil
	}
	return err
}

// describe lists the members. Their subscriptions and assignments are only sure while the group is stable.
func (c *coordinator) describe(ctx context.Context) (members []groupMember, stable bool, err error) {
	var state string
	err = c.askRaw(ctx, broker.RawRequest{
		Key: protocol.DescribeGroups, MaxVersion: 2,
		Write: func(w *broker.Writer, _ int16) {
			w.Array(1)
			w.String(c.group)
		},
	}, func(r *broker.Reader, version int16) (err error) {
		if members = nil; version >= 1 {
			r.Throttle()
		}
		for range r.Array() {
			err = broker.CodeError(r.Int16())
			_, state, _, _ = r.String(), r.String(), r.String(), r.String() // the group, and its protocol's type and name
			for range r.Array() {
				m := groupMember{id: r.String(), party: partyOf(r.String()), host: r.String()}
				m.subscription, _ = decodeSubscription(r.Bytes()) // what cannot be read counts as empty
				m.assigned, _ = decodeAssignment(r.Bytes())
				members = append(members, m)
			}
		}
		return err
	})
	if err == nil && state == "Dead" {
		return c.describeConverted(ctx)
	}
	return members, state == "Stable", err
}

// describeConverted is describe for a group that a KIP-848 member has joined, which the older request does not find.
func (c *coordinator) describeConverted(ctx context.Context) (members []groupMember, stable bool, err error) {
	assignment := func(r *broker.Reader) (partitions []broker.TopicPartition) {
		for range r.Array() {
			_, topic := r.TopicID(), r.String()
			for range r.Array() {
				partitions = append(partitions, broker.TopicPartition{Topic: topic, Number: r.Int32()})
			}
			r.SkipTags()
		}
		r.SkipTags()
		return partitions
	}
	err = c.askRaw(ctx, broker.RawRequest{
		Key: consumerGroupDescribe, MinVersion: 1, MaxVersion: 1, FlexibleFrom: 1,
		Write: func(w *broker.Writer, _ int16) {
			w.Array(1)
			w.String(c.group)
			w.Int8(0) // list no permissions
		},
	}, func(r *broker.Reader, _ int16) (err error) {
		members = nil
		r.Throttle()
		for range r.Array() {
			err = broker.CodeError(r.Int16())
			_, _, stable = r.String(), r.String(), r.String() == "Stable" // after the error's text and the group
			_, _, _ = r.Int32(), r.Int32(), r.String()                    // two epochs and the assignor
			for range r.Array() {
				m := groupMember{id: r.String()}
				_, _, _ = r.String(), r.String(), r.Int32() // its instance id, rack and epoch
				m.party, m.host = partyOf(r.String()), r.String()
				for range r.Array() {
					m.topics = append(m.topics, r.String())
				}
				_, m.assigned, _, _ = r.String(), assignment(r), assignment(r), r.Int8() // a pattern; its target; its protocol
				r.SkipTags()
				members = append(members, m)
			}
			r.Int32() // permissions
			r.SkipTags()
		}
		return err
	})
	return members, stable, err
}
