CREATE OR REPLACE FUNCTION postroom.relay_delete_rows(p_token uuid, p_from bigint[], p_to bigint[], p_held bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, true);
BEGIN
    IF cardinality(p_from) = 1 THEN -- the usual case, and quicker without the join
        DELETE FROM postroom.outbox WHERE seq BETWEEN p_from[1] AND p_to[1];
    ELSE
        DELETE FROM postroom.outbox o USING unnest(p_from, p_to) r (lo, hi) WHERE o.seq BETWEEN r.lo AND r.hi;
    END IF;
    IF p_held <> '{}' THEN
        DELETE FROM postroom.held WHERE id = ANY (ARRAY(SELECT n + base FROM unnest(p_held) n));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION postroom.relay_log(p_token uuid, p_held boolean, p_seq bigint[], p_partition integer[], p_offset bigint[])
RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    base      bigint := postroom.relay_check(p_token, true);
    open_slot integer := (SELECT slot FROM postroom.sent_slot WHERE opened_at IS NOT NULL AND closed_at IS NULL);
BEGIN
    INSERT INTO postroom.sent (slot, topic, message_id, partition, "offset")
    SELECT open_slot, m.topic, m.message_id, s.part, s.place
    FROM unnest(p_seq, p_partition, p_offset) s (n, part, place), LATERAL (
        SELECT topic, message_id FROM postroom.outbox WHERE NOT p_held AND seq = s.n
        UNION ALL
        SELECT topic, message_id FROM postroom.held WHERE p_held AND id = s.n + base
        LIMIT 1) m;
END $$;

CREATE OR REPLACE FUNCTION postroom.relay_hold(
    p_token uuid, p_outbox bigint[], p_held bigint[], p_gate text, p_slot bigint, p_reason text, p_error text, p_owner text)
RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    base       bigint := postroom.relay_check(p_token, true);
    is_refused boolean := p_error IS NOT NULL;
BEGIN
    WITH moved AS (DELETE FROM postroom.outbox WHERE seq = ANY (p_outbox) RETURNING *)
    INSERT INTO postroom.held (id, gate, slot, refused, refusals, reason, error, owner,
        enqueued_at, topic, message_id, type, headers, key, payload)
    SELECT seq + base, p_gate, p_slot, is_refused, is_refused::integer, p_reason, p_error, p_owner,
        enqueued_at, topic, message_id, type, headers, key, payload
    FROM moved;
    IF p_held <> '{}' THEN
        UPDATE postroom.held SET gate = p_gate, slot = p_slot, refused = is_refused, refusals = refusals + is_refused::integer,
            reason = p_reason, error = p_error, owner = p_owner, held_at = now(), alerted_at = NULL
        WHERE id = ANY (ARRAY(SELECT n + base FROM unnest(p_held) n));
    END IF;
END $$;

DROP FUNCTION postroom.held_places, postroom.held_lock;

DELETE FROM postroom.migration WHERE version = 20;
