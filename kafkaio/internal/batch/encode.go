package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
)

const (
	// MaxBytes is the largest batch that a default topic accepts. A larger message travels alone.
	MaxBytes = 1_000_000
	// MaxRequestBytes bounds the batches of one request, but for the last. The batches beyond it wait for the next.
	MaxRequestBytes = 2 << 20
)

// A Producer is the id and epoch under which a broker tracks sequence numbers.
type Producer struct {
	ID    int64
	Epoch int16
}

// An Encoder writes the record batches of one request into one buffer, with no allocation per message.
type Encoder struct {
	codec      compress.Compression
	out        []byte
	compressed bytes.Buffer
	headers    headerEncoder
}

// NewEncoder returns an encoder that gives source to the messages that have no CloudEvents source.
func NewEncoder(source string, codec compress.Compression) *Encoder {
	return &Encoder{codec: codec, headers: headerEncoder{source: source}}
}

// Encoded is a batch in the encoder's buffer.
type Encoded struct {
	// Count is its messages, and PlainSize its bytes before compression.
	Count, PlainSize int
	start, end       int
}

// Size is the bytes that the batch takes in a request.
func (b Encoded) Size() int { return b.end - b.start }

// Size is the bytes of all batches so far.
func (e *Encoder) Size() int { return len(e.out) }

// Bytes returns a batch, after its length, as a produce request holds it.
func (e *Encoder) Bytes(b Encoded) []byte { return e.out[b.start:b.end] }

// Discard takes back b, which must be the last batch.
func (e *Encoder) Discard(b Encoded) { e.out = e.out[:b.start] }

// Reset forgets the batches. It keeps their memory, unless a very large message made that grow.
func (e *Encoder) Reset() {
	if e.out = e.out[:0]; cap(e.out) > 2*MaxRequestBytes {
		*e = *NewEncoder(e.headers.source, e.codec)
	}
}

// In a request, a batch's length comes before it.
const (
	batchPrefix  = 4 + atRecords
	checksumFrom = 4 + atAttributes
)

// Encode writes a batch of as many messages as fit in limit bytes, and at least one.
// An error is about the first message.
func (e *Encoder) Encode(msgs []*transport.Message, limit int, producer Producer, sequence int32, timestamp time.Time) (Encoded, error) {
	b := Encoded{start: len(e.out)}
	e.out = append(e.out, make([]byte, batchPrefix)...)
	for _, m := range msgs {
		count, err := e.headers.encode(m)
		if err != nil && b.Count == 0 {
			e.out = e.out[:b.start]
			return b, &transport.HoldError{Reason: state.HeldInvalid, Err: err}
		}
		// Attributes and the timestamp's delta take a byte each.
		size := 2 + varintSize(b.Count) + sizedLen(m.Key) + sizedLen(m.Payload) + varintSize(count) + len(e.headers.encoded)
		if err != nil || b.Count > 0 && len(e.out)-b.start+varintSize(size)+size > limit {
			break
		}
		if need := len(e.out) + size + binary.MaxVarintLen64; need > cap(e.out) { // append would copy five times as much
			e.out = append(make([]byte, 0, max(need, min(2*need, MaxRequestBytes+MaxBytes))), e.out...)
		}
		out := append(binary.AppendVarint(e.out, int64(size)), 0, 0)
		out = binary.AppendVarint(out, int64(b.Count))
		out = appendNullable(appendNullable(out, m.Key), m.Payload)
		e.out = append(binary.AppendVarint(out, int64(count)), e.headers.encoded...)
		b.Count++
	}
	b.PlainSize = len(e.out) - b.start
	codec, err := e.compress(b.start + batchPrefix)
	if err != nil {
		e.out = e.out[:b.start]
		return b, err
	}
	b.end = len(e.out)

	be, batch := binary.BigEndian, e.Bytes(b)
	h := be.AppendUint32(batch[:0], uint32(len(batch)-4))
	h = be.AppendUint64(h, 0) // the base offset, which the broker sets
	h = be.AppendUint32(h, uint32(len(batch)-16))
	h = append(h, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0) // no leader epoch, format 2, room for the checksum
	h = be.AppendUint16(h, uint16(codec))
	h = be.AppendUint32(h, uint32(b.Count-1))
	h = be.AppendUint64(be.AppendUint64(h, uint64(timestamp.UnixMilli())), uint64(timestamp.UnixMilli()))
	h = be.AppendUint16(be.AppendUint64(h, uint64(producer.ID)), uint16(producer.Epoch))
	_ = be.AppendUint32(be.AppendUint32(h, uint32(sequence)), uint32(b.Count))
	be.PutUint32(batch[checksumFrom-4:], crc32.Checksum(batch[checksumFrom:], checksums))
	return b, nil
}

// compress compresses the buffer from a place on, unless that would make it larger and so perhaps too large.
func (e *Encoder) compress(from int) (compress.Compression, error) {
	if e.codec == compress.None {
		return compress.None, nil
	}
	e.compressed.Reset()
	w := e.codec.Codec().NewWriter(&e.compressed)
	_, err := w.Write(e.out[from:])
	if closed := w.Close(); err == nil {
		err = closed
	}
	if err != nil {
		return compress.None, fmt.Errorf("compress with %s: %w", e.codec, err)
	}
	if e.compressed.Len() >= len(e.out)-from {
		return compress.None, nil
	}
	e.out = append(e.out[:from], e.compressed.Bytes()...)
	return e.codec, nil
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
