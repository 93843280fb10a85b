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

-- Whoever keeps a heartbeat keeps the history, and whoever reads heartbeats reads it.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, a.privilege_type AS privilege
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid IN ('postroom.relay_instance'::regclass, 'postroom.inbox_worker'::regclass, 'postroom.operation_worker'::regclass)
    LOOP
        IF g.privilege = 'SELECT' THEN
            EXECUTE 'GRANT SELECT ON postroom.history, postroom.history_pulse, postroom.history_loss, postroom.history_here, postroom.incarnation TO ' || g.role;
        ELSIF g.privilege = 'INSERT' THEN
            EXECUTE 'GRANT UPDATE ON postroom.history TO ' || g.role;
            EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON postroom.history_pulse, postroom.history_loss, postroom.history_token TO ' || g.role;
        END IF;
    END LOOP;
    FOR g IN
        SELECT a.grantee::regrole::text AS role FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_begin'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE (SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', string_agg(oid::regprocedure::text, ', '), g.role) FROM pg_proc
            WHERE proname LIKE 'history\_%' AND pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'postroom.history'::regclass));
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (10, 1);
