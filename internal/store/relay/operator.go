// Package relaystore holds the relay's SQL, and what an operator may do to its tables.
//
// The operator's functions only record a decision, in the caller's transaction. The active relay
// sees it within a second or so of the commit. The relay never has a refused message in flight, and
// notes in postroom.held_taken which waiting ones it may have.
package relaystore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// ErrNotRefused means that a message is not held, or only waits and so may be on its way to Kafka.
var ErrNotRefused = errors.New("the message is not held as refused")

// Tx is the operator's transaction.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Rollback() error // never called; its presence keeps pools out
}

func change(ctx context.Context, tx Tx, what, stmt string, args ...any) (int64, error) {
	res, err := tx.ExecContext(ctx, stmt, args...)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", what, err)
	}
	return res.RowsAffected()
}

// ByID is the condition for the rows of postroom.held whose ids are in $1. With a plain one, a table that a vacuum
// found empty may have a whole index read. No other condition beside it may fit an index, for the same reason.
const ByID = `ctid = ANY (ARRAY(SELECT postroom.held_places($1::bigint[])))`

// LockHeld locks held messages in order, so that two operators cannot deadlock. It must come before a change [ByID].
func LockHeld(ctx context.Context, tx Tx, schema pgschema.Name, ids ...int64) error {
	_, err := change(ctx, tx, "lock held messages", schema.SQL(`SELECT postroom.held_lock($1::bigint[])`), pq.Array(ids))
	return err
}

// The cast keeps the partial indexes of refused messages out of the plan.
const refusedByID = ByID + ` AND refused::integer = 1`

const redriveSQL = `UPDATE postroom.held SET refused = false, reason = 'redriven', error = NULL, alerted_at = NULL WHERE ` + refusedByID

// Redrive has the relay try refused messages again, and then those behind them. ids are of
// postroom.held; those that are not refused are passed over. It returns how many were redriven.
func Redrive(ctx context.Context, tx Tx, schema pgschema.Name, ids ...int64) (int64, error) {
	if err := LockHeld(ctx, tx, schema, ids...); err != nil {
		return 0, err
	}
	return change(ctx, tx, "redrive held messages", schema.SQL(redriveSQL), pq.Array(ids))
}

const originalColumns = `enqueued_at, reason, error, topic, message_id, type, headers, key, payload`

const correctSQL = `WITH was AS (SELECT * FROM postroom.held WHERE ` + refusedByID + `),
kept AS (
	INSERT INTO postroom.held_original (held_id, action, ` + originalColumns + `)
	SELECT id, 'corrected', ` + originalColumns + ` FROM was)
UPDATE postroom.held SET payload = $2, refused = false, reason = 'redriven', error = NULL, alerted_at = NULL
WHERE ` + refusedByID

// RedriveWith is [Redrive] for one message with a corrected payload; nil makes it a tombstone.
// The original goes to postroom.held_original. The error may wrap [ErrNotRefused].
func RedriveWith(ctx context.Context, tx Tx, schema pgschema.Name, id int64, payload []byte) error {
	if err := LockHeld(ctx, tx, schema, id); err != nil {
		return err
	}
	n, err := change(ctx, tx, "correct a held message", schema.SQL(correctSQL), pq.Int64Array{id}, payload)
	if err == nil && n == 0 {
		return fmt.Errorf("correct held message %d: %w", id, ErrNotRefused)
	}
	return err
}

// While this is held, the relay reads no queue of the messages' topics.
const lockTopicsSQL = `SELECT pg_advisory_xact_lock('postroom.held_taken'::regclass::oid::integer, hash)
FROM (SELECT DISTINCT hashtext(topic) AS hash FROM postroom.held WHERE ` + ByID + ` ORDER BY 1) t`

// What is refused, or behind that, is not in the relay's memory, whatever it has yet to say.
const takenSQL = `SELECT ARRAY(
	SELECT h.id FROM (SELECT id, topic, gate, slot FROM postroom.held WHERE ` + ByID + ` OFFSET 0) h
	JOIN postroom.held_taken t USING (topic, gate, slot)
	WHERE h.id <= t.through AND NOT EXISTS (
		SELECT FROM postroom.held r WHERE (r.topic, r.gate, r.slot) = (h.topic, h.gate, h.slot) AND r.id <= h.id AND r.refused OFFSET 0))`

// Taken returns those of ids that the relay may be publishing. It takes none of the others until tx,
// which must be READ COMMITTED, ends.
func Taken(ctx context.Context, tx Tx, schema pgschema.Name, ids ...int64) ([]int64, error) {
	var taken pq.Int64Array
	_, err := tx.ExecContext(ctx, schema.SQL(lockTopicsSQL), pq.Array(ids))
	if err == nil {
		err = tx.QueryRowContext(ctx, schema.SQL(takenSQL), pq.Array(ids)).Scan(&taken)
	}
	if err != nil {
		return nil, fmt.Errorf("find what the relay is publishing: %w", err)
	}
	return taken, nil
}

const discardSQL = `WITH gone AS (
	DELETE FROM postroom.held WHERE ` + ByID + ` RETURNING *
), kept AS (
	INSERT INTO postroom.held_original (held_id, action, ` + originalColumns + `)
	SELECT id, 'discarded', ` + originalColumns + ` FROM gone ORDER BY id)
SELECT ARRAY(SELECT id FROM gone)`

// Discard moves held messages to postroom.held_original, which releases those behind them, and returns
// their ids. It passes over those that are [Taken].
func Discard(ctx context.Context, tx Tx, schema pgschema.Name, ids ...int64) ([]int64, error) {
	taken, err := Taken(ctx, tx, schema, ids...)
	if err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return slices.Contains(taken, id) })
	if err := LockHeld(ctx, tx, schema, ids...); err != nil {
		return nil, err
	}
	var gone pq.Int64Array
	if err := tx.QueryRowContext(ctx, schema.SQL(discardSQL), pq.Array(ids)).Scan(&gone); err != nil {
		return nil, fmt.Errorf("discard held messages: %w", err)
	}
	return gone, nil
}

// Pause has the relay hold a topic's messages. It returns false if the topic was paused already.
func Pause(ctx context.Context, tx Tx, schema pgschema.Name, topic string) (bool, error) {
	n, err := change(ctx, tx, "pause a topic",
		schema.SQL(`INSERT INTO postroom.paused_topic (topic) VALUES ($1) ON CONFLICT DO NOTHING`), topic)
	return n > 0, err
}

// Resume lets a topic's held messages go, in order. It returns false if the topic was not paused.
func Resume(ctx context.Context, tx Tx, schema pgschema.Name, topic string) (bool, error) {
	n, err := change(ctx, tx, "resume a topic", schema.SQL(`DELETE FROM postroom.paused_topic WHERE topic = $1`), topic)
	return n > 0, err
}

// A Subject picks messages by id, by key, or by both. Topic, unless empty, narrows the choice.
type Subject struct {
	Topic     string
	MessageID string
	Key       []byte // nil matches any; an empty key is a key
}

// Erased counts what [Erase] changed.
type Erased struct {
	// Held and Scheduled messages were discarded: they will never be published.
	Held, Scheduled int64
	// Originals lost their content.
	Originals int64
}

const subjectSQL = `($1 = '' OR topic = $1) AND ($2 = '' OR message_id = $2)
	AND ($3::bytea IS NULL OR substring(key FOR 64) = substring($3::bytea FOR 64) AND key = $3)`

const (
	eraseOriginalsSQL = `UPDATE postroom.held_original SET erased = true, error = NULL, headers = NULL, key = NULL, payload = NULL
WHERE NOT erased AND ` + subjectSQL

	eraseHeldSQL = `WITH gone AS (DELETE FROM postroom.held WHERE ` + subjectSQL + ` RETURNING *)
INSERT INTO postroom.held_original (held_id, action, erased, enqueued_at, reason, topic, message_id, type)
SELECT id, 'discarded', true, enqueued_at, reason, topic, message_id, type FROM gone`

	eraseScheduledSQL = `DELETE FROM postroom.scheduled WHERE ` + subjectSQL
)

// Erase removes the subject's content from the relay's tables. Without its content a message would be
// a tombstone, so held and scheduled ones are discarded. Rows of the outbox are on their way, and stay.
func Erase(ctx context.Context, tx Tx, schema pgschema.Name, s Subject) (Erased, error) {
	if s.MessageID == "" && s.Key == nil {
		return Erased{}, errors.New("erase: give a message id or a key")
	}
	var e Erased
	// Held comes before the originals, so that a correction that commits meanwhile leaves none behind.
	for _, step := range []struct {
		stmt  string
		count *int64
	}{{eraseHeldSQL, &e.Held}, {eraseOriginalsSQL, &e.Originals}, {eraseScheduledSQL, &e.Scheduled}} {
		var err error
		if *step.count, err = change(ctx, tx, "erase", schema.SQL(step.stmt), s.Topic, s.MessageID, s.Key); err != nil {
			return Erased{}, err
		}
	}
	return e, nil
}
