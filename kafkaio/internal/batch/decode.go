package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// What a transport.Record and a transport.Header take in memory, beside their bytes.
const (
	recordCost = 128
	headerCost = 40
)

var errTooLarge = errors.New("unpacked, it is larger than SourceConfig.MaxBatchBytes; raise that")

// A Decoder turns one partition's chunks into records. Those of one batch share their bytes, and none holds the chunk.
type Decoder struct {
	Topic     string
	Partition int
	// MaxBytes bounds the memory that one batch takes when decoded.
	MaxBytes int
	// Next is the first offset not yet decoded. A fetch starts with a whole batch, so it may hold earlier ones.
	Next int64

	records []transport.Record
	cost    int                // the memory that records holds
	headers []transport.Header // spare room for the next records' headers
	names   [16]string         // the last record's header names, which the next most likely repeats
}

// Cost returns the memory that the records hold.
func (d *Decoder) Cost() int { return d.cost }

// Take hands the records over.
func (d *Decoder) Take() []transport.Record {
	records := d.records
	d.records, d.cost, d.headers = nil, 0, nil
	return records
}

// Decode adds whole batches of c until it is used up, or the records cost at least enough.
// After an error, the records are those before the batch at d.Next.
func (d *Decoder) Decode(c *Chunk, enough int) error {
	for len(c.data) > 0 && d.cost < enough {
		b, err := cutBatch(c.data)
		if b == nil {
			return cmp.Or(err, errBadRecord)
		}
		if crc32.Checksum(b[atAttributes:], checksums) != uint32(b.int32(atChecksum)) {
			return errors.New("its checksum is wrong; if that lasts, the broker's copy is damaged")
		}
		if c.committed(b) && b.next() > d.Next {
			before := len(d.records)
			if err := d.decodeBatch(b); err != nil {
				d.records = d.records[:before]
				return err
			}
		}
		d.Next, c.data = max(d.Next, b.next()), c.data[len(b):]
	}
	return nil
}

func (d *Decoder) decodeBatch(b rawBatch) error {
	count := int(b.int32(atCount))
	if count == 0 {
		return nil // emptied by compaction
	}
	data, err := decompress(int(b.attributes()&attrCodec), b[atRecords:], d.MaxBytes)
	if err != nil {
		return err
	}
	const smallestRecord = 7
	if count < 0 || count > len(data)/smallestRecord {
		return errBadRecord
	}
	room := d.MaxBytes - len(data) - count*recordCost
	if room < 0 {
		return errTooLarge
	}
	d.records = slices.Grow(d.records, count)
	all, last := varReader{rest: data}, int64(-1)
	for left := count; left > 0; left-- {
		r := varReader{rest: all.bytes()}
		r.skip(1) // attributes, of which there are none
		ms, delta := b.int64(atBaseTime)+r.int(), r.int()
		record := transport.Record{Topic: d.Topic, Partition: d.Partition, Offset: b.base() + delta, Key: r.bytes(), Payload: r.bytes()}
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
		if record.Offset >= d.Next {
			d.records = append(d.records, record)
		}
	}
	if len(all.rest) > 0 {
		return errBadRecord
	}
	d.cost += d.MaxBytes - room + cap(data) - len(data)
	return nil
}

// decodeHeaders takes their memory from room. recordsLeft tells it how much to allocate ahead.
func (d *Decoder) decodeHeaders(r *varReader, recordsLeft int, room *int) ([]transport.Header, error) {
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
