-- A fleet runs these every second or two for each of hundreds of schemas. As functions they keep their plans.

-- How the lease stands. Peers are the other instances that are running without a fault.
CREATE FUNCTION postroom.relay_view(p_id uuid) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_build_object('Outbox', outbox_id, 'Holder', holder, 'Vacant', expires_at <= clock_timestamp(),
        'Left', least(date_part('epoch', greatest(expires_at, now()) - now()), 1), 'Peers', ARRAY(
        SELECT id FROM postroom.relay_instance WHERE id <> p_id AND fault IS NULL AND seen_at > now() - interval '5 seconds' LIMIT 1000))
    FROM postroom.relay_lease);
END $$;

-- Writes an instance's row and, unless p_lease is zero, takes or renews the lease if it can. It returns relay_view.
CREATE FUNCTION postroom.relay_beat(p_id uuid, p_name text, p_owner text, p_fenced boolean, p_doorbell text, p_sent_log interval,
    p_fault text, p_partitions jsonb, p_waiting jsonb, p_lease interval) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE postroom.relay_instance
    SET seen_at = now(), fenced = p_fenced, doorbell = p_doorbell, fault = p_fault, partitions = p_partitions, waiting = p_waiting
    WHERE id = p_id;
    IF NOT FOUND THEN
        INSERT INTO postroom.relay_instance (id, name, seen_at, owner, fenced, doorbell, sent_log, fault, partitions, waiting)
        VALUES (p_id, p_name, now(), p_owner, p_fenced, p_doorbell, nullif(p_sent_log, '0'), p_fault, p_partitions, p_waiting)
        ON CONFLICT DO NOTHING;
    END IF;
    IF p_lease > '0' THEN
        -- Two relays that find the lease expired queue on its row, and the second then fails the WHERE.
        UPDATE postroom.relay_lease SET holder = p_id, expires_at = clock_timestamp() + p_lease,
            acquired_at = CASE WHEN holder = p_id THEN acquired_at ELSE now() END
        WHERE holder = p_id OR expires_at <= clock_timestamp();
    END IF;
    RETURN postroom.relay_view(p_id);
END $$;

-- Whether the outbox has a row in any of the ranges.
CREATE FUNCTION postroom.relay_unread(p_token uuid, p_from bigint[], p_to bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
BEGIN
    FOR i IN 1 .. cardinality(p_from) LOOP
        PERFORM FROM postroom.outbox WHERE seq BETWEEN p_from[i] AND p_to[i] ORDER BY seq LIMIT 1;
        IF FOUND THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END $$;

-- What a term has to do, or NULL if nothing. It lists at most p_blocked of the queues that only a person can release.
CREATE FUNCTION postroom.relay_look(p_token uuid, p_from bigint[], p_to bigint[], p_blocked integer) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    unread boolean := postroom.relay_unread(p_token, p_from, p_to);
    due_at timestamptz;
    queues json;
BEGIN
    SELECT deliver_at INTO due_at FROM postroom.scheduled ORDER BY deliver_at LIMIT 1;
    SELECT json_agg(b) INTO queues FROM (
        SELECT topic, 'topic', 0::bigint FROM postroom.paused_topic
        UNION ALL
        SELECT topic, 'key', slot FROM postroom.held WHERE refused LIMIT p_blocked) b (topic, level, slot);
    IF NOT unread AND due_at IS NULL AND queues IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN json_build_object('Unread', unread, 'Blocked', queues,
        'DueIn', CASE WHEN due_at IS NOT NULL THEN date_part('epoch', least(due_at, now() + interval '1 day') - clock_timestamp()) END);
END $$;

-- Renews a process's pulse, and returns its time in microseconds. It returns NULL if there is anything for a full check to decide.
CREATE FUNCTION postroom.history_renew(p_process uuid, p_incarnation uuid, p_stopped boolean) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    at timestamptz;
BEGIN
    UPDATE postroom.history_pulse SET seen_at = greatest(clock_timestamp(), seen_at + interval '1 microsecond'), stopped = p_stopped
    WHERE process = p_process AND EXISTS (SELECT FROM postroom.incarnation WHERE token = p_incarnation)
        AND (p_stopped OR (SELECT undecided_until IS NULL FROM postroom.history))
    RETURNING seen_at INTO at;
    RETURN extract(epoch FROM at) * 1000000;
END $$;

-- Whoever may run the other functions may run these.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT a.grantee::regrole::text FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_begin'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.relay_view, postroom.relay_beat, postroom.relay_unread, postroom.relay_look, '
            'postroom.history_renew TO ' || role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (21, 1);
