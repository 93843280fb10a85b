package kafkaio_test

import (
	"hash/crc32"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func TestPartitionersAgreeWithOtherClients(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	s, _ := kafkatest.FakeSite(t)
	var topics []string
	for _, partitions := range []int{1, 2, 7, 12, 1 + random.IntN(50)} {
		topics = append(topics, s.Topic(partitions))
	}
	// These are franz-go's versions of the other clients' partitioners.
	java := kgo.StickyKeyPartitioner(nil)
	librdkafka := kgo.StickyKeyPartitioner(func(key []byte, n int) int { return int(crc32.ChecksumIEEE(key) % uint32(n)) })
	sarama := kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(func(key []byte) uint32 {
		h := fnv.New32a()
		h.Write(key)
		return h.Sum32()
	}))
	for _, c := range []struct {
		cfg    kafkaio.PublisherConfig
		theirs kgo.Partitioner
	}{
		{kafkaio.PublisherConfig{}, java},
		{kafkaio.PublisherConfig{Partitioner: kafkaio.LibrdkafkaPartitioner}, librdkafka},
		{kafkaio.PublisherConfig{Partitioner: kafkaio.SaramaPartitioner, TopicPartitioners: map[string]kafkaio.Partitioner{topics[2]: ""}}, sarama},
	} {
		publisher, err := s.Client.Publisher(c.cfg)
		testenv.Must(t, err)
		session := publisher.Open()
		routes, err := session.Routes(t.Context(), topics)
		session.Close()
		testenv.Must(t, err)
		for i, route := range routes {
			for range 2000 {
				key := make([]byte, random.IntN(20))
				for j := range key {
					key[j] = byte(random.Uint32())
				}
				n := len(route.Leaders)
				if got, want := route.Partition(key, n), c.theirs.ForTopic(topics[i]).Partition(&kgo.Record{Key: key}, n); got != want {
					t.Fatalf("%q puts %x in partition %d of %d, want %d", c.cfg.Partitioner, key, got, n, want)
				}
			}
		}
	}
}

func TestPublisherRefusesBadSettings(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]kafkaio.PublisherConfig{
		"lz4 or zstd":   {Compression: "brotli"},
		"or sarama":     {Partitioner: "crc"},
		`topic "t"`:     {TopicPartitioners: map[string]kafkaio.Partitioner{"t": "crc"}},
		"request size":  {MaxRequestBytes: 1000},
		"source":        {Source: "a\nb"},
		"-2 partitions": {CreateTopics: &kafkaio.TopicSpec{Partitions: -2}},
	} {
		if _, err := new(kafkaio.Client).Publisher(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
