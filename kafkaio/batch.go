package kafkaio

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// Where the fields of a record batch (format 2) lie.
const (
	atLength        = 8
	atMagic         = 16
	atChecksum      = 17
	atAttributes    = 21
	atLastDelta     = 23
	atBaseTime      = 27
	atMaxTime       = 35
	atProducer      = 43
	atCount         = 57
	atRecords       = 61
	lengthCountsFor = 12 // the length counts what follows it
)

// A batch's attributes.
const (
	attrCodec         = 0b111
	attrAppendTime    = 1 << 3
	attrTransactional = 1 << 4
	attrControl       = 1 << 5
)

// What an transport.Record and an transport.Header take in memory, beside their bytes.
const (
	recordCost = 128
	headerCost = 40
)

var (
	errBadRecord = errors.New("its records are malformed")
	errTooLarge  = errors.New("unpacked, it is larger than SourceConfig.MaxBatchBytes; raise that")

	checksums = crc32.MakeTable(crc32.Castagnoli)
)

// A rawBatch is one whole batch of at least atRecords bytes.
type rawBatch []byte

func (b rawBatch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b rawBatch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b rawBatch) attributes() uint16 { return binary.BigEndian.Uint16(b[atAttributes:]) }
func (b rawBatch) base() int64        { return b.int64(0) }

// next is the offset after the batch. Compaction keeps it, however many records it removes.
func (b rawBatch) next() int64 { return b.base() + int64(b.int32(atLastDelta)) + 1 }

// cutBatch returns the first batch of data, or nil if the broker's size limit cut it short.
func cutBatch(data []byte) (rawBatch, error) {
	if len(data) <= atMagic {
		return nil, nil
	}
	b := rawBatch(data)
	if magic := b[atMagic]; magic != 2 {
		return nil, fmt.Errorf("it is in message format %d, and only format 2 (Kafka 0.11 and later) can be read; start the group after it", magic)
	}
	size := lengthCountsFor + int64(b.int32(atLength))
	switch {
	case size < atRecords:
		return nil, errBadRecord
	case size > int64(len(b)):
		return nil, nil
	case b.base() < 0 || b.base() > math.MaxInt64/2 || b.int32(atLastDelta) < 0:
		return nil, errBadRecord
	}
	return b[:size], nil
}

// A stretch is what one fetch gave for one partition, less the batches decoded so far.
type stretch struct {
	data []byte
	cost int // the memory that it holds
	// aborted has the transactions that begin in or before data and were aborted, by first offset.
	aborted []abortedTxn
	// aborting has the producers whose aborted transaction has begun and not yet reached its marker.
	aborting map[int64]bool
}

// newStretch reads only the batches' headers. It returns the offset to fetch from next.
// A batch that cannot be read is left in, for the decoder to report.
func newStretch(part *fetchPart, from int64) (s *stretch, next int64, unreadable bool) {
	whole, next := 0, from
	for {
		b, err := cutBatch(part.batches[whole:])
		if err != nil {
			whole, unreadable = len(part.batches), true
		}
		if b == nil {
			break
		}
		whole, next = whole+len(b), max(next, b.next())
	}
	if next == from && !unreadable {
		return nil, from, false
	}
	slices.SortFunc(part.aborted, func(a, b abortedTxn) int { return cmp.Compare(a.firstOffset, b.firstOffset) })
	return &stretch{data: part.batches[:whole], cost: len(part.batches) + recordCost, aborted: part.aborted}, next, unreadable
}

// committed reports whether b holds records for a consumer. It must see each batch once, in order.
func (s *stretch) committed(b rawBatch) bool {
	if b.attributes()&(attrTransactional|attrControl) == 0 {
		return true
	}
	for len(s.aborted) > 0 && s.aborted[0].firstOffset < b.next() {
		if s.aborting == nil {
			s.aborting = map[int64]bool{}
		}
		s.aborting[s.aborted[0].producer] = true
		s.aborted = s.aborted[1:]
	}
	if b.attributes()&attrControl != 0 {
		delete(s.aborting, b.int64(atProducer)) // a producer has one transaction at a time, so this ends it
		return false
	}
	return !s.aborting[b.int64(atProducer)]
}

// A decoder turns one partition's stretches into records, which share the stretches' bytes.
type decoder struct {
	tp       topicPartition
	maxBatch int
	// next is the first offset not yet decoded. A fetch starts with a whole batch, so it may hold earlier ones.
	next int64

	records []transport.Record
	cost    int                // the memory that records holds
	headers []transport.Header // spare room for the next records' headers
	names   [16]string         // the last record's header names, which the next most likely repeats
}

// take hands the records over.
func (d *decoder) take() []transport.Record {
	records := d.records
	d.records, d.cost, d.headers = nil, 0, nil
	return records
}

// decode adds whole batches of s until it is used up, or the records cost at least enough.
// After an error, the records are those before the batch at d.next.
func (d *decoder) decode(s *stretch, enough int) error {
	for len(s.data) > 0 && d.cost < enough {
		b, err := cutBatch(s.data)
		if b == nil {
			return cmp.Or(err, errBadRecord)
		}
		if crc32.Checksum(b[atAttributes:], checksums) != uint32(b.int32(atChecksum)) {
			return errors.New("its checksum is wrong; if that lasts, the broker's copy is damaged")
		}
		if s.committed(b) && b.next() > d.next {
			before := len(d.records)
			if err := d.decodeBatch(b); err != nil {
				d.records = d.records[:before]
				return err
			}
		}
		d.next, s.data = max(d.next, b.next()), s.data[len(b):]
	}
	return nil
}

func (d *decoder) decodeBatch(b rawBatch) error {
	count := int(b.int32(atCount))
	if count == 0 {
		return nil // emptied by compaction
	}
	data, err := unpack(int(b.attributes()&attrCodec), b[atRecords:], d.maxBatch)
	if err != nil {
		return err
	}
	const smallestRecord = 7
	if count < 0 || count > len(data)/smallestRecord {
		return errBadRecord
	}
	room := d.maxBatch - len(data) - count*recordCost
	if room < 0 {
		return errTooLarge
	}
	d.records = slices.Grow(d.records, count)
	all, last := varReader{rest: data}, int64(-1)
	for left := count; left > 0; left-- {
		r := varReader{rest: all.bytes()}
		r.skip(1) // attributes, of which there are none
		ms, delta := b.int64(atBaseTime)+r.int(), r.int()
		record := transport.Record{Topic: d.tp.topic, Partition: int(d.tp.number), Offset: b.base() + delta, Key: r.bytes(), Payload: r.bytes()}
		if record.Headers, err = d.decodeHeaders(&r, left, &room); err != nil {
			return err
		}
		if r.bad || len(r.rest) > 0 || delta <= last || delta > int64(b.int32(atLastDelta)) {
			return errBadRecord
		}
		last = delta
		if b.attributes()&attrAppendTime != 0 {
			ms = b.int64(atMaxTime)
		}
		if ms >= 0 {
			record.Timestamp = time.UnixMilli(ms)
		}
		if record.Offset >= d.next {
			d.records = append(d.records, record)
		}
	}
	if len(all.rest) > 0 {
		return errBadRecord
	}
	d.cost += d.maxBatch - room
	return nil
}

// decodeHeaders takes their memory from room. recordsLeft tells it how much to allocate ahead.
func (d *decoder) decodeHeaders(r *varReader, recordsLeft int, room *int) ([]transport.Header, error) {
	count := r.int()
	if count < 0 || count > int64(len(r.rest)/2) {
		return nil, errBadRecord
	}
	if count == 0 {
		return nil, nil
	}
	n := int(count)
	if n > len(d.headers) {
		if n*headerCost > *room {
			return nil, errTooLarge
		}
		d.headers = make([]transport.Header, max(n, min(n*recordsLeft, 1024)))
	}
	headers := d.headers[:n:n]
	d.headers = d.headers[n:]
	*room -= n * headerCost
	for i := range headers {
		name, known := r.bytes(), &d.names[i%len(d.names)]
		if *known != string(name) {
			*known = string(name)
			*room -= len(name)
		}
		headers[i] = transport.Header{Name: *known, Value: r.bytes()}
	}
	if *room < 0 {
		return nil, errTooLarge
	}
	return headers, nil
}

// A varReader reads the variable-length encoding of records. Once bad, it stays so.
type varReader struct {
	rest []byte
	bad  bool
}

func (r *varReader) int() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *varReader) skip(n int64) []byte {
	if n < 0 || n > int64(len(r.rest)) {
		r.rest, r.bad = nil, true
		return nil
	}
	b := r.rest[:n:n] // so that appending to it cannot overwrite its neighbour
	r.rest = r.rest[n:]
	return b
}

// bytes keeps null and empty apart.
func (r *varReader) bytes() []byte {
	n := r.int()
	if n == -1 {
		return nil
	}
	return r.skip(n)
}
