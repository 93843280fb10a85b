//go:build faults

package faults

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func newProxy(t *testing.T, target string) *netfault.Proxy {
	proxy, err := netfault.Start(target)
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

// networkFaults cut connections at random moments, and just before and after the requests that matter.
func networkFaults(target, moment string, matters func([]byte) bool, proxies ...*netfault.Proxy) []fault {
	route := "the network to " + target
	each := func(do func(*netfault.Proxy)) {
		for _, p := range proxies {
			do(p)
		}
	}
	at := func(what string, action netfault.Action) fault {
		return fault{"connections to " + target + " " + what + " " + moment, route, time.Second, func() func() {
			var left atomic.Int64
			left.Store(4)
			each(func(p *netfault.Proxy) {
				p.SetRule(func(request []byte) netfault.Action {
					if matters(request) && rand.IntN(4) == 0 && left.Add(-1) >= 0 {
						return action
					}
					return netfault.Pass
				})
			})
			return func() { each(func(p *netfault.Proxy) { p.SetRule(nil) }) }
		}}
	}
	return []fault{
		at("reset before", netfault.Reset), at("reset after", netfault.ResetAfter),
		at("black-holed before", netfault.Swallow), at("black-holed after", netfault.SwallowAfter),
		{"all connections to " + target + " reset", route, 3 * time.Second, func() func() {
			each((*netfault.Proxy).Down)
			return func() { each((*netfault.Proxy).Up) }
		}},
		{"all connections to " + target + " black-holed", route, time.Second, func() func() {
			each((*netfault.Proxy).Swallow)
			return func() {}
		}},
	}
}

// A cluster is three brokers, each behind a proxy.
type cluster struct {
	*stack.Kafka
	proxies []*netfault.Proxy
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{}
	var err error
	c.Kafka, err = stack.StartKafka(context.Background(), stack.KafkaConfig{Nodes: 3, Advertise: func(addr string) (string, error) {
		c.proxies = append(c.proxies, newProxy(t, addr))
		return c.proxies[len(c.proxies)-1].Addr(), nil
	}})
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func (c *cluster) faults(w *world) []fault {
	// A request starts with its size and its API key: 0 is Produce, and 8 is OffsetCommit.
	acknowledged := func(request []byte) bool {
		return len(request) > 8 && request[0] == 0 && request[4] == 0 && (request[5] == 0 || request[5] == 8) && binary.BigEndian.Uint32(request) > 8
	}
	// Only one broker may be missing at a time, or acknowledged writes are not promised.
	pick := func() *stack.KafkaNode {
		c.awaitInSync(w)
		return c.Nodes[w.rng.IntN(len(c.Nodes))]
	}
	return append(networkFaults("Kafka", "an acknowledgement", acknowledged, c.proxies...),
		fault{"SIGKILL of a broker", "Kafka", time.Second, func() func() {
			n := pick()
			n.Kill()
			return func() { testenv.Must(w.t, n.Start(context.Background())) }
		}},
		fault{"SIGSTOP of a broker", "Kafka", 12 * time.Second, func() func() {
			n := pick()
			n.Freeze()
			return n.Thaw
		}},
		fault{"a broker cut off from the controllers", "Kafka", 20 * time.Second, func() func() {
			n := pick()
			n.CutOff()
			return n.Reconnect
		}},
		fault{"produce and fetch quotas", "Kafka", 5 * time.Second, func() func() {
			c.awaitInSync(w)
			setQuota := func(rate int) {
				testenv.Eventually(w.t, "the quota is set", func() bool { return c.SetQuota(context.Background(), "postroom", rate, rate) == nil })
			}
			setQuota(50 * w.rate) // about a third of each broker's traffic
			return func() { setQuota(0) }
		}},
		fault{"leaders moved", "Kafka", time.Second, func() func() {
			c.moveLeaders(w)
			return func() {}
		}})
}

func (c *cluster) costlyFaults(w *world) []fault {
	return []fault{
		{"a partition added", "Kafka", time.Second, func() func() {
			c.awaitInSync(w)
			w.addPartition()
			return func() {}
		}},
		{"an unclean election", "Kafka", time.Second, func() func() {
			c.electUnclean(w)
			return func() {}
		}},
	}
}

func (w *world) addPartition() {
	w.partitions++
	admin := kadm.NewClient(w.kafka)
	testenv.Eventually(w.t, "the topic has grown", func() bool {
		_, _ = admin.UpdatePartitions(w.t.Context(), w.partitions, w.topic) // it fails once it has worked
		w.kafka.PurgeTopicsFromClient(w.topic)
		ends, err := admin.ListEndOffsets(w.t.Context(), w.topic)
		return err == nil && ends.Error() == nil && len(ends[w.topic]) == w.partitions
	})
}

// electUnclean makes one partition lose acknowledged records, and notes for the judge all that its leader held.
func (c *cluster) electUnclean(w *world) {
	ctx, admin := w.t.Context(), kadm.NewClient(w.kafka)
	p := c.awaitInSync(w)[w.rng.Int32N(int32(w.partitions))]
	arrange := func(inSync string, replicas ...int32) {
		var order kadm.AlterPartitionAssignmentsReq
		order.Assign(w.topic, p.Partition, replicas)
		testenv.Eventually(w.t, "the partition has its replicas", func() bool {
			_, err := admin.AlterPartitionAssignments(ctx, order)
			_, err2 := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "min.insync.replicas", Value: &inSync}}, w.topic)
			return err == nil && err2 == nil && len(c.awaitInSync(w)[p.Partition].Replicas) == len(replicas)
		})
	}
	follower := p.Leader%3 + 1
	arrange("1", p.Leader, follower)
	door := c.proxies[p.Leader-1]
	testenv.Must(w.t, c.ElectUnclean(ctx, w.topic, p.Partition, func() {
		// A client of its own never asks the frozen broker first.
		witness := testenv.Kafka(w.t, kgo.SeedBrokers(w.direct[p.Leader-1]), kgo.RequestTimeoutOverhead(time.Second), kgo.FetchMaxWait(100*time.Millisecond),
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{w.topic: {p.Partition: kgo.NewOffset().AtStart()}}))
		defer witness.Close()
		var next int64
		readTo := func(end int64) {
			ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
			defer cancel()
			for next < end {
				testenv.Must(w.t, ctx.Err())
				witness.PollFetches(ctx).EachRecord(func(r *kgo.Record) { w.deposed, next = append(w.deposed, recordOf(r)), r.Offset+1 })
			}
		}
		end := func() int64 { return endAt(w, witness.SeedBrokers()[0], p.Partition) }
		readTo(end() + 50)
		door.Down() // so that it acknowledges nothing that the witness misses
		readTo(end())
	}))
	arrange("2", follower, p.Leader, follower%3+1)
	door.Up()
}

func endAt(w *world, leader *kgo.Broker, partition int32) (end int64) {
	latest, req := kmsg.NewListOffsetsRequestTopicPartition(), kmsg.NewPtrListOffsetsRequest()
	latest.Partition, latest.Timestamp = partition, -1
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: w.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{latest}}}
	testenv.Eventually(w.t, "the leader gives its end", func() bool {
		resp, err := req.RequestWith(w.t.Context(), leader)
		if err != nil {
			return false
		}
		end = resp.Topics[0].Partitions[0].Offset
		return resp.Topics[0].Partitions[0].ErrorCode == 0
	})
	return end
}

func (c *cluster) awaitInSync(w *world) (partitions kadm.PartitionDetails) {
	testenv.Eventually(w.t, "all replicas are in sync", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		w.kafka.PurgeTopicsFromClient(w.topic)
		topics, err := kadm.NewClient(w.kafka).ListTopics(ctx, w.topic)
		partitions = topics[w.topic].Partitions
		for _, p := range partitions {
			if len(p.ISR) < len(p.Replicas) {
				return false
			}
		}
		return err == nil && len(partitions) > 0
	})
	return partitions
}

func (c *cluster) moveLeaders(w *world) {
	var (
		order   kadm.AlterPartitionAssignmentsReq
		elected kadm.TopicsSet
	)
	for _, p := range c.awaitInSync(w) {
		next := p.Leader%3 + 1
		order.Assign(w.topic, p.Partition, []int32{next, next%3 + 1, p.Leader})
		elected.Add(w.topic, p.Partition)
	}
	admin := kadm.NewClient(w.kafka)
	testenv.Eventually(w.t, "the leaders have moved", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_, err := admin.AlterPartitionAssignments(ctx, order)
		if err == nil {
			_, err = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, elected)
		}
		return err == nil
	})
}
