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

// Records calls each for the rows of a page, which are in the format of record_send: a count of
// columns, then for each its type, its length (-1 for NULL) and its bytes. The Record is reused.
func Records(data []byte, each func(*Record)) error {
	var (
		r       Record
		seq, at []byte
	)
	columns := [...]*[]byte{&seq, &at, &r.Topic, &r.ID, &r.Type, &r.Headers, &r.Key, &r.Payload}
	for first := true; len(data) > 0; first = false {
		if len(data) < 4 || binary.BigEndian.Uint32(data) != uint32(len(columns)) {
			return errMalformed
		}
		data = data[4:]
		for _, column := range columns {
			if len(data) < 8 {
				return errMalformed
			}
			n := int(int32(binary.BigEndian.Uint32(data[4:])))
			switch data = data[8:]; {
			case n == -1:
				*column = nil
			case n < 0 || n > len(data):
				return errMalformed
			default:
				*column, data = data[:n:n], data[n:]
			}
		}
		if len(seq) != 8 || len(at) != 8 {
			return errMalformed
		}
		next, micros := int64(binary.BigEndian.Uint64(seq)), int64(binary.BigEndian.Uint64(at))
		if !first && next <= r.Seq { // KeyOrder rests on this order, which the SQL gets from its plan
			return errMalformed
		}
		r.Seq, r.Time = next, time.Unix(postgresEpoch+micros/1e6, micros%1e6*1e3).UTC()
		each(&r)
	}
	return nil
}
