package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// An offsetFinder answers single partitions' questions about offsets, in few requests.
// A partition or a broker that fails delays no other.
type offsetFinder struct {
	m       *member
	commits *batcher[none, none, groupCommits]
	leaders *batcher[offsetQuery, offsetQuestion, map[broker.TopicPartition]offsetAnswer]
}

type groupCommits = map[broker.TopicPartition]transport.Commit

// An offsetQuery is what the questions of one request have in common.
type offsetQuery struct {
	leader string
	key    protocol.ApiKey // ListOffsets or OffsetForLeaderEpoch
	at     broker.Position // for ListOffsets, and
	level  kafka.IsolationLevel
}

type offsetQuestion struct {
	tp          broker.TopicPartition
	leaderEpoch int32
	epoch       int32 // for OffsetForLeaderEpoch
}

type offsetAnswer struct {
	offset int64 // negative if there is none
	err    error
}

func newOffsetFinder(m *member, t *tasks) *offsetFinder {
	o := &offsetFinder{m: m}
	o.commits, o.leaders = newBatcher(t, o.askCoordinator), newBatcher(t, o.askLeader)
	return o
}

// committed returns all of the group's commits.
func (o *offsetFinder) committed(ctx context.Context) (groupCommits, error) {
	return o.commits.ask(ctx, none{})
}

func (o *offsetFinder) askCoordinator(ctx context.Context, _ none, _ []none) (groupCommits, error) {
	c := o.m.coordinator
	res, err := askCoordinator[*offsetfetch.Response](ctx, c, c.pool.Timeout(), &offsetfetch.Request{GroupID: c.group})
	if err != nil {
		return nil, err
	}
	code, found := res.ErrorCode, groupCommits{}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 && slices.Contains(o.m.sub.Topics, t.Name) {
				code = p.ErrorCode
			} else if p.CommittedOffset >= 0 {
				at := transport.Position{Next: p.CommittedOffset, Epoch: max(p.ComittedLeaderEpoch, transport.NoEpoch)}
				found[broker.TopicPartition{Topic: t.Name, Number: p.PartitionIndex}] = transport.Commit{Position: at, Mark: p.Metadata}
			}
		}
	}
	if err := c.doubt(broker.CodeError(code)); err != nil {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	return found, nil
}

// at returns the first offset at or after a position. A time after the last record gives the stable end.
func (o *offsetFinder) at(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition, at broker.Position) (int64, error) {
	var end int64
	if at >= 0 { // the end is asked first, or a record that came between the two questions would be passed over
		var err error
		if end, err = o.at(ctx, md, tp, broker.StableEnd); err != nil {
			return 0, err
		}
	}
	offset, err := o.ask(ctx, md, tp, offsetQuery{key: protocol.ListOffsets, at: at, level: kafka.ReadCommitted}, 0)
	switch {
	case err != nil || offset >= 0:
		return offset, err
	case at >= 0:
		return end, nil
	}
	return 0, kafka.OffsetNotAvailable
}

// extent returns the first offset that a partition holds, and the next that it will give out.
func (o *offsetFinder) extent(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition) (start, end int64, err error) {
	if start, err = o.at(ctx, md, tp, broker.LogStart); err != nil {
		return 0, 0, err
	}
	end, err = o.ask(ctx, md, tp, offsetQuery{key: protocol.ListOffsets, at: broker.StableEnd, level: kafka.ReadUncommitted}, 0)
	if err == nil && end < start {
		err = kafka.OffsetNotAvailable
	}
	return start, end, err
}

// epochEnd returns where a leader epoch's records end in the present leader's log (KIP-320), or -1 if it cannot say.
func (o *offsetFinder) epochEnd(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition, epoch int32) (int64, error) {
	end, err := o.ask(ctx, md, tp, offsetQuery{key: protocol.OffsetForLeaderEpoch}, epoch)
	if errors.Is(err, kafka.UnsupportedVersion) {
		return -1, nil
	}
	return end, err
}

func (o *offsetFinder) ask(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition, query offsetQuery, epoch int32) (_ int64, err error) {
	if query.leader, err = md.Leader(tp); err != nil {
		return 0, err
	}
	answers, err := o.leaders.ask(ctx, query, offsetQuestion{tp, md.LeaderEpoch(tp), epoch})
	if err != nil {
		return 0, err
	}
	if answer, ok := answers[tp]; ok {
		return answer.offset, answer.err
	}
	return 0, errLeftOut
}

var errLeftOut = errors.New("the broker's answer leaves the partition out")

func (o *offsetFinder) askLeader(ctx context.Context, query offsetQuery, asked []offsetQuestion) (map[broker.TopicPartition]offsetAnswer, error) {
	latest := map[broker.TopicPartition]offsetQuestion{} // an earlier one was given up
	for _, q := range asked {
		latest[q.tp] = q
	}
	questions := slices.SortedFunc(maps.Values(latest), func(a, b offsetQuestion) int { return a.tp.Compare(b.tp) })
	list := query.key == protocol.ListOffsets
	req := broker.RawRequest{Key: query.key, MinVersion: 2, MaxVersion: 3, Repeatable: true}
	if list {
		req.MaxVersion = 5
	}
	req.Write = func(w *broker.Writer, version int16) {
		if list || version >= 3 {
			w.Int32(-1) // not a replica
		}
		if list {
			w.Int8(int8(query.level))
		}
		broker.WriteByTopic(w, questions, func(q offsetQuestion) string { return q.tp.Topic }, func(q offsetQuestion) {
			w.Int32(q.tp.Number)
			if !list || version >= 4 {
				w.Int32(q.leaderEpoch)
			}
			if list {
				w.Int64(int64(query.at))
			} else {
				w.Int32(q.epoch)
			}
		})
	}
	answers := map[broker.TopicPartition]offsetAnswer{}
	req.Read = func(r *broker.Reader, version int16) {
		r.Throttle()
		for range r.Array() {
			tp := broker.TopicPartition{Topic: r.String()}
			for range r.Array() {
				var code int16
				var offset int64
				if list {
					tp.Number, code, _, offset = r.Int32(), r.Int16(), r.Int64(), r.Int64() // after the record's time
				} else {
					code, tp.Number, _, offset = r.Int16(), r.Int32(), r.Int32(), r.Int64() // after the epoch that ends there
				}
				if list && version >= 4 {
					r.Int32() // the record's epoch
				}
				answers[tp] = offsetAnswer{offset, broker.CodeError(code)}
			}
		}
	}
	return answers, o.m.pool.AskRaw(ctx, query.leader, req)
}
