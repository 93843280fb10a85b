-- Where Kafka said that it put each message. A row is written with the deletes that it covers, or before them.
-- topics and batches are parallel, and relaydata.Acks describes the encoding. They hold no key, payload or id.
-- They are NULL in a row that only notes that the previous release's relay published something.
CREATE TABLE postroom.acknowledged (
    at      timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    topics  text[],
    batches bytea[]
) WITH (vacuum_truncate = false);
-- Hashes do not compress.
ALTER TABLE postroom.acknowledged ALTER batches SET STORAGE EXTERNAL, ALTER batches SET STATISTICS 0;

-- Until then, acknowledgements were not recorded or have expired. It is NULL if none is absent.
ALTER TABLE postroom.relay_lease ADD acknowledged_since timestamptz;
UPDATE postroom.relay_lease SET acknowledged_since = clock_timestamp() WHERE one AND sequence_file IS NOT NULL;

ALTER FUNCTION postroom.relay_delete RENAME TO relay_delete_rows;

-- Deletes published messages, and records acknowledgements unless p_topics is empty.
CREATE FUNCTION postroom.relay_delete_v2(p_token uuid, p_from bigint[], p_to bigint[], p_held bigint[], p_topics text[], p_batches bytea[])
RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM postroom.relay_delete_rows(p_token, p_from, p_to, p_held);
    INSERT INTO postroom.acknowledged (topics, batches) SELECT p_topics, p_batches WHERE p_topics IS DISTINCT FROM '{}';
END $$;

-- The previous release calls this.
CREATE FUNCTION postroom.relay_delete(p_token uuid, p_from bigint[], p_to bigint[], p_held bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM postroom.relay_delete_v2(p_token, p_from, p_to, p_held, CASE WHEN p_from || p_held = '{}' THEN '{}'::text[] END, NULL);
END $$;

-- What the last scheduled verification of a topic found, for each consumer and, under '', for the relay.
-- A row counts until a day after due_at, when the next was due.
CREATE TABLE postroom.verification (
    topic       text NOT NULL,
    consumer    text NOT NULL,
    from_time   timestamptz NOT NULL,
    to_time     timestamptz NOT NULL,
    due_at      timestamptz NOT NULL,
    unaccounted bigint NOT NULL,
    complete    boolean NOT NULL, -- all could be checked
    PRIMARY KEY (topic, consumer)
);

-- Each role gets on the new tables what it has on their nearest relatives.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, n.rights
        FROM (VALUES
            ('postroom.relay_instance', 'SELECT', 'SELECT ON postroom.acknowledged, postroom.verification'),
            ('postroom.outbox', 'DELETE', 'SELECT, INSERT, DELETE ON postroom.acknowledged'),
            ('postroom.alert', 'INSERT', 'INSERT, UPDATE, DELETE ON postroom.verification'),
            ('postroom.replay', 'INSERT', 'INSERT, UPDATE, DELETE ON postroom.verification')) AS n (relative, privilege, rights)
        JOIN pg_class c ON c.oid = n.relative::regclass, aclexplode(c.relacl) a WHERE a.privilege_type = n.privilege
        UNION SELECT a.grantee::regrole::text, 'EXECUTE ON FUNCTION postroom.relay_delete, postroom.relay_delete_v2'
        FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_delete_rows'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT ' || g.rights || ' TO ' || g.role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (16, 1);
