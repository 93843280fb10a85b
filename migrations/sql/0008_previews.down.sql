CREATE OR REPLACE FUNCTION postroom.relay_read_held(
    p_token uuid, p_topic text, p_gate text, p_slot bigint, p_from bigint, p_rows integer, p_bytes integer,
    OUT page bytea, OUT more integer)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
BEGIN
    SELECT int4send((count(*) FILTER (WHERE taken))::integer)
            || string_agg(record_send((id - base, enqueued_at, topic, message_id, type, headers, key, payload)), '') FILTER (WHERE taken),
        CASE WHEN bool_or(stopped AND upto - size < p_bytes) THEN 2
            WHEN count(*) = p_rows OR max(upto - size) >= p_bytes THEN 1 ELSE 0 END
    INTO page, more
    FROM (
        SELECT *, sum(size) OVER w AS upto, bool_or(refused) OVER w AS stopped
        FROM (
            SELECT id, refused, enqueued_at, topic, message_id, type, headers::text, key, payload,
                coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)
                    + coalesce(octet_length(headers::text), 0) + 160 AS size
            -- With slot as a range, only the queue's index gives the order. A row comparison would do
            -- that too, but its scan runs on to the topic's end.
            FROM postroom.held
            WHERE topic = p_topic AND gate = p_gate AND slot BETWEEN p_slot AND p_slot AND id >= p_from + base
            ORDER BY slot, id LIMIT p_rows) candidates
        WINDOW w AS (ROWS UNBOUNDED PRECEDING)) sized,
        LATERAL (SELECT upto - size < p_bytes AND NOT stopped AS taken) choice;
END $$;

CREATE OR REPLACE FUNCTION postroom.inbox_close(p_ids bigint[], p_state text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    m record;
BEGIN
    FOR m IN SELECT p.id, p.consumer, p.message_id, p.message_time, postroom.inbox_pack(p.message_id) AS packed,
                    (SELECT c.id FROM postroom.consumer c WHERE c.name = p.consumer) AS consumer_id,
                    p_state = 'applied' AND p.attempts = 0 AND p.reason IS NULL AND p.operation IS NULL AS plain
             FROM postroom.parked p WHERE p.id = ANY (p_ids) ORDER BY packed
    LOOP
        IF m.plain THEN
            DELETE FROM postroom.parked WHERE id = m.id;
        ELSE
            UPDATE postroom.parked SET state = p_state, holds = false, closed_at = clock_timestamp(), due_at = NULL, lease = NULL,
                payload = CASE WHEN p_state = 'discarded' OR corrected THEN payload END
            WHERE id = m.id;
        END IF;
        -- A conflict shares its claim with a message in another lane. Lock first, and then look for that one.
        PERFORM FROM postroom.inbox WHERE id = m.packed AND consumer_id = m.consumer_id FOR UPDATE;
        UPDATE postroom.inbox i SET handled_at = now(), kept_from = (
            SELECT CASE WHEN bool_or(p.closed_at IS NULL) THEN 'infinity'
                ELSE postroom.inbox_kept_from(greatest(i.message_time, max(p.message_time))) END
            FROM postroom.parked p WHERE p.message_id = m.message_id AND p.consumer = m.consumer)
        WHERE i.id = m.packed AND i.consumer_id = m.consumer_id;
    END LOOP;
END $$;

DROP TABLE postroom.held_taken;
DROP FUNCTION postroom.stamp, postroom.stamp_unannounced, postroom.stamp_operation, postroom.stamp_commit CASCADE;
ALTER TABLE postroom.held DROP revised_at, DROP touched_at;
ALTER TABLE postroom.scheduled DROP revised_at;
ALTER TABLE postroom.parked DROP revised_at, DROP touched_at;
ALTER TABLE postroom.inbox_flood DROP revised_at;
ALTER TABLE postroom.inbox_gap DROP revised_at;
ALTER TABLE postroom.operation DROP revised_at;
ALTER TABLE postroom.operation_conflict DROP revised_at;
DELETE FROM postroom.migration WHERE version = 8;
