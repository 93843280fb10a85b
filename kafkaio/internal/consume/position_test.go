package consume_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

// A call is one call of work, which lasts until its context ends.
type call struct {
	transport.Assigned
	ctx context.Context
	t   *testing.T
}

// calls lets the test take the inbox's place. Only errors tell the source of a change.
func calls(s *kafkatest.Site, cfg kafkaio.SourceConfig, topic string) (next func() call) {
	cfg.RefreshInterval = time.Hour
	all := make(chan call, 10)
	s.ReadWith(cfg, func(_ *kafkatest.Reader, ctx context.Context, p transport.Assigned) {
		bounded, cancel := context.WithTimeout(ctx, testenv.Patience)
		defer cancel()
		all <- call{p, bounded, s.T}
		<-bounded.Done() // or cancel could hide the cause
		<-ctx.Done()
	}, topic)
	return func() call { return testenv.Receive(s.T, "a call of work", all) }
}

func (c call) describe() transport.Log {
	log, err := c.Describe(c.ctx)
	testenv.Must(c.t, err)
	return log
}

func (c call) expect(want string) {
	c.t.Helper()
	got, err := c.Fetch(c.ctx, 1<<20)
	if payloads := fmt.Sprint(kafkatest.PayloadsOf(got.Records)); err != nil || payloads != want {
		c.t.Fatalf("fetched %s, %v; want %s", payloads, err, want)
	}
}

func (c call) expectChange() {
	c.t.Helper()
	if got, err := c.Fetch(c.ctx, 1<<20); err == nil || !errors.Is(context.Cause(c.ctx), transport.ErrLogChanged) {
		c.t.Fatalf("fetched %q, and the call's end is %v", kafkatest.PayloadsOf(got.Records), context.Cause(c.ctx))
	}
	if err := c.Commit(c.t.Context(), 1); !errors.Is(err, transport.ErrLogChanged) {
		c.t.Errorf("a commit after the change gave %v", err)
	}
}

var fromTheStart = transport.Position{Epoch: transport.NoEpoch}

func TestSource_InboxChoosesTheStartAndMarksItsCommits(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t, kfake.NumBrokers(2))
	topic, other := s.Topic(1), testenv.Name("other")
	s.Put(topic, 0, "a", "b")
	first := fake.PartitionInfo(topic, 0).Epoch
	testenv.Must(t, fake.MoveTopicPartition(topic, 0, 1-fake.LeaderFor(topic, 0)))
	s.Put(topic, 0, "c")
	s.SetOffset(other, topic, 0, 2)

	p := calls(s, kafkaio.SourceConfig{StartFromGroup: other}, topic)()
	if log := p.describe(); log.TopicID == "" || log.ClusterID == "" || log.End != 3 || log.Partitions != 1 || log.Commit != nil || log.Chosen {
		t.Errorf("before any start is chosen, the log is %+v", log)
	}
	if start, err := p.FirstOffset(p.ctx); err != nil || start != (transport.Start{Offset: 2, Inherited: true}) {
		t.Errorf("the first offset is %+v, %v", start, err)
	}
	if log := p.describe(); log.Commit != nil || !log.Chosen {
		t.Errorf("a chosen start shows as %+v", log)
	}
	p.Begin(transport.Position{Next: 1, Epoch: transport.NoEpoch})
	p.expect("[b c]")
	for _, at := range []transport.Position{{Next: 3, Epoch: first + 1}, {Next: 2, Epoch: first}} {
		testenv.Must(t, p.CommitMarked(p.ctx, at.Next, "mine"))
		if got := p.describe().Commit; got == nil || *got != (transport.Commit{Position: at, Mark: "mine"}) {
			t.Errorf("the commit is %+v, want %+v", got, at)
		}
	}
	if start, err := p.FirstOffset(p.ctx); err != nil || start.Offset != 2 || p.describe().Commit == nil {
		t.Errorf("beside a commit, which must stay, the first offset is %+v, %v", start, err)
	}
	for at, want := range map[transport.Position]int64{
		{Next: 2, Epoch: first}:             2,
		{Next: 3, Epoch: first}:             2, // the first leader had a record that the second lacked
		{Next: 3, Epoch: first + 1}:         3,
		{Next: 9, Epoch: first + 1}:         0,
		{Next: 3, Epoch: transport.NoEpoch}: 3,
		{Next: 9, Epoch: transport.NoEpoch}: 0,
	} {
		if got, err := p.Validate(p.ctx, at); err != nil || got != want {
			t.Errorf("%+v is valid until %d, %v; want %d", at, got, err, want)
		}
	}
}

func TestEffectOnce_RemadeTopicNeverPassesForTheOldOne(t *testing.T) {
	t.Parallel()
	byName := kversion.Stable()
	byName.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	byName.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 8)
	for _, opts := range [][]kfake.Opt{nil, {kfake.MaxVersions(byName)}} {
		for _, commitFirst := range []bool{true, false} {
			s, fake := kafkatest.FakeSite(t, opts...)
			topic := s.Topic(1)
			s.Put(topic, 0, "old")
			next := calls(s, kafkaio.SourceConfig{}, topic)
			p := next()
			old := p.describe()
			testenv.Must(t, p.Commit(p.ctx, 0))

			testenv.Must(t, errors.Join(fake.DeleteTopic(topic), fake.CreateTopic(topic, 1, nil)))
			s.Send(s.Producer(), kafkatest.RecordsOf(topic, 0, "new 0", "new 1")...)
			if commitFirst && p.Commit(t.Context(), 1) == nil {
				t.Error("an offset of the old topic was committed")
			}
			p.Begin(transport.Position{Next: 1, Epoch: transport.NoEpoch})
			p.expectChange()

			p = next()
			if log := p.describe(); log.TopicID == old.TopicID || log.Commit != nil {
				t.Errorf("the new topic is %+v", log)
			}
			p.expect("[new 0 new 1]")
		}
	}
}

func TestEffectOnce_NewLeaderThatLacksRecordsEndsTheWork(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t, kfake.NumBrokers(2))
	topic := s.Topic(1)
	move := func() { testenv.Must(t, fake.MoveTopicPartition(topic, 0, 1-fake.LeaderFor(topic, 0))) }
	s.Put(topic, 0, "a")
	next := calls(s, kafkaio.SourceConfig{}, topic)
	p := next()
	p.Begin(fromTheStart)
	p.expect("[a]")
	move()
	s.Put(topic, 0, "b")
	p.expect("[b]")

	fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		res := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		res.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return res, nil, true
	})
	move()
	s.Put(topic, 0, "c")
	p.expectChange()
	again := next()
	if from, err := again.Validate(again.ctx, p.PositionAt(2)); err != nil || from != 1 {
		t.Errorf("the next call resumes at %d, %v", from, err)
	}
}
