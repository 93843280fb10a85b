package consume_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

const cooperative = "cooperative-sticky"

func TestNoStall_RollingDeployStopsOnlyThePartitionsThatMove(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(6)
	staying := s.Read(kafkaio.SourceConfig{}, topic)
	staying.AwaitOwned(6)
	old := s.Read(kafkaio.SourceConfig{}, topic)
	old.AwaitOwned(3)
	replacement := s.Read(kafkaio.SourceConfig{}, topic)
	replacement.AwaitOwned(2)
	old.Stop()
	replacement.AwaitOwned(3)
	staying.AwaitOwned(3)
	staying.ExpectCalls(6 + 1)
	old.ExpectCalls(3)
	replacement.ExpectCalls(3)
}

func TestSource_SharesAGroupWithAnotherClient(t *testing.T) {
	t.Parallel()
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		for _, oursFirst := range []bool{true, false} { // the first to join leads
			t.Run(fmt.Sprint(balancer.ProtocolName(), "/", oursFirst), func(t *testing.T) {
				t.Parallel()
				s := kafkatest.SharedSite(t)
				topic := s.Topic(4)
				var r *kafkatest.Reader
				if oursFirst {
					r = s.Read(kafkaio.SourceConfig{}, topic)
					r.AwaitOwned(4)
				}
				other := s.Neighbour(topic, kgo.Balancers(balancer))
				if !oursFirst {
					other.AwaitOwned(4)
					r = s.Read(kafkaio.SourceConfig{}, topic)
				}
				other.AwaitOwned(2)
				r.AwaitOwned(2)
				s.AwaitGroup(2, balancer.ProtocolName())
				other.Close()
				r.AwaitOwned(4)
				s.AwaitGroup(1, cooperative)
				if balancer.IsCooperative() {
					r.ExpectCalls(map[bool]int{true: 4 + 2, false: 2 + 2}[oursFirst])
				}
			})
		}
	}
}

func TestKeyOrder_EagerNewcomerGetsNoPartitionThatIsStillDraining(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(2)
	drained := make(chan struct{})
	r := s.ReadWith(kafkaio.SourceConfig{}, func(_ *kafkatest.Reader, ctx context.Context, _ transport.Assigned) {
		<-ctx.Done()
		select {
		case <-drained:
		case <-t.Context().Done():
		}
	}, topic)
	r.AwaitOwned(2)
	eager := s.Neighbour(topic, kgo.Balancers(kgo.RoundRobinBalancer()))
	s.AwaitGroup(2, "roundrobin")
	groups, err := s.Admin.DescribeGroups(t.Context(), s.Group)
	if assigned := groups.AssignedPartitions()[topic]; err != nil || len(assigned) != 1 {
		t.Errorf("the partitions %v are assigned while one drains (%v)", assigned, err)
	}
	close(drained)
	eager.AwaitOwned(1)
	r.AwaitOwned(1)
}

func TestSource_LeavesOtherMembersTopicsAlone(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	ours, theirs := s.Topic(1), s.Topic(2)
	s.Put(theirs, 0, "history")
	r := s.Read(kafkaio.SourceConfig{StartAtLatest: true}, ours)
	s.AwaitOffset(ours, 0, 0)
	s.Neighbour(theirs).AwaitOwned(2)
	s.Put(ours, 0, "ours")
	s.AwaitOffset(ours, 0, 1)
	if r.Stop(); s.OffsetOf(theirs, 0) != -1 {
		t.Errorf("the other client's topic was started at %d", s.OffsetOf(theirs, 0))
	}
}

func TestNoStall_StaticMemberRestartsWithoutARebalance(t *testing.T) {
	t.Parallel()
	s, fake := kafkatest.FakeSite(t)
	topic, added := s.Topic(2), s.Topic(1)
	s.Party = transport.Party{ID: "billing", Rank: "1"}
	static := kafkaio.SourceConfig{InstanceID: "pod-0"}
	staying := s.Read(kafkaio.SourceConfig{}, topic)
	staying.AwaitOwned(2)
	restarting := s.Read(static, topic)
	restarting.AwaitOwned(1)
	restarting.Stop()
	s.AwaitGroup(2, cooperative)
	s.Put(topic, 0, "meanwhile")
	s.Put(topic, 1, "meanwhile")
	restarting = s.Read(static, topic)
	restarting.Expect("meanwhile")
	staying.Expect("meanwhile")
	staying.ExpectCalls(2)

	restarting.Stop()
	s.Put(added, 0, "of a topic that the deploy adds")
	s.Read(static, topic, added).AwaitValue("of a topic that the deploy adds")
	if info := fake.GroupInfo(s.Group); len(info.Members) != 2 {
		t.Errorf("the group has %d members", len(info.Members))
	}
}

func TestNoSilence_StaticMemberIsReplacedOnlyByItsOwnParty(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(1)
	static := kafkaio.SourceConfig{InstanceID: "pod-0", RefreshInterval: 50 * time.Millisecond, SessionTimeout: 2 * testenv.Patience}
	source, assigned := s.Client.Source(static), make(chan struct{}, 2)
	consume := func(ctx context.Context, party string) error {
		sub := transport.Subscription{Consumer: s.Group, Topics: []string{topic}, Logger: testenv.Logger(t), Report: func(string, error) {},
			Party: transport.Party{ID: party, Rank: party}}
		return source.Consume(ctx, sub, func(ctx context.Context, _ transport.Assigned) { assigned <- struct{}{}; <-ctx.Done() })
	}
	stop := testenv.Go(t, func(ctx context.Context) error { return consume(ctx, "1") })
	testenv.Receive(t, "the partition", assigned)
	stop()
	ended := make(chan error, 1)
	go func() { ended <- consume(t.Context(), "2") }()
	testenv.Receive(t, "the partition, although the former party was senior", assigned)

	s.Party = transport.Party{ID: "stranger", Rank: "3"}
	stranger := s.Read(static, topic)
	s.AwaitGroup(2, cooperative)
	s.Party = transport.Party{ID: "2", Rank: "2"}
	s.Read(static, topic).AwaitOwned(1)
	kafkatest.ExpectError(t, testenv.Receive(t, "the replaced member's end", ended), `joined with the InstanceID "pod-0"`)
	stranger.ExpectCalls(0)
}

func TestEffectOnce_StrangersNeverSplitATopic(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	shared, own := s.Topic(4), s.Topic(1)
	cfg := kafkaio.SourceConfig{SessionTimeout: time.Second}
	s.Party = transport.Party{ID: "staging", Rank: "2"}
	junior := s.Read(cfg, shared, own) // which leads the group
	junior.AwaitOwned(5)
	s.Party = transport.Party{ID: "production", Rank: "1"}
	senior := s.Read(cfg, shared)
	senior.AwaitOwned(4)
	junior.AwaitOwned(1)
	_ = senior.AwaitFault("it came later")
	_ = junior.AwaitFault("it came first")
	junior.Await("it hears of its senior", func() bool {
		return len(junior.Rivals) == 1 && junior.Rivals[0].Senior && junior.Rivals[0].Party == s.Party
	})
	junior.Stop()
	senior.AwaitHealthy()
	senior.Await("it has no rival", func() bool { return len(senior.Rivals) == 0 })
}

func TestNoSilence_StrangersAreFoundUnderAnotherClientsLead(t *testing.T) {
	t.Parallel()
	s := kafkatest.SharedSite(t)
	topic := s.Topic(3)
	s.Neighbour(topic).AwaitOwned(3)
	var readers []*kafkatest.Reader
	for _, id := range []string{"production", "staging"} {
		s.Party = transport.Party{ID: id}
		readers = append(readers, s.Read(kafkaio.SourceConfig{SessionTimeout: time.Second}, topic))
	}
	for _, r := range readers {
		_ = r.AwaitFault("each misses the messages that the other gets")
	}
}
