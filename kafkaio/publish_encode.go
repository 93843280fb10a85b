package kafkaio

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// A batchEncoder writes the record batches of one request into one buffer, with no allocation per message.
type batchEncoder struct {
	source string
	codec  compress.Compression
	out    []byte
	packed bytes.Buffer
	// socket gathers a request's small pieces.
	socket *bufio.Writer
	// headers is the encoding of the current message's headers.
	headers []byte
	layout  headerLayout
	own     ownHeaders
	// fetched keeps the compiler from dropping prefetch's reads.
	fetched byte
}

func (s *publishSession) takeEncoder() *batchEncoder {
	select {
	case e := <-s.encoders:
		e.out = e.out[:0]
		return e
	default:
		return &batchEncoder{source: s.cfg.Source, codec: s.codec}
	}
}

func (s *publishSession) keepEncoder(e *batchEncoder) {
	if cap(e.out) > 2*maxRequestBytes {
		return
	}
	select {
	case s.encoders <- e:
	default:
	}
}

// An encodedBatch is a place in the encoder's buffer.
type encodedBatch struct {
	start, end int
	// count is its messages, and plain its bytes before compression.
	count, plain int
}

func (e *batchEncoder) size() int { return len(e.out) }

func (e *batchEncoder) bytes(b encodedBatch) []byte { return e.out[b.start:b.end] }

// A batch in format 2 starts with 61 bytes; in a request its length comes before them.
const (
	batchPrefix  = 4 + 61
	checksumFrom = 4 + 21
)

var checksumTable = crc32.MakeTable(crc32.Castagnoli)

// encode writes a batch of as many messages as fit in limit bytes, and at least one.
// An error is about the first message.
func (e *batchEncoder) encode(msgs []*transport.Message, limit int, id identity, sequence int32, stamp time.Time) (encodedBatch, error) {
	b := encodedBatch{start: len(e.out)}
	e.out = append(e.out, make([]byte, batchPrefix)...)
	for i, m := range msgs {
		if i%fetchAhead == 0 {
			e.fetched += prefetch(msgs[i:min(i+fetchAhead, len(msgs))])
		}
		count, err := e.encodeHeaders(m)
		if err != nil && b.count == 0 {
			e.out = e.out[:b.start]
			return b, &transport.HoldError{Reason: state.HeldInvalid, Err: err}
		}
		// Attributes and the timestamp's delta take a byte each.
		size := 2 + varintSize(b.count) + sizedLen(m.Key) + sizedLen(m.Payload) + varintSize(count) + len(e.headers)
		if err != nil || b.count > 0 && len(e.out)-b.start+size > limit {
			break
		}
		if need := len(e.out) + size + binary.MaxVarintLen64; need > cap(e.out) { // append would copy five times as much
			e.out = append(make([]byte, 0, max(need, min(4*need, maxRequestBytes+maxBatchBytes))), e.out...)
		}
		out := append(binary.AppendVarint(e.out, int64(size)), 0, 0)
		out = binary.AppendVarint(out, int64(b.count))
		out = appendNullable(appendNullable(out, m.Key), m.Payload)
		e.out = append(binary.AppendVarint(out, int64(count)), e.headers...)
		b.count++
	}
	b.plain = len(e.out) - b.start
	codec, err := e.compress(b.start + batchPrefix)
	if err != nil {
		e.out = e.out[:b.start]
		return b, err
	}
	b.end = len(e.out)

	be, batch := binary.BigEndian, e.bytes(b)
	h := be.AppendUint32(batch[:0], uint32(len(batch)-4))
	h = be.AppendUint64(h, 0) // the base offset, which the broker sets
	h = be.AppendUint32(h, uint32(len(batch)-16))
	h = append(h, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0) // no leader epoch, format 2, room for the checksum
	h = be.AppendUint16(h, uint16(codec))
	h = be.AppendUint32(h, uint32(b.count-1))
	h = be.AppendUint64(be.AppendUint64(h, uint64(stamp.UnixMilli())), uint64(stamp.UnixMilli()))
	h = be.AppendUint16(be.AppendUint64(h, uint64(id.id)), uint16(id.epoch))
	_ = be.AppendUint32(be.AppendUint32(h, uint32(sequence)), uint32(b.count))
	be.PutUint32(batch[checksumFrom-4:], crc32.Checksum(batch[checksumFrom:], checksumTable))
	return b, nil
}

const fetchAhead = 32

// prefetch reads a byte from each cache line of small messages. A partition's messages are scattered over
// the relay's pages, and in so tight a loop the processor waits for many of them at once.
func prefetch(msgs []*transport.Message) (sum byte) {
	for _, m := range msgs {
		sum += byte(len(m.Key) + len(m.ID) + m.Time.Nanosecond())
	}
	for _, m := range msgs {
		for _, field := range [...][]byte{m.Key, m.ID, m.Type, m.Payload[:min(len(m.Payload), 512)]} {
			for i := len(field) - 1; i >= 0; i -= 64 {
				sum += field[i]
			}
		}
	}
	return sum
}

// compress packs the buffer from a place on, unless that would make it larger and so perhaps too large.
func (e *batchEncoder) compress(from int) (compress.Compression, error) {
	if e.codec == compress.None {
		return compress.None, nil
	}
	e.packed.Reset()
	w := e.codec.Codec().NewWriter(&e.packed)
	_, err := w.Write(e.out[from:])
	if closed := w.Close(); err == nil {
		err = closed
	}
	if err != nil {
		return compress.None, fmt.Errorf("compress with %s: %w", e.codec, err)
	}
	if e.packed.Len() >= len(e.out)-from {
		return compress.None, nil
	}
	e.out = append(e.out[:from], e.packed.Bytes()...)
	return e.codec, nil
}

// encodeHeaders sets e.headers and returns their number.
func (e *batchEncoder) encodeHeaders(m *transport.Message) (int, error) {
	l := &e.layout
	// Neighbours mostly differ only in their ids and fractions of a second, which are written over the last.
	if !l.fits(m) || !e.own.same(m.Headers) {
		l.count = 0
		if err := e.own.parse(m.Headers); err != nil {
			return 0, err
		}
		e.layOutHeaders(m)
	}
	copy(e.headers[l.ids[0]:], m.ID)
	copy(e.headers[l.ids[1]:], m.ID)
	fraction := e.headers[l.fraction:][:6]
	for i, micros := 5, uint32(m.Time.Nanosecond())/1000; i >= 0; i, micros = i-1, micros/10 {
		fraction[i] = '0' + byte(micros%10)
	}
	return l.count, nil
}

// A headerLayout describes the encoder's headers. Its count is 0 if there are none.
type headerLayout struct {
	count int
	// ids and fraction are places in the headers.
	ids      [2]int
	fraction int

	idSize    int
	eventType []byte
	// clock is the text of second, up to the fraction.
	second int64
	clock  []byte
}

func (l *headerLayout) fits(m *transport.Message) bool {
	return l.count > 0 && len(m.ID) == l.idSize && m.Time.Unix() == l.second && bytes.Equal(m.Type, l.eventType)
}

func (e *batchEncoder) layOutHeaders(m *transport.Message) {
	l := &e.layout
	if len(l.clock) == 0 || m.Time.Unix() != l.second {
		l.clock, l.second = m.Time.UTC().AppendFormat(l.clock[:0], "2006-01-02T15:04:05."), m.Time.Unix()
	}
	l.count, l.idSize, l.eventType = 5+e.own.count, len(m.ID), append(l.eventType[:0], m.Type...)
	h := appendHeader(e.headers[:0], wire.MessageID, m.ID)
	l.ids[0] = len(h) - len(m.ID)
	h = appendHeader(h, wire.SpecVersion, wire.SpecVersionValue)
	h = appendHeader(h, wire.ID, m.ID)
	l.ids[1] = len(h) - len(m.ID)
	if !e.own.hasSource { // its place marks it as the relay's: see wire.RelayHeaders
		h = appendHeader(h, wire.Source, e.source)
		l.count++
	}
	if len(m.Type) > 0 {
		h = appendHeader(h, wire.Type, m.Type)
	} else {
		h = appendHeader(h, wire.Type, wire.Untyped)
	}
	const rest = "000000Z"
	h = append(binary.AppendVarint(appendSized(h, wire.Time), int64(len(l.clock)+len(rest))), l.clock...)
	l.fraction = len(h)
	e.headers = append(append(h, rest...), e.own.encoded...)
}

func appendHeader[V string | []byte](b []byte, name string, value V) []byte {
	return appendSized(appendSized(b, name), value)
}

func appendSized[V string | []byte](b []byte, v V) []byte {
	return append(binary.AppendVarint(b, int64(len(v))), v...)
}

func appendNullable(b, v []byte) []byte {
	if v == nil {
		return binary.AppendVarint(b, -1)
	}
	return appendSized(b, v)
}

func varintSize(n int) int { return (bits.Len(uint(n)<<1|1) + 6) / 7 }

func sizedLen(v []byte) int { return varintSize(len(v)) + len(v) }
