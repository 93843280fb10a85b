package inboxstore

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// A Mark is what earlier processes left of their runs of a message.
type Mark struct {
	MessageID string `db:"message_id"`
	Suspect   bool   `db:"suspect"`
	Crashes   int    `db:"crashes"`
}

// Marks need only outlive this process, not the server, so their commits do not wait for the disk.
// Their table is nearly always empty, so its statistics invite scans that a restart makes long.
const hastySQL = `SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off; SET LOCAL jit = off`

const markSQL = `INSERT INTO postroom.inbox_running AS r (consumer, message_id, process)
SELECT DISTINCT $1::text, m, $2::bigint FROM unnest($3::text[]) m
WHERE $4 OR (SELECT true FROM postroom.inbox i
	WHERE i.id = postroom.inbox_pack(m) AND i.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)) IS NULL
ORDER BY m
ON CONFLICT (consumer, message_id) DO UPDATE SET process = $2, alone = false, at = now(),
	suspect = r.suspect OR r.process <> $2, crashes = r.crashes + (r.alone AND r.process <> $2)::integer
RETURNING message_id, suspect, crashes`

// Mark notes that t is about to run messages. Those that have a claim are left out, unless claimed is true.
func (s *Store) Mark(ctx context.Context, tx *sqlx.Tx, t Taker, ids []string, claimed bool) ([]Mark, error) {
	if _, err := tx.ExecContext(ctx, hastySQL); err != nil {
		return nil, err
	}
	return list[Mark](ctx, s, tx, markSQL, t.Consumer, t.ID, texts(ids), claimed)
}

// MarkAlone notes whether a marked message is running with no other beside it.
func (s *Store) MarkAlone(ctx context.Context, tx *sqlx.Tx, t Taker, id string, alone bool) error {
	_, err := s.exec(ctx, tx, `UPDATE postroom.inbox_running SET alone = $4 WHERE consumer = $1 AND process = $2 AND message_id = $3`,
		t.Consumer, t.ID, id, alone)
	return err
}

// One lookup for each id, locking in the order of markSQL.
const unmarkSQL = `DELETE FROM postroom.inbox_running WHERE ctid = ANY (ARRAY(
	SELECT r.ctid FROM (SELECT m FROM unnest($3::text[]) m ORDER BY m) ids, LATERAL (
		SELECT ctid FROM postroom.inbox_running WHERE consumer = $1 AND message_id = m AND process = $2 FOR UPDATE) r))`

// Unmark notes that t has outlived messages.
func (s *Store) Unmark(ctx context.Context, tx *sqlx.Tx, t Taker, ids []string) error {
	if _, err := tx.ExecContext(ctx, hastySQL); err != nil {
		return err
	}
	_, err := s.exec(ctx, tx, unmarkSQL, t.Consumer, t.ID, texts(ids))
	return err
}
