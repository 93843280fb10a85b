package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var allCodecs = []compress.Compression{compress.None, compress.Gzip, compress.Snappy, compress.Lz4, compress.Zstd}

// A testBatch is encoded by franz-go and packed by kafka-go, which frames snappy as Java does.
type testBatch struct {
	base, producer int64
	last           int32
	attributes     int16
	records        []kmsg.Record
}

func (b testBatch) bytes() []byte {
	var body []byte
	for _, r := range b.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		body = r.AppendTo(body)
	}
	if codec := compress.Compression(b.attributes & attrCodec).Codec(); codec != nil {
		var compressed bytes.Buffer
		w := codec.NewWriter(&compressed)
		_, _ = w.Write(body)
		_ = w.Close()
		body = compressed.Bytes()
	}
	raw := (&kmsg.RecordBatch{
		FirstOffset: b.base, Length: int32(atRecords - lengthCountsFor + len(body)), Magic: 2, Attributes: b.attributes,
		LastOffsetDelta: b.last, FirstTimestamp: 1000, MaxTimestamp: 2000, ProducerID: b.producer,
		NumRecords: int32(len(b.records)), Records: body,
	}).AppendTo(nil)
	mendChecksums(raw)
	return raw
}

func mendChecksums(data []byte) {
	for b, _ := cutBatch(data); b != nil; b, _ = cutBatch(data) {
		binary.BigEndian.PutUint32(b[atChecksum:], crc32.Checksum(b[atAttributes:], checksums))
		data = data[len(b):]
	}
}

func recordsAt(deltas ...int32) []kmsg.Record {
	var records []kmsg.Record
	for _, delta := range deltas {
		records = append(records, kmsg.Record{
			OffsetDelta: delta, Key: []byte("key"), Value: bytes.Repeat([]byte("value "), 40),
			Headers: []kmsg.Header{{Key: "message_id", Value: []byte("id")}, {Key: "ce_type"}},
		})
	}
	return records
}

func decodeAll(data []byte, from int64, limit int, aborted ...AbortedTxn) (*Decoder, error) {
	d := &Decoder{MaxBytes: limit, Next: from}
	s := NewChunk(data, aborted, from)
	if s == nil {
		return d, nil
	}
	return d, d.Decode(s, 4*limit)
}

func TestDecoder_OffsetsDelivered(t *testing.T) {
	plain := func(base int64, last int32, deltas ...int32) []byte {
		return testBatch{base: base, last: last, records: recordsAt(deltas...)}.bytes()
	}
	txn := func(base, producer int64) []byte {
		return testBatch{base: base, producer: producer, attributes: attrTransactional, records: recordsAt(0)}.bytes()
	}
	marker := func(base, producer int64) []byte {
		return testBatch{base: base, producer: producer, attributes: attrTransactional | attrControl, records: recordsAt(0)}.bytes()
	}
	changed := func(b []byte, at int, to byte) []byte { b[at] = to; return b }
	for name, c := range map[string]struct {
		batches    [][]byte
		aborted    []AbortedTxn
		from, next int64
		want       []int64
		fault      string
	}{
		"from inside a batch": {batches: [][]byte{plain(5, 2, 0, 1, 2)}, from: 6, want: []int64{6, 7}, next: 8},
		"compacted tail":      {batches: [][]byte{plain(0, 9, 2, 4)}, from: 5, next: 10},
		"empty batch":         {batches: [][]byte{plain(0, 4), plain(9, 0, 0), plain(10, 3)}, want: []int64{9}, next: 14},
		"cut short":           {batches: [][]byte{plain(0, 0, 0), plain(1, 0, 0)[:70]}, want: []int64{0}, next: 1},
		"only a part":         {batches: [][]byte{plain(0, 0, 0)[:10]}},
		"two aborts and a commit of one producer": {
			batches: [][]byte{txn(0, 7), txn(1, 8), marker(2, 7), txn(3, 7), marker(4, 7), txn(5, 7), marker(6, 8), marker(7, 7)},
			aborted: []AbortedTxn{{7, 5}, {7, 0}}, want: []int64{1, 3}, next: 8,
		},
		"damaged":         {batches: [][]byte{plain(0, 0, 0), changed(plain(1, 0, 0), 90, 'X')}, want: []int64{0}, next: 1, fault: "checksum"},
		"old format":      {batches: [][]byte{plain(0, 0, 0), changed(plain(1, 0, 0), atMagic, 1)}, want: []int64{0}, next: 1, fault: "format 1"},
		"unknown codec":   {batches: [][]byte{testBatch{attributes: 7, records: recordsAt(0)}.bytes()}, fault: "codec, 7"},
		"offset too high": {batches: [][]byte{plain(0, 1, 0, 2)}, fault: "malformed"},
	} {
		d, err := decodeAll(slices.Concat(c.batches...), c.from, 1<<20, c.aborted...)
		var got []int64
		for _, r := range d.records {
			got = append(got, r.Offset)
		}
		if !slices.Equal(got, c.want) || d.Next != c.next || (err == nil) != (c.fault == "") || !strings.Contains(fmt.Sprint(err), c.fault) {
			t.Errorf("%s: got %v up to %d, and %v; want %v up to %d, and %q", name, got, d.Next, err, c.want, c.next, c.fault)
		}
	}
}

func TestDecoder_BrokersTimeReplacesTheProducers(t *testing.T) {
	d, err := decodeAll(testBatch{attributes: attrAppendTime, records: recordsAt(0)}.bytes(), 0, 1<<20)
	if err != nil || d.records[0].Timestamp.UnixMilli() != 2000 {
		t.Errorf("got %v, %v", d.records, err)
	}
}

func TestDecoder_BatchCannotExhaustMemory(t *testing.T) {
	const limit = 1 << 20
	huge := []kmsg.Record{{Value: make([]byte, 48<<20)}}
	tiny := make([]kmsg.Record, 20_000) // small unpacked, and large as Go values
	for i := range tiny {
		tiny[i].OffsetDelta = int32(i)
	}
	headers := []kmsg.Record{{Headers: make([]kmsg.Header, 100_000)}}
	for _, codec := range allCodecs[1:] {
		for _, records := range [][]kmsg.Record{huge, tiny, headers} {
			data := testBatch{attributes: int16(codec), last: int32(len(records)), records: records}.bytes()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := decodeAll(data, 0, limit)
			runtime.ReadMemStats(&after)
			// The allowance covers the codec's own window.
			if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errTooLarge) || used > 24<<20 {
				t.Errorf("%v with %d records: took %d bytes and gave %v", codec, len(records), used, err)
			}
		}
	}
}

func hundredRecords(codec compress.Compression) []byte {
	deltas := make([]int32, 100)
	for i := range deltas {
		deltas[i] = int32(i)
	}
	return testBatch{attributes: int16(codec), last: 99, records: recordsAt(deltas...)}.bytes()
}

func TestDecoder_AllocatesPerBatchNotPerRecord(t *testing.T) {
	for _, codec := range allCodecs {
		if d, err := decodeAll(hundredRecords(codec), 0, 1<<20); err != nil || len(d.records) != 100 {
			t.Errorf("%v: got %d records, %v", codec, len(d.records), err)
		}
	}
	data := hundredRecords(compress.None)
	if n := testing.AllocsPerRun(10, func() { _, _ = decodeAll(data, 0, 1<<20) }); n > 10 {
		t.Errorf("100 records took %v allocations", n)
	}
}

func BenchmarkDecoder(b *testing.B) {
	for _, codec := range allCodecs {
		data := hundredRecords(codec)
		b.Run(codec.String(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decodeAll(data, 0, 1<<20); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func FuzzDecoder(f *testing.F) {
	for _, codec := range allCodecs {
		f.Add(testBatch{base: 3, last: 5, attributes: int16(codec), records: recordsAt(0, 2)}.bytes(), uint8(4))
	}
	f.Add(append(testBatch{attributes: attrControl, records: recordsAt(0)}.bytes(), testBatch{base: 1, last: 3}.bytes()...), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, from uint8) {
		data = slices.Clone(data)
		mendChecksums(data) // or hardly any change would get past them
		d, _ := decodeAll(data, int64(from), 1<<16, AbortedTxn{1, 2})
		least := int64(from)
		for _, r := range d.records {
			if r.Offset < least || r.Offset >= d.Next {
				t.Fatalf("offset %d is outside [%d, %d)", r.Offset, least, d.Next)
			}
			least = r.Offset + 1
		}
	})
}
