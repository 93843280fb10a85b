package broker

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"
	"time"
)

var errMalformed = errors.New("a length does not fit the message that holds it")

// A Reader reads Kafka's encoding from a message of known size, and allocates no more than that size.
// After the first error, each read gives zero. In a flexible version (KIP-482) it reads compact lengths.
type Reader struct {
	in      io.Reader
	left    int
	err     error
	scratch [8]byte

	flexible bool
	throttle time.Duration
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

func (r *Reader) Int8() int8   { return int8(r.fill(r.scratch[:1])[0]) }
func (r *Reader) Int16() int16 { return int16(binary.BigEndian.Uint16(r.fill(r.scratch[:2]))) }
func (r *Reader) Int32() int32 { return int32(binary.BigEndian.Uint32(r.fill(r.scratch[:4]))) }
func (r *Reader) Int64() int64 { return int64(binary.BigEndian.Uint64(r.fill(r.scratch[:8]))) }

func (r *Reader) Bytes() []byte { return r.take(r.length()) }

func (r *Reader) String() string {
	if r.flexible {
		return string(r.Bytes())
	}
	return string(r.take(int(r.Int16())))
}

func (r *Reader) TopicID() (id TopicID) {
	r.fill(id[:])
	return id
}

// Throttle reads an answer's throttle time, which the pool then waits out.
func (r *Reader) Throttle() time.Duration {
	r.throttle = time.Duration(r.Int32()) * time.Millisecond
	return r.throttle
}

// SkipTags passes over the tagged fields that end each structure of a flexible version.
func (r *Reader) SkipTags() {
	for range r.Tags() {
	}
}

// Tags yields the number and the content of each tagged field. Other versions have none.
func (r *Reader) Tags() iter.Seq2[int, *Reader] {
	return func(yield func(int, *Reader) bool) {
		if !r.flexible {
			return
		}
		for range r.uvarint() {
			tag := r.uvarint()
			field := NewReader(r.take(r.uvarint()))
			if field.flexible = true; r.err != nil || !yield(tag, field) {
				return
			}
			r.err = field.err
		}
	}
}

func (r *Reader) uvarint() int {
	var v int64
	for shift := 0; shift < 35; shift += 7 {
		b := r.Int8()
		if v |= int64(b&0x7f) << shift; b >= 0 && v <= math.MaxInt32 {
			return int(v)
		}
	}
	r.err = cmp.Or(r.err, errMalformed)
	return 0
}

// length is negative for null.
func (r *Reader) length() int {
	if r.flexible {
		return r.uvarint() - 1
	}
	return int(r.Int32())
}

func (r *Reader) take(n int) []byte {
	if n <= 0 || !r.has(n) {
		return nil
	}
	return r.fill(make([]byte, n))
}

// Array reads a count, and yields that often, or until an error. Each element must read something.
func (r *Reader) Array() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for i := range int32(r.length()) {
			if r.err != nil || !yield(i) {
				return
			}
		}
	}
}

// A Writer builds a request in Kafka's encoding. In a flexible version it writes compact lengths.
type Writer struct {
	flexible bool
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

func (w *Writer) TopicID(id TopicID) { w.buf = append(w.buf, id[:]...) }

func (w *Writer) String(s string) {
	w.stringLength(len(s))
	w.buf = append(w.buf, s...)
}

// NullableString writes null for an empty string.
func (w *Writer) NullableString(s string) {
	if s == "" {
		w.stringLength(-1)
	} else {
		w.String(s)
	}
}

func (w *Writer) stringLength(n int) {
	if w.flexible {
		w.Array(n)
	} else {
		w.Int16(int16(n))
	}
}

// Array writes the count of the elements that follow, or -1 for null.
func (w *Writer) Array(n int) {
	if w.flexible {
		w.buf = binary.AppendUvarint(w.buf, uint64(n+1))
	} else {
		w.Int32(int32(n))
	}
}

// NoTags ends a structure. Only a flexible version marks that.
func (w *Writer) NoTags() {
	if w.flexible {
		w.Int8(0)
	}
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

// WriteByTopic writes an array of topics, each with its name and an array of its items. Items of one topic must be
// adjacent. It ends each structure itself.
func WriteByTopic[T any](w *Writer, items []T, topicOf func(T) string, write func(T)) {
	writeGroups(w, items, topicOf, w.String, write)
}

// WriteByTopicID is [WriteByTopic] for the versions that name topics by id.
func WriteByTopicID[T any](w *Writer, items []T, topicOf func(T) TopicID, write func(T)) {
	writeGroups(w, items, topicOf, w.TopicID, write)
}

func writeGroups[T any, K comparable](w *Writer, items []T, keyOf func(T) K, writeKey func(K), write func(T)) {
	groups := 0
	for i := range items {
		if i == 0 || keyOf(items[i]) != keyOf(items[i-1]) {
			groups++
		}
	}
	w.Array(groups)
	for len(items) > 0 {
		n := 1
		for n < len(items) && keyOf(items[n]) == keyOf(items[0]) {
			n++
		}
		writeKey(keyOf(items[0]))
		w.Array(n)
		for _, item := range items[:n] {
			write(item)
			w.NoTags()
		}
		w.NoTags()
		items = items[n:]
	}
}

// Millis returns a duration as the protocol gives one.
func Millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), math.MaxInt32)) }
