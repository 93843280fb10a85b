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

// A page's head has a row's number, its time and the lengths of its columns.
const (
	columns  = 6
	headSize = 16 + 4*columns
)

// Count returns the number of rows in a page's data, or 0 if that cannot be right.
func Count(data []byte) int {
	if len(data) < 4 {
		return 0
	}
	if n := uint64(binary.BigEndian.Uint32(data)); n <= uint64(len(data)-4)/headSize {
		return int(n)
	}
	return 0
}

// Records calls each for the rows of a page, whose format the migration describes at relay_length.
// The Record is reused.
func Records(data []byte, each func(*Record)) error {
	if len(data) == 0 {
		return nil
	}
	n := Count(data)
	if n == 0 {
		return errMalformed
	}
	be, heads, rest := binary.BigEndian, data[4:4+n*headSize], data[4+n*headSize:]
	var sizes [columns]uint64
	for h := heads; len(h) > 0; h = h[headSize:] {
		for i := range sizes {
			sizes[i] += uint64(max(be.Uint32(h[16+4*i:]), 1) - 1)
		}
	}
	var joined [columns][]byte
	for i, size := range sizes {
		if size > uint64(len(rest)) {
			return errMalformed
		}
		joined[i], rest = rest[:size], rest[size:]
	}
	if len(rest) > 0 {
		return errMalformed
	}
	var r Record
	for h := heads; len(h) > 0; h = h[headSize:] {
		next, micros := int64(be.Uint64(h)), int64(be.Uint64(h[8:]))
		if len(h) < len(heads) && next <= r.Seq { // KeyOrder rests on this order, which the SQL gets from its plan
			return errMalformed
		}
		r.Seq, r.Time = next, time.Unix(postgresEpoch+micros/1e6, micros%1e6*1e3).UTC()
		for i, column := range [columns]*[]byte{&r.Topic, &r.ID, &r.Type, &r.Headers, &r.Key, &r.Payload} {
			*column = nil
			if size := be.Uint32(h[16+4*i:]); size > 0 {
				*column, joined[i] = joined[i][:size-1:size-1], joined[i][size-1:]
			}
		}
		each(&r)
	}
	return nil
}
