-- What makes two messages with one id the same, and expiry without a producer's clock.
-- The functions named _v2 stand beside those of 0003, which the previous release calls. Both write the same digest.

-- fingerprint   23 bits of the producer's source, or 0 for none; a bit that is set if the handler takes any topic; and 40
--               bits of the content: 0 until it has been decoded, 1 for a tombstone. NULL if the previous release wrote it.
-- upgraded      for an event with versions: 23 bits of its shape, which is the version that it was upgraded to and
--               the fields that are filled there, and 40 bits of its content in that version.
-- partition, record_offset   only of an undated message: one whose time is absent or cannot be true. Its message_time is NULL.
-- conversation  the tag of the message's correlation id, unless it has none or that is its own id.
ALTER TABLE postroom.inbox
    ADD COLUMN fingerprint bigint, ADD COLUMN upgraded bigint, ADD COLUMN record_offset bigint, ADD COLUMN partition integer,
    ADD COLUMN conversation bigint;

-- An undecided message has a known id, and it or the first could not be decoded when it came. At its turn it proves to be
-- a duplicate or a conflict. The check rolls back the previous release, which would apply it.
ALTER TABLE postroom.parked
    ADD COLUMN fingerprint bigint, ADD COLUMN undecided boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT parked_undecided_needs_newer_release CHECK (NOT undecided OR state <> 'applied') NOT VALID;

ALTER TABLE postroom.inbox_scope
    ADD COLUMN prefix_length  integer NOT NULL DEFAULT 0, -- of its TopicPrefix; claims are compared by the rest of the topic
    ADD COLUMN purged_ids     bigint NOT NULL DEFAULT 0, -- how many it has added to inbox_purged
    ADD COLUMN purged_offsets jsonb;                     -- {partition: the highest offset that has left inbox_purged}

-- NoSilentExpiry for undated messages and imported ids: the last ones that each scope purged.
CREATE TABLE postroom.inbox_purged (
    n             bigint NOT NULL,
    record_offset bigint,
    partition     integer,
    scope_id      integer NOT NULL,
    id_hash       uuid NOT NULL,
    PRIMARY KEY (scope_id, n)
);
CREATE INDEX inbox_purged_id ON postroom.inbox_purged (id_hash);

-- The key of the hashes of decoded content. Only consumers may read it, so that no reader of the claims can try values.
CREATE TABLE postroom.inbox_secret (
    consumer text PRIMARY KEY,
    secret   bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);
ALTER TABLE postroom.inbox_secret ALTER secret SET STATISTICS 0;

-- An id, type or name as a text column holds it. In a database whose encoding lacks one of its characters,
-- that is '#utf8:' and its escaped bytes.
CREATE FUNCTION postroom.inbox_text(p_utf8 bytea) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN
        RETURN convert_from(p_utf8, 'UTF8');
    ELSIF substring(p_utf8 FOR 6) <> '#utf8:' THEN
        BEGIN
            RETURN convert_from(p_utf8, 'UTF8');
        EXCEPTION WHEN untranslatable_character THEN
            NULL;
        END;
    END IF;
    RETURN '#utf8:' || encode(p_utf8, 'escape');
END $$;

-- A claim holds its id's UTF-8 bytes in any database, and both releases write the same ones. Only the text form changes.
DO $do$
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN
        RETURN;
    END IF;
    CREATE OR REPLACE FUNCTION postroom.inbox_pack(message_id text) RETURNS bytea
    LANGUAGE sql STABLE PARALLEL SAFE AS $$
        SELECT CASE
            WHEN message_id COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN decode('00' || replace(message_id, '-', ''), 'hex')
            WHEN message_id COLLATE "C" ~ '^#utf8:([^\\]|\\\\|\\[0-3][0-7][0-7])+$' THEN decode(substr(message_id, 7), 'escape')
            ELSE convert_to(message_id, 'UTF8') END
    $$;
    CREATE OR REPLACE FUNCTION postroom.inbox_unpack(id bytea) RETURNS text
    LANGUAGE sql STABLE AS $$
        SELECT CASE WHEN get_byte(id, 0) = 0 THEN encode(substring(id FROM 2), 'hex')::uuid::text ELSE postroom.inbox_text(id) END
    $$;
END $do$;

CREATE FUNCTION postroom.inbox_id_hash(p_consumer integer, p_id bytea) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT encode(substring(sha256(int4send(p_consumer) || p_id) FOR 16), 'hex')::uuid $$;

-- A message's time, or NULL if it is too far ahead of this server's clock to be true.
CREATE FUNCTION postroom.inbox_dated(micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN postroom.inbox_time(micros) <= now() + interval '24 hours' THEN postroom.inbox_time(micros) END
$$;

-- Whether a message may have had a claim that was purged. The id is looked up whatever the time, since a time that was
-- far ahead comes to look true. Offsets count only without a time, since a topic that is made anew repeats them.
CREATE FUNCTION postroom.inbox_too_old(
    p_consumer integer, p_scope integer, p_id bytea, p_time timestamptz, p_partition integer, p_offset bigint
) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT p_time <= greatest(s.purged_through, c.purged_through)
                OR (p_time IS NULL AND p_offset <= (s.purged_offsets ->> p_partition::text)::bigint)
                OR ((p_time IS NULL OR s.purged_ids > 0)
                    AND EXISTS (SELECT FROM postroom.inbox_purged WHERE id_hash = postroom.inbox_id_hash(p_consumer, p_id)))
            FROM postroom.inbox_scope s, postroom.consumer c WHERE s.id = p_scope AND c.id = p_consumer) IS TRUE;
END $$;

-- inbox_scope_of for a topic that starts with a prefix of this length. A scope that has only got another prefix
-- takes over what was known of purged ids.
CREATE FUNCTION postroom.inbox_scope_v2(p_consumer integer, p_topic text, p_type text, p_retention interval, p_prefix integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_scope integer := postroom.inbox_scope_of(p_consumer, p_topic, p_type, p_retention);
BEGIN
    IF p_prefix > 0 THEN
        UPDATE postroom.inbox_scope s SET prefix_length = p_prefix, purged_through = (
            SELECT max(o.purged_through) FROM postroom.inbox_scope o WHERE o.id = s.id
                OR (o.consumer_id, o.type, substr(o.topic, o.prefix_length + 1)) = (p_consumer, s.type, substr(p_topic, p_prefix + 1)))
        WHERE s.id = v_scope AND s.prefix_length <> p_prefix;
    END IF;
    RETURN v_scope;
END $$;

-- How message b differs from a, which has its id: in 'key or type', 'topic', 'source' or 'payload'. It is 'unknown' while
-- either has yet to be decoded, and NULL if they are the same. Versions count as equal if either is NULL.
CREATE FUNCTION postroom.inbox_difference(
    a_topic text, a_digest bigint, a_fingerprint bigint, a_version integer, a_upgraded bigint,
    b_topic text, b_digest bigint, b_fingerprint bigint, b_version integer, b_upgraded bigint
) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    a_content bigint := a_fingerprint & ((1::bigint << 40) - 1);
    b_content bigint := b_fingerprint & ((1::bigint << 40) - 1);
BEGIN
    RETURN CASE
        WHEN a_digest IS NULL THEN NULL -- imported
        WHEN a_digest >> 40 <> b_digest >> 40 THEN 'key or type'
        WHEN a_topic <> b_topic AND 0 IN ((a_fingerprint >> 40) & 1, (b_fingerprint >> 40) & 1) THEN 'topic'
        WHEN nullif(a_fingerprint >> 41, 0) <> nullif(b_fingerprint >> 41, 0) THEN 'source'
        WHEN (a_content = 1) <> (b_content = 1) THEN 'payload'
        WHEN a_digest = b_digest THEN NULL
        -- Two versions can be compared only if both were upgraded to the same shape.
        WHEN a_version <> b_version THEN CASE WHEN a_upgraded >> 40 = b_upgraded >> 40 AND a_upgraded <> b_upgraded THEN 'payload' END
        WHEN a_content IS NULL OR b_content IS NULL OR a_content = 1 THEN 'payload'
        WHEN 0 IN (a_content, b_content) THEN 'unknown'
        WHEN a_content <> b_content THEN 'payload'
    END;
END $$;

-- Judges a message whose id is taken: 'duplicate', 'conflict', 'undecided', or 'purged' if the claim has just gone and the
-- caller must try again. A conflict that has been parked once is a duplicate from then on.
-- p_deciding is for an undecided message at its turn, which must not be compared with itself.
CREATE FUNCTION postroom.inbox_seen_v2(
    p_consumer integer, p_id bytea, p_scope integer, p_digest bigint, p_fingerprint bigint, p_version integer, p_upgraded bigint,
    p_deciding boolean
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_claim       record;
    v_topic       text;
    v_differences text[];
BEGIN
    SELECT digest, fingerprint, version, upgraded, scope_id INTO v_claim FROM postroom.inbox WHERE id = p_id AND consumer_id = p_consumer;
    IF NOT FOUND THEN
        RETURN 'purged';
    ELSIF (v_claim.scope_id, v_claim.digest, v_claim.fingerprint) = (p_scope, p_digest, p_fingerprint) THEN
        RETURN 'duplicate';
    END IF;
    v_topic := (SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope WHERE id = p_scope);
    v_differences := postroom.inbox_difference((SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope WHERE id = v_claim.scope_id),
            v_claim.digest, v_claim.fingerprint, v_claim.version, v_claim.upgraded, v_topic, p_digest, p_fingerprint, p_version, p_upgraded)
        || ARRAY(SELECT postroom.inbox_difference((SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope WHERE id = p.scope_id),
                     p.digest, p.fingerprint, NULL, NULL, v_topic, p_digest, p_fingerprint, NULL, NULL)
                 FROM postroom.parked p WHERE p.message_id = postroom.inbox_unpack(p_id) AND NOT (p_deciding AND p.undecided)
                   AND p.consumer = (SELECT name FROM postroom.consumer WHERE id = p_consumer));
    RETURN CASE WHEN array_position(v_differences, NULL) IS NOT NULL THEN 'duplicate' WHEN 'unknown' = ANY (v_differences) THEN 'undecided' ELSE 'conflict' END;
END $$;

-- Takes an applied message's claim once more, for a replay of everything. What is still parked, or was discarded, is left alone.
CREATE FUNCTION postroom.inbox_retake_v2(
    p_consumer integer, p_id bytea, p_scope integer, p_digest bigint, p_fingerprint bigint, p_replay integer
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_topic text := (SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope WHERE id = p_scope);
BEGIN
    UPDATE postroom.inbox i SET replay_id = p_replay, kept_from = postroom.inbox_kept_from(i.message_time)
    WHERE i.id = p_id AND i.consumer_id = p_consumer AND i.replay_id < p_replay AND i.kept_from <> 'infinity'
      AND postroom.inbox_difference((SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope s WHERE s.id = i.scope_id),
                                    i.digest, i.fingerprint, NULL, NULL,
                                    v_topic, p_digest, p_fingerprint, NULL, NULL) IS NULL
      AND NOT EXISTS (SELECT FROM postroom.parked p WHERE p.message_id = postroom.inbox_unpack(p_id) AND p.state = 'discarded'
          AND p.consumer = (SELECT name FROM postroom.consumer WHERE id = p_consumer)
          AND postroom.inbox_difference((SELECT substr(topic, prefix_length + 1) FROM postroom.inbox_scope s WHERE s.id = p.scope_id),
                                        p.digest, p.fingerprint, NULL, NULL, v_topic, p_digest, p_fingerprint, NULL, NULL) IS NULL);
    RETURN FOUND;
END $$;

-- Returns the connection's role and the settings on which our statements depend. Given an earlier result, it puts them back.
-- It sets for the session, so that a SET without LOCAL does not stay on a pooled connection. It tries a reset first,
-- which leaves the setting to follow the server's configuration. A demand for a safer commit is kept.
-- The names are spelled out because an expression costs far less than a query. It runs under a handler's search_path.
CREATE FUNCTION postroom.inbox_session(p_saved text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    v_now pg_catalog.text[] := ARRAY[
        pg_catalog.current_setting('session_authorization'), pg_catalog.current_setting('role'),
        pg_catalog.current_setting('search_path'), pg_catalog.current_setting('statement_timeout'),
        pg_catalog.current_setting('lock_timeout'), pg_catalog.current_setting('transaction_timeout', true),
        pg_catalog.current_setting('idle_session_timeout'), pg_catalog.current_setting('synchronous_commit'),
        pg_catalog.current_setting('client_encoding'), pg_catalog.current_setting('DateStyle'),
        pg_catalog.current_setting('IntervalStyle'), pg_catalog.current_setting('TimeZone'),
        pg_catalog.current_setting('bytea_output'), pg_catalog.current_setting('extra_float_digits'),
        pg_catalog.current_setting('standard_conforming_strings'), pg_catalog.current_setting('array_nulls'),
        pg_catalog.current_setting('transform_null_equals'), pg_catalog.current_setting('row_security'),
        pg_catalog.current_setting('default_transaction_read_only'), pg_catalog.current_setting('default_transaction_isolation'),
        pg_catalog.current_setting('session_replication_role')];
BEGIN
    IF v_now OPERATOR(pg_catalog.<>) p_saved THEN
        PERFORM CASE WHEN pg_catalog.set_config(n, NULL, false) <> v THEN pg_catalog.set_config(n, v, false) END
        FROM (SELECT pg_catalog.unnest(p_saved) v, pg_catalog.unnest(
            '{session_authorization, role, search_path, statement_timeout, lock_timeout, transaction_timeout,
             idle_session_timeout, synchronous_commit, client_encoding, DateStyle, IntervalStyle, TimeZone, bytea_output,
             extra_float_digits, standard_conforming_strings, array_nulls, transform_null_equals, row_security,
             default_transaction_read_only, default_transaction_isolation, session_replication_role}'::pg_catalog.text[]) n) saved
        WHERE pg_catalog.current_setting(n, true) <> v
          AND (n <> 'synchronous_commit' OR v = 'remote_apply' OR pg_catalog.current_setting(n, true) <> ALL ('{on,remote_apply}'));
    END IF;
    RETURN v_now;
END $$;

-- Seals as inbox_seal does, and opens a cursor that puts the connection's role and settings back when it is run. The inbox
-- runs it after the handlers, with MOVE, which needs no parsing, no planning and no privilege of the handlers' role.
-- p_seed, unless empty, is what postroom.enqueue derives the ids of the handler's follow-ups from.
CREATE FUNCTION postroom.inbox_seal_v2(p_idle_ms integer, p_seed text DEFAULT '') RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_cursor refcursor := 'postroom_session';
    v_saved  text[] := postroom.inbox_session(NULL);
BEGIN
    OPEN v_cursor NO SCROLL FOR SELECT postroom.inbox_session(v_saved);
    EXECUTE 'DECLARE postroom_seal NO SCROLL CURSOR WITH HOLD FOR SELECT postroom.inbox_unsealed()';
    RETURN set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true) || set_config('postroom_outbox.seed', p_seed, true);
END $$;

-- Puts a transaction back as it was, between two handlers that share it. Deferred triggers run first, as they would at a commit.
-- A demand for a safer commit is kept. Until RESET ALL, it runs under a handler's search_path.
CREATE FUNCTION postroom.inbox_reset(p_names text[], p_values text[], p_immediate text, p_idle_ms text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_asked pg_catalog.text;
    v_set   pg_catalog.text;
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    SET CONSTRAINTS ALL DEFERRED;
    v_asked := pg_catalog.current_setting('synchronous_commit');
    RESET ALL;
    FOR i IN 1..cardinality(p_names) LOOP
        v_set := set_config(p_names[i], p_values[i], false);
    END LOOP;
    IF v_asked IN ('on', 'remote_apply') AND current_setting('synchronous_commit') NOT IN (v_asked, 'remote_apply') THEN
        v_set := set_config('synchronous_commit', v_asked, true);
    END IF;
    IF p_immediate IS NOT NULL THEN
        EXECUTE 'SET CONSTRAINTS ' || p_immediate || ' IMMEDIATE';
    END IF;
    RETURN set_config('idle_in_transaction_session_timeout', p_idle_ms, true);
END $$;

-- Opens a cursor that calls inbox_reset for each row. It must come before any SET LOCAL but that of the idle timeout.
-- RESET ALL is the only way to clear custom settings such as app.tenant, which the server does not list. So this reads
-- what else it would clear, and which constraints SET CONSTRAINTS ALL DEFERRED would defer against their definition.
CREATE FUNCTION postroom.inbox_open_reset(p_idle_ms integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_cursor refcursor := 'postroom_reset';
    -- The user comes before the role, which it resets, and both before what only they may be allowed to set.
    v_names  text[] := '{session_authorization,role}'::text[] || ARRAY(SELECT name FROM pg_catalog.pg_settings
        WHERE source = 'session' AND name NOT LIKE 'transaction%' AND name <> 'idle_in_transaction_session_timeout');
    v_values text[] := ARRAY(SELECT current_setting(unnest(v_names)));
    v_immediate text := (SELECT string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ',')
        FROM pg_catalog.pg_constraint WHERE condeferrable AND NOT condeferred
          AND has_schema_privilege(connamespace, 'USAGE') AND NOT pg_is_other_temp_schema(connamespace));
BEGIN
    -- The subquery hides the number of rows from the planner, which would otherwise compile the query.
    OPEN v_cursor NO SCROLL FOR SELECT postroom.inbox_reset(v_names, v_values, v_immediate, p_idle_ms::text)
        FROM (SELECT generate_series(1, (SELECT 2147483647))) endless;
END $$;

-- Claims messages, given in order of their distinct ids (in hexadecimal), and seals unless p_idle_ms is 0.
-- It returns {} if all are new, {paused} if the consumer is, or else a word each. A message whose claim it took is 'behind'
-- a parked message, 'too_old' or 'new'. Any other is as inbox_seen_v2 says, but a 'conflict' if it is undecided.
-- Each statement here takes a fresh snapshot, so what follows the INSERT sees whatever it waited for.
-- The times, and each of the last four arrays, are NULL if no message has one.
-- It returns {changed} if p_incarnation is given and has ended.
CREATE FUNCTION postroom.inbox_claim_v2(
    p_consumer integer, p_idle_ms integer, p_replay integer, p_again boolean,
    p_ids text[], p_scopes integer[], p_digests bigint[], p_versions integer[], p_times bigint[], p_lanes uuid[],
    p_fingerprints bigint[], p_upgraded bigint[], p_partitions integer[], p_offsets bigint[],
    p_conversations bigint[], p_seed text DEFAULT '', p_incarnation uuid DEFAULT NULL
) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_won     bytea[];
    v_paused  boolean;
    v_changed boolean;
    v_horizon timestamptz;
    v_undated boolean;
    v_blocked boolean;
    v_sealed  text;
    v_result  text[];
BEGIN
    IF p_idle_ms > 0 THEN
        v_sealed := postroom.inbox_seal_v2(p_idle_ms, p_seed);
    END IF;
    WITH won AS (
        INSERT INTO postroom.inbox (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id,
                                    fingerprint, upgraded, partition, record_offset, conversation)
        SELECT now(), postroom.inbox_dated(m.micros), postroom.inbox_kept_from(postroom.inbox_dated(m.micros)),
               m.digest, p_consumer, m.scope, p_replay, m.version, decode(m.id, 'hex'), m.fingerprint, m.upgraded, m.partition, m.record_offset,
               m.conversation
        FROM (SELECT unnest(p_ids), unnest(p_scopes), unnest(p_digests), unnest(p_versions), unnest(p_times),
                     unnest(p_fingerprints), unnest(p_upgraded), unnest(p_partitions), unnest(p_offsets), unnest(p_conversations))
            AS m (id, scope, digest, version, micros, fingerprint, upgraded, partition, record_offset, conversation)
        ON CONFLICT DO NOTHING RETURNING id)
    SELECT array_agg(id) INTO v_won FROM won;
    IF p_again THEN
        v_won := v_won || ARRAY(
            SELECT decode(m.id, 'hex') FROM unnest(p_ids, p_scopes, p_digests, p_fingerprints) AS m (id, scope, digest, fingerprint)
            WHERE postroom.inbox_retake_v2(p_consumer, decode(m.id, 'hex'), m.scope, m.digest, m.fingerprint, p_replay));
    END IF;

    SELECT c.paused_at IS NOT NULL, greatest(c.purged_through, s.through), s.ids > 0,
           EXISTS (SELECT FROM postroom.inbox_key k WHERE k.lane = ANY (p_lanes)),
           p_incarnation IS NOT NULL AND NOT EXISTS (SELECT FROM postroom.incarnation WHERE token = p_incarnation)
    INTO STRICT v_paused, v_horizon, v_undated, v_blocked, v_changed
    FROM postroom.consumer c, (SELECT max(purged_through), max(purged_ids) FROM postroom.inbox_scope WHERE id = ANY (p_scopes)) s (through, ids)
    WHERE c.id = p_consumer;
    IF v_undated THEN -- a time does not show that a message is new
        IF p_offsets IS NOT NULL OR EXISTS (SELECT FROM postroom.inbox_purged
            WHERE id_hash = ANY (ARRAY(SELECT postroom.inbox_id_hash(p_consumer, id) FROM unnest(v_won) id))) THEN
            v_horizon := '9999-12-31 00:00Z'; -- after any message's, so each is looked at below
        END IF;
    END IF;
    IF v_changed THEN
        RETURN '{changed}';
    ELSIF v_paused AND p_idle_ms > 0 THEN
        RETURN '{paused}';
    ELSIF cardinality(v_won) = cardinality(p_ids) AND NOT v_blocked AND (v_horizon IS NULL
        OR (p_offsets IS NULL AND (extract(epoch FROM v_horizon) * 1000000)::bigint < ALL (p_times))) THEN
        RETURN '{}';
    END IF;

    SELECT array_agg(CASE
        WHEN (decode(m.id, 'hex') = ANY (v_won)) IS NOT TRUE THEN replace(
            postroom.inbox_seen_v2(p_consumer, decode(m.id, 'hex'), m.scope, m.digest, m.fingerprint, m.version, m.upgraded, false),
            'undecided', 'conflict')
        WHEN (SELECT true FROM postroom.inbox_key k WHERE k.lane = m.lane) THEN 'behind'
        WHEN v_horizon IS NOT NULL AND postroom.inbox_too_old(p_consumer, m.scope, decode(m.id, 'hex'),
            postroom.inbox_dated(m.micros), m.partition, m.record_offset) THEN 'too_old'
        ELSE 'new' END ORDER BY m.n)
    INTO v_result
    FROM unnest(p_ids, p_scopes, p_digests, p_versions, p_times, p_lanes, p_fingerprints, p_upgraded, p_partitions, p_offsets)
        WITH ORDINALITY AS m (id, scope, digest, version, micros, lane, fingerprint, upgraded, partition, record_offset, n);
    RETURN v_result;
END $$;

-- inbox_claim_v2 for one message that is not being replayed again. It spares the arrays, and does not seal.
-- It gives up on a lock, since the answer to another message's COMMIT may be waiting for it.
-- Each transaction sets each expression up anew, so a new message meets as few as possible.
CREATE FUNCTION postroom.inbox_claim_one(
    p_consumer integer, p_replay integer,
    p_id text, p_scope integer, p_digest bigint, p_version smallint, p_time bigint, p_lane uuid,
    p_fingerprint bigint, p_upgraded bigint, p_partition integer, p_offset bigint, p_conversation bigint, p_incarnation uuid
) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms' AS $$
DECLARE
    v_time   timestamptz := postroom.inbox_dated(p_time);
    v_result text;
BEGIN
    INSERT INTO postroom.inbox (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id,
                                fingerprint, upgraded, partition, record_offset, conversation)
    VALUES (now(), v_time, postroom.inbox_kept_from(v_time), p_digest, p_consumer, p_scope, p_replay, p_version, decode(p_id, 'hex'),
            p_fingerprint, p_upgraded, p_partition, p_offset, p_conversation)
    ON CONFLICT DO NOTHING;

    SELECT CASE
        WHEN p_incarnation IS NOT NULL AND NOT EXISTS (SELECT FROM postroom.incarnation WHERE token = p_incarnation) THEN 'changed'
        WHEN c.paused_at IS NOT NULL THEN 'paused'
        WHEN NOT FOUND THEN 'taken'
        WHEN EXISTS (SELECT FROM postroom.inbox_key WHERE lane = p_lane) THEN 'behind'
        WHEN (SELECT s.purged_ids = 0 AND (v_time <= greatest(c.purged_through, s.purged_through)) IS NOT TRUE
              FROM postroom.inbox_scope s WHERE s.id = p_scope) THEN 'new' END
    INTO STRICT v_result FROM postroom.consumer c WHERE c.id = p_consumer;
    IF v_result <> 'taken' THEN
        RETURN v_result;
    ELSIF v_result = 'taken' THEN
        RETURN replace(postroom.inbox_seen_v2(p_consumer, decode(p_id, 'hex'), p_scope, p_digest, p_fingerprint, p_version, p_upgraded, false),
            'undecided', 'conflict');
    END IF;
    RETURN CASE WHEN postroom.inbox_too_old(p_consumer, p_scope, decode(p_id, 'hex'), v_time, p_partition, p_offset) THEN 'too_old' ELSE 'new' END;
END $$;

-- The bare claim, in a caller's transaction at any isolation level. It returns 'new', 'duplicate', 'conflict', 'too_old' or 'unadopted'.
-- Only 'new' leaves a claim. With p_allow_old, a message that is too old is 'new'.
CREATE FUNCTION postroom.inbox_claim_bare_v2(
    p_name text, p_topic text, p_type text, p_retention interval, p_id text, p_digest bigint, p_version integer, p_time bigint,
    p_fingerprint bigint, p_partition integer, p_offset bigint, p_conversation bigint, p_prefix integer, p_allow_old boolean
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_consumer integer := postroom.inbox_consumer(p_name);
    v_scope    integer := postroom.inbox_scope_v2(v_consumer, p_topic, p_type, p_retention, p_prefix);
    v_result   text := 'purged';
BEGIN
    IF NOT EXISTS (SELECT FROM postroom.incarnation) AND EXISTS (SELECT FROM postroom.history WHERE one AND system_id IS NOT NULL) THEN
        IF NOT postroom.history_adopted() THEN
            RETURN 'unadopted';
        END IF;
    END IF;
    WHILE v_result = 'purged' LOOP
        v_result := coalesce((postroom.inbox_claim_v2(v_consumer, 0, 0, false,
            ARRAY[p_id], ARRAY[v_scope], ARRAY[p_digest], ARRAY[p_version], ARRAY[p_time], '{NULL}',
            ARRAY[p_fingerprint], NULL, ARRAY[p_partition], ARRAY[p_offset], ARRAY[p_conversation]))[1], 'new');
    END LOOP;
    IF v_result = 'too_old' AND p_allow_old THEN
        RETURN 'new';
    ELSIF v_result = 'too_old' THEN
        DELETE FROM postroom.inbox WHERE id = decode(p_id, 'hex') AND consumer_id = v_consumer;
    ELSIF v_result = 'new' AND current_setting('transaction_isolation') <> 'read committed' THEN
        -- An old snapshot may have missed a purge. If it did, this is a serialization failure.
        PERFORM FROM postroom.inbox_scope WHERE id = v_scope FOR SHARE;
        PERFORM FROM postroom.consumer WHERE id = v_consumer FOR SHARE;
    END IF;
    RETURN v_result;
END $$;

-- Whether a parked message holds a lane. It looks from the end, since an open snapshot keeps an index entry
-- for each message that has left the start.
CREATE FUNCTION postroom.inbox_is_held(p_lane uuid) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    PERFORM FROM postroom.parked WHERE lane >= p_lane AND lane <= p_lane AND holds ORDER BY lane DESC, id DESC LIMIT 1;
    RETURN FOUND;
END $$;

-- Parks messages, in order, with their claims. One with only_behind is parked only if its key is held,
-- or if it proves to be a conflict, undecided or too old. Each gets an outcome:
--   parked, dead   stored under o_id, and for a dead letter with o_reason
--   duplicate      its claim was taken, or a person chose to skip what is too old
--   free           nothing stands in its way, so run it; 'allowed' is the same for one too old that a person let through
--   flood          its partition is paused for a person's decision
--   later          it follows one of the last three in its lane
CREATE FUNCTION postroom.inbox_park_v2(
    p_consumer integer, p_owner text, p_hold boolean, p_conflicts boolean, p_flood integer, p_messages jsonb
) RETURNS TABLE (o_outcome text, o_id bigint, o_reason text)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_name     text := (SELECT name FROM postroom.consumer WHERE id = p_consumer);
    v_stopped  uuid[] := '{}';
    v_free     uuid[];
    v_id       bytea;
    v_time     timestamptz;
    v_seen     text;
    v_error    text;
    v_decision text;
    m          record;
BEGIN
    PERFORM postroom.inbox_lock(l.lane, v_name, l.topic)
    FROM (SELECT DISTINCT lane, topic FROM jsonb_to_recordset(p_messages) AS x (lane uuid, topic text) ORDER BY lane) l;
    v_free := ARRAY(SELECT lane FROM (SELECT DISTINCT lane FROM jsonb_to_recordset(p_messages) AS x (lane uuid)) l
                    WHERE NOT postroom.inbox_is_held(lane));

    FOR m IN SELECT * FROM jsonb_to_recordset(p_messages) AS x (
        packed text, topic text, partition integer, record_offset bigint, record_time bigint, message_time bigint,
        type text, version integer, digest bigint, fingerprint bigint, upgraded bigint, conversation bigint,
        scope integer, replay integer, again boolean, lane uuid,
        key text, payload text, headers jsonb, derived boolean, only_behind boolean, reason text, attempted boolean, wait interval,
        error text, cause text, code text, trace_id text, operation text, operation_key text)
    LOOP
        o_outcome := NULL; o_id := NULL; o_reason := m.reason; v_error := NULL;
        v_id := decode(m.packed, 'hex');
        v_time := postroom.inbox_dated(m.message_time);
        IF m.lane = ANY (v_stopped) THEN
            o_outcome := 'later';
            RETURN NEXT;
            CONTINUE;
        END IF;

        -- This locks a claim that is already there, so that it cannot be purged meanwhile.
        INSERT INTO postroom.inbox AS i (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id,
                                         conversation, fingerprint, upgraded, partition, record_offset)
        VALUES (now(), v_time, 'infinity', m.digest, p_consumer, m.scope, m.replay, m.version, v_id, m.conversation,
                m.fingerprint, m.upgraded, CASE WHEN v_time IS NULL THEN m.partition END, CASE WHEN v_time IS NULL THEN m.record_offset END)
        ON CONFLICT (id, consumer_id) DO UPDATE SET version = i.version WHERE false;
        v_seen := CASE WHEN FOUND THEN 'new' END;
        v_seen := coalesce(v_seen, postroom.inbox_seen_v2(p_consumer, v_id, m.scope, m.digest, m.fingerprint, m.version, m.upgraded, false));

        IF v_seen = 'conflict' AND p_conflicts THEN
            o_reason := 'conflict';
            v_error := CASE WHEN m.derived
                THEN 'its producer ran again, as after a restore, and sent other content under the same id; discard it, or redrive to apply this one too'
                ELSE 'the message id was seen before with another key, type, payload, source or topic; redrive to apply this one too, or discard it' END;
        ELSIF v_seen = 'undecided' AND p_conflicts THEN
            v_error := CASE WHEN o_reason IS NULL THEN 'the message id was seen before; the two are compared once both are decoded' END;
        ELSIF v_seen IN ('conflict', 'undecided') OR (v_seen = 'duplicate' AND NOT m.again) THEN
            o_outcome := 'duplicate';
        ELSIF NOT m.again AND postroom.inbox_too_old(p_consumer, m.scope, v_id, v_time, m.partition, m.record_offset) THEN
            SELECT decision INTO v_decision FROM postroom.inbox_flood f
            WHERE (f.consumer, f.topic, f.partition) = (v_name, m.topic, m.partition);
            IF v_decision IS NOT NULL THEN
                o_outcome := CASE v_decision WHEN 'skip' THEN 'duplicate' END;
                UPDATE postroom.inbox_flood f SET used_at = now()
                WHERE (f.consumer, f.topic, f.partition) = (v_name, m.topic, m.partition) AND used_at < now() - interval '1 minute';
            ELSIF FOUND OR p_flood <= (SELECT count(*) FROM (SELECT FROM postroom.parked p WHERE p.state = 'dead'
                    AND (p.consumer, p.reason, p.topic, p.partition) = (v_name, 'too_old', m.topic, m.partition) LIMIT p_flood) old) THEN
                o_outcome := 'flood';
                INSERT INTO postroom.inbox_flood (consumer, topic, partition, record_offset, message_time, owner)
                VALUES (v_name, m.topic, m.partition, m.record_offset, coalesce(v_time, now()), p_owner) ON CONFLICT DO NOTHING;
            ELSE
                o_reason := 'too_old';
                v_error := 'the message is older than what the inbox remembers; redrive it if it was never applied, or else discard it';
            END IF;
        END IF;

        IF o_outcome IS NULL AND o_reason IS NULL AND v_seen <> 'undecided' AND m.only_behind
            AND m.lane = ANY (v_free) AND NOT postroom.inbox_is_held(m.lane) THEN
            o_outcome := CASE WHEN v_decision = 'apply' THEN 'allowed' ELSE 'free' END;
        ELSIF o_outcome IS NULL AND v_seen = 'duplicate' THEN
            IF NOT postroom.inbox_retake_v2(p_consumer, v_id, m.scope, m.digest, m.fingerprint, m.replay) THEN
                o_outcome := 'duplicate';
            END IF;
        END IF;
        v_decision := NULL;

        IF o_outcome IS NOT NULL THEN
            IF v_seen = 'new' THEN
                DELETE FROM postroom.inbox WHERE id = v_id AND consumer_id = p_consumer;
            END IF;
            IF o_outcome <> 'duplicate' THEN
                v_stopped := v_stopped || m.lane;
            END IF;
            RETURN NEXT;
            CONTINUE;
        END IF;

        IF v_seen <> 'new' THEN
            UPDATE postroom.inbox SET kept_from = 'infinity' WHERE id = v_id AND consumer_id = p_consumer;
        END IF;
        o_outcome := CASE WHEN o_reason IS NULL THEN 'parked' ELSE 'dead' END;
        -- An undecided message has a reason, so that inbox_close keeps its row and meets the check.
        INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, record_time, message_time, type,
            digest, scope_id, replay_id, lane, state, holds, reason, attempts, first_failed_at, due_at, dead_at,
            owner, trace_id, operation, operation_key, cause, last_error, key, headers, payload, fingerprint, undecided)
        VALUES (v_name, postroom.inbox_unpack(v_id), m.topic, m.partition, m.record_offset, postroom.inbox_time(m.record_time), v_time,
            postroom.inbox_text(decode(m.type, 'hex')),
            m.digest, m.scope, m.replay, m.lane, CASE WHEN o_reason IS NULL THEN 'queued' ELSE 'dead' END,
            o_reason IS NULL OR (p_hold AND NOT (m.derived AND o_reason = 'conflict')),
            coalesce(o_reason, CASE WHEN v_seen = 'undecided' THEN 'conflict' END),
            m.attempted::integer, CASE WHEN m.attempted THEN now() END,
            CASE WHEN o_reason IS NULL THEN now() + m.wait END, CASE WHEN o_reason IS NOT NULL THEN now() END,
            p_owner, m.trace_id, m.operation, m.operation_key, coalesce(v_error, m.cause), coalesce(v_error, m.error),
            decode(m.key, 'base64'), m.headers, decode(m.payload, 'base64'), m.fingerprint, v_seen = 'undecided')
        RETURNING id INTO o_id;
        IF m.attempted THEN
            INSERT INTO postroom.parked_attempt (parked_id, attempt, wait, code, trace_id, error)
            VALUES (o_id, 1, CASE WHEN o_reason IS NULL THEN m.wait END, m.code, m.trace_id, m.error);
        END IF;
        RETURN NEXT;
    END LOOP;

    PERFORM postroom.inbox_advance(lane) FROM unnest(v_free) lane; -- the others' first messages are as they were
END $$;

-- Whoever may claim gets the new tables, and whoever was granted the old functions gets the new.
DO $$
DECLARE
    v_role text;
BEGIN
    FOR v_role IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = 'postroom.inbox'::regclass AND a.privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, DELETE ON postroom.inbox_purged TO ' || v_role;
        EXECUTE 'GRANT SELECT, INSERT ON postroom.inbox_secret TO ' || v_role;
    END LOOP;
    FOR v_role IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.inbox_claim'::regproc
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.inbox_text, postroom.inbox_id_hash, postroom.inbox_dated, postroom.inbox_too_old, postroom.inbox_difference,
            postroom.inbox_seal_v2, postroom.inbox_seen_v2, postroom.inbox_retake_v2, postroom.inbox_claim_v2, postroom.inbox_claim_one,
            postroom.inbox_session, postroom.inbox_reset, postroom.inbox_open_reset, postroom.inbox_claim_bare_v2,
            postroom.inbox_is_held, postroom.inbox_scope_v2, postroom.inbox_park_v2 TO ' || v_role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (6, 1);
