-- The shard that a consumer is in this schema, as the replica that started last gave it.
CREATE TABLE postroom.inbox_shard (
    consumer       text PRIMARY KEY,
    name           text NOT NULL,
    shards         text[] NOT NULL,
    retired        jsonb NOT NULL DEFAULT '{}', -- {a name that shards once had: until when}
    schema_id      text NOT NULL,               -- a copy of the schema may become another shard
    keep           interval NOT NULL,           -- for the rows of inbox_passed
    purged_through timestamptz                  -- the latest written_at of those that are gone
);

-- The records that a shard left to others: a bit for each of the 4,096 offsets from first_offset, which is a multiple of that.
CREATE TABLE postroom.inbox_passed (
    consumer     text NOT NULL,
    topic        text NOT NULL,
    partition    integer NOT NULL,
    first_offset bigint NOT NULL,
    bits         bit(4096) NOT NULL,
    written_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, topic, partition, first_offset)
) WITH (fillfactor = 85);

-- True while it is not known which shard a parked message belongs to. Every shard has then parked it, or knew.
ALTER TABLE postroom.parked ADD unplaced boolean NOT NULL DEFAULT false;

-- Each role gets on the new tables what it has on their nearest relative.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, n.rights
        FROM (VALUES ('SELECT', 'SELECT'), ('INSERT', 'SELECT, INSERT, UPDATE, DELETE')) AS n (privilege, rights),
            pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'postroom.inbox_ignored'::regclass AND a.privilege_type = n.privilege
    LOOP
        EXECUTE 'GRANT ' || g.rights || ' ON postroom.inbox_shard, postroom.inbox_passed TO ' || g.role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (18, 1);
