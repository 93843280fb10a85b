package history

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history/rules"
)

// An Adoption is a person's word for what a database is. admin.Adoption describes the fields.
type Adoption struct {
	As          state.Adoption
	Hold, Force bool
	Who, Why    string
	// Seen is the time of the preview. Work that came later is left alone. Zero means now.
	Seen time.Time
}

// Work counts what an adoption finds pending, or stops.
type Work struct {
	Pending, Scheduled, Parked, Operations, Replays int64
}

// Adopted is what an adoption did, or would do.
type Adopted struct {
	// Objection is why it did nothing, or empty.
	Objection rules.Objection
	Work
	// Sequences names the tables whose sequences lagged.
	Sequences []string
	// RestorePoint is that of the loss that it records, or zero.
	RestorePoint time.Time
	// Entry is its id in the audit log.
	Entry int64
}

// decide changes d unless something speaks against a.
func (a Adoption) decide(d *snapshot) (out Adopted) {
	if out.Objection = d.Objects(a.As); out.Objection != "" && !a.Force {
		return out
	}
	d.Adopt(a.As, uuid.NewString())
	if a.As == state.AsRestored {
		return Adopted{RestorePoint: d.RestorePoint}
	}
	return Adopted{}
}

const adoptedSinceSQL = `SELECT EXISTS (SELECT FROM postroom.audit WHERE part_of IS NULL AND action = 'adopt' AND at > $1)`

const adoptSQL = `SELECT * FROM postroom.history_adopt($1, coalesce($2::timestamptz, 'infinity'), $3, $4)`

// Adopt carries out a, with its audit entry, in a READ COMMITTED transaction. It counts the work that it stopped.
func Adopt(ctx context.Context, tx pgtx.Querier, schema pgschema.Name, a Adoption) (out Adopted, err error) {
	_, err = store{tx, schema}.change(ctx, "", func(d *snapshot) error {
		var again bool
		if !a.Seen.IsZero() {
			err = tx.QueryRow(ctx, schema.SQL(adoptedSinceSQL), a.Seen).Scan(&again)
		}
		if out.Objection = rules.AdoptedSince; !again {
			out = a.decide(d)
		}
		return err
	})
	if err != nil || out.Objection != "" {
		return out, err
	}
	var sequences string
	err = tx.QueryRow(ctx, schema.SQL(adoptSQL), a.Hold, orNull(a.Seen), a.Who, a.Why).
		Scan(&sequences, &out.Pending, &out.Scheduled, &out.Parked, &out.Operations, &out.Replays, &out.Entry)
	out.Sequences = strings.Fields(sequences)
	return out, err
}

// Its conditions are those of postroom.history_adopt. A copy also takes the messages that Kafka refused.
const previewSQL = `
SELECT coalesce((SELECT string_agg(name, ' ') FROM postroom.history_lagging(NULL) WHERE NOT pg_is_in_recovery()), ''),
    (SELECT count(*) FROM postroom.outbox WHERE enqueued_at <= $1) + (SELECT count(*) FROM postroom.held WHERE enqueued_at <= $1 AND ($2 OR NOT refused)),
    (SELECT count(*) FROM postroom.scheduled WHERE deliver_at < postroom.history_never() AND coalesce(revised_at <= $1, true)),
    (SELECT count(*) FROM postroom.parked WHERE closed_at IS NULL AND coalesce(revised_at, parked_at) <= $1),
    (SELECT count(*) FROM postroom.operation WHERE next_at IS NOT NULL AND NOT local AND coalesce(revised_at, changed_at) <= $1),
    (SELECT count(*) FROM postroom.replay WHERE state IN ('pending', 'running') AND requested_at <= $1)`

// Preview is [Adopt] without a change. It counts all the work that was pending at a.Seen, stopped or not.
func Preview(ctx context.Context, tx pgtx.Querier, schema pgschema.Name, a Adoption) (Adopted, error) {
	d, err := store{tx, schema}.readAll(ctx, "")
	if err != nil {
		return Adopted{}, err
	}
	out := a.decide(&d)
	var sequences string
	err = tx.QueryRow(ctx, schema.SQL(previewSQL), a.Seen, a.As == state.AsCopy).
		Scan(&sequences, &out.Pending, &out.Scheduled, &out.Parked, &out.Operations, &out.Replays)
	out.Sequences = strings.Fields(sequences)
	return out, err
}

// StampedTables are the tables whose writers a preview waits for, besides those of [AwaitEnqueuers].
var StampedTables = []string{"audit", "scheduled", "parked", "operation"}

const enqueuersSQL = `
SELECT coalesce(string_agg(virtualtransaction, ' '), '') FROM pg_locks
WHERE relation = 'postroom.outbox'::regclass AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND ($1 = '' OR virtualtransaction = ANY (string_to_array($1, ' ')))`

// ErrEnqueuerOpen is the error of [AwaitEnqueuers].
var ErrEnqueuerOpen = errors.New("a transaction that has enqueued a message stays open, so the messages cannot be counted; end it, and try again")

// AwaitEnqueuers waits, for up to 5 seconds, until the transactions that have enqueued by now have ended.
func AwaitEnqueuers(ctx context.Context, tx pgtx.Querier, schema pgschema.Name) error {
	pause := wait.Backoff{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for open, start := "", time.Now(); time.Since(start) < 5*time.Second; pause.Sleep(ctx) {
		if err := tx.QueryRow(ctx, schema.SQL(enqueuersSQL), open).Scan(&open); err != nil || open == "" {
			return err
		}
	}
	return ErrEnqueuerOpen
}

const declareSQL = `UPDATE postroom.history SET lossless = $1 WHERE one`

// DeclareLossless records whether failovers lose no commit.
func DeclareLossless(ctx context.Context, tx pgtx.Execer, schema pgschema.Name, lossless bool) error {
	if _, err := tx.ExecContext(ctx, schema.SQL(declareSQL), lossless); err != nil {
		return fmt.Errorf("declare what failovers lose: %w", err)
	}
	return nil
}
