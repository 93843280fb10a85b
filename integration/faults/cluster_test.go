//go:build faults

package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A server is a PostgreSQL behind a proxy, which stays put when a replica takes over.
type server struct {
	t     *testing.T
	name  string
	pg    *devserver.Postgres
	proxy *netfault.Proxy
	db    *testenv.Database
}

func newProxy(t *testing.T, target string) *netfault.Proxy {
	proxy, err := netfault.Start(target)
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func newServer(t *testing.T, name string) *server {
	s := &server{t: t, name: name, pg: testenv.Postgres(t, map[string]string{"max_wal_size": "256MB", "wal_keep_size": "256MB"})}
	s.proxy = newProxy(t, s.pg.Addr())
	s.db = testenv.DBAt(t, devserver.URLAt(s.proxy.Addr()))
	return s
}

func (s *server) faults(w *world) []fault {
	commit := func(request []byte) bool { return bytes.Contains(request, []byte("COMMIT\x00")) }
	return append(networkFaults(s.name, "a commit", commit, s.proxy),
		fault{"crash of " + s.name, s.name, 2 * time.Second, func() func() {
			s.pg.Crash()
			return func() { testenv.Must(s.t, s.pg.Start(context.Background())) }
		}},
		fault{"promotion of a synchronous replica of " + s.name, s.name, time.Second, func() func() { return s.failOver(w, false) }})
}

// failOver crashes the primary, and returns the promotion of its replica.
func (s *server) failOver(w *world, lagging bool) func() {
	ctx := context.Background()
	stream := newProxy(s.t, s.pg.Addr())
	replica, err := s.pg.StartReplica(ctx, stream.Addr())
	testenv.Must(s.t, err)
	s.t.Cleanup(replica.Close)

	primary := testenv.Open(s.t, s.pg.URL(), s.db.Schema)
	defer primary.Close()
	if lagging {
		w.writers.exposure.Add(1)
	} else {
		primary.MustExec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
		primary.MustExec(`SELECT pg_reload_conf()`)
		testenv.Eventually(s.t, "the replica is synchronous", func() bool {
			return primary.Int(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`) == 1
		})
	}
	// The replica must first have all that was committed before.
	lsn := testenv.One[string](primary, `SELECT pg_current_wal_lsn()::text`)
	testenv.Eventually(s.t, "the replica has caught up", func() bool {
		return primary.Int(`SELECT count(*) FROM pg_stat_replication WHERE flush_lsn >= $1::pg_lsn`, lsn) == 1
	})
	if lagging {
		stream.Mute()
	}
	time.Sleep(time.Second) // traffic under the new terms; a lagging replica misses all of it
	s.pg.Close()
	stream.Close()
	return func() {
		testenv.Must(s.t, replica.Promote(ctx))
		s.pg = replica
		s.proxy.SetTarget(replica.Addr())
		if lagging {
			w.writers.exposure.Add(1)
		}
	}
}

// networkFaults cut connections at random moments, and just before and after the requests that matter.
func networkFaults(target, moment string, matters func([]byte) bool, proxies ...*netfault.Proxy) []fault {
	each := func(do func(*netfault.Proxy)) {
		for _, p := range proxies {
			do(p)
		}
	}
	at := func(what string, action netfault.Action) fault {
		return fault{"connections to " + target + " " + what + " " + moment, target, time.Second, func() func() {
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
		{"all connections to " + target + " reset", target, 3 * time.Second, func() func() {
			each((*netfault.Proxy).Down)
			return func() { each((*netfault.Proxy).Up) }
		}},
		{"all connections to " + target + " black-holed", target, time.Second, func() func() {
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

func (c *cluster) awaitInSync(w *world) (partitions kadm.PartitionDetails) {
	testenv.Eventually(w.t, "all replicas are in sync", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		w.kafka.PurgeTopicsFromClient(w.topic)
		topics, err := kadm.NewClient(w.kafka).ListTopics(ctx, w.topic)
		partitions = topics[w.topic].Partitions
		for _, p := range partitions {
			if len(p.ISR) < len(c.Nodes) {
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
