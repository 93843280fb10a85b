package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// Where the fields of a record batch (format 2) lie.
const (
	atLength        = 8
	atLeaderEpoch   = 12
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

var (
	errBadRecord = errors.New("its records are malformed")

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
