package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// The fetch request is written and read here, because kafka-go's decoder decompresses every batch with
// no bound on its size, and drops the last offset of a batch. Versions 4 to 13 are spoken.

// fetchByIDFrom is the first version that names topics by id. It came with Kafka 3.1.
const fetchByIDFrom = 13

type fetchRequest struct {
	wait     time.Duration
	maxBytes int
	// wants has each topic's partitions side by side. If the first batch that the broker comes to
	// is over the limits, it sends that one all the same.
	wants []fetchWant
}

type fetchWant struct {
	tp          broker.TopicPartition
	topicID     broker.TopicID
	leaderEpoch int32
	offset      int64
	maxBytes    int
}

type fetchResponse struct {
	version  int16
	err      error // of the whole request
	throttle time.Duration
	results  map[broker.TopicPartition]fetchResult
}

type fetchResult struct {
	err        error
	highWater  int64
	lastStable int64
	aborted    []batch.AbortedTxn
	// batches is an allocation of its own, so that a queue holds no other partition's memory.
	batches []byte
}

// fetch reuses the memory of res.
func fetch(ctx context.Context, pool *broker.Pool, addr string, req *fetchRequest, res *fetchResponse) error {
	names, version := topicNames{}, int16(fetchByIDFrom)
	for _, want := range req.wants {
		names[want.topicID] = want.tp.Topic
	}
	if !names.complete() {
		version--
	}
	err := pool.AskRaw(ctx, addr, broker.RawRequest{
		Key: protocol.Fetch, MinVersion: 4, MaxVersion: version, FlexibleFrom: 12, Wait: req.wait, Repeatable: true,
		Write: req.write, Read: func(r *broker.Reader, version int16) { res.read(r, version, names) },
	})
	return cmp.Or(err, res.err)
}

// unverified reports whether the answer has records of a topic whose id the broker was not given to check.
func (res *fetchResponse) unverified(req *fetchRequest) bool {
	return res.version < fetchByIDFrom && slices.ContainsFunc(req.wants, func(want fetchWant) bool {
		return want.topicID != broker.TopicID{} && len(res.results[want.tp].batches) > 0
	})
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
	write := func(want fetchWant) {
		w.Int32(want.tp.Number)
		if version >= 9 {
			w.Int32(want.leaderEpoch)
		}
		w.Int64(want.offset)
		if version >= 12 {
			w.Int32(-1) // the last record's epoch; checkLeader does that job, for older brokers too
		}
		if version >= 5 {
			w.Int64(-1) // a replica's log start
		}
		w.Int32(int32(want.maxBytes))
	}
	if version >= fetchByIDFrom {
		broker.WriteByTopicID(w, req.wants, func(want fetchWant) broker.TopicID { return want.topicID }, write)
	} else {
		broker.WriteByTopic(w, req.wants, func(want fetchWant) string { return want.tp.Topic }, write)
	}
	if version >= 7 {
		w.Array(0) // no topics to forget
	}
	if version >= 11 {
		w.String("") // no rack
	}
}

func (res *fetchResponse) read(r *broker.Reader, version int16, names topicNames) {
	if clear(res.results); res.results == nil {
		res.results = map[broker.TopicPartition]fetchResult{}
	}
	res.version, res.err, res.throttle = version, nil, r.Throttle()
	if version >= 7 {
		res.err = broker.CodeError(r.Int16())
		r.Int32() // the session
	}
	for range r.Array() {
		topic := names.read(r, version >= fetchByIDFrom)
		for range r.Array() {
			tp := broker.TopicPartition{Topic: topic, Number: r.Int32()}
			got := fetchResult{err: broker.CodeError(r.Int16()), highWater: r.Int64(), lastStable: r.Int64()}
			if version >= 5 {
				r.Int64() // the log start
			}
			for range r.Array() {
				got.aborted = append(got.aborted, batch.AbortedTxn{Producer: r.Int64(), FirstOffset: r.Int64()})
				r.SkipTags()
			}
			if version >= 11 {
				r.Int32() // a preferred replica, which only a client with a rack is given
			}
			got.batches = r.Bytes()
			r.SkipTags()
			res.results[tp] = got
		}
		r.SkipTags()
	}
}
