package inboxstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/outbox"
)

// A Claim is what is remembered of a message.
type Claim struct {
	// ID has been through [Name].
	ID          string
	Scope       int32
	Digest      int64
	Fingerprint Fingerprint
	// Upgraded, unless zero, compares the message with other versions of its event.
	Upgraded int64
	Version  int
	// Time is the message's own, or zero.
	Time time.Time
	// Partition and Offset stand in for a Time that is absent or cannot be true.
	Partition int
	Offset    int64
	Lane      uuid.UUID
}

func (c *Claim) version() int { return c.Version & 0x7fff }

// A Replay marks the claims that a replay makes. The zero value is for live messages.
type Replay struct {
	ID    int32
	Again bool
}

// A Status is what a claim found.
type Status byte

// The statuses. The claim is the transaction's for the first four, which must not commit unless the handler runs.
const (
	Fresh     Status = 'n'
	Behind    Status = 'b' // a parked message holds its key
	Old       Status = 'N'
	OldBehind Status = 'B'
	Duplicate Status = 'd'
	Conflict  Status = 'c'
	Purged    Status = 'r' // the claim went while it was being read: try again
	Paused    Status = 'p'
)

// Consumer returns the number of a consumer, making it if need be.
func (s *Store) Consumer(ctx context.Context, tx *sqlx.Tx, name string) (int32, error) {
	return get[int32](ctx, s, tx, `SELECT postroom.inbox_consumer($1)`, name)
}

// Scope returns the number of a scope, making it if need be.
func (s *Store) Scope(ctx context.Context, tx *sqlx.Tx, consumer int32, topic, eventType string, retention time.Duration) (int32, error) {
	return get[int32](ctx, s, tx, `SELECT postroom.inbox_scope_of($1, $2, $3, $4::interval)`, consumer, topic, eventType, interval(retention))
}

const claimSQL = `SELECT ` + pgtx.SessionExpr + `, postroom.inbox_claim_v2($1, $2, $3, $4,
	$5::text::text[], $6::text::integer[], $7::text::bigint[], $8::text::integer[], $9::text::bigint[], $10::text::uuid[],
	$11::text::bigint[], $12::text::bigint[], $13::text::integer[], $14::text::bigint[])`

// A Batch is messages with distinct ids, to be claimed together.
type Batch struct {
	Consumer int32
	Claims   []*Claim
	Replay   Replay
	Seal     *Seal
	// Inline writes the arguments into the statement, which saves lib/pq a round trip.
	// They are all numbers and hexadecimal digits.
	Inline bool
}

// Claim seals tx and claims a batch. It returns a status for each message.
func (s *Store) Claim(ctx context.Context, tx *sqlx.Tx, b Batch) ([]Status, error) {
	// Two batches that claim in the same order cannot deadlock.
	packed, order := make([]string, len(b.Claims)), make([]int, len(b.Claims))
	for i, c := range b.Claims {
		packed[i], order[i] = pack(c.ID), i
	}
	slices.SortFunc(order, func(i, j int) int { return strings.Compare(packed[i], packed[j]) })
	now := time.Now()
	columns := [...]func(dst []byte, i int) []byte{
		func(dst []byte, i int) []byte { return append(dst, packed[i]...) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].Scope), 10) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, b.Claims[i].Digest, 10) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].version()), 10) },
		func(dst []byte, i int) []byte {
			if n := micros(b.Claims[i].Time); n != nil {
				return strconv.AppendInt(dst, *n, 10)
			}
			return append(dst, "NULL"...)
		},
		func(dst []byte, i int) []byte { return hex.AppendEncode(dst, b.Claims[i].Lane[:]) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].Fingerprint), 10) },
		sparse(b.Claims, func(c *Claim) (int64, bool) { return c.Upgraded, c.Upgraded != 0 }),
		sparse(b.Claims, func(c *Claim) (int64, bool) { return int64(c.Partition), c.mayBeUndated(now) }),
		sparse(b.Claims, func(c *Claim) (int64, bool) { return c.Offset, c.mayBeUndated(now) }),
	}
	array := func(dst []byte, column func([]byte, int) []byte) []byte {
		sep := byte('{')
		for _, i := range order {
			dst, sep = column(append(dst, sep), i), ','
		}
		return append(dst, '}')
	}

	query, args := s.sql(claimSQL), []any{b.Consumer, idleMillis(b.Seal.Idle), b.Replay.ID, b.Replay.Again}
	if b.Inline {
		stmt := append(make([]byte, 0, 768+160*len(order)), s.sql(`SELECT `+pgtx.SessionExpr+`, postroom.inbox_claim_v2`)...)
		stmt = fmt.Appendf(stmt, "(%d,%d,%d,%t", args...)
		for _, column := range columns {
			if column == nil {
				stmt = append(stmt, ",NULL"...)
			} else {
				stmt = append(array(append(stmt, ",'"...), column), '\'')
			}
		}
		query, args = string(append(stmt, ')')), nil
	} else {
		for _, column := range columns {
			if column == nil {
				args = append(args, nil)
			} else {
				args = append(args, string(array(nil, column)))
			}
		}
	}
	var letters string
	if err := tx.QueryRowContext(ctx, query, args...).Scan(&b.Seal.Session, &letters); err != nil {
		return nil, err
	}
	switch {
	case letters == "":
		return slices.Repeat([]Status{Fresh}, len(order)), nil
	case Status(letters[0]) == Paused:
		return slices.Repeat([]Status{Paused}, len(order)), nil
	case len(letters) != len(order):
		return nil, fmt.Errorf("claim: %d answers for %d messages", len(letters), len(order))
	}
	statuses := make([]Status, len(order))
	for n, i := range order {
		statuses[i] = Status(letters[n])
	}
	return statuses, nil
}

// sparse returns the column of a value that few claims have, or nil if none has.
func sparse(claims []*Claim, value func(*Claim) (int64, bool)) func(dst []byte, i int) []byte {
	if !slices.ContainsFunc(claims, func(c *Claim) bool { _, ok := value(c); return ok }) {
		return nil
	}
	return func(dst []byte, i int) []byte {
		if n, ok := value(claims[i]); ok {
			return strconv.AppendInt(dst, n, 10)
		}
		return append(dst, "NULL"...)
	}
}

func idleMillis(d time.Duration) int64 { return min(max(d.Milliseconds(), 1), 1<<31-1) }

// The answer is the number of rows, which is all that ExecContext can tell.
const claimBareSQL = `SELECT generate_series(1, postroom.inbox_claim_bare_v2(
	$1, $2, $3, NULLIF($4::text, '')::interval, $5, $6::text::bigint, $7::text::integer, NULLIF($8::text, '')::bigint,
	$9::text::bigint, $10::text::integer, $11::text::bigint))`

// ClaimBare claims one message, without a seal or a look at its key, at any isolation level.
// It returns Fresh, Duplicate, Conflict or Old, and leaves a claim only for Fresh.
func (s *Store) ClaimBare(ctx context.Context, tx outbox.Tx, consumer, topic, eventType string, retention time.Duration, c Claim) (Status, error) {
	var kept, at string
	if retention != Forever {
		kept = interval(retention).String
	}
	if n := micros(c.Time); n != nil {
		at = strconv.FormatInt(*n, 10)
	}
	res, err := tx.ExecContext(ctx, s.sql(claimBareSQL), consumer, topic, eventType, kept, pack(c.ID),
		strconv.FormatInt(c.Digest, 10), strconv.Itoa(c.version()), at,
		strconv.FormatInt(int64(c.Fingerprint), 10), strconv.Itoa(c.Partition), strconv.FormatInt(c.Offset, 10))
	if err != nil {
		return 0, err
	}
	n, err := res.RowsAffected()
	if err != nil {
		return 0, err
	}
	statuses := [...]Status{Duplicate, Fresh, Conflict, Old}
	if n < 0 || n >= int64(len(statuses)) {
		return 0, fmt.Errorf("the driver reports %d rows", n)
	}
	return statuses[n], nil
}

// Import records ids as applied, and returns how many were new.
func (s *Store) Import(ctx context.Context, tx *sqlx.Tx, consumer string, ids []string) (int, error) {
	return get[int](ctx, s, tx, `SELECT postroom.inbox_import($1, $2)`, consumer, pq.StringArray(ids))
}

// The row's lock orders two transactions, and the second then compares with what the first wrote.
const advanceVersionSQL = `INSERT INTO postroom.inbox_version AS v (consumer, object, version) VALUES ($1, $2, $3::text::bigint)
ON CONFLICT (consumer, object) DO UPDATE SET version = excluded.version WHERE v.version < excluded.version`

// AdvanceVersion stores an object's version, at any isolation level, if it is the newest so far.
func (s *Store) AdvanceVersion(ctx context.Context, tx outbox.Tx, consumer, object string, version int64) (bool, error) {
	res, err := tx.ExecContext(ctx, s.sql(advanceVersionSQL), consumer, Name(object), strconv.FormatInt(version, 10))
	if err != nil {
		return false, err
	}
	n, err := res.RowsAffected()
	return n > 0, err
}
