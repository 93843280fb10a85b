package relaystore

import (
	"encoding/binary"
	"errors"
	"time"
)

// A Record is one row of a [Page], whose bytes it shares. A NULL is a nil slice.
type Record struct {
	Seq                                    int64
	Time                                   time.Time
	Topic, ID, Type, Headers, Key, Payload []byte
}

var errMalformed = errors.New("a page of messages is malformed; were the relay's tables or functions altered?")

// PostgreSQL counts microseconds from the year 2000.
const postgresEpoch = 946684800

// A page is a count of rows, and then the rows as record_send writes them: the number of columns,
// and for each its type, its length or -1, and its bytes. Text is in the connection's encoding, UTF-8.
const (
	columns    = 8
	columnHead = 8
	leastRow   = 4 + columns*columnHead + 16
)

// Count returns the number of rows in a page's data, or 0 if that cannot be right.
func Count(data []byte) int {
	if len(data) < 4 {
		return 0
	}
	if n := uint64(binary.BigEndian.Uint32(data)); n <= uint64(len(data)-4)/leastRow {
		return int(n)
	}
	return 0
}

// Records calls each for the rows of a page. The Record is reused.
func Records(data []byte, each func(*Record)) error {
	if len(data) == 0 {
		return nil
	}
	n := Count(data)
	if n == 0 {
		return errMalformed
	}
	var (
		be, rest = binary.BigEndian, data[4:]
		r        Record
		seq, at  []byte
	)
	for i := range n {
		if len(rest) < 4 || be.Uint32(rest) != columns {
			return errMalformed
		}
		rest = rest[4:]
		for _, column := range [columns]*[]byte{&seq, &at, &r.Topic, &r.ID, &r.Type, &r.Headers, &r.Key, &r.Payload} {
			if len(rest) < columnHead {
				return errMalformed
			}
			size := int(int32(be.Uint32(rest[4:])))
			if rest = rest[columnHead:]; size > len(rest) {
				return errMalformed
			} else if *column = nil; size >= 0 {
				*column, rest = rest[:size:size], rest[size:]
			}
		}
		if len(seq) != 8 || len(at) != 8 {
			return errMalformed
		}
		next, micros := int64(be.Uint64(seq)), int64(be.Uint64(at))
		if i > 0 && next <= r.Seq { // KeyOrder rests on this order, which the SQL gets from its plan
			return errMalformed
		}
		r.Seq, r.Time = next, time.Unix(postgresEpoch+micros/1e6, micros%1e6*1e3).UTC()
		each(&r)
	}
	if len(rest) > 0 {
		return errMalformed
	}
	return nil
}
