//go:build realkafka

package kafkaio_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
)

// A faultyKafka is three brokers that its tests share. Each leaves them well.
type faultyKafka struct{ *stack.Kafka }

func TestRealKafka_ClusterFaults(t *testing.T) {
	k := faultyKafka{startKafka(t, stack.KafkaConfig{Nodes: 3, Settings: map[string]string{
		"quota.window.num":         "2", // so that a quota bites at once
		"socket.request.max.bytes": "1046528",
		// So that a KIP-848 member hears of its partitions at once.
		"group.consumer.min.session.timeout.ms":    "1000",
		"group.consumer.min.heartbeat.interval.ms": "300",
		"group.consumer.heartbeat.interval.ms":     "300",
	}})}
	t.Run("consumer under a quota", k.testConsumerQuota)
	t.Run("consumer of a topic that is made anew", k.testConsumerRemadeTopic)
	t.Run("consumer that is static, beside franz-go", k.testConsumerStatic)
	t.Run("consumer beside Java", k.testConsumerBesideJava)
	t.Run("consumer beside a KIP-848 member", k.testConsumerBesideKIP848)
	t.Run("relay under a quota", k.testRelayQuota)
	t.Run("relay over the request size", k.testRelayRequestSize)
	t.Run("relay with a leader that is cut off", k.testRelayCutOff)
	t.Run("relay across an unclean election", k.testRelayUnclean)
	t.Run("consumer with a broker that is cut off", k.testConsumerCutOff)
	t.Run("consumer across an unclean election", k.testConsumerUnclean)
}

// A publishing is a relay and a topic of one partition.
type publishing struct {
	*testenv.Database
	t     *testing.T
	k     faultyKafka
	topic string
	count int
}

func (k faultyKafka) newPublishing(t *testing.T, replicas int16, settings map[string]*string) *publishing {
	p := &publishing{Database: testenv.DB(t), t: t, k: k, topic: testenv.Name("topic")}
	_, err := kadm.NewClient(testenv.Kafka(t, kgo.SeedBrokers(k.DirectBrokers()...))).CreateTopic(t.Context(), 1, replicas, settings, p.topic)
	testenv.Must(t, err)
	return p
}

func (p *publishing) start(cfg kafkaio.Config) {
	publisher, err := kafkatest.ClientOf(p.t, cfg).Publisher(kafkaio.PublisherConfig{})
	testenv.Must(p.t, err)
	r, err := relay.New(p.Connector, publisher, relay.Config{Schema: p.Schema, Logger: testenv.Logger(p.t), Lease: testenv.Patience})
	testenv.Must(p.t, err)
	testenv.Go(p.t, r.Run)
}

// enqueue adds messages of one key, whose ids count up from 0.
func (p *publishing) enqueue(n, size int) {
	p.Do(`SELECT postroom.enqueue(topic => $1, payload => $2, key => 'k', message_id => n::text) FROM generate_series($3::int, $4::int) n`,
		p.topic, make([]byte, size), p.count, p.count+n-1)
	p.count += n
}

func (p *publishing) await(what, condition string) {
	p.t.Helper()
	began := time.Now()
	testenv.Eventually(p.t, what, func() bool { return testenv.One[bool](p.Database, "SELECT "+condition) })
	p.t.Logf("%s after %v", what, time.Since(began).Round(time.Millisecond))
}

func (p *publishing) awaitPublished() {
	p.t.Helper()
	p.await("all is published", `NOT EXISTS (SELECT FROM postroom.outbox) AND NOT EXISTS (SELECT FROM postroom.held WHERE NOT refused)`)
}

// stored returns the ids in the topic, up to the last that was enqueued.
func (p *publishing) stored() (ids []int) {
	testenv.Read(p.t, p.k.DirectBrokers(), p.topic, func(records []*kgo.Record) bool {
		for _, r := range records[len(ids):] {
			id, _ := strconv.Atoi(testenv.Header(r, "message_id"))
			ids = append(ids, id)
		}
		return len(ids) > 0 && ids[len(ids)-1] == p.count-1
	})
	return ids
}

func (p *publishing) expectEachOnce() {
	p.t.Helper()
	for i, id := range p.stored() {
		if id != i {
			p.t.Fatalf("record %d is message %d", i, id)
		}
	}
}

func (k faultyKafka) testRelayQuota(t *testing.T) {
	p := k.newPublishing(t, 3, nil)
	testenv.Must(t, k.SetQuota(t.Context(), p.topic, 200_000, 0))
	p.start(kafkaio.Config{Brokers: k.Brokers(), ClientID: p.topic, Timeout: 3 * time.Second}) // less than the waits
	p.enqueue(1, 1)
	p.awaitPublished()
	p.enqueue(2000, 1000)
	p.await("the quota is named", `EXISTS (SELECT FROM postroom.relay_instance WHERE waiting -> 0 ->> 'reason' = 'quota')`)
	p.await("the outbox is empty, or a message is held", `NOT EXISTS (SELECT FROM postroom.outbox) OR EXISTS (SELECT FROM postroom.held)`)
	if n := p.Int(`SELECT count(*) FROM postroom.held`); n > 0 {
		t.Errorf("%d messages are held", n)
	}
	p.expectEachOnce()
}

func (k faultyKafka) testRelayRequestSize(t *testing.T) {
	p := k.newPublishing(t, 3, nil)
	p.Do(`SELECT postroom.enqueue(topic => $1, payload => $2, key => 'large')`, p.topic, make([]byte, 1_046_400))
	p.enqueue(10, 1000)
	p.start(kafkaio.Config{Brokers: k.Brokers()})
	p.await("the large message is held", `EXISTS (SELECT FROM postroom.held WHERE refused AND reason = 'too_large')`)
	p.expectEachOnce()
}

func (k faultyKafka) testRelayCutOff(t *testing.T) {
	p := k.newPublishing(t, 3, nil)
	leader, err := k.Leader(t.Context(), p.topic, 0)
	testenv.Must(t, err)
	only := kafkaio.Config{Brokers: k.Brokers()[leader.ID-1 : leader.ID]}
	p.start(only)
	p.enqueue(10, 1)
	p.awaitPublished()

	leader.CutOff()
	defer leader.Reconnect()
	testenv.Eventually(t, "the cluster has dropped the leader", func() bool {
		brokers, err := kafkatest.ClientOf(t, only).Brokers(t.Context())
		return err == nil && len(brokers) == 2
	})
	p.enqueue(10, 1)
	p.awaitPublished()
	stale, err := kadm.NewClient(testenv.Kafka(t, kgo.SeedBrokers(only.Brokers...))).ListTopics(t.Context(), p.topic)
	if got := stale[p.topic].Partitions[0].Leader; int(got) != leader.ID {
		t.Errorf("the broker that is cut off knows that %d leads (%v)", got, err)
	}
	leader.Reconnect()
	p.expectEachOnce()
}

// The new leader has never seen the relay's last sequence numbers. What Kafka lost stays lost, and the rest goes on.
func (k faultyKafka) testRelayUnclean(t *testing.T) {
	p := k.newPublishing(t, 2, map[string]*string{"min.insync.replicas": new("1")})
	p.start(kafkaio.Config{Brokers: k.Brokers()})
	p.enqueue(10, 1)
	p.awaitPublished()
	testenv.Must(t, k.ElectUnclean(t.Context(), p.topic, 0, func() {
		p.enqueue(10, 1)
		p.awaitPublished()
	}))
	p.enqueue(10, 1)
	p.awaitPublished()
	if ids := p.stored(); len(ids) != 20 || ids[9] != 9 || ids[10] != 20 {
		t.Errorf("the topic has %v, want all but 10 to 19", ids)
	}
}
