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

	"github.com/postroom/postroom/internal/testing/kafkatest"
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

func (k secureKafka) siteFor(t *testing.T, login kafkaio.SASL) *kafkatest.Site {
	return kafkatest.SiteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.SASLBrokers(), TLS: kafkaio.TLS{CAFile: k.CAFile()}, SASL: login})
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
		s := k.siteFor(t, kafkaio.SASL{Mechanism: mechanism, Username: stack.KafkaUser, Password: password})
		topic := s.Topic(1)
		s.Put(topic, 0, mechanism)
		r := s.Read(kafkaio.SourceConfig{}, topic)
		r.Expect(mechanism)
		r.Stop()

		s = k.siteFor(t, kafkaio.SASL{Mechanism: mechanism, Username: stack.KafkaUser, Password: "hunter2"})
		kafkatest.ExpectError(t, logIn(t, s.Client), "log in with SASL "+mechanism)
	}
	kafkatest.ExpectError(t, logIn(t, k.siteFor(t, kafkaio.SASL{}).Client), "need SASL")
	kafkatest.ExpectError(t, logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: k.SASLBrokers()})), "need TLS")
}

func (k secureKafka) testCertificateRotated(t *testing.T) {
	file := filepath.Join(t.TempDir(), "client.pem")
	issue := func(lasts time.Duration) {
		pem, err := k.ClientCertificate("billing", time.Now().Add(lasts))
		testenv.Must(t, err)
		replaceFile(t, file, string(pem))
	}
	cfg := kafkaio.Config{Brokers: k.MutualTLSBrokers(), TLS: kafkaio.TLS{CAFile: k.CAFile()}}
	kafkatest.ExpectError(t, logIn(t, kafkatest.ClientOf(t, cfg)), "client certificate")

	issue(-time.Hour)
	cfg.TLS.CertFile = file
	s := kafkatest.SiteAt(t, k.Brokers(), cfg)
	topic := s.Topic(1)
	s.Put(topic, 0, "signed")
	r := s.Read(kafkaio.SourceConfig{}, topic)
	_ = r.AwaitFault("certificate")
	issue(time.Hour)
	r.Expect("signed")
	r.AwaitHealthy()
}

// flow sends records and waits for each lot to arrive, until done. It returns all that it sent.
func flow(s *kafkatest.Site, r *kafkatest.Reader, topic string, sent []string, done func() bool) []string {
	for !done() {
		lot := kafkatest.Series(fmt.Sprint(len(sent), "+"), 50)
		s.Put(topic, 0, lot...)
		sent = append(sent, lot...)
		r.Await("the lot has arrived", func() bool { return len(r.Records) >= len(sent) })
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
		probe := k.siteFor(t, kafkaio.SASL{Mechanism: "SCRAM-SHA-512", Username: "rotating", Password: password})
		testenv.Eventually(t, "the broker knows the password", func() bool { return logIn(t, probe.Client) == nil })
	}
	setPassword("first ª") // SASLprep would change this, and Kafka does not apply it
	s := k.siteFor(t, kafkaio.SASL{Mechanism: "SCRAM-SHA-512", Username: "rotating", PasswordFile: replaceFile(t, file, "first ª")})
	topic := s.Topic(1)
	r := s.Read(kafkaio.SourceConfig{SessionTimeout: time.Minute}, topic)
	sent := flow(s, r, topic, nil, after(2*sessionLifetime))

	setPassword("second")
	_ = r.AwaitFault("check the credentials") // so sessions do end
	replaceFile(t, file, "second")
	r.AwaitHealthy()
	sent = flow(s, r, topic, sent, after(2*sessionLifetime))
	r.Expect(sent...)
	s.AwaitOffset(topic, 0, int64(len(sent)))
	if r.Stop(); r.Calls != 1 {
		t.Errorf("the partition was assigned %d times", r.Calls)
	}
}

func (k secureKafka) testTokensUnderLoad(t *testing.T) {
	var issued atomic.Int64
	s := k.siteFor(t, kafkaio.SASL{Mechanism: "OAUTHBEARER", PasswordFunc: func(context.Context) (string, error) {
		issued.Add(1)
		return stack.KafkaToken(stack.KafkaUser, time.Now().Add(2*sessionLifetime)), nil
	}})
	topic := s.Topic(1)
	r := s.Read(kafkaio.SourceConfig{}, topic)
	sent := flow(s, r, topic, nil, after(sessionLifetime))
	atFirst := issued.Load()
	r.Expect(flow(s, r, topic, sent, after(3*sessionLifetime))...)
	r.Stop()
	if issued.Load() == atFirst || r.Calls != 1 || errors.Join(r.Reports...) != nil {
		t.Errorf("%d new tokens, %d assignments and the faults %v; want new tokens and no trouble", issued.Load()-atFirst, r.Calls, r.Reports)
	}
}

// testPermissions grants what docs/kafka.md lists, one at a time.
func (k secureKafka) testPermissions(t *testing.T) {
	s := k.siteFor(t, kafkaio.SASL{Mechanism: "OAUTHBEARER", Password: stack.KafkaToken("least", time.Now().Add(time.Hour))})
	grant := func(op kadm.ACLOperation, on *kadm.ACLBuilder) {
		results, err := s.Admin.CreateACLs(t.Context(), on.Allow("User:least").Operations(op).ResourcePatternType(kadm.ACLPatternLiteral))
		testenv.Must(t, err)
		testenv.Must(t, results[0].Err)
	}
	topic := s.Topic(1)
	s.Put(topic, 0, "allowed")
	r := s.Read(kafkaio.SourceConfig{}, topic)
	_ = r.AwaitFault("grant Read on the group")
	grant(kadm.OpRead, kadm.NewACLs().Groups(s.Group))
	_ = r.AwaitFault("grant Read on the topic")
	grant(kadm.OpRead, kadm.NewACLs().Topics(topic))
	r.Expect("allowed")
	s.AwaitOffset(topic, 0, 1)
	r.AwaitHealthy()

	if lags, err := s.Client.Lag(t.Context(), s.Group); err != nil || len(lags) != 1 {
		t.Errorf("the lag is %v, %v", lags, err)
	}
	topics, err := s.Client.Topics(t.Context(), topic)
	testenv.Must(t, err)
	kafkatest.ExpectError(t, topics[0].Err, "DescribeConfigs")
	grant(kadm.OpDescribeConfigs, kadm.NewACLs().Topics(topic))
	testenv.Eventually(t, "the settings can be read", func() bool {
		topics, err := s.Client.Topics(t.Context(), topic)
		return err == nil && topics[0].Err == nil
	})
}

func TestRealKafka_BrokersKilledFrozenAndRestarted(t *testing.T) {
	k := startKafka(t, stack.KafkaConfig{Nodes: 3})
	s := kafkatest.SiteAt(t, k.DirectBrokers(), kafkaio.Config{Brokers: k.Brokers()[:1], Timeout: 3 * time.Second})
	s.Witness = s.Producer(kgo.ProduceRequestTimeout(2*time.Second), kgo.RequestTimeoutOverhead(2*time.Second))
	const partitions = 3
	topic := s.Topic(partitions)
	r := s.Read(kafkaio.SourceConfig{RefreshInterval: time.Second}, topic)
	var want []string
	round := func(name string) {
		began := time.Now()
		for p := range partitions {
			s.Put(topic, p, fmt.Sprint(name, p))
			r.AwaitValue(fmt.Sprint(name, p))
		}
		r.AwaitHealthy()
		want = append(want, name)
		t.Logf("%s: flowing after %v", name, time.Since(began))
	}
	whole := func() {
		testenv.Eventually(t, "all replicas are in sync", func() bool {
			topics, err := s.Client.Topics(t.Context(), topic)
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

	r.Stop()
	for p := range partitions {
		var firsts []string
		for _, record := range r.Records {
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
	k := startKafka(t, stack.KafkaConfig{Settings: forgetful})
	s := kafkatest.SiteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.Brokers()})
	t.Run("an idle outbox is forgotten", func(t *testing.T) {
		testIdleOutboxIsForgotten(t, kafkatest.SiteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.Brokers()}))
	})

	// The broker packs these again itself, with Java's codecs.
	var topics []string
	for codec := range kafkatest.EveryCodec {
		if codec != "none" {
			topic := testenv.Name(codec)
			testenv.CreateTopic(t, s.Witness, topic, 1, map[string]string{"compression.type": codec})
			s.Send(s.Producer(kgo.ProducerBatchCompression(kgo.NoCompression())), kafkatest.RecordsOf(topic, 0, kafkatest.Series("packed by Java ", 5000)...)...)
			topics = append(topics, topic)
		}
	}
	r := s.Read(kafkaio.SourceConfig{}, topics...)
	for _, record := range r.AwaitRecords(4 * 5000) {
		if want := fmt.Sprint("packed by Java ", record.Offset); string(record.Payload) != want {
			t.Fatalf("%s gave %q, want %q", record.Topic, record.Payload, want)
		}
	}

	k.Nodes[0].Kill()
	_ = r.AwaitFault(k.Brokers()[0])
	testenv.Must(t, k.Nodes[0].Start(t.Context()))
	s.Put(topics[0], 0, "after a restart")
	r.AwaitValue("after a restart")
	s.AwaitOffset(topics[0], 0, 5001)
	r.AwaitHealthy()
}
