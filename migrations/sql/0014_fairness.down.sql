-- As in 0003.
CREATE OR REPLACE FUNCTION postroom.inbox_advance(p_lane uuid) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    v_first record;
BEGIN
    -- Asking for (lane, id) order keeps the planner from walking the primary key.
    SELECT id, state, lane INTO v_first FROM postroom.parked WHERE lane >= p_lane AND lane <= p_lane AND holds ORDER BY lane, id LIMIT 1;
    IF NOT FOUND THEN
        DELETE FROM postroom.inbox_key WHERE lane = p_lane;
    ELSIF v_first.state = 'queued'
        AND NOT EXISTS (SELECT FROM postroom.parked WHERE lane = p_lane AND state IN ('retrying', 'waiting')) THEN
        UPDATE postroom.parked
        SET state = CASE WHEN operation IS NULL THEN 'retrying' ELSE 'waiting' END, due_at = coalesce(due_at, now())
        WHERE id = v_first.id;
        RETURN v_first.id;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION postroom.inbox_finish(
    p_lane uuid, p_consumer text, p_topic text, p_ids bigint[], p_state text, p_lease bigint, p_for interval
) RETURNS SETOF postroom.parked
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_next bigint;
BEGIN
    PERFORM postroom.inbox_lock(p_lane, p_consumer, p_topic);
    PERFORM postroom.inbox_close(p_ids, p_state);
    v_next := postroom.inbox_advance(p_lane);
    IF v_next IS NOT NULL THEN
        RETURN QUERY UPDATE postroom.parked SET lease = p_lease, due_at = clock_timestamp() + p_for
        WHERE id = v_next AND due_at <= now() RETURNING *;
    END IF;
END $$;

CREATE UNIQUE INDEX parked_first ON postroom.parked (lane) WHERE state IN ('retrying', 'waiting');
DROP INDEX IF EXISTS postroom.parked_due_scope;
DROP TRIGGER reopen ON postroom.parked;
DROP ROUTINE postroom.inbox_reopen, postroom.inbox_take, postroom.inbox_pass, postroom.inbox_take_next, postroom.inbox_advance_from;
ALTER TABLE postroom.inbox_key DROP COLUMN reopened;
ALTER TABLE postroom.parked DROP COLUMN stalls;

DELETE FROM postroom.migration WHERE version = 14;
