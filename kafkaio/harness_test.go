package kafkaio_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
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

func TestMain(m *testing.M) { testenv.Main(m) }

// A site is a cluster, our client of it, and franz-go's as an independent witness.
type site struct {
	t       *testing.T
	brokers []string // for the witness
	client  *kafkaio.Client
	witness *kgo.Client
	admin   *kadm.Client
	group   string
}

// sharedSite is kfake, or the real Kafka at POSTROOM_BROKERS.
func sharedSite(t *testing.T) *site {
	return siteAt(t, testenv.Brokers(t), kafkaio.Config{Brokers: testenv.Brokers(t)})
}

func siteAt(t *testing.T, brokers []string, cfg kafkaio.Config) *site {
	s := &site{t: t, brokers: brokers, group: testenv.Name("group")}
	s.client = clientOf(t, cfg)
	s.witness = s.producer()
	s.admin = kadm.NewClient(s.witness)
	return s
}

func clientOf(t *testing.T, cfg kafkaio.Config) *kafkaio.Client {
	t.Helper()
	client, err := kafkaio.New(cfg)
	testenv.Must(t, err)
	return client
}

// fakeSite is a kfake of the test's own, for what a real broker cannot be made to do on cue.
func fakeSite(t *testing.T, opts ...kfake.Opt) (*site, *kfake.Cluster) {
	fake := fakeCluster(t, opts...)
	return siteAt(t, fake.ListenAddrs(), kafkaio.Config{Brokers: fake.ListenAddrs()}), fake
}

func fakeCluster(t *testing.T, opts ...kfake.Opt) *kfake.Cluster {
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

// proxiedSite is a kfake that our client reaches only through the proxy, and the witness directly.
func proxiedSite(t *testing.T, timeout time.Duration) (*site, *netfault.Proxy) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	proxy, err := netfault.Start(listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(proxy.Close)
	fakeCluster(t, kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		addr, err := net.ResolveTCPAddr(network, proxy.Addr())
		return advertised{listener, addr}, err
	}))
	s := &site{t: t, brokers: []string{proxy.Addr()}, group: testenv.Name("group")}
	s.client = clientOf(t, kafkaio.Config{Brokers: s.brokers, Timeout: timeout})
	s.witness = s.producer(kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}))
	s.admin = kadm.NewClient(s.witness)
	return s, proxy
}

func (s *site) producer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(20 * time.Millisecond), kgo.UnknownTopicRetries(-1), kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, opts...)...)
	testenv.Must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

func (s *site) topic(partitions int) string {
	topic := testenv.Name("topic")
	testenv.CreateTopic(s.t, s.witness, topic, partitions, nil)
	return topic
}

func (s *site) send(via *kgo.Client, records ...*kgo.Record) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience)
	defer cancel()
	testenv.Must(s.t, via.ProduceSync(ctx, records...).FirstErr())
}

func recordsOf(topic string, partition int, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(value)}
	}
	return records
}

func (s *site) put(topic string, partition int, values ...string) {
	s.t.Helper()
	s.send(s.witness, recordsOf(topic, partition, values...)...)
}

// offsetOf returns the group's committed offset, or -1.
func (s *site) offsetOf(topic string, partition int) int64 {
	all, _ := s.admin.FetchOffsets(s.t.Context(), s.group)
	if o, ok := all.Lookup(topic, int32(partition)); ok && o.Err == nil {
		return o.At
	}
	return -1
}

func (s *site) awaitOffset(topic string, partition int, want int64) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprintf("partition %d is committed at %d", partition, want), func() bool { return s.offsetOf(topic, partition) == want })
}

func (s *site) setOffset(group, topic string, partition int, at int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, int32(partition), at, -1)
	testenv.Must(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

// A reader stands in for the inbox: it keeps what it is given, and commits after each fetch.
type reader struct {
	t    *testing.T
	stop func()

	mu      sync.Mutex
	records []transport.Record
	lost    int64
	calls   int // of work
	owned   int
	reports []error
	group   string
	log     strings.Builder
}

func (s *site) read(cfg kafkaio.SourceConfig, topics ...string) *reader {
	return s.readWith(cfg, nil, topics...)
}

// readWith calls work, if set, in place of reader.drain.
func (s *site) readWith(cfg kafkaio.SourceConfig, work func(*reader, context.Context, transport.Partition), topics ...string) *reader {
	if cfg.RefreshInterval == 0 {
		cfg.RefreshInterval = 50 * time.Millisecond
	}
	if work == nil {
		work = (*reader).drain
	}
	r := &reader{t: s.t}
	sub := transport.Subscription{
		Consumer: s.group, Topics: topics,
		Logger: slog.New(slog.NewTextHandler(r, nil)),
		Report: func(group string, fault error) {
			s.t.Logf("reported: %v", fault)
			r.locked(func() { r.group, r.reports = group, append(r.reports, fault) })
		},
	}
	source := s.client.Source(cfg)
	r.stop = testenv.Go(s.t, func(ctx context.Context) error {
		return source.Consume(ctx, sub, func(ctx context.Context, p transport.Partition) {
			r.locked(func() { r.calls++; r.owned++ })
			defer r.locked(func() { r.owned-- })
			work(r, ctx, p)
		})
	})
	return r
}

func (r *reader) drain(ctx context.Context, p transport.Partition) {
	for next := int64(-1); ; {
		got, err := p.Fetch(ctx)
		if err != nil {
			if ctx.Err() == nil {
				r.t.Errorf("Fetch failed though its context is alive: %v", err)
			}
			return
		}
		if got.Next <= next || got.End < got.Next {
			r.t.Errorf("after offset %d came Next %d and End %d", next, got.Next, got.End)
		}
		next = got.Next
		r.locked(func() { r.records, r.lost = append(r.records, got.Records...), r.lost+got.Lost })
		for p.Commit(context.WithoutCancel(ctx), next) != nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func (r *reader) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *reader) Write(line []byte) (int, error) {
	r.t.Log(strings.TrimSpace(string(line)))
	r.locked(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *reader) await(what string, cond func() bool) {
	r.t.Helper()
	testenv.Eventually(r.t, what, func() (ok bool) {
		r.locked(func() { ok = cond() })
		return ok
	})
}

func (r *reader) awaitOwned(n int) {
	r.t.Helper()
	r.await(fmt.Sprintf("it owns %d partitions", n), func() bool { return r.owned == n })
}

// awaitFault waits until the present fault has the given text, and returns it.
func (r *reader) awaitFault(text string) (fault error) {
	r.t.Helper()
	r.await("it reports "+text, func() bool {
		if len(r.reports) > 0 {
			fault = r.reports[len(r.reports)-1]
		}
		return fault != nil && strings.Contains(fault.Error(), text)
	})
	return fault
}

// awaitBriefFault also counts a fault that has passed, if it came after the first skip reports.
func (r *reader) awaitBriefFault(skip int, text string) {
	r.t.Helper()
	r.await("it has reported "+text, func() bool {
		return slices.ContainsFunc(r.reports[skip:], func(fault error) bool { return fault != nil && strings.Contains(fault.Error(), text) })
	})
}

func (r *reader) awaitHealthy() {
	r.t.Helper()
	r.await("it reports health", func() bool { return len(r.reports) > 0 && r.reports[len(r.reports)-1] == nil })
}

func (r *reader) awaitRecords(n int) (records []transport.Record) {
	r.t.Helper()
	r.await(fmt.Sprintf("it has %d records", n), func() bool {
		records = r.records
		return len(records) >= n
	})
	return slices.Clone(records)
}

// expect waits for as many records as want has, and compares their payloads in order.
func (r *reader) expect(want ...string) {
	r.t.Helper()
	if got := payloadsOf(r.awaitRecords(len(want))); !slices.Equal(got, want) {
		r.t.Fatalf("got %.40q, want %.40q", got, want)
	}
}

// awaitValue waits for a payload, where a rebalance may rightly repeat others.
func (r *reader) awaitValue(want string) {
	r.t.Helper()
	r.await("it has "+want, func() bool { return slices.Contains(payloadsOf(r.records), want) })
}

func (r *reader) expectLog(text string) {
	r.t.Helper()
	r.await("it logs "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

func payloadsOf(records []transport.Record) []string {
	payloads := make([]string, len(records))
	for i, r := range records {
		payloads[i] = string(r.Payload)
	}
	return payloads
}

func series(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(prefix, i)
	}
	return values
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}
