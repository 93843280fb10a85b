package consume

import (
	"cmp"
	"context"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// The fetch request is written and read here, because kafka-go's decoder decompresses every batch with
// no bound on its size, and drops the last offset of a batch. Versions 4 to 11 are spoken.

type fetchRequest struct {
	wait     time.Duration
	maxBytes int
	// wants has each topic's partitions side by side. If the first batch that the broker comes to
	// is over the limits, it sends that one all the same.
	wants []fetchWant
}

type fetchWant struct {
	tp       broker.TopicPartition
	offset   int64
	maxBytes int
}

type fetchResponse struct {
	err      error // of the whole request
	throttle time.Duration
	results  []fetchResult
}

type fetchResult struct {
	tp         broker.TopicPartition
	err        error
	highWater  int64
	lastStable int64
	aborted    []batch.AbortedTxn
	// batches is an allocation of its own, so that a record that is kept holds no other partition's.
	batches []byte
}

// fetch reuses the memory of res.
func fetch(ctx context.Context, pool *broker.Pool, addr string, req *fetchRequest, res *fetchResponse) error {
	err := pool.AskRaw(ctx, addr, broker.RawRequest{
		Key: protocol.Fetch, MinVersion: 4, MaxVersion: 11, Wait: req.wait, Repeatable: true, Write: req.write, Read: res.read,
	})
	return cmp.Or(err, res.err)
}

func (req *fetchRequest) write(w *broker.Writer, version int16) {
	w.Int32(-1) // not a replica
	w.Int32(broker.Millis(req.wait))
	w.Int32(1) // answer as soon as there is a byte
	w.Int32(int32(req.maxBytes))
	w.Int8(int8(kafka.ReadCommitted))
	if version >= 7 {
		w.Int32(0)  // no session, and
		w.Int32(-1) // none wanted
	}
	broker.WriteByTopic(w, req.wants, func(want fetchWant) string { return want.tp.Topic }, func(want fetchWant) {
		w.Int32(want.tp.Number)
		if version >= 9 {
			w.Int32(-1) // the leader's epoch
		}
		w.Int64(want.offset)
		if version >= 5 {
			w.Int64(-1) // a replica's log start
		}
		w.Int32(int32(want.maxBytes))
	})
	if version >= 7 {
		w.Int32(0) // no topics to forget
	}
	if version >= 11 {
		w.String("") // no rack
	}
}

func (res *fetchResponse) read(r *broker.Reader, version int16) {
	clear(res.results)
	res.results, res.err = res.results[:0], nil
	res.throttle = time.Duration(r.Int32()) * time.Millisecond
	if version >= 7 {
		res.err = broker.CodeError(r.Int16())
		r.Int32() // the session
	}
	for range r.Array() {
		topic := r.String()
		for range r.Array() {
			got := fetchResult{tp: broker.TopicPartition{Topic: topic, Number: r.Int32()}, err: broker.CodeError(r.Int16()), highWater: r.Int64(), lastStable: r.Int64()}
			if version >= 5 {
				r.Int64() // the log start
			}
			for range r.Array() {
				got.aborted = append(got.aborted, batch.AbortedTxn{Producer: r.Int64(), FirstOffset: r.Int64()})
			}
			if version >= 11 {
				r.Int32() // a preferred replica, which only a client with a rack is given
			}
			got.batches = r.Bytes()
			res.results = append(res.results, got)
		}
	}
}
