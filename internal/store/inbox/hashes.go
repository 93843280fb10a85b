package inboxstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

// Name returns a message id, type or topic as it is stored. One that is not up to 255 bytes of
// text without control characters becomes its readable start and a hash, so that no two meet.
func Name(s string) string {
	if len(s) <= wire.MaxName && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	start := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, text.Storable(s[:min(len(s), 200)], 150))
	return start + "#sha256:" + hex.EncodeToString(sum[:])
}

// hexText is how a type or an object's name travels, since the database's encoding may lack its characters.
// postroom.inbox_text makes text of it.
func hexText(s string) string { return hex.EncodeToString([]byte(s)) }

// PackAll returns ids as claims hold them, in hexadecimal.
func PackAll(ids []string) []string {
	packed := make([]string, len(ids))
	for i, id := range ids {
		packed[i] = pack(id)
	}
	return packed
}

// pack is postroom.inbox_pack, in hexadecimal. Ids always travel so, and postroom.inbox_unpack makes text of them.
func pack(id string) string {
	if len(id) != 36 {
		return hex.EncodeToString([]byte(id))
	}
	for i := range len(id) {
		c := id[i]
		if dash := i == 8 || i == 13 || i == 18 || i == 23; dash != (c == '-') || !dash && (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return hex.EncodeToString([]byte(id))
		}
	}
	return "00" + id[:8] + id[9:13] + id[14:18] + id[19:23] + id[24:]
}

// KeyID returns the id of a consumer's topic and key, which is the column "lane". A message without a key has one to itself.
// Key ids and digests are stored, so neither hash may ever change.
func KeyID(consumer, topic string, key []byte, id string) uuid.UUID {
	b := make([]byte, 0, 256)
	b = append(append(b, consumer...), 0)
	b = append(append(b, topic...), 0)
	if key == nil {
		b = append(append(b, 'i'), id...)
	} else {
		b = append(append(b, 'k'), key...)
	}
	sum := sha256.Sum256(b)
	return uuid.UUID(sum[:16])
}

// Digest and [Fingerprint] tell a duplicate from another message with the same id. The digest's top 24 bits leave out the
// payload, which differs between two versions of one event.
func Digest(key []byte, eventType string, payload []byte) int64 {
	b := make([]byte, 0, 512)
	b = append(append(b, eventType...), 0, present(key))
	head := sha256.Sum256(append(b, key...))
	b = append(append(b[:0], head[:16]...), present(payload))
	whole := sha256.Sum256(append(b, payload...))
	copy(whole[:3], head[:3])
	return int64(binary.BigEndian.Uint64(whole[:]))
}

// SameKeyAndType reports whether two digests agree in the part that covers those.
func SameKeyAndType(a, b int64) bool { return a>>40 == b>>40 }

func present(b []byte) byte {
	if b == nil {
		return 0
	}
	return 1
}
