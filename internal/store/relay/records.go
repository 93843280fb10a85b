package relaystore

import (
	"encoding/binary"
	"errors"
	"time"
)

// A Record is one row of a [Page], whose bytes it shares. A NULL is a nil slice, and so may an empty Type be.
type Record struct {
	Seq                                    int64
	Time                                   time.Time
	Topic, ID, Type, Headers, Key, Payload []byte
}

var errMalformed = errors.New("a page of messages is malformed; were the relay's tables or functions altered?")

// PostgreSQL counts microseconds from the year 2000.
const postgresEpoch = 946684800

// advance makes r row i of a page. It reports whether the numbers ascend: KeyOrder rests on that order,
// which the SQL gets from its plan.
func (r *Record) advance(i int, seq, at []byte) bool {
	last, micros := r.Seq, int64(binary.BigEndian.Uint64(at))
	r.Seq, r.Time = int64(binary.BigEndian.Uint64(seq)), time.Unix(postgresEpoch+micros/1e6, micros%1e6*1e3).UTC()
	return i == 0 || r.Seq > last
}

// A page by rows is a count, and then the rows as record_send writes them: the number of columns,
// and for each its type, its length or -1, and its bytes. Text is in the connection's encoding, UTF-8.
const (
	rowColumns = 8
	columnHead = 8
	leastRow   = 4 + rowColumns*columnHead + 16
)

// Count returns the number of rows, or 0 if that cannot be right.
func (p *Page) Count() int {
	data := p.Data
	if p.columns != nil {
		return p.columns.count()
	} else if len(data) < 4 {
		return 0
	}
	if n := uint64(binary.BigEndian.Uint32(data)); n <= uint64(len(data)-4)/leastRow {
		return int(n)
	}
	return 0
}

// Numbers calls each for the rows' numbers. For a full page that is much quicker than Records.
func (p *Page) Numbers(each func(seq int64)) error {
	if p.columns == nil {
		return p.Records(func(r *Record) { each(r.Seq) })
	}
	for i := range p.columns.count() {
		each(int64(binary.BigEndian.Uint64(p.columns.seqs[8*i:])))
	}
	return nil
}

// Records calls each for the rows. The Record is reused.
func (p *Page) Records(each func(*Record)) error {
	if p.columns != nil {
		return p.columns.records(each)
	} else if len(p.Data) == 0 {
		return nil
	}
	n := p.Count()
	if n == 0 {
		return errMalformed
	}
	var (
		be, rest = binary.BigEndian, p.Data[4:]
		r        Record
		seq, at  []byte
	)
	for i := range n {
		if len(rest) < 4 || be.Uint32(rest) != rowColumns {
			return errMalformed
		}
		rest = rest[4:]
		for _, column := range [rowColumns]*[]byte{&seq, &at, &r.Topic, &r.ID, &r.Type, &r.Headers, &r.Key, &r.Payload} {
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
		if len(seq) != 8 || len(at) != 8 || !r.advance(i, seq, at) {
			return errMalformed
		}
		each(&r)
	}
	if len(rest) > 0 {
		return errMalformed
	}
	return nil
}
