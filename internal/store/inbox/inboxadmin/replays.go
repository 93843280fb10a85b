package inboxadmin

import (
	"time"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/session"
)

// A Replay is a request and its progress. admin.Replay describes the fields.
type Replay struct {
	ID                   int64
	Consumer, Topic      string
	Partition            *int
	From, To             *time.Time
	FromOffset, ToOffset *int64
	Type                 string
	ByKey, Again         bool
	State, Fault         string
	RequestedAt          time.Time
	FinishedAt           *time.Time
	Read                 int64
	Total                *int64
	Handled              int64
}

// ReplayPending is the state of a replay that no consumer has started.
const ReplayPending = "pending"

// Unfinished reports whether the replay is pending or running.
func (r Replay) Unfinished() bool { return r.State == ReplayPending || r.State == "running" }

const (
	replaysSQL = `
SELECT r.id, consumer, topic, partition, from_time AS "from", to_time AS "to", from_offset, to_offset, coalesce(type, '') AS type,
    key_hash IS NOT NULL AS by_key, again, state, fault, requested_at, finished_at, p.*
FROM postroom.replay r, LATERAL (
    SELECT coalesce(sum(next_offset - from_offset), 0)::bigint AS read, sum(to_offset - from_offset)::bigint AS total,
        coalesce(sum(handled), 0)::bigint AS handled
    FROM postroom.replay_span WHERE replay_id = r.id) p`

	replaysBeforeSQL     = replaysSQL + ` WHERE r.id < $1::bigint ORDER BY r.id DESC LIMIT $2`
	replayByIDSQL        = replaysSQL + ` WHERE r.id = $1::bigint`
	unfinishedReplaysSQL = replaysSQL + ` WHERE state IN ('pending', 'running') ORDER BY r.id DESC LIMIT 100`
	sameReplaySQL        = replaysSQL + `
WHERE state IN ('pending', 'running') AND consumer = $1 AND (topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again)
    IS NOT DISTINCT FROM ($2, $3::integer, $4::timestamptz, $5::timestamptz, $6::bigint, $7::bigint, nullif($8, ''), $9::bytea, $10::boolean)
ORDER BY r.id DESC LIMIT 1`
)

// Replays returns the newest replays whose ids are below before.
func Replays(tx *session.Tx, before int64, limit int) ([]Replay, error) {
	return session.All[Replay](tx, replaysBeforeSQL, before, limit)
}

// ReplayByID returns a replay, or nil.
func ReplayByID(tx *session.Tx, id int64) (*Replay, error) {
	return session.Optional[Replay](tx, replayByIDSQL, id)
}

// UnfinishedReplays returns the newest replays that are pending or running.
func UnfinishedReplays(tx *session.Tx) ([]Replay, error) {
	return session.All[Replay](tx, unfinishedReplaysSQL)
}

// SameReplay returns an unfinished replay that asks for the same as r with this key, or nil.
func SameReplay(tx *session.Tx, r Replay, key []byte) (*Replay, error) {
	return session.Optional[Replay](tx, sameReplaySQL, r.Consumer, r.Topic, r.Partition, r.From, r.To,
		r.FromOffset, r.ToOffset, r.Type, inboxstore.KeyHash(key), r.Again)
}

const lockConsumerSQL = `SELECT FROM postroom.consumer WHERE name = $1 FOR NO KEY UPDATE`

// LockReplays makes others who ask for a replay of this consumer wait until tx ends.
func LockReplays(tx *session.Tx, consumer string) error {
	return session.Exec(tx, lockConsumerSQL, consumer)
}

// RequestReplay records r with this key, and returns its id.
func RequestReplay(tx *session.Tx, r Replay, key []byte) (int64, error) {
	request := inboxstore.ReplayRequest{Consumer: r.Consumer, Topic: r.Topic, Partition: r.Partition, FromTime: r.From, ToTime: r.To,
		FromOffset: r.FromOffset, ToOffset: r.ToOffset, Key: key, Again: r.Again}
	if r.Type != "" {
		request.Type = &r.Type
	}
	id, err := inboxstore.New(tx.Schema).RequestReplay(tx.Ctx, tx.SQL, request)
	return int64(id), err
}
