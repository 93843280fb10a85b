// Package kafkatest tests package kafkaio against a cluster, with a second client as a witness.
package kafkatest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio"
)

// A Site is a cluster, our client of it, and franz-go's as an independent witness.
type Site struct {
	T       *testing.T
	Brokers []string // for the witness
	Client  *kafkaio.Client
	Witness *kgo.Client
	Admin   *kadm.Client
	Group   string
	// Party is that of the next reader.
	Party transport.Party
}

// SharedSite is kfake, or the real Kafka at POSTROOM_BROKERS.
func SharedSite(t *testing.T) *Site {
	return SiteAt(t, testenv.Brokers(t), kafkaio.Config{Brokers: testenv.Brokers(t)})
}

func SiteAt(t *testing.T, brokers []string, cfg kafkaio.Config) *Site {
	s := &Site{T: t, Brokers: brokers, Group: testenv.Name("group")}
	s.Client = ClientOf(t, cfg)
	s.Witness = s.Producer()
	s.Admin = kadm.NewClient(s.Witness)
	return s
}

func ClientOf(t *testing.T, cfg kafkaio.Config) *kafkaio.Client {
	t.Helper()
	client, err := kafkaio.New(cfg)
	testenv.Must(t, err)
	return client
}

// FakeSite is a kfake of the test's own, for what a real broker cannot be made to do on cue.
func FakeSite(t *testing.T, opts ...kfake.Opt) (*Site, *kfake.Cluster) {
	fake := FakeCluster(t, opts...)
	return SiteAt(t, fake.ListenAddrs(), kafkaio.Config{Brokers: fake.ListenAddrs()}), fake
}

func FakeCluster(t *testing.T, opts ...kfake.Opt) *kfake.Cluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(100 * time.Millisecond)}, opts...)...)
	testenv.Must(t, err)
	t.Cleanup(fake.Close)
	return fake
}

type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

// ProxiedSite is a kfake that our client reaches only through the proxy, and the witness directly.
func ProxiedSite(t *testing.T, timeout time.Duration) (*Site, *netfault.Proxy) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	proxy, err := netfault.Start(listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	FakeCluster(t, kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		addr, err := net.ResolveTCPAddr(network, proxy.Addr())
		return advertised{listener, addr}, err
	}))
	s := &Site{T: t, Brokers: []string{proxy.Addr()}, Group: testenv.Name("group")}
	s.Client = ClientOf(t, kafkaio.Config{Brokers: s.Brokers, Timeout: timeout})
	s.Witness = s.Producer(kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}))
	s.Admin = kadm.NewClient(s.Witness)
	return s, proxy
}

func (s *Site) Producer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(20 * time.Millisecond), kgo.UnknownTopicRetries(-1), kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, opts...)...)
	testenv.Must(s.T, err)
	s.T.Cleanup(client.Close)
	return client
}

func (s *Site) Topic(partitions int) string {
	topic := testenv.Name("topic")
	testenv.CreateTopic(s.T, s.Witness, topic, partitions, nil)
	return topic
}

func (s *Site) Send(via *kgo.Client, records ...*kgo.Record) {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), testenv.Patience)
	defer cancel()
	testenv.Must(s.T, via.ProduceSync(ctx, records...).FirstErr())
}

func RecordsOf(topic string, partition int, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(value)}
	}
	return records
}

func (s *Site) Put(topic string, partition int, values ...string) {
	s.T.Helper()
	s.Send(s.Witness, RecordsOf(topic, partition, values...)...)
}

// OffsetOf returns the group's committed offset, or -1.
func (s *Site) OffsetOf(topic string, partition int) int64 {
	all, _ := s.Admin.FetchOffsets(s.T.Context(), s.Group)
	if o, ok := all.Lookup(topic, int32(partition)); ok && o.Err == nil {
		return o.At
	}
	return -1
}

func (s *Site) AwaitOffset(topic string, partition int, want int64) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprintf("partition %d is committed at %d", partition, want), func() bool { return s.OffsetOf(topic, partition) == want })
}

func (s *Site) SetOffset(group, topic string, partition int, at int64) {
	s.T.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, int32(partition), at, -1)
	testenv.Must(s.T, s.Admin.CommitAllOffsets(s.T.Context(), group, offsets))
}

func (s *Site) Transactor() *kgo.Client {
	return s.Producer(kgo.TransactionalID(testenv.Name("txn")), kgo.TransactionTimeout(testenv.Patience))
}

func (s *Site) Begin(via *kgo.Client, topic string, values ...string) {
	s.T.Helper()
	testenv.Must(s.T, via.BeginTransaction())
	s.Send(via, RecordsOf(topic, 0, values...)...)
}

func (s *Site) End(via *kgo.Client, how kgo.TransactionEndTry) {
	s.T.Helper()
	testenv.Must(s.T, via.EndTransaction(s.T.Context(), how))
}

func Series(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(prefix, i)
	}
	return values
}

func ExpectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// EveryCodec has the witness's codecs by name.
var EveryCodec = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}
