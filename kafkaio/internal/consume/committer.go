package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

const (
	// commitByIDFrom is the first version of OffsetCommit that names topics by id. It came with Kafka 4.2.
	commitByIDFrom = 10
	// checkedCommitPause spaces out the requests that each need a lookup first.
	checkedCommitPause = 25 * time.Millisecond
)

// A committer sends the group's offsets, and none to a topic other than the one that it was read from.
type committer struct {
	m      *member
	rounds *batcher[none, commit, commitResults]

	// These belong to the request in flight.
	version int16 // of the last request
	checked time.Time
}

type commit struct {
	commitKey
	transport.Commit
}

type commitKey struct {
	tp broker.TopicPartition
	of identity
}

type commitResults struct {
	as     membership
	errors map[commitKey]error
}

func newCommitter(m *member, t *tasks) *committer {
	c := &committer{m: m}
	c.rounds = newBatcher(t, c.send)
	return c
}

// commit sends these in one request. It tries for as long as the client's timeout, and only briefly during a shutdown.
func (c *committer) commit(ctx context.Context, these ...commit) error {
	began := time.Now()
	for backoff := broker.NewBackoff(); ; {
		res, err := c.rounds.ask(ctx, none{}, these...)
		for _, one := range these {
			err = cmp.Or(err, res.errors[one.commitKey])
		}
		limit := c.m.pool.Timeout()
		select {
		case <-c.m.stopping:
			limit = leaveTimeout / 2
		default:
		}
		if err == nil || errors.Is(err, transport.ErrLogChanged) || c.m.heed(res.as, err) || refusal(err) || time.Since(began) > limit || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// refusal reports whether a broker answered no, and would again.
func refusal(err error) bool { return broker.RemedyFor(err) == broker.Reconfigure }

func (c *committer) send(ctx context.Context, _ none, commits []commit) (commitResults, error) {
	res := commitResults{errors: map[commitKey]error{}}
	commits, err := c.check(ctx, commits, res.errors)
	if err != nil || len(commits) == 0 {
		return res, err
	}
	res.as = c.m.membership()
	if err := c.request(ctx, res, commits); err != nil {
		return res, err // the heartbeat reports an absent coordinator
	}
	faults := map[string]error{}
	for _, one := range commits {
		var fault error
		err := c.m.coordinator.doubt(res.errors[one.commitKey])
		if remedy := broker.RemedyFor(err); remedy == broker.FindLeader {
			c.m.topics.refresh.Wake()
		} else if err != nil && remedy != broker.Rejoin {
			fault = fmt.Errorf("commit offsets of topic %s: %w", one.tp.Topic, broker.Advise(err))
		}
		faults[one.tp.Topic] = cmp.Or(faults[one.tp.Topic], fault)
	}
	for topic, fault := range faults {
		c.m.faults.set(part(rankCommit, topic), fault)
	}
	return res, nil
}

// check returns the commits to send: sorted, the last for each partition, and none of a topic that was made anew.
// A broker that takes topics by name cannot refuse those, so for it the metadata has to be fresh.
func (c *committer) check(ctx context.Context, commits []commit, failed map[commitKey]error) (_ []commit, err error) {
	md := c.m.fetcher.lastMetadata()
	if c.version < commitByIDFrom {
		wait.Sleep(ctx, checkedCommitPause-time.Since(c.checked))
		c.checked = time.Now()
		if md, err = c.m.topics.lookUp(ctx); err != nil {
			return nil, err
		}
	}
	commits = slices.DeleteFunc(commits, func(one commit) bool {
		if failed[one.commitKey] = md.Topics[one.tp.Topic].Err; one.of.differs(identify(md, one.tp.Topic)) {
			failed[one.commitKey] = transport.ErrLogChanged
		}
		return failed[one.commitKey] != nil
	})
	slices.Reverse(commits)
	slices.SortStableFunc(commits, func(a, b commit) int { return a.tp.Compare(b.tp) })
	return slices.CompactFunc(commits, func(a, b commit) bool { return a.commitKey == b.commitKey }), nil
}

func (c *committer) request(ctx context.Context, res commitResults, commits []commit) error {
	co := c.m.coordinator
	req := broker.RawRequest{Key: protocol.OffsetCommit, MinVersion: 2, MaxVersion: commitByIDFrom, FlexibleFrom: 8}
	names, keys := topicNames{}, map[broker.TopicPartition]commitKey{}
	for _, one := range commits {
		names[one.of.topic], keys[one.tp] = one.tp.Topic, one.commitKey
		res.errors[one.commitKey] = kafka.Unknown // until the answer says otherwise
	}
	if !names.complete() {
		req.MaxVersion = commitByIDFrom - 1
	}
	req.Write = func(w *broker.Writer, version int16) {
		c.version = version
		w.String(co.group)
		w.Int32(res.as.generation)
		w.String(res.as.id)
		if version >= 7 {
			w.NullableString(co.instance)
		}
		if version <= 4 {
			w.Int64(-1) // the broker's retention
		}
		write := func(one commit) {
			w.Int32(one.tp.Number)
			w.Int64(one.Next)
			if version >= 6 {
				w.Int32(one.Epoch)
			}
			w.String(one.Mark)
		}
		if version >= commitByIDFrom {
			broker.WriteByTopicID(w, commits, func(one commit) broker.TopicID { return one.of.topic }, write)
		} else {
			broker.WriteByTopic(w, commits, func(one commit) string { return one.tp.Topic }, write)
		}
	}
	return co.askRaw(ctx, req, func(r *broker.Reader, version int16) error {
		if version >= 3 {
			r.Throttle()
		}
		for range r.Array() {
			topic := names.read(r, version >= commitByIDFrom)
			for range r.Array() {
				key := keys[broker.TopicPartition{Topic: topic, Number: r.Int32()}]
				res.errors[key] = broker.CodeError(r.Int16())
				r.SkipTags()
			}
			r.SkipTags()
		}
		return nil
	})
}

// topicNames has the topics of a request, by id.
type topicNames map[broker.TopicID]string

// complete reports whether each topic has an id.
func (n topicNames) complete() bool { return n[broker.TopicID{}] == "" }

// read returns the name of the topic that comes next in an answer.
func (n topicNames) read(r *broker.Reader, byID bool) string {
	if byID {
		return n[r.TopicID()]
	}
	return r.String()
}
