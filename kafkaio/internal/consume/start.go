package consume

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A start's commit has this metadata, then the topic's id, and perhaps inheritedMark.
const startMark, inheritedMark = "postroom-start:", ":inherited"

// choosePatience is how long a member waits for the owner of a topic's first partition to choose the topic's start.
// That owner may be another client, or have no need of one.
const choosePatience = 2 * time.Second

// errNotYet means to try again, with no fault.
var errNotYet = errors.New("not yet")

// A starter chooses and commits first offsets, for the member's own topics only.
//
// The latest offsets and another group's depend on the moment, and do not apply to partitions that are added later.
// So they are committed for a whole topic in one request, or nobody could tell a topic that another member has just
// started from one that was given more partitions. The owner of partition 0 does that.
type starter struct {
	m      *member
	topics *batcher[string, none, none]
	logged sync.Map // by topic, so that a thousand partitions make one line
}

func newStarter(m *member, t *tasks) *starter {
	s := &starter{m: m}
	s.topics = newBatcher(t, s.startTopic)
	return s
}

func startCommit(tp broker.TopicPartition, of identity, start transport.Start) commit {
	c := commit{commitKey{tp, of}, transport.Commit{Position: transport.Position{Next: start.Offset, Epoch: transport.NoEpoch}}}
	if c.Mark = startMark + of.topic.String(); start.Inherited {
		c.Mark += inheritedMark
	}
	return c
}

// commitOn returns a partition's commit, or else the start that was committed there, or neither.
func commitOn(commits groupCommits, tp broker.TopicPartition, of identity) (*transport.Commit, *transport.Start) {
	c, ok := commits[tp]
	mark, inherited := strings.CutSuffix(c.Mark, inheritedMark)
	switch id, isStart := strings.CutPrefix(mark, startMark); {
	case ok && !isStart:
		return &c, nil
	case ok && id == of.topic.String():
		return nil, &transport.Start{Offset: c.Next, Inherited: inherited}
	}
	return nil, nil
}

// started reports whether the group has an offset on any of a topic's partitions.
func started(commits groupCommits, md *broker.Metadata, topic string) bool {
	for tp := range commits {
		if tp.Topic == topic {
			if c, start := commitOn(commits, tp, identify(md, topic)); c != nil || start != nil {
				return true
			}
		}
	}
	return false
}

// first returns a partition's first offset. waited is for how long that has been tried.
func (s *starter) first(ctx context.Context, md *broker.Metadata, tp broker.TopicPartition, waited time.Duration) (start transport.Start, _ error) {
	cfg, of := s.m.cfg, identify(md, tp.Topic)
	commits, err := s.m.offsets.committed(ctx)
	if err != nil {
		return start, err
	}
	c, chosen := commitOn(commits, tp, of)
	byMoment := cfg.StartAtLatest || cfg.StartFromGroup != ""
	switch {
	case chosen != nil:
		return *chosen, nil
	case c != nil && byMoment: // the inbox takes the commit for a stranger's, which stays
		starts, _, err := s.choose(ctx, md, []broker.TopicPartition{tp}, false)
		return starts[tp], err
	case byMoment && !started(commits, md, tp.Topic):
		if _, young := s.m.topics.young.Load(tp.Topic); young || tp.Number == 0 || waited > choosePatience {
			if _, err := s.topics.ask(ctx, tp.Topic); err != nil {
				return start, err
			}
		}
		return start, errNotYet
	}
	at, why := broker.LogStart, "earliest"
	if !cfg.StartAtTime.IsZero() {
		at, why = timePosition(cfg.StartAtTime), "time "+cfg.StartAtTime.UTC().Format(time.RFC3339Nano)
	}
	if start.Offset, err = s.m.offsets.at(ctx, md, tp, at); err != nil || c != nil {
		return start, err
	}
	return start, s.commit(ctx, why, startCommit(tp, of, start))
}

func timePosition(t time.Time) broker.Position { return broker.Position(max(0, t.UnixMilli())) }

func (s *starter) startTopic(ctx context.Context, topic string, _ []none) (none, error) {
	md, err := s.m.topics.lookUp(ctx)
	if err != nil {
		return none{}, err
	}
	commits, err := s.m.offsets.committed(ctx)
	if err != nil || started(commits, md, topic) || md.Topics[topic].Err != nil {
		return none{}, err
	}
	starts, why, err := s.choose(ctx, md, broker.PartitionsOf(topic, len(md.Topics[topic].Partitions)), len(commits) > 0)
	if err != nil {
		return none{}, err
	}
	var all []commit
	for tp, start := range starts {
		all = append(all, startCommit(tp, identify(md, topic), start))
	}
	return none{}, s.commit(ctx, why, all...)
}

// choose applies StartAtLatest or StartFromGroup to some partitions of one topic.
func (s *starter) choose(ctx context.Context, md *broker.Metadata, partitions []broker.TopicPartition, established bool) (_ map[broker.TopicPartition]transport.Start, why string, err error) {
	cfg, pool := s.m.cfg, s.m.pool
	at, why := broker.LogStart, "earliest"
	if _, young := s.m.topics.young.Load(partitions[0].Topic); cfg.StartAtLatest && !young {
		at, why = broker.StableEnd, "latest"
	}
	var theirs broker.Offsets
	if cfg.StartFromGroup != "" {
		if theirs, err = pool.Committed(ctx, cfg.StartFromGroup); err != nil {
			return nil, "", err
		}
		if len(theirs) == 0 && !established {
			// To fall back on the earliest offset would apply all history again because of a typing error.
			return nil, "", errors.New("the group named by StartFromGroup, " + cfg.StartFromGroup + ", has no offsets; check its name, or choose another start")
		}
		why = "group " + cfg.StartFromGroup
	}
	offsets, err := pool.OffsetsAt(ctx, md, partitions, at)
	starts, lacking := map[broker.TopicPartition]transport.Start{}, 0
	for tp, offset := range offsets {
		if inherited, ok := theirs[tp]; ok {
			starts[tp] = transport.Start{Offset: inherited, Inherited: true}
		} else {
			starts[tp] = transport.Start{Offset: offset}
			lacking++
		}
	}
	if cfg.StartFromGroup != "" && lacking > 0 {
		why += fmt.Sprintf(", and earliest on %d partitions where it has no offset", lacking)
	}
	return starts, why, err
}

func (s *starter) commit(ctx context.Context, why string, starts ...commit) error {
	if err := s.m.committer.commit(ctx, starts...); err != nil {
		return err
	}
	if last, _ := s.logged.Swap(starts[0].tp.Topic, why); last != why {
		s.m.log.Info("the group had no offsets here, so its start was chosen and committed", "topic", starts[0].tp.Topic, "start", why)
	}
	return nil
}
