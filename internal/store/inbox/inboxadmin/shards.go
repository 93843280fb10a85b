package inboxadmin

import (
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/session"
)

// A Shard is the one that a consumer is in this schema.
type Shard struct {
	Consumer, Name string
	// All has every shard that there has been since the time asked for.
	All pq.StringArray
}

const shardsSQL = `
SELECT consumer, name, shards || ARRAY(SELECT key FROM jsonb_each_text(retired) WHERE value::timestamptz >= $1) AS "all" FROM postroom.inbox_shard`

// Shards returns the consumers that are shards.
func Shards(tx *session.Tx, since time.Time) ([]Shard, error) {
	return session.All[Shard](tx, shardsSQL, since)
}

// Passed is what a shard has left to others.
type Passed struct {
	// Offsets are by partition.
	Offsets map[int]inboxstore.Offsets
	// PurgedThrough is the time, in Unix microseconds, up to which it may have forgotten some, or 0.
	PurgedThrough int64
}

const (
	passedSQL = `
SELECT partition, first_offset, substr(bit_send(bits), 5) AS bits FROM postroom.inbox_passed
WHERE (consumer, topic) = ($1, $2) AND (partition, first_offset) IN (SELECT unnest($3::integer[]), unnest($4::bigint[]))`
	passedPurgedSQL = `SELECT coalesce(extract(epoch FROM max(purged_through)) * 1000000, 0)::bigint FROM postroom.inbox_shard WHERE consumer = $1`
)

// PassedOver reads some blocks, each given by a partition and an [inboxstore.BlockOf].
func PassedOver(tx *session.Tx, consumer, topic string, partitions, blocks []int64) (Passed, error) {
	type row struct {
		Partition   int
		FirstOffset int64
		Bits        []byte
	}
	p := Passed{Offsets: map[int]inboxstore.Offsets{}}
	found, err := session.All[row](tx, passedSQL, consumer, topic, pq.Int64Array(partitions), pq.Int64Array(blocks))
	if err != nil {
		return p, err
	}
	for _, r := range found {
		if p.Offsets[r.Partition] == nil {
			p.Offsets[r.Partition] = inboxstore.Offsets{}
		}
		p.Offsets[r.Partition][r.FirstOffset] = (*inboxstore.Block)(r.Bits)
	}
	p.PurgedThrough, err = session.One[int64](tx, passedPurgedSQL, consumer)
	return p, err
}

// An Applied is when the message with some index was applied, in Unix microseconds.
type Applied struct {
	Index int
	At    int64
}

// An imported id has no digest, and was applied elsewhere.
const appliedAtSQL = `
SELECT m.n - 1 AS index, (extract(epoch FROM i.handled_at) * 1000000)::bigint AS at
FROM unnest($2::text::text[]) WITH ORDINALITY m (id, n), LATERAL (
    SELECT handled_at FROM postroom.inbox WHERE id = decode(m.id, 'hex') AND digest IS NOT NULL
      AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1) OFFSET 0) i`

// AppliedAt looks up the claims that a consumer made for ids.
func AppliedAt(tx *session.Tx, consumer string, ids []string) ([]Applied, error) {
	return session.All[Applied](tx, appliedAtSQL, consumer, pgtx.Array(inboxstore.PackAll(ids)))
}
