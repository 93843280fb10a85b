package inboxstore

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Mark is what earlier processes left of their runs of a message.
type Mark struct {
	MessageID string
	Suspect   bool
	Crashes   int
}

// Marks need only outlive this process, not the server, so their commits do not wait for the disk.
// Their table is nearly always empty, so its statistics invite scans that a restart makes long.
const markSettingsSQL = `SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off; SET LOCAL jit = off`

const markSQL = `INSERT INTO postroom.inbox_running AS r (consumer, message_id, process)
SELECT DISTINCT $1::text, m, $2::bigint FROM unnest($3::text::text[]) packed, postroom.inbox_unpack(decode(packed, 'hex')) m
WHERE $4 OR (SELECT true FROM postroom.inbox i
	WHERE i.id = decode(packed, 'hex') AND i.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)) IS NULL
ORDER BY m
ON CONFLICT (consumer, message_id) DO UPDATE SET process = $2, alone = false, at = now(),
	suspect = r.suspect OR r.process <> $2, crashes = r.crashes + (r.alone AND r.process <> $2)::integer
RETURNING encode(postroom.inbox_pack(message_id), 'hex'), suspect, crashes`

// Mark notes that the replica is about to run messages. Those that have a claim are left out, unless claimed is true.
func (r *Replica) Mark(ctx context.Context, ids []string, claimed bool) ([]Mark, error) {
	packed, byPacked := PackAll(ids), make(map[string]string, len(ids))
	for i, id := range ids {
		byPacked[packed[i]] = id
	}
	return transactShort(ctx, r, func(s step) ([]Mark, error) {
		if _, err := s.tx.ExecContext(s.ctx, markSettingsSQL); err != nil {
			return nil, err
		}
		return rows(s, func(row pgtx.Row) (m Mark, err error) {
			err = row.Scan(&m.MessageID, &m.Suspect, &m.Crashes)
			m.MessageID = byPacked[m.MessageID]
			return m, err
		}, markSQL, r.cfg.Consumer, r.id, pgtx.Array(packed), claimed)
	})
}

const markAloneSQL = `UPDATE postroom.inbox_running SET alone = $4
WHERE consumer = $1 AND process = $2 AND message_id = postroom.inbox_unpack(decode($3, 'hex'))`

// MarkAlone notes whether a marked message is running as a suspect, so that a death counts against it.
func (r *Replica) MarkAlone(ctx context.Context, id string, alone bool) error {
	return r.exec(ctx, markAloneSQL, r.cfg.Consumer, r.id, pack(id), alone)
}

// One lookup for each id, locking in the order of markSQL.
const unmarkSQL = `DELETE FROM postroom.inbox_running WHERE ctid = ANY (ARRAY(
	SELECT r.ctid FROM (SELECT postroom.inbox_unpack(decode(packed, 'hex')) AS m FROM unnest($3::text::text[]) packed ORDER BY m) ids, LATERAL (
		SELECT ctid FROM postroom.inbox_running WHERE consumer = $1 AND message_id = m AND process = $2 FOR UPDATE) r))`

// Unmark notes that the replica has outlived messages.
func (r *Replica) Unmark(ctx context.Context, ids []string) error {
	_, err := transactShort(ctx, r, func(s step) (int64, error) {
		if _, err := s.tx.ExecContext(s.ctx, markSettingsSQL); err != nil {
			return 0, err
		}
		return s.exec(unmarkSQL, r.cfg.Consumer, r.id, pgtx.Array(PackAll(ids)))
	})
	return err
}
