package relaydata

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A Tag is a hash of a message's id. It shows whether the record at an offset is the one that was acknowledged there.
type Tag uint32

const tagSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// TagOf returns the tag of an id. Tags are stored, so it must never change.
func TagOf(id []byte) Tag { return Tag(crc32.Checksum(id, castagnoli)) }

// An Ack is a batch that Kafka has acknowledged.
type Ack struct {
	// TopicID is the one that the relay had last looked up, or empty.
	TopicID   string
	Partition int
	// Offset is the first record's, or -1 if the broker did not say.
	Offset int64
	// Time is the records' timestamp, in Unix milliseconds.
	Time  int64
	Count int

	tags []byte
}

// End returns the offset after the batch.
func (a Ack) End() int64 { return a.Offset + int64(a.Count) }

// Tag returns that of the batch's record number i. It is only for what [ParseAcks] returned.
func (a Ack) Tag(i int) Tag { return Tag(binary.BigEndian.Uint32(a.tags[i*tagSize:])) }

// Acks encodes one topic's batches, as an item of acknowledged.batches. Each batch is five varints: the length of its
// topic id, or -1 if that is the last batch's; its partition, offset and count; and its time less the last batch's.
// The topic id follows, and then each record's tag.
type Acks struct {
	Data []byte
	last Ack
}

// Add appends a batch, whose record number i has the id that id returns.
func (e *Acks) Add(a Ack, id func(i int) []byte) {
	topicID, length := a.TopicID, len(a.TopicID)
	if topicID == e.last.TopicID {
		topicID, length = "", -1
	}
	for _, n := range [...]int64{int64(length), int64(a.Partition), a.Offset, int64(a.Count), a.Time - e.last.Time} {
		e.Data = binary.AppendVarint(e.Data, n)
	}
	e.Data, e.last = append(e.Data, topicID...), a
	for i := range a.Count {
		e.Data = binary.BigEndian.AppendUint32(e.Data, uint32(TagOf(id(i))))
	}
}

var errDamagedAcks = errors.New("a row of acknowledgements is damaged")

// ParseAcks decodes the Data of an [Acks]. The batches share its memory.
func ParseAcks(data []byte) (acks []Ack, _ error) {
	for a := (Ack{}); len(data) > 0; acks = append(acks, a) {
		var fields [5]int64
		for i := range fields {
			n, size := binary.Varint(data)
			if size <= 0 {
				return nil, errDamagedAcks
			}
			fields[i], data = n, data[size:]
		}
		length, count := fields[0], fields[3]
		if length > int64(len(data)) || fields[1] < 0 || count < 0 || count > (int64(len(data))-max(length, 0))/tagSize {
			return nil, errDamagedAcks
		}
		if length >= 0 {
			a.TopicID, data = string(data[:length]), data[length:]
		}
		a.Partition, a.Offset, a.Count, a.Time = int(fields[1]), fields[2], int(count), a.Time+fields[4]
		a.tags, data = data[:count*tagSize], data[count*tagSize:]
	}
	return acks, nil
}
