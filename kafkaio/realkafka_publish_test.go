//go:build realkafka

package kafkaio_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
)

func (k secureKafka) testRelayUnderLoad(t *testing.T) {
	var logins atomic.Int64
	s := k.siteFor(t, kafkaio.SASL{Mechanism: "SCRAM-SHA-256", Username: stack.KafkaUser, PasswordFunc: func(context.Context) (string, error) {
		logins.Add(1)
		return stack.KafkaPassword, nil
	}})
	topic, db := s.Topic(1), testenv.DB(t)
	publisher, err := s.Client.Publisher(kafkaio.PublisherConfig{})
	testenv.Must(t, err)
	rel, err := relay.New(db.Connector, publisher, relay.Config{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	testenv.Go(t, rel.Run)

	// The reader takes the plain listener, so that each login is the relay's.
	r := kafkatest.SiteAt(t, k.Brokers(), kafkaio.Config{Brokers: k.Brokers()}).Read(kafkaio.SourceConfig{}, topic)
	var sent []string
	enqueueUntil := func(done func() bool) {
		for !done() {
			for range 20 {
				payload := fmt.Sprint(len(sent))
				db.Do(`SELECT postroom.enqueue(topic => $1, payload => $2, key => 'k')`, topic, []byte(payload))
				sent = append(sent, payload)
			}
			r.AwaitRecords(len(sent))
		}
	}
	enqueueUntil(func() bool { return len(sent) > 0 })
	atFirst := logins.Load()
	enqueueUntil(after(3 * sessionLifetime))
	r.Expect(sent...)
	if logins.Load() == atFirst {
		t.Error("no session was renewed")
	}
}
