-- Where this schema last worked, and what became of its history. There is always exactly one row.
-- Package internal/store/history/rules says how it changes.
CREATE TABLE postroom.history (
    one             boolean PRIMARY KEY DEFAULT true CHECK (one),
    -- The location, as history_here gave it. It is NULL until first use, so that a template needs no adoption.
    system_id       bigint,
    database_id     oid,
    table_id        oid,
    migration_xid   bigint,
    major           integer,
    database_name   text NOT NULL DEFAULT '', -- no part of the location, since a database may be renamed
    timeline        bigint NOT NULL DEFAULT 0,
    -- How and when the present incarnation began, and the last pulse that it found.
    arrival         text NOT NULL DEFAULT '',
    since           timestamptz,
    restore_point   timestamptz,
    undecided_until timestamptz, -- set while it is not known whether commits were lost
    vouched         boolean NOT NULL DEFAULT false, -- a process from before has found its last write
    unvouchable     boolean NOT NULL DEFAULT false, -- a worker of a release that keeps no pulse was running
    clone           boolean NOT NULL DEFAULT false, -- another database with this schema's id was found at work
    adopted_at      timestamptz,
    lossless        boolean NOT NULL DEFAULT false, -- a person has declared that failovers lose no commit
    kafka_cluster   text NOT NULL DEFAULT ''        -- where the relay last published while adopted
);
INSERT INTO postroom.history DEFAULT VALUES;

-- The last write of each relay, consumer and worker. The newest is the schema's pulse.
CREATE TABLE postroom.history_pulse (
    process uuid PRIMARY KEY,
    role    text NOT NULL, -- relay, consumer or worker
    name    text NOT NULL, -- of a worker: operation_worker.instance
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false
) WITH (fillfactor = 50);

-- Commits made between restore_point and detected_at may be gone. An incarnation has at most one loss.
CREATE TABLE postroom.history_loss (
    id            uuid PRIMARY KEY, -- the incarnation that found it
    detected_at   timestamptz NOT NULL,
    restore_point timestamptz NOT NULL,
    evidence      text NOT NULL
);

-- A crash or a promotion empties an unlogged table, and a restart changes the server's start time.
-- A dump or a template copies the row, but into another file.
CREATE UNLOGGED TABLE postroom.history_token (
    one               boolean PRIMARY KEY DEFAULT true CHECK (one),
    token             uuid NOT NULL,
    server_started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    file              text NOT NULL DEFAULT pg_relation_filepath('postroom.history_token')
);

-- While the token stays the same, no commit has been lost and the database is adopted.
-- There is no row between a change and the next process's check.
CREATE VIEW postroom.incarnation AS
SELECT token FROM postroom.history_token
WHERE one AND server_started_at = pg_postmaster_start_time() AND file = pg_relation_filepath(tableoid);

-- The token or NULL, also on a standby, where an unlogged table cannot be read.
CREATE FUNCTION postroom.history_incarnation() RETURNS uuid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT token FROM postroom.incarnation);
END $$;

-- Raises an error unless the incarnation is p_token.
CREATE FUNCTION postroom.history_check(p_token uuid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM postroom.incarnation WHERE token = p_token) THEN
        RAISE EXCEPTION 'the database has restarted, failed over or been restored' USING ERRCODE = 'PR002';
    END IF;
    RETURN true;
END $$;

-- Each is 0 where the server does not tell. It runs as the schema's owner, so that all roles get one answer.
CREATE FUNCTION postroom.history_server(OUT system_id bigint, OUT timeline bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    system_id := 0;
    timeline := 0;
    BEGIN
        system_id := (pg_control_system()).system_identifier;
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
    END;
    BEGIN
        -- pg_control_checkpoint shows the old timeline for minutes after a promotion.
        timeline := ('x' || left(pg_walfile_name('0/1'), 8))::bit(32)::bigint;
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    END;
END $$;

-- The present location. pg_upgrade makes a new system, but unlike a dump it keeps OIDs and rows' transaction ids.
CREATE VIEW postroom.history_here AS
SELECT here.*, upgraded,
    h.system_id IS NOT NULL AND NOT upgraded
        AND (h.system_id, h.database_id, h.table_id) <> (here.system_id, here.database_id, here.table_id) AS elsewhere
FROM postroom.history h, LATERAL (
    SELECT s.system_id, s.timeline, h.tableoid AS table_id,
        (SELECT oid FROM pg_database WHERE datname = current_database()) AS database_id,
        (SELECT xmin::text::bigint FROM postroom.migration WHERE version = 1) AS migration_xid,
        current_setting('server_version_num')::integer / 10000 AS major,
        (SELECT outbox_id FROM postroom.relay_lease WHERE one) AS schema_id,
        -- The last sign of life. Before any process has left one, the schema's birth stands for it.
        coalesce((SELECT max(seen_at) FROM postroom.history_pulse), (SELECT applied_at FROM postroom.migration WHERE version = 1)) AS pulse
    FROM postroom.history_server() s) here,
    LATERAL (SELECT coalesce(here.major > h.major
        AND (h.database_id, h.table_id, h.migration_xid) = (here.database_id, here.table_id, here.migration_xid), false) AS upgraded) u
WHERE h.one;

-- The gate for releases that check nothing themselves. It stays open after a restart that nobody has checked.
CREATE FUNCTION postroom.history_adopted() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF postroom.history_incarnation() IS NOT NULL THEN
        RETURN true;
    END IF;
    RETURN (SELECT NOT (h.clone OR here.elsewhere) FROM postroom.history h, postroom.history_here here WHERE h.one);
END $$;

-- Whether a worker that keeps no pulse was running at p_at.
CREATE FUNCTION postroom.history_unvouchable(p_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM postroom.operation_worker w
        WHERE NOT local AND started_at <= p_at AND alive_until > p_at AND instance NOT IN (SELECT name FROM postroom.history_pulse))
$$;

-- No term begins in a database that is not adopted, whichever release the relay is of. One that knows its Kafka
-- to be another than the original's says so, and may go on unless new messages would overtake older ones.
CREATE FUNCTION postroom.history_gate_relay() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT postroom.history_adopted() AND (current_setting('postroom_history.other_kafka', true) IS DISTINCT FROM 'on'
        OR EXISTS (SELECT FROM postroom.history_lagging('outbox'))) THEN
        RAISE EXCEPTION 'the database is not adopted (run `postroom adopt --schema %` to see the choices)', TG_TABLE_SCHEMA USING ERRCODE = 'PR003';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER adopted BEFORE INSERT ON postroom.relay_token FOR EACH ROW EXECUTE FUNCTION postroom.history_gate_relay();

-- A consumer joins its group only after its first heartbeat. One that checks nothing itself would take the
-- original's messages, and commit past them.
ALTER TABLE postroom.inbox_worker ADD checks_history boolean NOT NULL DEFAULT false;
CREATE FUNCTION postroom.history_gate_consumer() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT postroom.history_adopted() THEN
        RAISE EXCEPTION 'the database is not adopted (run `postroom adopt --schema %` to see the choices)', TG_TABLE_SCHEMA USING ERRCODE = 'PR003';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER adopted BEFORE INSERT ON postroom.inbox_worker FOR EACH ROW WHEN (NOT NEW.checks_history) EXECUTE FUNCTION postroom.history_gate_consumer();

CREATE FUNCTION postroom.history_end_term() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM postroom.relay_token WHERE true;
    RETURN NULL;
END $$;
CREATE TRIGGER clone AFTER UPDATE ON postroom.history FOR EACH ROW WHEN (NEW.clone AND NOT OLD.clone) EXECUTE FUNCTION postroom.history_end_term();
REVOKE EXECUTE ON FUNCTION postroom.history_end_term FROM PUBLIC;

-- A message that is set aside is scheduled for this time, which enqueue refuses. aside_due_at keeps its own.
CREATE FUNCTION postroom.history_never() RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT timestamptz '9999-12-31 23:59:59.5Z' $$;
ALTER TABLE postroom.scheduled ADD aside_due_at timestamptz;

ALTER TABLE postroom.parked DROP CONSTRAINT parked_reason_check, ADD CONSTRAINT parked_reason_check CHECK (reason IN (
    'permanent', 'attempts', 'time_limit', 'deadline', 'budget', 'undecodable', 'no_id', 'conflict', 'too_old', 'crashed', 'copied')) NOT VALID;

-- The tables, of all or of the one named, whose sequence is behind their rows, as logical replication leaves it.
CREATE FUNCTION postroom.history_lagging(p_table name) RETURNS TABLE (name name, sequence regclass, drawn bigint, needed bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col name;
BEGIN
    FOR name, col, sequence IN
        SELECT c.relname, a.attname, pg_get_serial_sequence(c.oid::regclass::text, a.attname) FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'postroom.history'::regclass)
            AND c.relkind = 'r' AND a.attidentity <> '' AND NOT a.attisdropped AND c.relname = coalesce(p_table, c.relname) ORDER BY 1
    LOOP
        EXECUTE format('SELECT max(%I) FROM postroom.%I', col, name) INTO needed;
        IF name = 'outbox' THEN
            needed := greatest(needed, (SELECT max(id) FROM postroom.held) - (SELECT held_base FROM postroom.relay_lease));
        END IF;
        drawn := coalesce(pg_sequence_last_value(sequence), 0);
        IF drawn < needed THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- The steps of history_adopt. They have only their caller's privileges.

CREATE FUNCTION postroom.history_fix_sequences() RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    fixed text[] := ARRAY(SELECT name FROM postroom.history_lagging(NULL));
    t     text;
    lag   record;
BEGIN
    FOREACH t IN ARRAY fixed LOOP
        EXECUTE format('LOCK postroom.%I IN EXCLUSIVE MODE', t);
        FOR lag IN SELECT * FROM postroom.history_lagging(t) LOOP
            PERFORM setval(lag.sequence, lag.needed);
            CONTINUE WHEN t <> 'outbox';
            -- KeyOrder: what was enqueued here, with the low numbers, goes behind what came with the data.
            WITH late AS (
                DELETE FROM postroom.outbox WHERE seq <= lag.drawn AND enqueued_at > greatest(
                    (SELECT max(enqueued_at) FROM postroom.outbox WHERE seq > lag.drawn),
                    (SELECT max(enqueued_at) FROM postroom.held WHERE id > lag.drawn + (SELECT held_base FROM postroom.relay_lease)))
                RETURNING *)
            INSERT INTO postroom.outbox (enqueued_at, topic, message_id, type, headers, key, payload)
            SELECT enqueued_at, topic, message_id, type, headers, key, payload FROM late ORDER BY seq;
        END LOOP;
    END LOOP;
    RETURN fixed;
END $$;

-- The slot of a key's queue in held, as the relay computes it.
CREATE FUNCTION postroom.history_slot(p_key bytea, p_seq bigint, p_at timestamptz, p_id text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT ('x' || left(encode(sha256(coalesce(p_key, decode('00', 'hex')
        || convert_to(format('%s %s %s', p_seq, (extract(epoch FROM p_at) * 1000000)::bigint, p_id), 'UTF8'))), 'hex'), 16))::bit(64)::bigint
$$;

-- Has each pending message wait for a person, and its key behind it.
CREATE FUNCTION postroom.history_hold(p_seen timestamptz) RETURNS bigint
LANGUAGE sql AS $$
    WITH lease AS (SELECT held_base AS base, 'it was pending when the backup was taken' AS why FROM postroom.relay_lease),
    waiting AS (
        UPDATE postroom.held SET gate = 'key', slot = postroom.history_slot(key, id - base, enqueued_at, message_id),
            refused = true, reason = 'restored', error = why, held_at = now(), alerted_at = now()
        FROM lease WHERE NOT refused AND enqueued_at <= p_seen RETURNING 1),
    moved AS (DELETE FROM postroom.outbox WHERE enqueued_at <= p_seen RETURNING *),
    added AS (
        INSERT INTO postroom.held (id, gate, slot, refused, refusals, reason, error, alerted_at, enqueued_at, topic, message_id, type, headers, key, payload)
        SELECT seq + base, 'key', postroom.history_slot(key, seq, enqueued_at, message_id), true, 0, 'restored', why, now(),
            enqueued_at, topic, message_id, type, headers, key, payload
        FROM moved, lease RETURNING 1)
    SELECT (SELECT count(*) FROM waiting) + (SELECT count(*) FROM added)
$$;

-- Makes the schema another than its original, whose work then waits for a person and blocks no key.
CREATE FUNCTION postroom.history_part(p_seen timestamptz, p_who text, OUT pending bigint, OUT parked bigint, OUT operations bigint, OUT replays bigint)
LANGUAGE plpgsql AS $$
BEGIN
    WITH held AS (DELETE FROM postroom.held WHERE enqueued_at <= p_seen RETURNING *),
    outbox AS (DELETE FROM postroom.outbox WHERE enqueued_at <= p_seen RETURNING *)
    INSERT INTO postroom.scheduled (deliver_at, aside_due_at, topic, message_id, type, headers, key, payload)
    SELECT postroom.history_never(), now(), topic, message_id, type, headers, key, payload FROM (
        SELECT id, topic, message_id, type, headers, key, payload FROM held
        UNION ALL SELECT seq + held_base, topic, message_id, type, headers, key, payload FROM outbox, postroom.relay_lease) m
    ORDER BY id;
    GET DIAGNOSTICS pending = ROW_COUNT;

    UPDATE postroom.parked SET state = 'dead', reason = 'copied', holds = false, due_at = NULL, lease = NULL, dead_at = now(), alerted_at = now()
    WHERE closed_at IS NULL AND coalesce(revised_at, parked_at) <= p_seen;
    GET DIAGNOSTICS parked = ROW_COUNT;
    PERFORM postroom.inbox_advance(lane) FROM postroom.inbox_key ORDER BY lane;

    -- The original may call an unfinished operation at any time, so its outcome is unknown.
    WITH was AS (
        SELECT name, key, state FROM postroom.operation
        WHERE next_at IS NOT NULL AND NOT local AND coalesce(revised_at, changed_at) <= p_seen FOR NO KEY UPDATE),
    stopped AS (
        UPDATE postroom.operation o SET next_at = NULL, token = '', attention = 'copied', attention_at = now(), alerted_at = now(), cause = 'copied',
            state = CASE WHEN o.state IN ('succeeded', 'permanent_failed') THEN o.state ELSE 'unknown' END,
            in_doubt = in_doubt OR o.state NOT IN ('succeeded', 'permanent_failed'), changed_at = now()
        FROM was WHERE (o.name, o.key) = (was.name, was.key) RETURNING o.name, o.key, was.state AS from_state, o.state, o.attempts)
    INSERT INTO postroom.operation_event (name, key, from_state, to_state, actor, who, attempt, cause)
    SELECT name, key, from_state, state, 'operator', p_who, attempts, 'copied' FROM stopped;
    GET DIAGNOSTICS operations = ROW_COUNT;

    UPDATE postroom.replay SET state = 'cancelled', finished_at = now(), lease = NULL, lease_until = NULL
    WHERE state IN ('pending', 'running') AND requested_at <= p_seen;
    GET DIAGNOSTICS replays = ROW_COUNT;

    UPDATE postroom.relay_lease SET outbox_id = gen_random_uuid(), holder = NULL, expires_at = '-infinity' WHERE one;
    UPDATE postroom.history SET kafka_cluster = '' WHERE one;
    UPDATE postroom.inbox_position SET since = now() WHERE true; -- in a group that both join, the original is the senior
    -- These tell of the original's processes and cases.
    DELETE FROM postroom.history_pulse WHERE true;
    DELETE FROM postroom.history_loss WHERE true;
    DELETE FROM postroom.relay_instance WHERE true;
    DELETE FROM postroom.inbox_worker WHERE true;
    DELETE FROM postroom.operation_worker WHERE true;
    DELETE FROM postroom.alert WHERE true;
END $$;

-- Carries out the adoption that this transaction has recorded in postroom.history, on what was there at p_seen.
-- That record is the proof of the caller's right, since this runs as the schema's owner.
CREATE FUNCTION postroom.history_adopt(p_hold boolean, p_seen timestamptz, p_who text, p_why text,
    OUT sequences text, OUT pending bigint, OUT scheduled bigint, OUT parked bigint, OUT operations bigint, OUT replays bigint, OUT entry bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
DECLARE
    kind text := (SELECT arrival FROM postroom.history WHERE xmin = pg_current_xact_id()::xid AND arrival IN ('moved', 'restored', 'copy'));
BEGIN
    IF kind IS NULL THEN
        RAISE EXCEPTION 'use `postroom adopt`' USING ERRCODE = 'insufficient_privilege';
    END IF;
    -- pg_restore adds a table's key after its rows, and triggers last. Work that arrived after the adoption would escape it.
    IF EXISTS (
        SELECT FROM pg_class c WHERE c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'postroom.history'::regclass) AND (
            c.relname IN ('outbox', 'held', 'scheduled', 'inbox_key', 'inbox_position', 'parked', 'operation', 'operation_event', 'replay')
                AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
            OR c.relname = 'relay_lease' AND NOT c.relhastriggers)
    ) THEN
        RAISE EXCEPTION 'the restore has not ended, or has left out keys or triggers; adopt the database when it is whole' USING ERRCODE = 'PR003';
    END IF;
    -- Previews wait for this transaction, as in postroom.stamp. Then the relay's term ends, as in postroom.relay_begin.
    PERFORM pg_try_advisory_xact_lock_shared('postroom.audit'::regclass::oid::integer, (floor(date_part('epoch', now()) * 1000)::bigint & 2147483647)::integer);
    PERFORM pg_advisory_xact_lock(1886352244, 'postroom.relay_token'::regclass::oid::integer);
    DELETE FROM postroom.relay_token WHERE true;
    DELETE FROM postroom.held_taken WHERE true;
    p_who := coalesce(nullif(p_who, ''), session_user);
    SELECT array_to_string(postroom.history_fix_sequences(), ' '), 0, 0, 0, 0, 0 INTO sequences, pending, scheduled, parked, operations, replays;
    IF p_hold OR kind = 'copy' THEN
        UPDATE postroom.scheduled SET aside_due_at = deliver_at, deliver_at = postroom.history_never(), revised_at = clock_timestamp()
        WHERE deliver_at < postroom.history_never() AND coalesce(revised_at <= p_seen, true);
        GET DIAGNOSTICS scheduled = ROW_COUNT;
    END IF;
    IF kind = 'copy' THEN
        SELECT * INTO pending, parked, operations, replays FROM postroom.history_part(p_seen, p_who);
    ELSIF p_hold THEN
        pending := postroom.history_hold(p_seen);
    END IF;
    INSERT INTO postroom.audit (who, action, kind, name, why, detail)
    SELECT p_who, 'adopt', 'database', current_database(), p_why, jsonb_object_agg(k, v) FROM (VALUES
        ('as', kind), ('sequences', sequences), ('pending', pending::text), ('scheduled', scheduled::text),
        ('parked', parked::text), ('operations', operations::text), ('replays', replays::text)) d (k, v) WHERE v NOT IN ('', '0')
    RETURNING id INTO entry;
END $$;

-- Whoever keeps a heartbeat or may pause a topic keeps the history, and whoever reads heartbeats reads it.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, a.privilege_type AS privilege
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid IN ('postroom.relay_instance'::regclass, 'postroom.inbox_worker'::regclass, 'postroom.operation_worker'::regclass)
            OR c.oid = 'postroom.paused_topic'::regclass AND a.privilege_type = 'INSERT'
    LOOP
        IF g.privilege = 'SELECT' THEN
            EXECUTE 'GRANT SELECT ON postroom.history, postroom.history_pulse, postroom.history_loss, postroom.history_here, postroom.incarnation TO ' || g.role;
        ELSIF g.privilege = 'INSERT' THEN
            EXECUTE 'GRANT UPDATE ON postroom.history TO ' || g.role;
            EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON postroom.history_pulse, postroom.history_loss, postroom.history_token TO ' || g.role;
        END IF;
    END LOOP;
    FOR g IN
        SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = 'postroom.paused_topic'::regclass AND a.privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT UPDATE (deliver_at, aside_due_at, revised_at) ON postroom.scheduled TO ' || g.role;
    END LOOP;
    FOR g IN
        SELECT a.grantee::regrole::text AS role FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_begin'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE (SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', string_agg(oid::regprocedure::text, ', '), g.role) FROM pg_proc
            WHERE proname LIKE 'history\_%' AND pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'postroom.history'::regclass));
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (10, 1);
