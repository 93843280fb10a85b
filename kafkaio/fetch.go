package kafkaio

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// The fetch request is written and read here, because kafka-go's decoder unpacks every batch with
// no bound on its size, and drops the last offset of a batch. Versions 4 to 11 are spoken.

type fetchRequest struct {
	wait     time.Duration
	maxBytes int
	// wants has each topic's partitions side by side. If the first batch that the broker comes to
	// is over the limits, it sends that one all the same.
	wants []fetchWant
}

type fetchWant struct {
	tp       topicPartition
	offset   int64
	maxBytes int
}

type fetchResponse struct {
	throttle time.Duration
	parts    []fetchPart
}

type fetchPart struct {
	tp         topicPartition
	err        error
	highWater  int64
	lastStable int64
	aborted    []abortedTxn
	// batches is an allocation of its own, so that a record that is kept holds no other partition's.
	batches []byte
}

type abortedTxn struct{ producer, firstOffset int64 }

// fetch reuses the memory of res.
func (p *pool) fetch(ctx context.Context, addr string, req *fetchRequest, res *fetchResponse) error {
	var refused error
	err := p.use(ctx, addr, req.wait+p.client.timeout, true, func(cn *conn) error {
		version := cn.versions[protocol.Fetch]
		if version < 4 {
			return kafka.UnsupportedVersion
		}
		cn.serial++
		cn.out = req.appendTo(cn.out[:0], version, cn.serial, cn.clientID)
		if _, err := cn.stream.Write(cn.out); err != nil {
			return err
		}
		size, err := cn.awaitAnswer()
		if err != nil {
			return err
		}
		r := &wireReader{in: cn.in, left: 8 + size}
		r.int64() // the size and the serial number
		refused = res.read(r, version)
		if r.err == nil && r.left != 0 {
			return errMalformed
		}
		return r.err
	})
	if err != nil {
		return err
	}
	return refused
}

func (req *fetchRequest) appendTo(w wireWriter, version int16, serial int32, clientID string) []byte {
	w.int32(0) // the size, set below
	w.int16(int16(protocol.Fetch))
	w.int16(version)
	w.int32(serial)
	w.string(clientID)

	w.int32(-1) // not a replica
	w.int32(millis(req.wait))
	w.int32(1) // answer as soon as there is a byte
	w.int32(int32(req.maxBytes))
	w.int8(int8(kafka.ReadCommitted))
	if version >= 7 {
		w.int32(0)  // no session, and
		w.int32(-1) // none wanted
	}
	writeByTopic(&w, req.wants, func(want fetchWant) string { return want.tp.topic }, func(want fetchWant) {
		w.int32(want.tp.number)
		if version >= 9 {
			w.int32(-1) // the leader's epoch
		}
		w.int64(want.offset)
		if version >= 5 {
			w.int64(-1) // a replica's log start
		}
		w.int32(int32(want.maxBytes))
	})
	if version >= 7 {
		w.int32(0) // no topics to forget
	}
	if version >= 11 {
		w.string("") // no rack
	}
	binary.BigEndian.PutUint32(w, uint32(len(w)-4))
	return w
}

// read returns the error code of the whole answer. A broken answer shows in r.err.
func (res *fetchResponse) read(r *wireReader, version int16) (refused error) {
	clear(res.parts)
	res.parts = res.parts[:0]
	res.throttle = time.Duration(r.int32()) * time.Millisecond
	if version >= 7 {
		refused = codeError(r.int16())
		r.int32() // the session
	}
	for range r.array() {
		topic := r.string()
		for range r.array() {
			part := fetchPart{tp: topicPartition{topic, r.int32()}, err: codeError(r.int16()), highWater: r.int64(), lastStable: r.int64()}
			if version >= 5 {
				r.int64() // the log start
			}
			for range r.array() {
				part.aborted = append(part.aborted, abortedTxn{r.int64(), r.int64()})
			}
			if version >= 11 {
				r.int32() // a preferred replica, which only a client with a rack is given
			}
			part.batches = r.bytes()
			res.parts = append(res.parts, part)
		}
	}
	return refused
}
