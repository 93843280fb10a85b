package inboxstore

import (
	"encoding/hex"
	"encoding/json"
)

// A shard's messages alternate with the others', so ranges of offsets would be as many as messages. What it passes over
// is a bit for each offset instead, written with its position. That is exact under any map, and after the map has changed.

// BlockOffsets is how many offsets a row of postroom.inbox_passed covers.
const BlockOffsets = 4096

// A Block has a bit for each offset, the first in the highest bit of its first byte.
type Block [BlockOffsets / 8]byte

// Offsets is a set of one partition's offsets, by the first offset of each block.
type Offsets map[int64]*Block

// BlockOf returns the first offset of an offset's block.
func BlockOf(offset int64) int64 { return offset &^ (BlockOffsets - 1) }

func (o Offsets) block(first int64) *Block {
	if o[first] == nil {
		o[first] = new(Block)
	}
	return o[first]
}

// Add adds an offset.
func (o Offsets) Add(offset int64) {
	o.block(BlockOf(offset))[offset%BlockOffsets/8] |= 0x80 >> (offset % 8)
}

// Has reports whether the set has an offset.
func (o Offsets) Has(offset int64) bool {
	b := o[BlockOf(offset)]
	return b != nil && b[offset%BlockOffsets/8]&(0x80>>(offset%8)) != 0
}

// Merge adds all of other.
func (o Offsets) Merge(other Offsets) {
	for first, from := range other {
		to := o.block(first)
		for i := range from {
			to[i] |= from[i]
		}
	}
}

// Passed is the offsets of a partition that a shard left to others.
type Passed struct {
	Topic     string
	Partition int
	Offsets   Offsets
}

// The order keeps a replay and a partition's owner from a deadlock.
const notePassedSQL = `INSERT INTO postroom.inbox_passed AS p (consumer, topic, partition, first_offset, bits)
SELECT $1::text, topic, partition, first, ('x' || bits)::bit(4096)
FROM jsonb_to_recordset($2::text::jsonb) AS b (topic text, partition integer, first bigint, bits text) ORDER BY 2, 3, 4
ON CONFLICT (consumer, topic, partition, first_offset) DO UPDATE SET bits = p.bits | excluded.bits, written_at = now()`

func (r *Replica) notePassed(s step, all ...Passed) error {
	type row struct {
		Topic     string `json:"topic"`
		Partition int    `json:"partition"`
		First     int64  `json:"first"`
		Bits      string `json:"bits"`
	}
	var blocks []row
	for _, p := range all {
		for first, b := range p.Offsets {
			blocks = append(blocks, row{p.Topic, p.Partition, first, hex.EncodeToString(b[:])})
		}
	}
	if len(blocks) == 0 {
		return nil
	}
	encoded, err := json.Marshal(blocks)
	if err == nil {
		_, err = s.exec(notePassedSQL, r.cfg.Consumer, string(encoded))
	}
	return err
}

const forgetPassedSQL = `WITH later AS (
	DELETE FROM postroom.inbox_passed WHERE (consumer, topic, partition) = ($1, $2, $3) AND first_offset >= $4::bigint)
UPDATE postroom.inbox_passed SET bits = bits & ~(repeat('1', 4096)::bit(4096) >> ($4::bigint - first_offset)::integer)
WHERE (consumer, topic, partition) = ($1, $2, $3) AND first_offset > $4::bigint - 4096 AND first_offset < $4::bigint`

// forgetPassed forgets the offsets from one on. They are about to be read, and may be other records' by now.
func (r *Replica) forgetPassed(s step, topic string, partition int, from int64) error {
	_, err := s.exec(forgetPassedSQL, r.cfg.Consumer, topic, partition, from)
	return err
}

// It looks at the first row of each partition, and at up to 200 if that has expired. An index on the time would
// make every write of a position insert into it.
const purgePassedSQL = `WITH RECURSIVE oldest AS (
	(SELECT topic, partition, written_at FROM postroom.inbox_passed WHERE consumer = $1 ORDER BY topic, partition, first_offset LIMIT 1)
	UNION ALL SELECT n.* FROM oldest o, LATERAL (
		SELECT topic, partition, written_at FROM postroom.inbox_passed WHERE consumer = $1 AND (topic, partition) > (o.topic, o.partition)
		ORDER BY topic, partition, first_offset LIMIT 1) n
), cutoff AS (
	SELECT now() - keep AS at FROM postroom.inbox_shard WHERE consumer = $1
), gone AS (
	DELETE FROM postroom.inbox_passed WHERE written_at < (SELECT at FROM cutoff) AND ctid = ANY (ARRAY(
		SELECT p.ctid FROM oldest o, LATERAL (
			SELECT ctid FROM postroom.inbox_passed WHERE (consumer, topic, partition) = ($1, o.topic, o.partition) ORDER BY first_offset LIMIT 200) p
		WHERE o.written_at < (SELECT at FROM cutoff)))
	RETURNING written_at)
UPDATE postroom.inbox_shard SET purged_through = greatest(purged_through, (SELECT max(written_at) FROM gone))
WHERE consumer = $1 AND EXISTS (SELECT FROM gone)`
