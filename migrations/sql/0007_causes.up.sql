-- The tags of the message or task with which a row's chain of causes began, for its follow-up messages.
-- NULL means that the row was stored without its causes, and has only its source.
ALTER TABLE postroom.operation ADD origin text;
ALTER TABLE postroom.operation_conflict ADD origin text;

-- What asked for an operation or a conflict, directly or through other operations. An operation has
-- copies of its parent's rows, so that they outlast the parent. Causes are tags: 64-bit hashes.
-- Nothing but id is unique, so that no caller waits for another's uncommitted row.
CREATE TABLE postroom.operation_cause (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    conflict   bigint NOT NULL,  -- the id of the operation's conflict, or 0 for the operation itself
    cause      bigint NOT NULL,  -- a message id, a task, a batch or an operation, or 0
    key_hash   bigint NOT NULL,  -- that message's or operation's key, or 0
    depth      integer NOT NULL, -- 1 for the parent operation, 2 for its parent; 0 for any other cause
    sure       boolean NOT NULL, -- if not, erasure names the operation and leaves it
    name       text NOT NULL,
    key        text NOT NULL,
    topic      text NOT NULL,
    message_id text NOT NULL,
    PRIMARY KEY (name, key, id),
    FOREIGN KEY (name, key) REFERENCES postroom.operation ON DELETE CASCADE
);
CREATE INDEX operation_cause_cause ON postroom.operation_cause (cause);
CREATE INDEX operation_cause_key ON postroom.operation_cause (key_hash);

-- The messages of a batch whose handler asked for operations and named no cause.
CREATE TABLE postroom.operation_batch (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    batch    bigint NOT NULL,     -- its tag
    check_at timestamptz NOT NULL, -- when it is deleted, unless an operation still names it
    members  bigint[] NOT NULL    -- the tags of the messages' ids and keys
);
CREATE INDEX operation_batch_tag ON postroom.operation_batch (batch);
CREATE INDEX operation_batch_check ON postroom.operation_batch (check_at);
CREATE INDEX operation_batch_members ON postroom.operation_batch USING gin (members);

-- The key with which follow-up messages' causes are encrypted. No job's role may read it.
CREATE TABLE postroom.cause_secret (
    one    boolean PRIMARY KEY DEFAULT true CHECK (one),
    secret bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);
ALTER TABLE postroom.cause_secret ALTER secret SET STATISTICS 0;
INSERT INTO postroom.cause_secret DEFAULT VALUES;

-- Encrypts a follow-up's cause header, or decrypts it. The header is a nonce and up to eight tags, each of 16
-- hexadecimal digits, with dots between them. The tags are XORed with a hash of the secret and the nonce,
-- so that a reader of the topic can neither try keys against them nor match them. Any other text gives ''.
CREATE FUNCTION postroom.crypt_cause(header text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    result text := left(header, 16);
    pad    text;
BEGIN
    IF header IS NULL OR length(header) > 152 OR header !~ '^[0-9a-f]{16}([.][0-9a-f]{16})+$' THEN
        RETURN '';
    END IF;
    SELECT encode(sha512(secret || decode(result, 'hex')), 'hex') INTO pad FROM postroom.cause_secret WHERE one;
    FOR i IN 1 .. length(header) / 17 LOOP
        result := result || '.' || lpad(to_hex((
            ('x' || substr(header, 17 * i + 1, 16))::bit(64) # ('x' || substr(pad, 16 * i - 15, 16))::bit(64))::bigint), 16, '0');
    END LOOP;
    RETURN coalesce(result, '');
END $$;

-- Each role gets what it has on the operations, and on the function that enqueues.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, a.privilege_type AS privilege
        FROM pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a WHERE c.oid = 'postroom.operation'::regclass
    LOOP
        IF g.privilege = 'SELECT' THEN
            EXECUTE 'GRANT SELECT ON postroom.operation_cause, postroom.operation_batch TO ' || g.role;
        ELSIF g.privilege = 'INSERT' THEN
            EXECUTE 'GRANT INSERT ON postroom.operation_cause TO ' || g.role;
        ELSIF g.privilege = 'DELETE' THEN
            EXECUTE 'GRANT INSERT, UPDATE, DELETE ON postroom.operation_batch TO ' || g.role;
        END IF;
    END LOOP;
    FOR g IN
        SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
        FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a WHERE p.oid = 'postroom.enqueue_checked'::regproc
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.crypt_cause TO ' || g.role;
    END LOOP;
END $$;

-- These steps read their table under a lock, so a large table goes without.
DO $$
BEGIN
    -- Without it, erasure reads the table to learn whether any such rows are left.
    IF pg_relation_size('postroom.operation') < 32 << 20 THEN
        CREATE INDEX operation_untraced ON postroom.operation (created_at) WHERE origin IS NULL;
    END IF;
    -- Restating a column's type drops the samples that ANALYZE took of it, and rebuilds its indexes.
    IF pg_relation_size('postroom.held') < 8 << 20 THEN
        ALTER TABLE postroom.held ALTER key TYPE bytea;
    END IF;
    IF pg_relation_size('postroom.held_original') < 8 << 20 THEN
        ALTER TABLE postroom.held_original ALTER key TYPE bytea;
    END IF;
    IF pg_relation_size('postroom.parked') < 8 << 20 THEN
        ALTER TABLE postroom.parked ALTER cause TYPE text;
    END IF;
    -- A superuser can drop the samples of a large table too.
    IF has_table_privilege('pg_catalog.pg_statistic', 'DELETE') THEN
        DELETE FROM pg_catalog.pg_statistic s USING pg_attribute a WHERE (s.starelid, s.staattnum) = (a.attrelid, a.attnum)
            AND (a.attrelid IN ('postroom.held_key'::regclass, 'postroom.held_original_key'::regclass)
                OR a.attrelid IN ('postroom.held'::regclass, 'postroom.held_original'::regclass) AND a.attname = 'key'
                OR a.attrelid = 'postroom.parked'::regclass AND a.attname = 'cause');
    END IF;
END $$;

-- ANALYZE would keep samples of users' content where erasing does not reach. An index on an expression has its own.
ALTER TABLE postroom.held ALTER key SET STATISTICS 0;
ALTER TABLE postroom.held_original ALTER key SET STATISTICS 0;
ALTER TABLE postroom.parked ALTER cause SET STATISTICS 0;
ALTER INDEX postroom.held_key ALTER 1 SET STATISTICS 0;
ALTER INDEX postroom.held_original_key ALTER 1 SET STATISTICS 0;

INSERT INTO postroom.migration (version, oldest_client) VALUES (7, 1);
