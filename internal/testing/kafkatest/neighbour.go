package kafkatest

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// A Neighbour is a franz-go member of the site's group. It commits nothing.
type Neighbour struct {
	*kgo.Client
	site  *Site
	owned atomic.Int64
}

func (s *Site) Neighbour(topic string, opts ...kgo.Opt) *Neighbour {
	n := &Neighbour{site: s}
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			n.owned.Add(int64(sign * len(changed[topic])))
		}
	}
	n.Client = s.Producer(append(opts, kgo.ConsumerGroup(s.Group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(50*time.Millisecond), kgo.FetchMaxWait(50*time.Millisecond),
		kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))...)
	return n
}

func (n *Neighbour) AwaitOwned(want int) {
	n.site.T.Helper()
	testenv.Eventually(n.site.T, fmt.Sprintf("the other client owns %d partitions", want), func() bool { return n.owned.Load() == int64(want) })
}

// AwaitGroup waits until the group is stable with that many members, under a protocol.
func (s *Site) AwaitGroup(members int, protocol string) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprintf("the group has %d members under %s", members, protocol), func() bool {
		groups, err := s.Admin.DescribeGroups(s.T.Context(), s.Group)
		g := groups[s.Group]
		return err == nil && g.State == "Stable" && len(g.Members) == members && g.Protocol == protocol
	})
}
