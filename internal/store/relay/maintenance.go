package relaystore

import (
	"context"
	"fmt"
	"time"
)

const promoteSQL = `SELECT postroom.relay_promote(%s, %d)`

// Promote moves up to rows due messages to the outbox, and returns how long it is until more are due.
// It commits durably, so that a published message cannot come back and be cancelled.
func (t *Term) Promote(ctx context.Context, db Conn, rows int) (time.Duration, error) {
	var seconds float64
	if err := t.scan(ctx, db, t.statement(promoteSQL, rows), &seconds); err != nil {
		return 0, fmt.Errorf("move scheduled messages: %w", err)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

const removeExpiredSQL = `DELETE FROM postroom.relay_instance WHERE seen_at < now() - interval '1 hour';
DELETE FROM postroom.held_original WHERE id = ANY (ARRAY(
	SELECT id FROM postroom.held_original WHERE at < now() - interval '30 days' ORDER BY at LIMIT 5000 FOR UPDATE SKIP LOCKED));
SELECT postroom.relay_expire_sent(%s, '%d milliseconds');
WITH gone AS (
	DELETE FROM postroom.acknowledged WHERE at <= (
		SELECT max(at) FROM (SELECT at FROM postroom.acknowledged WHERE at < now() - interval '%d milliseconds' ORDER BY at LIMIT 10000) old)
	RETURNING at)
UPDATE postroom.relay_lease SET acknowledged_since = greatest(acknowledged_since, (SELECT max(at) FROM gone)) WHERE one AND EXISTS (SELECT FROM gone)`

// RemoveExpired removes a batch of what has expired.
func (t *Term) RemoveExpired(ctx context.Context, db Conn, keepSent, keepAcks time.Duration) error {
	if err := t.exec(ctx, db, t.statement(removeExpiredSQL, keepSent.Milliseconds(), keepAcks.Milliseconds())); err != nil {
		return fmt.Errorf("remove expired rows: %w", err)
	}
	return nil
}
