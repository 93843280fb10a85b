// Package tag makes the short hashes by which an operation or a follow-up message names its causes.
// They are stored, so how one is made never changes.
package tag

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// Header is the header in which a follow-up message carries the tags of its cause, after a nonce.
// A key can be guessed from its tag, so the tags leave the database only as postroom.crypt_cause encrypts them.
const Header = "postroom_cause"

// A Tag is 64 bits of a hash. Zero means none.
type Tag int64

func of(kind, text string) Tag {
	sum := sha256.Sum256([]byte(kind + "\x00" + text))
	return Tag(binary.BigEndian.Uint64(sum[:]))
}

// ID is the tag of a message id, or of the application's name for a task.
func ID(id string) Tag { return of("id", id) }

// Key is the tag of a message's key, or zero if it has none.
func Key(key []byte) Tag {
	if key == nil {
		return 0
	}
	return of("key", string(key))
}

// Topic is the tag of a topic.
func Topic(topic string) Tag { return of("topic", topic) }

// Operation is the tag of one operation.
func Operation(name, key string) Tag { return of("operation", name+"\x00"+key) }

// OperationKey is the tag of an operation's key, whatever its name.
func OperationKey(key string) Tag { return of("operation key", key) }

// Conversation is the tag of a correlation id, or zero if that is empty.
// That of a UUIDv7 starts with its time in minutes, so that recent ones stay together in an index.
func Conversation(id string) Tag {
	if id == "" {
		return 0
	}
	t := of("conversation", id)
	if len(id) == 36 && id[8] == '-' && id[14] == '7' {
		if minutes, err := strconv.ParseUint(id[2:8], 16, 24); err == nil {
			return Tag(minutes<<40) | t&(1<<40-1)
		}
	}
	return t
}

// Conversations returns the tag of each correlation id, as a column stores it.
func Conversations(ids []string) []int64 {
	tags := make([]int64, len(ids))
	for i, id := range ids {
		tags[i] = int64(Conversation(id))
	}
	return tags
}

// Batch is the tag of a batch, given those of its messages.
func Batch(members []Tag) Tag { return of("batch", Join(members...)) }

// BatchWith stands for some message of the batch in which the message with this id was handled.
func BatchWith(id string) Tag { return of("batch with", id) }

var (
	// SomeBatch goes with every [BatchWith], so that one search tells whether there are any.
	SomeBatch = of("some batch", "")
	// Overflow stands for the causes that an operation had no room for.
	Overflow = of("overflow", "")
)

// String returns 16 hexadecimal digits.
func (t Tag) String() string { return fmt.Sprintf("%016x", uint64(t)) }

// Strings returns each tag's text.
func Strings(tags []Tag) []string {
	texts := make([]string, len(tags))
	for i, t := range tags {
		texts[i] = t.String()
	}
	return texts
}

// Join returns tags as text, separated by dots.
func Join(tags ...Tag) string { return strings.Join(Strings(tags), ".") }

// Split undoes [Join], and leaves out whatever is not a tag.
func Split(text string) (tags []Tag) {
	for part := range strings.SplitSeq(text, ".") {
		if n, err := strconv.ParseUint(part, 16, 64); err == nil {
			tags = append(tags, Tag(n))
		}
	}
	return tags
}

// A Search picks the stored messages whose cause header has one of Tags.
type Search struct {
	Tags []Tag
	// Rows is how many rows of each table to read, or nil for all. Limit is how many of them to return.
	Rows  *int
	Limit int
}

// A FollowUp is a message that a [Search] found. One without an ID says that a table has more rows than were read.
type FollowUp struct {
	Topic, ID string
	// Cause is its header, decrypted.
	Cause string
}
