package position

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// An Owner is a consumer in one schema.
type Owner struct{ Schema, Consumer string }

// A mark is the metadata of our commits. Names are hashed, so that its size is bounded.
type mark struct {
	schema, consumer, log uint64
	// next repeats the offset, since some tools keep the metadata when they reset it.
	next, serial, floor int64
	chosen              bool
	since               int64 // in Unix milliseconds
}

const markFormat = "postroom/1 schema=%x consumer=%x log=%x next=%d serial=%d floor=%d chosen=%t since=%d"

// Mark returns the metadata for a commit of s, which must have been stored.
func Mark(o Owner, log transport.Log, s Stored) string {
	return fmt.Sprintf(markFormat, hash(o.Schema), hash(o.Consumer), logHash(log), s.Next, s.Serial, s.Floor, s.Chosen, s.Since.UnixMilli())
}

// markOf reports false for a commit that is someone else's, or whose offset has been changed.
func markOf(c *transport.Commit) (m mark, ok bool) {
	if c == nil {
		return m, false
	}
	_, err := fmt.Sscanf(c.Mark, markFormat, &m.schema, &m.consumer, &m.log, &m.next, &m.serial, &m.floor, &m.chosen, &m.since)
	return m, err == nil && m.next == c.Next
}

func logHash(log transport.Log) uint64 { return hash(log.ClusterID + "/" + log.TopicID) }

func hash(s string) uint64 {
	sum := sha256.Sum256([]byte(s))
	return binary.BigEndian.Uint64(sum[:])
}

// A Standing is what decides which of two parties in a group gets its topics.
type Standing struct {
	Owner
	// Since is when the consumer first had a position in the group, and Adopted when a person last said that
	// this database replaces another, or zero.
	Since, Adopted time.Time
	Timeline       int64
	Incarnation    string
	// Started is when the server started.
	Started time.Time
}

// Party returns the party of s. The one that has been in the group longest is senior. Clones have been there
// equally long, so then it is the one that a person adopted last, or else the original.
func (s Standing) Party() transport.Party {
	const latest = 1<<48 - 1
	millis := func(t time.Time) int64 { return min(max(t.UnixMilli(), 0), latest) }
	return transport.Party{
		ID:   fmt.Sprintf("%s%x.%x", s.clonePrefix(), s.Timeline, hash(s.Incarnation)),
		Rank: fmt.Sprintf("%012x.%012x.%08x.%012x", millis(s.Since), latest-millis(s.Adopted), s.Timeline, millis(s.Started)),
	}
}

// IsClone reports whether a rival is the same consumer in another copy of o's schema.
func (o Owner) IsClone(rival transport.Party) bool {
	return strings.HasPrefix(rival.ID, o.clonePrefix())
}

func (o Owner) clonePrefix() string {
	return fmt.Sprintf("%016x.%016x.", hash(o.Schema), hash(o.Consumer))
}
