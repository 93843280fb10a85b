-- How far a consumer has got in a partition. It is written after the effects that it covers, and before Kafka's commit.
-- Package inbox/internal/position describes the columns from next_offset to in_step.
CREATE TABLE postroom.inbox_position (
    consumer     text NOT NULL,
    topic        text NOT NULL,
    partition    integer NOT NULL,
    group_id     text NOT NULL,
    cluster_id   text NOT NULL,
    partitions   integer NOT NULL, -- how many the topic had at first
    next_offset  bigint NOT NULL,
    leader_epoch integer NOT NULL,
    topic_id     text NOT NULL,
    floor_offset bigint NOT NULL,
    floor_chosen boolean NOT NULL,
    serial       bigint NOT NULL,
    since        timestamptz NOT NULL,
    in_step      boolean NOT NULL,
    lease        bigint NOT NULL, -- only the process that took it last may write it
    incarnation  uuid NOT NULL,   -- in which it was taken last
    -- The records before old_below may have been handled before old_since, in a history that has since been lost.
    old_below    bigint NOT NULL,
    old_since    timestamptz NOT NULL,
    written_at   timestamptz NOT NULL DEFAULT now(),
    renames      boolean NOT NULL DEFAULT false, -- the extractor has given some record another id or type than its headers do
    PRIMARY KEY (consumer, topic, partition, group_id, cluster_id)
) WITH (fillfactor = 30);

-- A parked message keeps its age when its partition's position has moved on. NULL means parked_at.
ALTER TABLE postroom.parked ADD old_since timestamptz;
CREATE FUNCTION postroom.inbox_keep_age() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.old_since := (SELECT min(q.old_since) FROM postroom.inbox_position q
        WHERE (q.consumer, q.topic, q.partition) = (NEW.consumer, NEW.topic, NEW.partition) AND NEW.record_offset < q.old_below);
    RETURN NEW;
END $$;
CREATE TRIGGER keep_age BEFORE INSERT ON postroom.parked FOR EACH ROW EXECUTE FUNCTION postroom.inbox_keep_age();

-- Audits a start that is not where the consumer stopped. It runs as the schema's owner, so that a consumer needs no right to
-- the audit log. It writes nothing unless the caller's transaction has stored that start.
CREATE FUNCTION postroom.inbox_audit_start(p_consumer text, p_topic text, p_partition integer, p_from bigint, p_to bigint, p_why text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO postroom.audit (who, action, kind, name, why, detail)
    SELECT session_user, 'reposition', 'consumer', p_consumer, p_why,
            jsonb_build_object('topic', p_topic, 'partition', p_partition::text, 'from', p_from::text, 'to', p_to::text)
    WHERE EXISTS (SELECT FROM postroom.inbox_position WHERE (consumer, topic, partition, next_offset, written_at) = (p_consumer, p_topic, p_partition, p_to, now()))
$$;

-- The messages of a type that a consumer ignored, for want of a handler. Past 100 types of a topic, new ones share '*'.
-- A row is kept until a person decides on it, or for 30 days after last_at.
CREATE TABLE postroom.inbox_ignored (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer   text NOT NULL,
    topic      text NOT NULL,
    type       text NOT NULL,
    count      bigint NOT NULL DEFAULT 0,
    offsets    jsonb NOT NULL DEFAULT '{}', -- {partition: [the first, the one after the last]}
    first_at   timestamptz NOT NULL DEFAULT now(),
    last_at    timestamptz NOT NULL DEFAULT now(),
    owner      text NOT NULL,
    revised_at timestamptz,
    alerted_at timestamptz,
    UNIQUE (consumer, topic, type)
) WITH (fillfactor = 50);
CREATE TRIGGER stamp_new BEFORE INSERT OR UPDATE OF count ON postroom.inbox_ignored FOR EACH ROW EXECUTE FUNCTION postroom.stamp('revised');

-- revised_at is when the route was first registered, or came back after it had stopped counting.
ALTER TABLE postroom.inbox_route ADD revised_at timestamptz;
CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.inbox_route FOR EACH ROW EXECUTE FUNCTION postroom.stamp('revised');
CREATE TRIGGER stamp_back BEFORE UPDATE ON postroom.inbox_route FOR EACH ROW
    WHEN (OLD.seen_at < NEW.seen_at - interval '5 minutes') EXECUTE FUNCTION postroom.stamp('revised');

-- Counts ignored messages. Offsets within the known range were read a second time, and add nothing unless a tally says once.
-- The types are in hexadecimal.
CREATE FUNCTION postroom.inbox_ignore(p_consumer text, p_owner text, p_tallies jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t      record;
    v_row  record;
    v_from bigint;
    v_to   bigint;
BEGIN
    FOR t IN SELECT topic, postroom.inbox_text(decode(type, 'hex')) AS type, partition, "from", "to", count, once
        FROM jsonb_to_recordset(p_tallies) AS x (topic text, type text, partition text, "from" bigint, "to" bigint, count bigint, once boolean)
        ORDER BY 1, 2
    LOOP
        LOOP
            SELECT id, offsets -> t.partition AS known INTO v_row FROM postroom.inbox_ignored
            WHERE (consumer, topic, type) = (p_consumer, t.topic, t.type) FOR NO KEY UPDATE;
            EXIT WHEN FOUND;
            IF t.type <> '*' AND (SELECT count(*) FROM postroom.inbox_ignored WHERE (consumer, topic) = (p_consumer, t.topic)) >= 100 THEN
                t.type := '*';
            ELSE
                INSERT INTO postroom.inbox_ignored (consumer, topic, type, owner) VALUES (p_consumer, t.topic, t.type, p_owner) ON CONFLICT DO NOTHING;
            END IF;
        END LOOP;
        v_from := coalesce((v_row.known ->> 0)::bigint, t."from");
        v_to := coalesce((v_row.known ->> 1)::bigint, t."from");
        UPDATE postroom.inbox_ignored SET last_at = now(), owner = p_owner, alerted_at = NULL,
            count = count + CASE WHEN t.once OR t.type = '*' THEN t.count
                ELSE least(t.count, greatest(v_from - t."from", 0) + greatest(t."to" - v_to, 0)) END,
            offsets = offsets || jsonb_build_object(t.partition, ARRAY[least(v_from, t."from"), greatest(v_to, t."to")])
        WHERE id = v_row.id;
    END LOOP;
END $$;

-- Each role gets on the new tables what it has on their nearest relatives.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, n.rights
        FROM (VALUES
            ('postroom.inbox_gap', 'SELECT', 'SELECT ON postroom.inbox_position, postroom.inbox_ignored, postroom.inbox_route'),
            ('postroom.parked', 'INSERT', 'SELECT, INSERT, UPDATE ON postroom.inbox_position'),
            ('postroom.parked', 'INSERT', 'SELECT, INSERT, UPDATE, DELETE ON postroom.inbox_ignored'),
            ('postroom.alert', 'INSERT', 'UPDATE (alerted_at) ON postroom.inbox_ignored'),
            ('postroom.replay', 'INSERT', 'UPDATE (alerted_at), DELETE ON postroom.inbox_ignored'),
            ('postroom.replay', 'INSERT', 'INSERT ON postroom.replay_span')) AS n (relative, privilege, rights)
        JOIN pg_class c ON c.oid = n.relative::regclass, aclexplode(c.relacl) a WHERE a.privilege_type = n.privilege
        UNION SELECT a.grantee::regrole::text, 'EXECUTE ON FUNCTION postroom.inbox_ignore, postroom.inbox_audit_start, postroom.inbox_keep_age'
        FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.inbox_claim'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT ' || g.rights || ' TO ' || g.role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (11, 1);
