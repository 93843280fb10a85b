package broker

import (
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

func proxyTo(t *testing.T, addr string) *netfault.Proxy {
	proxy, err := netfault.Start(addr)
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

// fakeCluster has the topic "t", and a proxy before each broker.
func fakeCluster(t *testing.T, opts ...kfake.Opt) (cluster *kfake.Cluster, proxies []*netfault.Proxy) {
	cluster, err := kfake.NewCluster(append(opts, kfake.SeedTopics(2, "t"), kfake.ListenFn(func(network, address string) (net.Listener, error) {
		l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
		if err != nil {
			return nil, err
		}
		proxies = append(proxies, proxyTo(t, l.Addr().String()))
		addr, err := net.ResolveTCPAddr("tcp", proxies[len(proxies)-1].Addr())
		return advertised{l, addr}, err
	}))...)
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	return cluster, proxies
}

// poolOf never times out within a test, whose context ends sooner.
func poolOf(t *testing.T, addrs ...string) (context.Context, *Pool) {
	p := NewPool(&Config{Addrs: addrs, Timeout: time.Hour})
	t.Cleanup(p.Close)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx, p
}

func TestMetadataInEveryVersion(t *testing.T) {
	t.Parallel()
	for version := int16(3); version <= 13; version++ {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(int16(kmsg.Metadata), version)
		cluster, _ := fakeCluster(t, kfake.NumBrokers(1), kfake.ClusterID("one"), kfake.MaxVersions(versions))
		ctx, p := poolOf(t, cluster.ListenAddrs()...)
		md, err := p.Metadata(ctx, "t", "absent")
		if version < 4 {
			if !errors.Is(err, kafka.UnsupportedVersion) {
				t.Errorf("version %d gives %v", version, err)
			}
			continue
		}
		testenv.Must(t, err)
		part := PartitionMetadata{Leader: cluster.ListenAddrs()[0], Replicas: 1, InSync: 1}
		want := TopicMetadata{}
		if version < 7 {
			part.LeaderEpoch = -1
		} else if version >= 10 {
			want.ID = cluster.TopicInfo("t").TopicID
		}
		if want.Partitions = []PartitionMetadata{part, part}; md.ClusterID != "one" || !md.Topics["absent"].Missing() || !reflect.DeepEqual(md.Topics["t"], want) {
			t.Errorf("version %d gives %+v, want the topic %+v", version, md, want)
		}
	}
}

func TestVersionsArePinned(t *testing.T) {
	t.Parallel()
	for key, ours := range libraryVersions {
		if linked := key.MaxVersion() > 0; linked && (ours.Min < key.MinVersion() || ours.Max > key.MaxVersion()) {
			t.Errorf("kafka-go does not encode %v of %v", ours, key)
		}
	}
	cn := &conn{offered: map[protocol.ApiKey]Versions{produce: {3, 13}, fetch: {14, 18}}}
	if v, err := cn.version(produce, Versions{3, 8}); v != 8 || err != nil {
		t.Errorf("got version %d and %v, want our highest", v, err)
	}
	for _, key := range []protocol.ApiKey{fetch, join} {
		if _, err := cn.version(key, Versions{4, 13}); !errors.Is(err, kafka.UnsupportedVersion) {
			t.Errorf("%v gives %v", key, err)
		}
	}
}

func TestMetadataOfACutOffBrokerIsNotBelieved(t *testing.T) {
	t.Parallel()
	cluster, _ := fakeCluster(t, kfake.NumBrokers(3))
	addrs := cluster.ListenAddrs()
	testenv.Must(t, cluster.MoveTopicPartition("t", 0, 1))
	cluster.ControlKey(int16(kmsg.Metadata), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		res := req.ResponseKind().(*kmsg.MetadataResponse)
		res.ClusterID = new("kfake")
		for id, addr := range addrs {
			tcp, _ := net.ResolveTCPAddr("tcp", addr)
			res.Brokers = append(res.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(id), Host: tcp.IP.String(), Port: int32(tcp.Port)})
		}
		res.Topics = []kmsg.MetadataResponseTopic{{Topic: new("t"), Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: 0, LeaderEpoch: 0}}}}
		return res, nil, cluster.CurrentNode() == 0
	})
	for _, first := range []string{addrs[0], proxyTo(t, addrs[0]).Addr()} { // the second is another name for it
		for range 5 {
			ctx, p := poolOf(t, first)
			md, err := p.Metadata(ctx, "t")
			testenv.Must(t, err)
			if leader, err := md.Leader(TopicPartition{"t", 0}); leader != addrs[1] {
				t.Fatalf("the leader is %s (%v), want %s", leader, err, addrs[1])
			}
		}
	}
}

func TestPoolKeepsToOneCluster(t *testing.T) {
	t.Parallel()
	one, _ := fakeCluster(t, kfake.NumBrokers(1), kfake.ClusterID("one"))
	two, _ := fakeCluster(t, kfake.NumBrokers(1), kfake.ClusterID("two"))
	a, b := one.ListenAddrs()[0], two.ListenAddrs()[0]
	ctx, p := poolOf(t, a, b)
	if _, err := p.Metadata(ctx); !errors.Is(err, ErrOtherCluster) {
		t.Errorf("a list of two clusters gives %v", err)
	}

	names := []*netfault.Proxy{proxyTo(t, a), proxyTo(t, a)}
	ctx, p = poolOf(t, names[0].Addr(), names[1].Addr())
	testenv.Must(t, p.Ping(ctx, a))
	if err := p.Ping(ctx, b); !errors.Is(err, ErrOtherCluster) {
		t.Errorf("an address that another cluster has taken gives %v", err)
	}
	names[0].SetTarget(b)
	names[1].Down()
	if err := p.Ping(ctx, b); !errors.Is(err, ErrOtherCluster) || p.ClusterID() != "one" {
		t.Errorf("with half of the list moved, the pool has %q and %v", p.ClusterID(), err)
	}
	names[1].SetTarget(b)
	names[1].Up()
	if err := p.Ping(ctx, b); err != nil || p.ClusterID() != "two" {
		t.Errorf("with all of the list moved, the pool has %q and %v", p.ClusterID(), err)
	}
}

func TestQuotaHoldsBackOneKindOfRequest(t *testing.T) {
	t.Parallel()
	cluster, proxies := fakeCluster(t, kfake.NumBrokers(1))
	addr := cluster.ListenAddrs()[0]
	cluster.ControlKey(int16(kmsg.FindCoordinator), func(req kmsg.Request) (kmsg.Response, error, bool) {
		res := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
		res.ThrottleMillis = 1 << 30
		return res, nil, true
	})
	ctx, p := poolOf(t, addr)
	_, err := Ask[*findcoordinator.Response](ctx, p, addr, &findcoordinator.Request{Key: "g"})
	testenv.Must(t, err)
	if left := p.Throttled(addr, find); left <= 0 || left > maxThrottle {
		t.Errorf("the pool waits %v", left)
	}
	proxies[0].Swallow() // as the broker mutes the connection
	testenv.Must(t, p.Ping(ctx, addr))
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := Ask[*findcoordinator.Response](brief, p, addr, &findcoordinator.Request{Key: "g"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request during the wait gives %v", err)
	}
}

func TestOneSilenceCostsOneWait(t *testing.T) {
	t.Parallel()
	for name, discover := range map[string]func(context.Context, *Pool, string) error{
		"a question for any broker": func(ctx context.Context, p *Pool, _ string) error {
			_, err := p.Metadata(ctx)
			return err
		},
		"a request that times out": func(ctx context.Context, p *Pool, addr string) error {
			if _, err := AskWithin[*findcoordinator.Response](ctx, p, addr, 10*time.Millisecond, &findcoordinator.Request{}); !timedOut(err) {
				return errors.Join(errors.New("no timeout"), err)
			}
			return nil
		},
	} {
		for _, brokers := range []int{1, 3} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				cluster, proxies := fakeCluster(t, kfake.NumBrokers(brokers))
				addrs := cluster.ListenAddrs()
				ctx, p := poolOf(t, addrs...)
				for _, addr := range addrs {
					testenv.Must(t, p.Ping(ctx, addr))
				}
				for _, proxy := range proxies {
					proxy.Swallow()
				}
				testenv.Must(t, discover(ctx, p, addrs[0]))
				for _, addr := range slices.Backward(addrs) {
					testenv.Must(t, p.Ping(ctx, addr))
				}
			})
		}
	}
}

func FuzzReadMetadata(f *testing.F) {
	res := kmsg.MetadataResponse{Version: 12, Brokers: make([]kmsg.MetadataResponseBroker, 2),
		Topics: []kmsg.MetadataResponseTopic{{Partitions: []kmsg.MetadataResponseTopicPartition{{Partition: 1 << 30}}}}}
	f.Add(res.AppendTo(nil), uint8(8))
	f.Add([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x7f}, uint8(8))
	f.Fuzz(func(t *testing.T, data []byte, n uint8) {
		var md Metadata
		r, version := NewReader(data), 4+int16(n%9)
		r.flexible = version >= 9
		metadataRequest(nil, &md).Read(r, version)
		for _, topic := range md.Topics {
			if len(topic.Partitions) > len(data) {
				t.Errorf("%d bytes gave %d partitions", len(data), len(topic.Partitions))
			}
		}
	})
}
