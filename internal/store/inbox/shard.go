package inboxstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// maxPassedAge bounds how long a shard remembers what it passed over.
const maxPassedAge = 30 * 24 * time.Hour

// A schema becomes another shard only if it is a copy, or its old name is no longer a shard's.
const joinShardsSQL = `INSERT INTO postroom.inbox_shard AS s (consumer, name, shards, keep, schema_id)
SELECT $1::text, $2::text, $3::text::text[], $4::text::interval, schema_id::text FROM postroom.history_here
ON CONFLICT (consumer) DO UPDATE SET name = excluded.name, shards = excluded.shards, keep = excluded.keep, schema_id = excluded.schema_id,
	retired = (SELECT coalesce(jsonb_object_agg(shard, until), '{}') FROM (
			SELECT key, value::timestamptz FROM jsonb_each_text(s.retired) UNION ALL SELECT unnest(s.shards), now()) r (shard, until)
		WHERE shard <> ALL (excluded.shards) AND until > now() - interval '30 days')
WHERE s.name = excluded.name OR s.name <> ALL (excluded.shards) OR s.schema_id <> excluded.schema_id`

const shardNameSQL = `SELECT name FROM postroom.inbox_shard WHERE consumer = $1`

// ErrWrongShard means that the schema belongs to another of the consumer's shards.
var ErrWrongShard = errors.New("give each shard its own database, or run `postroom adopt --as copy --dry-run` if this one was copied to make a new shard")

// JoinShards records that the schema is one of all, and remembers what it passes over for as long as its claims.
func (r *Replica) JoinShards(ctx context.Context, name string, all []string, retention time.Duration) error {
	_, err := transactUnfenced(ctx, r, func(s step) (string, error) {
		if n, err := s.exec(joinShardsSQL, r.cfg.Consumer, name, pgtx.Array(all), interval(min(retention, maxPassedAge))); err != nil || n > 0 {
			return "", err
		}
		other, err := value[string](s, shardNameSQL, r.cfg.Consumer)
		if err == nil {
			err = fmt.Errorf("this is shard %q, and the database is that of shard %q: %w", name, other, ErrWrongShard)
		}
		return other, err
	})
	return err
}

// The claim of a conflict or a possible one is another message's, and must outlast the row.
const markUnplacedSQL = `UPDATE postroom.parked SET unplaced = true WHERE id = $1 AND NOT undecided AND reason IS DISTINCT FROM 'conflict'`

const placeSQL = `UPDATE postroom.parked SET unplaced = false WHERE id = $1`

// Place records that a parked message has proved to be this shard's.
func (r *Replica) Place(ctx context.Context, id int64) error { return r.exec(ctx, placeSQL, id) }

const (
	dropParkedSQL = `DELETE FROM postroom.parked WHERE id = $1`
	dropClaimSQL  = `DELETE FROM postroom.inbox WHERE id = postroom.inbox_pack($2) AND consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)
  AND NOT EXISTS (SELECT FROM postroom.parked WHERE message_id = $2 AND consumer = $1)`
)

// PassOver is [Replica.Skip] for an unplaced message that has proved to be another shard's. It leaves neither row nor claim.
func (r *Replica) PassOver(ctx context.Context, p *Parked) (Skipped, error) {
	return r.closeUnhandled(ctx, p, func(s step, finish func() error) error {
		err := finish()
		if err == nil {
			_, err = s.exec(dropParkedSQL, p.ID)
		}
		if err == nil {
			_, err = s.exec(dropClaimSQL, p.Consumer, p.MessageID)
		}
		if err != nil || p.Offset < 0 {
			return err
		}
		passed := Passed{p.Topic, p.Partition, Offsets{}}
		passed.Offsets.Add(p.Offset)
		return r.notePassed(s, passed)
	})
}
