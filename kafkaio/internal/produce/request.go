package produce

import (
	"context"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// The produce request is written and read here, because kafka-go copies every batch into buffers of
// its own and reflects on every partition. Versions 3 to 8 are spoken.

// requestHeader is the bytes of a request without its client id and batches.
const requestHeader = 26

// batchHeader is the most bytes that a request spends on naming a batch's topic and partition.
func batchHeader(topic string) int { return 10 + len(topic) }

// An answer is a broker's result for one partition.
type answer struct {
	*produce.ResponsePartition
	version int16
}

// sendRequest sends attempts, whose topics must be adjacent, once. It returns a whole answer or none.
func sendRequest(ctx context.Context, pool *broker.Pool, addr string, attempts []attempt, enc *batch.Encoder, valid func() bool) (map[broker.TopicPartition]answer, error) {
	answers := make(map[broker.TopicPartition]answer, len(attempts))
	err := pool.AskRaw(ctx, addr, broker.RawRequest{
		Key: protocol.Produce, MinVersion: 3, MaxVersion: 8, Valid: valid,
		Write: func(w *broker.Writer, _ int16) {
			w.Int16(-1) // no transaction
			w.Int16(-1) // all in-sync replicas
			// The broker's own timeout comes first, so that a slow partition does not hide the others' answers.
			w.Int32(broker.Millis(pool.Timeout() / 2))
			broker.WriteByTopic(w, attempts, func(a attempt) string { return a.Topic }, func(a attempt) {
				w.Int32(int32(a.Partition))
				w.Borrow(enc.Bytes(a.encoded))
			})
		},
		Read: func(r *broker.Reader, version int16) {
			for _, t := range readResponse(r, version) {
				for i, p := range t.Partitions {
					answers[broker.TopicPartition{Topic: t.Topic, Number: p.Partition}] = answer{&t.Partitions[i], version}
				}
			}
		},
	})
	if err != nil {
		return nil, err
	}
	return answers, nil
}

func readResponse(r *broker.Reader, version int16) (topics []produce.ResponseTopic) {
	for range r.Array() {
		t := produce.ResponseTopic{Topic: r.String()}
		for range r.Array() {
			p := produce.ResponsePartition{Partition: r.Int32(), ErrorCode: r.Int16(), BaseOffset: r.Int64(), LogAppendTime: r.Int64()}
			if version >= 5 {
				p.LogStartOffset = r.Int64()
			}
			if version >= 8 {
				for range r.Array() {
					p.RecordErrors = append(p.RecordErrors, produce.ResponseError{BatchIndex: r.Int32(), BatchIndexErrorMessage: r.String()})
				}
				p.ErrorMessage = r.String()
			}
			t.Partitions = append(t.Partitions, p)
		}
		topics = append(topics, t)
	}
	r.Throttle()
	return topics
}
