package produce

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

func readWhole(body []byte, version int16) ([]produce.ResponseTopic, error) {
	r := broker.NewReader(body)
	topics := readResponse(r, version)
	return topics, r.Finish()
}

func FuzzReadResponse(f *testing.F) {
	answer := &produce.Response{Topics: []produce.ResponseTopic{{Topic: "t", Partitions: []produce.ResponsePartition{
		{Partition: 2, BaseOffset: 7}, {Partition: 1, ErrorCode: 87, BaseOffset: -1},
	}}, {Topic: "u", Partitions: []produce.ResponsePartition{{BaseOffset: 1 << 40}}}}}
	for version := int16(3); version <= 8; version++ {
		if p := &answer.Topics[0].Partitions[1]; version == 8 {
			p.ErrorMessage, p.RecordErrors = "no", []produce.ResponseError{{BatchIndex: 3, BatchIndexErrorMessage: "no key"}}
		}
		var frame bytes.Buffer
		testenv.Must(f, protocol.WriteResponse(&frame, version, 1, answer))
		body := frame.Bytes()[8:]
		if got, err := readWhole(body, version); err != nil || !reflect.DeepEqual(got, answer.Topics) {
			f.Errorf("version %d reads as %+v, %v", version, got, err)
		}
		f.Add(body, version)
	}
	f.Fuzz(func(t *testing.T, body []byte, version int16) {
		if _, err := readWhole(body, version); err != nil {
			return
		}
		if _, err := readWhole(body[:len(body)-1], version); err == nil {
			t.Error("an answer that was cut short is taken for whole")
		}
	})
}
