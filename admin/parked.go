package admin

import "github.com/lib/pq"

func (s *session) count(stmt string, args ...any) (int64, error) {
	res, err := s.tx.ExecContext(s.ctx, s.schema.SQL(stmt), args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

func redriveParked(s *session, ids []int64) (int64, error) {
	return s.count(`UPDATE postroom.parked SET state = 'queued', holds = true, forgiven = attempts, redrives = redrives + 1,
first_failed_at = NULL, due_at = NULL WHERE id = ANY ($1::bigint[]) AND state = 'dead'`, pq.Array(ids))
}

func discardParked(s *session, ids []int64) (int64, error) {
	return int64(len(ids)), s.exec(`SELECT postroom.inbox_close($1::bigint[], 'discarded')`, pq.Array(ids))
}

func correctParked(s *session, id int64, payload []byte) error {
	err := s.exec(`UPDATE postroom.parked SET original_payload = CASE WHEN corrected THEN original_payload ELSE payload END,
corrected = true, payload = $2 WHERE id = $1`, id, payload)
	if err == nil {
		_, err = redriveParked(s, []int64{id})
	}
	return err
}

func decideFlood(s *session, consumer, topic string, partition int, action Action) error {
	return s.exec(`UPDATE postroom.inbox_flood SET decision = $4, used_at = now() WHERE (consumer, topic, partition) = ($1, $2, $3)`, consumer, topic, partition, action)
}

func pauseConsumer(s *session, name string, pause bool) (bool, error) {
	n, err := s.count(`UPDATE postroom.consumer SET paused_at = CASE WHEN $2 THEN now() END WHERE name = $1 AND (paused_at IS NULL) = $2`, name, pause)
	return n > 0, err
}

func requestReplay(s *session, r ReplayRequest, keyHash []byte) (id int64, err error) {
	err = s.get(&id, `INSERT INTO postroom.replay (consumer, topic, partition, from_time, to_time, from_offset, to_offset, type, key_hash, again)
VALUES ($1, $2, $3, $4, $5, $6, $7, nullif($8, ''), $9, $10) RETURNING id`,
		r.Consumer, r.Topic, r.Partition, optional(r.From), optional(r.To), r.FromOffset, r.ToOffset, r.Type, keyHash, r.Again)
	return id, err
}

func cancelReplay(s *session, id int64) (bool, error) {
	n, err := s.count(`UPDATE postroom.replay SET state = 'cancelled', finished_at = now() WHERE id = $1 AND state IN ('pending', 'running')`, id)
	return n > 0, err
}
