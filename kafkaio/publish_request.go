package kafkaio

import (
	"bufio"
	"context"
	"encoding/binary"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
)

// The produce request is written and read here, because kafka-go copies every batch into buffers of
// its own and reflects on every partition. Versions 3 to 8 are spoken.

// produce sends attempts, whose topics must be adjacent, once. It calls answered for each partition
// of a whole answer.
func (p *pool) produce(ctx context.Context, addr string, attempts []attempt, enc *batchEncoder, answered func(string, *produce.ResponsePartition)) error {
	var topics []produce.ResponseTopic
	err := p.use(ctx, addr, p.client.timeout, false, func(cn *conn) error {
		version := cn.versions[protocol.Produce]
		if version < 3 {
			return kafka.UnsupportedVersion
		}
		cn.serial++
		// The broker's own timeout comes first, so that a slow partition does not hide the others' answers.
		if err := cn.writeProduce(version, p.client.timeout/2, attempts, enc); err != nil {
			return err
		}
		size, err := cn.awaitAnswer()
		if err != nil {
			return err
		}
		r := &wireReader{in: cn.in, left: 8 + size}
		r.int64() // the size and the serial number
		topics, err = readProduced(r, version)
		return err
	})
	if err != nil {
		return err
	}
	for _, t := range topics {
		for i := range t.Partitions {
			answered(t.Topic, &t.Partitions[i])
		}
	}
	return nil
}

func (cn *conn) writeProduce(version int16, timeout time.Duration, attempts []attempt, enc *batchEncoder) error {
	w := wireWriter(cn.out[:0])
	w.int32(0) // the size, set below
	w.int16(int16(protocol.Produce))
	w.int16(version)
	w.int32(cn.serial)
	w.string(cn.clientID)
	w.int16(-1) // no transaction
	w.int16(-1) // all in-sync replicas
	w.int32(millis(timeout))
	// The batches stay where they were encoded; cuts says where in w each belongs.
	cuts, size := make([]int, 0, len(attempts)), 0
	writeByTopic(&w, attempts, func(a attempt) string { return a.Topic }, func(a attempt) {
		w.int32(int32(a.Partition))
		cuts, size = append(cuts, len(w)), size+a.end-a.start
	})
	binary.BigEndian.PutUint32(w, uint32(len(w)+size-4))
	cn.out = w

	if enc.socket == nil {
		enc.socket = bufio.NewWriterSize(nil, 32<<10)
	}
	enc.socket.Reset(cn.stream)
	defer enc.socket.Reset(nil)
	from := 0
	for i, cut := range cuts { // Flush reports the first error
		_, _ = enc.socket.Write(w[from:cut])
		_, _ = enc.socket.Write(enc.bytes(attempts[i].encodedBatch))
		from = cut
	}
	return enc.socket.Flush()
}

func readProduced(r *wireReader, version int16) (topics []produce.ResponseTopic, err error) {
	for range r.array() {
		t := produce.ResponseTopic{Topic: r.string()}
		for range r.array() {
			p := produce.ResponsePartition{Partition: r.int32(), ErrorCode: r.int16(), BaseOffset: r.int64(), LogAppendTime: r.int64()}
			if version >= 5 {
				p.LogStartOffset = r.int64()
			}
			if version >= 8 {
				for range r.array() {
					p.RecordErrors = append(p.RecordErrors, produce.ResponseError{BatchIndex: r.int32(), BatchIndexErrorMessage: r.string()})
				}
				p.ErrorMessage = r.string()
			}
			t.Partitions = append(t.Partitions, p)
		}
		topics = append(topics, t)
	}
	r.int32() // the throttle time, for which the broker holds back the next answer itself
	if r.err == nil && r.left != 0 {
		return nil, errMalformed
	}
	return topics, r.err
}
