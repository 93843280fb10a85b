package consume

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

func FuzzFetchResponse(f *testing.F) {
	for version := range int16(8) {
		res := kmsg.FetchResponse{Version: 4 + version, Topics: []kmsg.FetchResponseTopic{{
			Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{{
				Partition: 1, RecordBatches: []byte("batches"),
				AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 1, FirstOffset: 2}},
			}},
		}}}
		f.Add(res.AppendTo(nil), uint8(version))
	}
	f.Fuzz(func(t *testing.T, data []byte, version uint8) {
		var res fetchResponse
		res.read(broker.NewReader(data), 4+int16(version%8), nil)
		held := 0
		for _, got := range res.results {
			held += 1 + len(got.batches) + len(got.aborted)
		}
		if held > len(data) {
			t.Fatalf("%d bytes became %d", len(data), held)
		}
	})
}
