// Package inboxstore is the inbox's SQL and its locking protocol. Every method takes the caller's
// transaction, which must be READ COMMITTED unless the method says otherwise.
//
// Locks are taken in this order, so that nobody waits in a circle:
//
//	a live message   its claim, and nothing else
//	parking          lanes, sorted; then claims
//	a retry          its parked row, while the handler runs; then its lane; then its claim
//	an operator      lanes, sorted; then parked rows, passing over any that a retry has; then claims
//
// docs/architecture-inbox.md says why that keeps each key in order.
package inboxstore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

// A Store is the inbox's tables in one schema.
type Store struct {
	schema     pgschema.Name
	statements sync.Map // as written -> as sent
	encoding   pgschema.Encoding
}

// New returns the Store in schema.
func New(schema pgschema.Name) *Store { return &Store{schema: schema} }

func (s *Store) sql(stmt string) string {
	if sent, ok := s.statements.Load(stmt); ok {
		return sent.(string)
	}
	sent := s.schema.SQL(stmt)
	s.statements.Store(stmt, sent)
	return sent
}

// exec returns the number of rows affected.
func (s *Store) exec(ctx context.Context, tx *sqlx.Tx, stmt string, args ...any) (int64, error) {
	res, err := tx.ExecContext(ctx, s.sql(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

func get[T any](ctx context.Context, s *Store, tx *sqlx.Tx, stmt string, args ...any) (v T, err error) {
	err = tx.GetContext(ctx, &v, s.sql(stmt), args...)
	return v, err
}

func list[T any](ctx context.Context, s *Store, tx *sqlx.Tx, stmt string, args ...any) (v []T, err error) {
	err = tx.SelectContext(ctx, &v, s.sql(stmt), args...)
	return v, err
}

// Forever is the retention that never ends.
const Forever time.Duration = 1<<63 - 1

// interval returns d as an argument of type interval, which is NULL for Forever.
func interval(d time.Duration) sql.NullString {
	return sql.NullString{String: strconv.FormatInt(d.Microseconds(), 10) + " microseconds", Valid: d != Forever}
}

// micros returns t for postroom.inbox_time, or nil if t is zero or not a sane time.
func micros(t time.Time) *int64 {
	if t.Unix() <= 0 || t.UTC().Year() > 9998 {
		return nil
	}
	n := t.UnixMicro()
	return &n
}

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

// pack is postroom.inbox_pack, in hexadecimal.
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

// LaneOf returns the lane of a consumer's topic and key. A message without a key has one to itself.
// Lanes and digests are stored, so neither hash may ever change.
func LaneOf(consumer, topic string, key []byte, id string) uuid.UUID {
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

func present(b []byte) byte {
	if b == nil {
		return 0
	}
	return 1
}

// nullable is for drivers that take a nil slice for an empty one.
func nullable(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}
