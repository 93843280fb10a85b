//go:build realkafka

package kafkaio_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

// These tests start Apache Kafka themselves, in the version that POSTROOM_KAFKA_VERSION names.

func startKafka(t *testing.T, cfg stack.KafkaConfig) *stack.Kafka {
	k, err := stack.StartKafka(t.Context(), cfg)
	testenv.Must(t, err)
	t.Cleanup(k.Close)
	return k
}

// sessionLifetime is how long the secure broker honours a login.
const sessionLifetime = 1500 * time.Millisecond

type secureKafka struct{ *stack.Kafka }

func (k secureKafka) site(t *testing.T, login kafkaio.SASL) *site {
	return siteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.SASLBrokers(), TLS: kafkaio.TLS{CAFile: k.CAFile()}, SASL: login})
}

func TestRealKafka_Security(t *testing.T) {
	k := secureKafka{startKafka(t, stack.KafkaConfig{Secure: true, Settings: map[string]string{
		"listener.name.secure.connections.max.reauth.ms": fmt.Sprint(sessionLifetime.Milliseconds()),
		"connections.max.reauth.ms":                      fmt.Sprint(sessionLifetime.Milliseconds()),
		"authorizer.class.name":                          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                                    "User:ANONYMOUS;User:CN=billing;User:rotating;User:" + stack.KafkaUser,
	}})}
	t.Run("each mechanism", k.testEachMechanism)
	t.Run("certificate rotated", k.testCertificateRotated)
	t.Run("sessions expire under load and the password is rotated", k.testRotationUnderLoad)
	t.Run("tokens expire under load", k.testTokensUnderLoad)
	t.Run("sessions expire while the relay publishes", k.testRelayUnderLoad)
	t.Run("documented permissions", k.testPermissions)
}

func (k secureKafka) testEachMechanism(t *testing.T) {
	for mechanism, password := range map[string]string{
		"PLAIN": stack.KafkaPassword, "SCRAM-SHA-256": stack.KafkaPassword, "SCRAM-SHA-512": stack.KafkaPassword,
		"OAUTHBEARER": stack.KafkaToken(stack.KafkaUser, time.Now().Add(time.Hour)),
	} {
		s := k.site(t, kafkaio.SASL{Mechanism: mechanism, Username: stack.KafkaUser, Password: password})
		topic := s.topic(1)
		s.put(topic, 0, mechanism)
		r := s.read(kafkaio.SourceConfig{}, topic)
		r.expect(mechanism)
		r.stop()

		s = k.site(t, kafkaio.SASL{Mechanism: mechanism, Username: stack.KafkaUser, Password: "hunter2"})
		expectError(t, logIn(t, s.client), "log in with SASL "+mechanism)
	}
	expectError(t, logIn(t, k.site(t, kafkaio.SASL{}).client), "need SASL")
	expectError(t, logIn(t, clientOf(t, kafkaio.Config{Brokers: k.SASLBrokers()})), "need TLS")
}

func (k secureKafka) testCertificateRotated(t *testing.T) {
	file := filepath.Join(t.TempDir(), "client.pem")
	issue := func(lasts time.Duration) {
		pem, err := k.ClientCertificate("billing", time.Now().Add(lasts))
		testenv.Must(t, err)
		replaceFile(t, file, string(pem))
	}
	cfg := kafkaio.Config{Brokers: k.MutualTLSBrokers(), TLS: kafkaio.TLS{CAFile: k.CAFile()}}
	expectError(t, logIn(t, clientOf(t, cfg)), "client certificate")

	issue(-time.Hour)
	cfg.TLS.CertFile = file
	s := siteAt(t, k.Brokers(), cfg)
	topic := s.topic(1)
	s.put(topic, 0, "signed")
	r := s.read(kafkaio.SourceConfig{}, topic)
	_ = r.awaitFault("certificate")
	issue(time.Hour)
	r.expect("signed")
	r.awaitHealthy()
}

// flow sends records and waits for each lot to arrive, until done. It returns all that it sent.
func flow(s *site, r *reader, topic string, sent []string, done func() bool) []string {
	for !done() {
		lot := series(fmt.Sprint(len(sent), "+"), 50)
		s.put(topic, 0, lot...)
		sent = append(sent, lot...)
		r.await("the lot has arrived", func() bool { return len(r.records) >= len(sent) })
	}
	return sent
}

func after(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().After(end) }
}

func (k secureKafka) testRotationUnderLoad(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	setPassword := func(password string) {
		testenv.Must(t, k.SetSCRAMPassword(t.Context(), "rotating", password))
		probe := k.site(t, kafkaio.SASL{Mechanism: "SCRAM-SHA-512", Username: "rotating", Password: password})
		testenv.Eventually(t, "the broker knows the password", func() bool { return logIn(t, probe.client) == nil })
	}
	setPassword("first ª") // SASLprep would change this, and Kafka does not apply it
	s := k.site(t, kafkaio.SASL{Mechanism: "SCRAM-SHA-512", Username: "rotating", PasswordFile: replaceFile(t, file, "first ª")})
	topic := s.topic(1)
	r := s.read(kafkaio.SourceConfig{SessionTimeout: time.Minute}, topic)
	sent := flow(s, r, topic, nil, after(2*sessionLifetime))

	setPassword("second")
	_ = r.awaitFault("check the credentials") // so sessions do end
	replaceFile(t, file, "second")
	r.awaitHealthy()
	sent = flow(s, r, topic, sent, after(2*sessionLifetime))
	r.expect(sent...)
	s.awaitOffset(topic, 0, int64(len(sent)))
	if r.stop(); r.calls != 1 {
		t.Errorf("the partition was assigned %d times", r.calls)
	}
}

func (k secureKafka) testTokensUnderLoad(t *testing.T) {
	var issued atomic.Int64
	s := k.site(t, kafkaio.SASL{Mechanism: "OAUTHBEARER", PasswordFunc: func(context.Context) (string, error) {
		issued.Add(1)
		return stack.KafkaToken(stack.KafkaUser, time.Now().Add(2*sessionLifetime)), nil
	}})
	topic := s.topic(1)
	r := s.read(kafkaio.SourceConfig{}, topic)
	sent := flow(s, r, topic, nil, after(sessionLifetime))
	atFirst := issued.Load()
	r.expect(flow(s, r, topic, sent, after(3*sessionLifetime))...)
	r.stop()
	if issued.Load() == atFirst || r.calls != 1 || errors.Join(r.reports...) != nil {
		t.Errorf("%d new tokens, %d assignments and the faults %v; want new tokens and no trouble", issued.Load()-atFirst, r.calls, r.reports)
	}
}

// testPermissions grants what docs/kafka.md lists, one at a time.
func (k secureKafka) testPermissions(t *testing.T) {
	s := k.site(t, kafkaio.SASL{Mechanism: "OAUTHBEARER", Password: stack.KafkaToken("least", time.Now().Add(time.Hour))})
	grant := func(op kadm.ACLOperation, on *kadm.ACLBuilder) {
		results, err := s.admin.CreateACLs(t.Context(), on.Allow("User:least").Operations(op).ResourcePatternType(kadm.ACLPatternLiteral))
		testenv.Must(t, err)
		testenv.Must(t, results[0].Err)
	}
	topic := s.topic(1)
	s.put(topic, 0, "allowed")
	r := s.read(kafkaio.SourceConfig{}, topic)
	_ = r.awaitFault("grant Read on the group")
	grant(kadm.OpRead, kadm.NewACLs().Groups(s.group))
	_ = r.awaitFault("grant Read on the topic")
	grant(kadm.OpRead, kadm.NewACLs().Topics(topic))
	r.expect("allowed")
	s.awaitOffset(topic, 0, 1)
	r.awaitHealthy()

	if lags, err := s.client.Lag(t.Context(), s.group); err != nil || len(lags) != 1 {
		t.Errorf("the lag is %v, %v", lags, err)
	}
	topics, err := s.client.Topics(t.Context(), topic)
	testenv.Must(t, err)
	expectError(t, topics[0].Err, "DescribeConfigs")
	grant(kadm.OpDescribeConfigs, kadm.NewACLs().Topics(topic))
	testenv.Eventually(t, "the settings can be read", func() bool {
		topics, err := s.client.Topics(t.Context(), topic)
		return err == nil && topics[0].Err == nil
	})
}

func TestRealKafka_BrokersKilledFrozenAndRestarted(t *testing.T) {
	k := startKafka(t, stack.KafkaConfig{Nodes: 3})
	s := siteAt(t, k.DirectBrokers(), kafkaio.Config{Brokers: k.Brokers()[:1], Timeout: 3 * time.Second})
	s.witness = s.producer(kgo.ProduceRequestTimeout(2*time.Second), kgo.RequestTimeoutOverhead(2*time.Second))
	const partitions = 3
	topic := s.topic(partitions)
	r := s.read(kafkaio.SourceConfig{RefreshInterval: time.Second}, topic)
	var want []string
	round := func(name string) {
		began := time.Now()
		for p := range partitions {
			s.put(topic, p, fmt.Sprint(name, p))
			r.awaitValue(fmt.Sprint(name, p))
		}
		r.awaitHealthy()
		want = append(want, name)
		t.Logf("%s: flowing after %v", name, time.Since(began))
	}
	whole := func() {
		testenv.Eventually(t, "all replicas are in sync", func() bool {
			topics, err := s.client.Topics(t.Context(), topic)
			return err == nil && topics[0].InSync == 3
		})
	}
	round("calm")
	k.Nodes[0].Kill() // the only address that the client was given
	round("killed")
	testenv.Must(t, k.Nodes[0].Start(t.Context()))
	whole()
	k.Nodes[1].Freeze()
	round("frozen")
	k.Nodes[1].Thaw()
	whole()
	k.Nodes[2].Stop()
	round("stopped")

	r.stop()
	for p := range partitions {
		var firsts []string
		for _, record := range r.records {
			if name := string(record.Payload[:len(record.Payload)-1]); record.Partition == p && !slices.Contains(firsts, name) {
				firsts = append(firsts, name)
			}
		}
		if !slices.Equal(firsts, want) {
			t.Errorf("partition %d gave %q, want %q", p, firsts, want)
		}
	}
}

func TestRealKafka_OneBroker(t *testing.T) {
	k := startKafka(t, stack.KafkaConfig{})
	s := siteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.Brokers()})

	// The broker packs these again itself, with Java's codecs.
	var topics []string
	for codec := range everyCodec {
		if codec != "none" {
			topic := testenv.Name(codec)
			testenv.CreateTopic(t, s.witness, topic, 1, map[string]string{"compression.type": codec})
			s.send(s.producer(kgo.ProducerBatchCompression(kgo.NoCompression())), recordsOf(topic, 0, series("packed by Java ", 5000)...)...)
			topics = append(topics, topic)
		}
	}
	r := s.read(kafkaio.SourceConfig{}, topics...)
	for _, record := range r.awaitRecords(4 * 5000) {
		if want := fmt.Sprint("packed by Java ", record.Offset); string(record.Payload) != want {
			t.Fatalf("%s gave %q, want %q", record.Topic, record.Payload, want)
		}
	}

	k.Nodes[0].Kill()
	_ = r.awaitFault(k.Brokers()[0])
	testenv.Must(t, k.Nodes[0].Start(t.Context()))
	s.put(topics[0], 0, "after a restart")
	r.awaitValue("after a restart")
	s.awaitOffset(topics[0], 0, 5001)
	r.awaitHealthy()
}
