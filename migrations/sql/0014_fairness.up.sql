-- How often in a row the message has met a fault of the deployment, which costs no attempt. It backs off by this.
ALTER TABLE postroom.parked ADD stalls integer NOT NULL DEFAULT 0;

-- Finds each handler's due messages without reading another's. Building it reads the table under a lock,
-- so a large table goes without.
DO $$
BEGIN
    IF pg_relation_size('postroom.parked') < 32 << 20 THEN
        CREATE INDEX parked_due_scope ON postroom.parked (scope_id, consumer, due_at) WHERE state IN ('retrying', 'waiting');
    END IF;
END $$;

-- While a snapshot is open, indexes keep an entry for each message that has left a key. So nothing that runs for
-- every message may look through a key from its start, as this index's check did. The key's lock keeps one message due.
DROP INDEX postroom.parked_first;

-- reopened means that a dead letter which did not hold the key was redriven, so the key's first message may be
-- before the one that is due. That is not known of the keys that are already there.
ALTER TABLE postroom.inbox_key ADD reopened boolean NOT NULL DEFAULT true;
ALTER TABLE postroom.inbox_key ALTER reopened SET DEFAULT false;

CREATE FUNCTION postroom.inbox_reopen() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE postroom.inbox_key SET reopened = true WHERE lane = NEW.lane AND NOT reopened;
    RETURN NULL;
END $$;
CREATE TRIGGER reopen AFTER UPDATE OF holds ON postroom.parked FOR EACH ROW
    WHEN (NEW.holds AND NOT OLD.holds) EXECUTE FUNCTION postroom.inbox_reopen();

-- Puts a locked lane right after a change: frees the key if nothing holds it, or else makes its first message due,
-- unless that is a dead letter. It returns the message that it made due, if any.
-- p_from is the message that was due until this change, or 0. With p_lease, one that is due at once is leased for p_for.
CREATE FUNCTION postroom.inbox_advance_from(p_lane uuid, p_from bigint, p_lease bigint DEFAULT NULL, p_for interval DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    v_reopened boolean := (SELECT reopened FROM postroom.inbox_key WHERE lane = p_lane) IS NOT FALSE;
    v_from     bigint := CASE WHEN v_reopened THEN 0 ELSE p_from END;
    v_first    record;
BEGIN
    -- Asking for (lane, id) order keeps the planner from walking the primary key.
    SELECT id, state, lane INTO v_first FROM postroom.parked
    WHERE lane >= p_lane AND lane <= p_lane AND id >= v_from AND holds ORDER BY lane, id LIMIT 1;
    IF NOT FOUND AND v_from > 0 THEN
        RETURN postroom.inbox_advance_from(p_lane, 0, p_lease, p_for);
    ELSIF NOT FOUND THEN
        DELETE FROM postroom.inbox_key WHERE lane = p_lane;
        RETURN NULL;
    ELSIF v_first.state <> 'queued' THEN
        RETURN NULL;
    ELSIF v_reopened THEN
        PERFORM FROM postroom.parked WHERE lane >= p_lane AND lane <= p_lane AND holds AND state || '' IN ('retrying', 'waiting') LIMIT 1;
        IF FOUND THEN
            RETURN NULL;
        END IF;
        UPDATE postroom.inbox_key SET reopened = false WHERE lane = p_lane;
    END IF;
    UPDATE postroom.parked
    SET state = CASE WHEN operation IS NULL THEN 'retrying' ELSE 'waiting' END,
        lease = CASE WHEN p_lease IS NULL THEN lease WHEN due_at > now() THEN NULL ELSE p_lease END,
        due_at = CASE WHEN p_lease IS NULL OR due_at > now() THEN greatest(due_at, now()) ELSE clock_timestamp() + p_for END
    WHERE id = v_first.id;
    RETURN v_first.id;
END $$;

CREATE OR REPLACE FUNCTION postroom.inbox_advance(p_lane uuid) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN postroom.inbox_advance_from(p_lane, 0);
END $$;

-- Closes the first messages of a lane for the worker that ran them. If the next is due at once, it is
-- leased to the same worker and returned.
CREATE OR REPLACE FUNCTION postroom.inbox_finish(
    p_lane uuid, p_consumer text, p_topic text, p_ids bigint[], p_state text, p_lease bigint, p_for interval
) RETURNS SETOF postroom.parked
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_next bigint;
BEGIN
    PERFORM postroom.inbox_lock(p_lane, p_consumer, p_topic);
    PERFORM postroom.inbox_close(p_ids, p_state);
    v_next := postroom.inbox_advance_from(p_lane, p_ids[1], p_lease, p_for);
    RETURN QUERY SELECT * FROM postroom.parked WHERE id = v_next AND lease = p_lease;
END $$;

-- Locks a leased message and some followers for their handlers, and seals. It returns false if any has changed, or
-- the consumer is paused. A person's change clears the lease of a first message, and counts as a redrive of any other.
CREATE FUNCTION postroom.inbox_take(p_ids bigint[], p_lease bigint, p_consumer text, p_idle_ms integer, p_seed text, p_incarnation uuid)
RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_locked bigint;
BEGIN
    PERFORM FROM postroom.parked
    WHERE id = ANY (p_ids) AND CASE WHEN id = p_ids[1] THEN lease = p_lease ELSE state = 'queued' AND redrives = 0 END
      AND NOT EXISTS (SELECT FROM postroom.consumer WHERE name = p_consumer AND paused_at IS NOT NULL)
    FOR UPDATE;
    GET DIAGNOSTICS v_locked = ROW_COUNT;
    RETURN (p_incarnation IS NULL OR postroom.history_check(p_incarnation))
        AND v_locked = cardinality(p_ids) AND postroom.inbox_seal_v2(p_idle_ms, p_seed) <> '';
END $$;

-- inbox_finish for one applied message, whose worker has read the next one already. It leases only that one, and only as it
-- was read. Starting a statement costs more than running it, so the usual case has as few as possible.
-- It is a procedure so that it gives no row, and can travel with the COMMIT. A handler's temporary table must not hide a type.
CREATE PROCEDURE postroom.inbox_pass(p_lane uuid, p_id bigint, p_consumer integer, p_claim text, p_next bigint, p_lease bigint, p_for interval)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_reopened boolean;
BEGIN
    SELECT reopened INTO STRICT v_reopened FROM postroom.inbox_key WHERE lane = p_lane FOR UPDATE;
    -- This locks the claim, before the look for another row that shares it.
    UPDATE postroom.inbox SET handled_at = now(), kept_from = postroom.inbox_kept_from(message_time)
    WHERE id = decode(p_claim, 'hex') AND consumer_id = p_consumer;
    DELETE FROM postroom.parked p WHERE id = p_id AND attempts = 0 AND reason IS NULL AND operation IS NULL AND NOT corrected
        AND NOT EXISTS (SELECT FROM postroom.parked o WHERE o.message_id = p.message_id AND o.consumer = p.consumer AND o.id <> p.id OFFSET 0);
    IF NOT FOUND THEN
        PERFORM postroom.inbox_close(ARRAY[p_id], 'applied');
    END IF;
    UPDATE postroom.parked SET state = 'retrying', lease = p_lease, due_at = clock_timestamp() + p_for
    WHERE id = (SELECT id FROM postroom.parked WHERE lane >= p_lane AND lane <= p_lane AND id > p_id AND holds ORDER BY lane, id LIMIT 1)
      AND id + 0 = p_next AND state = 'queued' AND redrives = 0 AND (due_at > now()) IS NOT TRUE AND NOT v_reopened;
    IF NOT FOUND THEN
        PERFORM postroom.inbox_advance_from(p_lane, p_id);
    END IF;
END $$;

-- inbox_take for the message that inbox_pass was to lease. It returns 'taken' or '', and does not seal.
-- It gives up on a lock, since the answer to the COMMIT before it is waiting.
CREATE FUNCTION postroom.inbox_take_next(p_id bigint, p_lease bigint, p_consumer integer, p_incarnation uuid) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM FROM postroom.parked WHERE id = p_id AND lease = p_lease AND redrives = 0
        AND (SELECT paused_at IS NULL FROM postroom.consumer WHERE id = p_consumer)
        AND (p_incarnation IS NULL OR EXISTS (SELECT FROM postroom.incarnation WHERE token = p_incarnation))
    FOR UPDATE;
    RETURN CASE WHEN FOUND THEN 'taken' ELSE '' END;
END $$;

DO $$
DECLARE
    grantee regrole;
BEGIN
    FOR grantee IN SELECT a.grantee FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.inbox_advance'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT EXECUTE ON ROUTINE postroom.inbox_advance_from, postroom.inbox_reopen, postroom.inbox_take,
            postroom.inbox_pass, postroom.inbox_take_next TO ' || grantee::text;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (14, 1);
