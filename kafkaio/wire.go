package kafkaio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
)

var errMalformed = errors.New("a length does not fit the message that holds it")

// A wireReader reads Kafka's fixed-width encoding from a message of known size, and allocates no
// more than that size. After the first error, each read gives zero.
type wireReader struct {
	in      io.Reader
	left    int
	err     error
	scratch [8]byte
}

func wireReaderOf(b []byte) *wireReader { return &wireReader{in: bytes.NewReader(b), left: len(b)} }

func (r *wireReader) has(n int) bool {
	if r.err == nil && n > r.left {
		r.err = errMalformed
	}
	return r.err == nil
}

func (r *wireReader) fill(b []byte) []byte {
	if r.has(len(b)) {
		r.left -= len(b)
		_, r.err = io.ReadFull(r.in, b)
	}
	if r.err != nil {
		clear(b)
	}
	return b
}

func (r *wireReader) int16() int16 { return int16(binary.BigEndian.Uint16(r.fill(r.scratch[:2]))) }
func (r *wireReader) int32() int32 { return int32(binary.BigEndian.Uint32(r.fill(r.scratch[:4]))) }
func (r *wireReader) int64() int64 { return int64(binary.BigEndian.Uint64(r.fill(r.scratch[:8]))) }

func (r *wireReader) string() string { return string(r.take(int(r.int16()))) }
func (r *wireReader) bytes() []byte  { return r.take(int(r.int32())) }

func (r *wireReader) take(n int) []byte {
	if n <= 0 || !r.has(n) {
		return nil
	}
	return r.fill(make([]byte, n))
}

// array reads a count, and yields that often, or until an error. Each element must read something.
func (r *wireReader) array() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for i := range r.int32() {
			if r.err != nil || !yield(i) {
				return
			}
		}
	}
}

// A wireWriter appends in Kafka's fixed-width encoding.
type wireWriter []byte

func (w *wireWriter) int8(v int8)   { *w = append(*w, byte(v)) }
func (w *wireWriter) int16(v int16) { *w = binary.BigEndian.AppendUint16(*w, uint16(v)) }
func (w *wireWriter) int32(v int32) { *w = binary.BigEndian.AppendUint32(*w, uint32(v)) }
func (w *wireWriter) int64(v int64) { *w = binary.BigEndian.AppendUint64(*w, uint64(v)) }

func (w *wireWriter) string(s string) {
	w.int16(int16(len(s)))
	*w = append(*w, s...)
}

// writeByTopic writes an array of topics, each with an array of its items. Items of one topic must be adjacent.
func writeByTopic[T any](w *wireWriter, items []T, topicOf func(T) string, write func(T)) {
	countAt, topics := len(*w), uint32(0)
	w.int32(0)
	for len(items) > 0 {
		n := 1
		for n < len(items) && topicOf(items[n]) == topicOf(items[0]) {
			n++
		}
		w.string(topicOf(items[0]))
		w.int32(int32(n))
		for _, item := range items[:n] {
			write(item)
		}
		items = items[n:]
		topics++
	}
	binary.BigEndian.PutUint32((*w)[countAt:], topics)
}
