package neighbours

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/relay"
)

// An effect is what a handler saw of a message, as it committed it.
type effect struct {
	ID, Type     string
	Key, Payload []byte
}

func (e effect) String() string {
	quote := func(b []byte) string {
		if b == nil {
			return "nil"
		}
		return fmt.Sprintf("%q", b)
	}
	return fmt.Sprintf("\nid %q, type %q, key %s, payload %s", e.ID, e.Type, quote(e.Key), quote(e.Payload))
}

// A site is a database with a topic of its own, and a table in which a second effect would show.
type site struct {
	*testenv.Database
	t            *testing.T
	topic, group string
}

func newSite(t *testing.T, partitions int) *site {
	s := &site{Database: testenv.DB(t), t: t, topic: testenv.Topic(t, partitions), group: testenv.Name("consumer")}
	s.Do(`CREATE TABLE postroom.effect (n serial, id text, type text, key bytea, payload bytea)`)
	return s
}

func (s *site) client() *kafkaio.Client {
	client, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(s.t)})
	testenv.Must(s.t, err)
	return client
}

func (s *site) newInbox(db *sqlx.DB, cfg inbox.Config) *inbox.Inbox {
	cfg.Schema, cfg.Logger, cfg.PollInterval = s.Schema, testenv.Logger(s.t), 50*time.Millisecond
	in, err := inbox.New(db, s.group, cfg)
	testenv.Must(s.t, err)
	return in
}

func (s *site) apply(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
	_, err := tx.ExecContext(ctx, s.SQL(`INSERT INTO postroom.effect (id, type, key, payload)
		VALUES ($1, $2, CASE WHEN $3 THEN $4::bytea END, CASE WHEN $5 THEN $6::bytea END)`),
		m.ID, m.Type, m.Key != nil, m.Key, m.Payload != nil, m.Payload)
	return err
}

func (s *site) run(in *inbox.Inbox, cfg kafkaio.SourceConfig) {
	cfg.RefreshInterval = 200 * time.Millisecond
	source := s.client().Source(cfg)
	testenv.Go(s.t, func(ctx context.Context) error { return in.Run(ctx, source) })
}

// consume applies the topic's messages until the test ends.
func (s *site) consume(extract inbox.Extractor) {
	in := s.newInbox(s.DB, inbox.Config{Extract: extract})
	in.Handle(inbox.Route{Topic: s.topic}, s.apply)
	s.run(in, kafkaio.SourceConfig{})
}

// publish sends messages to the topic through an outbox and a relay.
func (s *site) publish(cfg kafkaio.PublisherConfig, messages ...outbox.Message) {
	box, err := outbox.New(outbox.Config{Schema: s.Schema})
	testenv.Must(s.t, err)
	messages = slices.Clone(messages)
	for i := range messages {
		messages[i].Topic = s.topic
	}
	s.InTx(func(tx *sqlx.Tx) error { return box.Enqueue(s.t.Context(), tx, messages...) })
	publisher, err := s.client().Publisher(cfg)
	testenv.Must(s.t, err)
	r, err := relay.New(s.Connector, publisher, relay.Config{Schema: s.Schema, Logger: testenv.Logger(s.t)})
	testenv.Must(s.t, err)
	defer testenv.Go(s.t, r.Run)()
	testenv.Eventually(s.t, "the outbox is empty", func() bool { return s.Int(`SELECT count(*) FROM postroom.outbox`) == 0 })
}

func (s *site) records(n int) []*kgo.Record {
	return testenv.Read(s.t, testenv.Brokers(s.t), s.topic, func(all []*kgo.Record) bool { return len(all) >= n })
}

// awaitCommitted waits until the consumer's offsets have passed that many records.
func (s *site) awaitCommitted(records int) {
	s.t.Helper()
	admin := kadm.NewClient(testenv.Kafka(s.t))
	testenv.Eventually(s.t, fmt.Sprint(records, " records are consumed"), func() bool {
		offsets, _ := admin.FetchOffsets(s.t.Context(), s.group)
		total := 0
		offsets.Each(func(o kadm.OffsetResponse) { total += int(max(o.At, 0)) })
		return total >= records
	})
}

// expect checks that exactly these effects were committed, in this order within each key, and that nothing is parked.
func (s *site) expect(want ...effect) {
	s.t.Helper()
	s.expectBeside(nil, want...)
}

// expectBeside is expect with dead letters for these reasons.
func (s *site) expectBeside(dead []string, want ...effect) {
	s.t.Helper()
	got := testenv.All[effect](s.Database, `SELECT id, type, key, payload FROM postroom.effect ORDER BY n`)
	want = slices.Clone(want)
	for _, effects := range [][]effect{got, want} {
		slices.SortStableFunc(effects, func(a, b effect) int {
			if a.Key == nil && b.Key == nil {
				return cmp.Compare(a.ID, b.ID) // messages without a key have no order
			}
			return slices.Compare(a.Key, b.Key)
		})
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Errorf("the effects are %v\nwant %v", got, want)
	}
	if reasons := s.parked(); !slices.Equal(reasons, dead) {
		s.t.Errorf("messages are parked for %q, want %q", reasons, dead)
	}
}

func (s *site) parked() []string {
	return testenv.All[string](s.Database, `SELECT coalesce(reason, '') FROM postroom.parked WHERE closed_at IS NULL ORDER BY id`)
}

// expectKeysTogether checks that two producers, each of which wrote every key once, chose the same partitions.
func (s *site) expectKeysTogether(keys []string) {
	s.t.Helper()
	places, used := map[string][]int32{}, map[int32]bool{}
	for _, r := range s.records(2 * len(keys)) {
		places[string(r.Key)], used[r.Partition] = append(places[string(r.Key)], r.Partition), true
	}
	for _, key := range keys {
		if p := places[key]; len(p) != 2 || p[0] != p[1] {
			s.t.Errorf("key %q went to partitions %v", key, p)
		}
	}
	if len(used) < 2 {
		s.t.Error("all keys went to one partition, which shows nothing")
	}
}

// sampleKeys has every length modulo a hash's word, bytes above 127, and the empty key.
func sampleKeys() (keys []string, messages []outbox.Message) {
	keys = []string{"", "a", "é", "日本語", "ab", "abc"}
	for i := range 300 {
		keys = append(keys, fmt.Sprintf("order-%0*d-ü", 1+i%9, i))
	}
	for _, key := range keys {
		messages = append(messages, outbox.Message{Key: []byte(key), Payload: []byte("relay")})
	}
	return keys, messages
}

func saramaConfig() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Version = sarama.V3_0_0_0
	cfg.Producer.Return.Successes = true
	return cfg
}

func (s *site) saramaProducer() sarama.SyncProducer {
	producer, err := sarama.NewSyncProducer(testenv.Brokers(s.t), saramaConfig())
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _ = producer.Close() })
	return producer
}
