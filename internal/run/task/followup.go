package task

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"sync"
	"time"
)

// A Seed stands for one effect, such as the handling of a message, and is the same when that runs again after a restore.
// It is a time in milliseconds as 12 hexadecimal digits, and then a hash. Ids come from it, so how it is made never changes.
// Content could be tried against the hash, so it leaves the database only as postroom.derived_ids keys it.
type Seed string

// SeedSetting is the setting of a transaction from which postroom.enqueue takes the seed.
const SeedSetting = "postroom_outbox.seed"

const timeDigits = 12

// NewSeed returns the seed of an effect that parts tell from all others.
func NewSeed(at time.Time, parts ...string) Seed {
	ms := binary.BigEndian.AppendUint64(nil, uint64(min(max(at.UnixMilli(), 0), 1<<48-1)))
	return Seed(hex.EncodeToString(ms[2:]) + hash(parts...))
}

func hash(parts ...string) string {
	b := make([]byte, 0, 256)
	for _, part := range parts {
		b = append(binary.AppendUvarint(b, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:16])
}

// FollowUps numbers the messages that one run of a handler, hook or local operation enqueues.
type FollowUps struct {
	// Seed returns the effect's seed given [Cause.Named], or "" if the effect is not known. Calls do not overlap.
	Seed func(named string) Seed

	mu     sync.Mutex
	counts map[string]int
}

// NextSeed returns the seed of the next follow-up with this topic, key and type, or "" if its id must be random.
// Each of those has its own count, so that their order does not matter.
func (c Cause) NextSeed(topic string, key []byte, eventType string) Seed {
	f := c.FollowUps
	if f == nil {
		return ""
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	seed := f.Seed(c.Named)
	if seed == "" {
		return ""
	}
	if f.counts == nil {
		f.counts = map[string]int{}
	}
	kind := hash(string(seed), topic, strconv.FormatBool(key != nil), string(key), eventType)
	f.counts[kind]++
	return seed[:timeDigits] + Seed(hash(kind, strconv.Itoa(f.counts[kind])))
}
