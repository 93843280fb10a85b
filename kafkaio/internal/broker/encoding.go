package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"
	"time"
)

var errMalformed = errors.New("a length does not fit the message that holds it")

// A Reader reads Kafka's fixed-width encoding from a message of known size, and allocates no
// more than that size. After the first error, each read gives zero.
type Reader struct {
	in      io.Reader
	left    int
	err     error
	scratch [8]byte
}

// NewReader reads from b.
func NewReader(b []byte) *Reader { return &Reader{in: bytes.NewReader(b), left: len(b)} }

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Finish returns the first error, or an error if some of the message is unread.
func (r *Reader) Finish() error {
	if r.err == nil && r.left != 0 {
		return errMalformed
	}
	return r.err
}

func (r *Reader) has(n int) bool {
	if r.err == nil && n > r.left {
		r.err = errMalformed
	}
	return r.err == nil
}

func (r *Reader) fill(b []byte) []byte {
	if r.has(len(b)) {
		r.left -= len(b)
		_, r.err = io.ReadFull(r.in, b)
	}
	if r.err != nil {
		clear(b)
	}
	return b
}

func (r *Reader) Int16() int16 { return int16(binary.BigEndian.Uint16(r.fill(r.scratch[:2]))) }
func (r *Reader) Int32() int32 { return int32(binary.BigEndian.Uint32(r.fill(r.scratch[:4]))) }
func (r *Reader) Int64() int64 { return int64(binary.BigEndian.Uint64(r.fill(r.scratch[:8]))) }

func (r *Reader) String() string { return string(r.take(int(r.Int16()))) }
func (r *Reader) Bytes() []byte  { return r.take(int(r.Int32())) }

func (r *Reader) take(n int) []byte {
	if n <= 0 || !r.has(n) {
		return nil
	}
	return r.fill(make([]byte, n))
}

// Array reads a count, and yields that often, or until an error. Each element must read something.
func (r *Reader) Array() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for i := range r.Int32() {
			if r.err != nil || !yield(i) {
				return
			}
		}
	}
}

// A Writer builds a request in Kafka's fixed-width encoding.
type Writer struct {
	buf      []byte
	borrowed []borrowedBytes
}

// borrowedBytes belong in the request before buf[at].
type borrowedBytes struct {
	at   int
	data []byte
}

func (w *Writer) Int8(v int8)   { w.buf = append(w.buf, byte(v)) }
func (w *Writer) Int16(v int16) { w.buf = binary.BigEndian.AppendUint16(w.buf, uint16(v)) }
func (w *Writer) Int32(v int32) { w.buf = binary.BigEndian.AppendUint32(w.buf, uint32(v)) }
func (w *Writer) Int64(v int64) { w.buf = binary.BigEndian.AppendUint64(w.buf, uint64(v)) }

func (w *Writer) String(s string) {
	w.Int16(int16(len(s)))
	w.buf = append(w.buf, s...)
}

// Borrow adds data without a copy. It must not change until the request has been sent.
func (w *Writer) Borrow(data []byte) {
	w.borrowed = append(w.borrowed, borrowedBytes{len(w.buf), data})
}

func (w *Writer) size() int {
	size := len(w.buf)
	for _, b := range w.borrowed {
		size += len(b.data)
	}
	return size
}

// flush sends the request after its size, and empties w.
func (w *Writer) flush(out *bufio.Writer) error {
	from := 0
	_, _ = out.Write(binary.BigEndian.AppendUint32(out.AvailableBuffer(), uint32(w.size()))) // Flush reports the first error
	for _, b := range w.borrowed {
		_, _ = out.Write(w.buf[from:b.at])
		_, _ = out.Write(b.data)
		from = b.at
	}
	_, _ = out.Write(w.buf[from:])
	clear(w.borrowed)
	w.buf, w.borrowed = w.buf[:0], w.borrowed[:0]
	return out.Flush()
}

// WriteByTopic writes an array of topics, each with an array of its items. Items of one topic must be adjacent.
func WriteByTopic[T any](w *Writer, items []T, topicOf func(T) string, write func(T)) {
	countAt, topics := len(w.buf), uint32(0)
	w.Int32(0)
	for len(items) > 0 {
		n := 1
		for n < len(items) && topicOf(items[n]) == topicOf(items[0]) {
			n++
		}
		w.String(topicOf(items[0]))
		w.Int32(int32(n))
		for _, item := range items[:n] {
			write(item)
		}
		items = items[n:]
		topics++
	}
	binary.BigEndian.PutUint32(w.buf[countAt:], topics)
}

// Millis returns a duration as the protocol gives one.
func Millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), math.MaxInt32)) }
