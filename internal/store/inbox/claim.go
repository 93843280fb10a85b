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

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/wire/tag"
)

// A Claim is what is remembered of a message.
type Claim struct {
	// ID has been through [Name].
	ID          string
	Scope       ScopeID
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
	KeyID     uuid.UUID
	// Conversation is zero unless the message has a correlation id other than its own id.
	Conversation tag.Tag
}

func (c *Claim) version() int { return c.Version & 0x7fff }

// A Replay marks the claims that a replay makes. The zero value is for live messages.
type Replay struct {
	ID    int32
	Again bool
}

// A Status is what a claim found.
type Status string

// The statuses. With the first three the transaction has the claim, and must not commit unless the handler runs.
const (
	Fresh     Status = "new"
	Behind    Status = "behind" // a parked message holds its key
	TooOld    Status = "too_old"
	Duplicate Status = "duplicate"
	Conflict  Status = "conflict"
	Purged    Status = "purged" // the claim went while it was being read: try again
	Paused    Status = "paused"
	Unadopted Status = "unadopted"
)

// A Batch is one or more messages with distinct ids, to be claimed together.
type Batch struct {
	Claims []*Claim
	Replay Replay
	// Ahead, unless nil, has claimed the one message already.
	Ahead *Ahead
	// Seed is [HandlerTx.Seed].
	Seed task.Seed
}

// fence is that under which the batch's numbers were read. They may mean something else in another incarnation.
func (b Batch) fence() *fence { return b.Claims[0].Scope.fence }

// BeginClaimed begins a transaction in which handlers may take so long, and claims a batch in it.
// It returns a status for each message.
func (r *Replica) BeginClaimed(ctx context.Context, b Batch, handlers time.Duration) (tx *HandlerTx, statuses []Status, err error) {
	// Two batches that claim in the same order cannot deadlock.
	packed, order := make([]string, len(b.Claims)), make([]int, len(b.Claims))
	for i, c := range b.Claims {
		packed[i], order[i] = pack(c.ID), i
	}
	slices.SortFunc(order, func(i, j int) int { return strings.Compare(packed[i], packed[j]) })

	claimed := func(tx *HandlerTx, answer string) (err error) {
		tx.Seed, tx.single = b.Seed, len(order) == 1
		statuses, err = parseStatuses(answer, order)
		return err
	}
	claimBy := func(query string, args ...any) (*HandlerTx, error) {
		return r.begin(ctx, handlers, func(tx *HandlerTx) error {
			answer, err := column[string](tx.QueryRow(ctx, query, args...))
			if err != nil {
				return err
			}
			return claimed(tx, answer)
		})
	}
	switch idle := r.idleFor(handlers); {
	case b.Ahead != nil:
		tx, err = r.resume(ctx, b.Ahead, handlers, claimed)
	case len(order) == 1 && !b.Replay.Again && r.cfg.Inline:
		if tx, err = claimBy(r.claimOneStatement(b, idle)); sqlstate.Of(err) != stateLockWait {
			break
		}
		fallthrough
	default:
		query, args := r.claimStatement(b, packed, order, idle)
		tx, err = claimBy(query, args...)
	}
	return tx, statuses, b.fence().note(err)
}

// stateLockWait is how postroom.inbox_claim_one gives up.
const stateLockWait = "55P03"

const (
	claimSQL = `SELECT postroom.inbox_claim_v2($1, $2, $3, $4,
	$5::text::text[], $6::text::integer[], $7::text::bigint[], $8::text::integer[], $9::text::bigint[], $10::text::uuid[],
	$11::text::bigint[], $12::text::bigint[], $13::text::integer[], $14::text::bigint[], $15::text::bigint[], $16, $17::text::uuid)::text`
	// The arguments that follow are all numbers and hexadecimal digits.
	inlineClaimSQL = `SELECT postroom.inbox_claim_v2`
	// The seal is made apart, or it would take the function's lock_timeout for the connection's.
	claimOneSQL = `SELECT postroom.inbox_claim_one(%d,%d%s,%s) WHERE postroom.inbox_seal_v2(%d,'%s') <> ''`
)

// A claimColumn appends one field of a batch's claim. It is nil if no claim has that field.
type claimColumn = func(dst []byte, i int) []byte

func claimColumns(b Batch, packed []string) [11]claimColumn {
	now := time.Now()
	return [...]claimColumn{
		func(dst []byte, i int) []byte { return append(dst, packed[i]...) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].Scope.scope), 10) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, b.Claims[i].Digest, 10) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].version()), 10) },
		sparse(b.Claims, func(c *Claim) (int64, bool) {
			if n := micros(c.Time); n != nil {
				return *n, true
			}
			return 0, false
		}),
		func(dst []byte, i int) []byte { return hex.AppendEncode(dst, b.Claims[i].KeyID[:]) },
		func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(b.Claims[i].Fingerprint), 10) },
		sparse(b.Claims, func(c *Claim) (int64, bool) { return c.Upgraded, c.Upgraded != 0 }),
		sparse(b.Claims, func(c *Claim) (int64, bool) { return int64(c.Partition), c.mayBeUndated(now) }),
		sparse(b.Claims, func(c *Claim) (int64, bool) { return c.Offset, c.mayBeUndated(now) }),
		sparse(b.Claims, func(c *Claim) (int64, bool) { return int64(c.Conversation), c.Conversation != 0 }),
	}
}

// claimOneStatement claims a batch of one, which needs no arrays.
func (r *Replica) claimOneStatement(b Batch, idle time.Duration) string {
	fields := make([]byte, 0, 256)
	for _, column := range claimColumns(b, []string{pack(b.Claims[0].ID)}) {
		if column == nil {
			fields = append(fields, ",NULL"...)
		} else {
			fields = append(column(append(fields, ",'"...), 0), '\'')
		}
	}
	return fmt.Sprintf(r.store.sql(claimOneSQL), b.Claims[0].Scope.consumer, b.Replay.ID, fields, b.fence().literal(), idleMillis(idle), b.Seed)
}

// claimStatement gives each field of the claims as an array, in this order of claims.
func (r *Replica) claimStatement(b Batch, packed []string, order []int, idle time.Duration) (query string, args []any) {
	columns := claimColumns(b, packed)
	array := func(dst []byte, column claimColumn) []byte {
		sep := byte('{')
		for _, i := range order {
			dst, sep = column(append(dst, sep), i), ','
		}
		return append(dst, '}')
	}

	args = []any{b.Claims[0].Scope.consumer, idleMillis(idle), b.Replay.ID, b.Replay.Again}
	if !r.cfg.Inline {
		for _, column := range columns {
			if column == nil {
				args = append(args, nil)
			} else {
				args = append(args, string(array(nil, column)))
			}
		}
		return r.store.sql(claimSQL), append(args, string(b.Seed), b.fence().arg())
	}
	stmt := fmt.Appendf(append(make([]byte, 0, 256+160*len(order)), r.store.sql(inlineClaimSQL)...), "(%d,%d,%d,%t", args...)
	for _, column := range columns {
		if column == nil {
			stmt = append(stmt, ",NULL"...)
		} else {
			stmt = append(array(append(stmt, ",'"...), column), '\'')
		}
	}
	return string(fmt.Appendf(stmt, ",'%s',%s)", b.Seed, b.fence().literal())), nil
}

// parseStatuses reads one word, or the text of an array of words, which is empty if all the messages are new.
func parseStatuses(answer string, order []int) ([]Status, error) {
	switch answer = strings.Trim(answer, "{}"); Status(answer) {
	case "":
		return slices.Repeat([]Status{Fresh}, len(order)), nil
	case "changed":
		return nil, history.ErrChanged
	case Paused:
		return slices.Repeat([]Status{Paused}, len(order)), nil
	}
	words := strings.Split(answer, ",")
	if err := wantAnswers("claim", len(words), len(order)); err != nil {
		return nil, err
	}
	statuses := make([]Status, len(order))
	for n, i := range order {
		statuses[i] = Status(words[n])
	}
	return statuses, nil
}

// sparse returns the column of a value that not every claim has, or nil if none has.
func sparse(claims []*Claim, value func(*Claim) (int64, bool)) claimColumn {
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

// An Execer can tell only the number of rows, so that is the status's place in the list. A duplicate gives none.
const claimBareSQL = `SELECT generate_series(1, array_position('{new,conflict,too_old,unadopted}'::text[], postroom.inbox_claim_bare_v2(
	$1, $2, postroom.inbox_text(decode($3, 'hex')), NULLIF($4::text, '')::interval, $5, $6::text::bigint, $7::text::integer, NULLIF($8::text, '')::bigint,
	$9::text::bigint, $10::text::integer, $11::text::bigint, NULLIF($12::text::bigint, 0), $13::text::integer, $14::text::boolean)))`

// ClaimBare claims one message in the caller's transaction, at any isolation level, without a seal or a look at its key.
// It returns Fresh, Duplicate, Conflict, TooOld or Unadopted, and leaves a claim only for Fresh. With allowOld, what would be TooOld is Fresh.
func (r *Replica) ClaimBare(ctx context.Context, tx pgtx.Execer, topic, eventType string, retention time.Duration, c Claim, allowOld bool) (Status, error) {
	var at string
	if n := micros(c.Time); n != nil {
		at = strconv.FormatInt(*n, 10)
	}
	res, err := tx.ExecContext(ctx, r.store.sql(claimBareSQL), r.cfg.Consumer, topic, hexText(eventType), interval(retention), pack(c.ID),
		strconv.FormatInt(c.Digest, 10), strconv.Itoa(c.version()), at,
		strconv.FormatInt(int64(c.Fingerprint), 10), strconv.Itoa(c.Partition), strconv.FormatInt(c.Offset, 10),
		strconv.FormatInt(int64(c.Conversation), 10), r.prefixLength(topic), strconv.FormatBool(allowOld))
	if err != nil {
		return "", err
	}
	n, err := res.RowsAffected()
	if err != nil {
		return "", err
	}
	statuses := [...]Status{Duplicate, Fresh, Conflict, TooOld, Unadopted}
	if n < 0 || n >= int64(len(statuses)) {
		return "", fmt.Errorf("the driver reports %d rows", n)
	}
	return statuses[n], nil
}

const importSQL = `SELECT postroom.inbox_import($1, ARRAY(SELECT postroom.inbox_unpack(decode(id, 'hex')) FROM unnest($2::text::text[]) id))`

const importBatch = 10_000

// Import records ids as applied, a batch in each transaction. It returns how many were new, also after an error.
func (r *Replica) Import(ctx context.Context, ids []string) (total int, err error) {
	for batch := range slices.Chunk(ids, importBatch) {
		packed := make([]string, len(batch))
		for i, id := range batch {
			packed[i] = pack(Name(id))
		}
		n, err := transactUnfenced(ctx, r, func(s step) (int, error) { return value[int](s, importSQL, r.cfg.Consumer, pgtx.Array(packed)) })
		if err != nil {
			return total, fmt.Errorf("import: %w", err)
		}
		total += n
	}
	return total, nil
}

// The row's lock orders two transactions, and the second then compares with what the first wrote.
const advanceVersionSQL = `INSERT INTO postroom.inbox_version AS v (consumer, object, version)
VALUES ($1, postroom.inbox_text(decode($2, 'hex')), $3::text::bigint)
ON CONFLICT (consumer, object) DO UPDATE SET version = excluded.version WHERE v.version < excluded.version`

// AdvanceVersion stores an object's version, at any isolation level, if it is the newest so far.
func (r *Replica) AdvanceVersion(ctx context.Context, tx pgtx.Execer, object string, version int64) (bool, error) {
	res, err := tx.ExecContext(ctx, r.store.sql(advanceVersionSQL), r.cfg.Consumer, hexText(Name(object)), strconv.FormatInt(version, 10))
	if err != nil {
		return false, err
	}
	n, err := res.RowsAffected()
	return n > 0, err
}
