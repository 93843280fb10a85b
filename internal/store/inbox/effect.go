package inboxstore

import (
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/run/task"
)

// An Effect tells one application of a message from every other. It has only what a restore leaves as it was.
// A conflict that a person applies differs from the first message of its id in topic, digest or source.
type Effect struct {
	ID, Topic   string
	Time        time.Time
	Digest      int64
	Fingerprint Fingerprint
	// Again is zero unless a replay runs the message once more. It then stands for that replay.
	Again int64
}

// A replay's time stands for it, since its number is given out again after a restore.
const againSQL = `CASE WHEN again THEN (extract(epoch FROM requested_at) * 1000000)::bigint ELSE 0 END`

// Seed returns what the ids of the effect's follow-ups are derived from.
func (r *Replica) Seed(e Effect) task.Seed {
	source := int64(e.Fingerprint >> (contentBits + 1))
	return task.NewSeed(e.Time, r.cfg.Schema.String(), r.cfg.Consumer, e.Topic, e.ID,
		strconv.FormatInt(e.Digest, 16), strconv.FormatInt(source, 16), strconv.FormatInt(e.Again, 16))
}
