-- Taken at 2026-12-26 09:05:57.424829+00
CREATE SCHEMA postroom;
CREATE FUNCTION postroom.audit_refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only' USING ERRCODE = 'insufficient_privilege';
END $$;
CREATE FUNCTION postroom.cancel(message_id text) RETURNS boolean
    LANGUAGE sql
    AS $_$
    WITH gone AS (DELETE FROM postroom.scheduled s WHERE s.message_id = $1 RETURNING 1)
    SELECT count(*) > 0 FROM gone
$_$;
CREATE FUNCTION postroom.enqueue(topic text, payload bytea, key bytea DEFAULT NULL::bytea, type text DEFAULT NULL::text, message_id text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    AS $_$
BEGIN
    -- Each transaction compiles each expression that it reaches, so a plain message has one test that implies the rest.
    IF headers IS NULL AND deliver_at IS NULL AND current_setting('postroom_outbox.max_message_bytes', true) IS NULL
        AND octet_length(topic) <= 249 AND topic ~ '^[A-Za-z0-9_-][A-Za-z0-9._-]*$'
        AND (type IS NULL OR octet_length(type) <= 255 AND type ~ '^[ -~]+$')
        AND (message_id IS NULL OR octet_length(message_id) <= 255 AND message_id ~ '^[ -~]+$')
        AND octet_length(payload) <= 1000000 AND (key IS NULL OR octet_length(key) <= 40000) THEN
        message_id := coalesce(message_id, postroom.new_id());
        INSERT INTO postroom.outbox (topic, message_id, type, key, payload) VALUES (topic, message_id, type, key, payload);
        RETURN message_id;
    END IF;
    RETURN postroom.enqueue_any(topic, payload, key, type, message_id, headers, deliver_at);
END $_$;
CREATE FUNCTION postroom.enqueue_any(topic text, payload bytea, key bytea, type text, message_id text, headers jsonb, deliver_at timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    AS $_$
DECLARE
    size    bigint;
    allowed bigint;
BEGIN
    IF message_id IS NULL OR message_id = '' THEN
        message_id := postroom.new_id();
    ELSIF NOT postroom.is_name(message_id) THEN
        PERFORM postroom.refuse('message_id', 'must be at most 255 bytes, without control characters');
    END IF;
    IF topic IS NULL OR octet_length(topic) > 249 OR topic !~ '^[A-Za-z0-9._-]+$' OR topic IN ('.', '..') THEN
        PERFORM postroom.refuse('topic', 'must be 1 to 249 letters, digits, ".", "_" or "-", and not "." or ".."');
    END IF;
    IF NOT postroom.is_name(type) THEN
        PERFORM postroom.refuse('type', 'must be at most 255 bytes, without control characters');
    END IF;
    size := coalesce(octet_length(key), 0)::bigint + coalesce(octet_length(payload), 0)
        + 2 * octet_length(message_id) + coalesce(octet_length(type), 0);
    IF headers IS NOT NULL THEN
        size := size + postroom.headers_size(headers);
    END IF;
    allowed := coalesce(nullif(current_setting('postroom_outbox.max_message_bytes', true), '')::bigint, 1046528);
    IF size > allowed THEN
        PERFORM postroom.refuse('payload', format('with key and headers makes the message %s bytes; the limit is %s', size, allowed));
    END IF;
    IF deliver_at IS NULL THEN
        INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload)
        VALUES (topic, message_id, nullif(type, ''), headers::json, key, payload);
    ELSIF deliver_at NOT BETWEEN '0001-01-01Z' AND '9999-12-31 23:59:59Z' THEN
        PERFORM postroom.refuse('deliver_at', 'is outside the years 1 to 9999');
    ELSE
        INSERT INTO postroom.scheduled (deliver_at, topic, message_id, type, headers, key, payload)
        VALUES (deliver_at, topic, message_id, nullif(type, ''), headers::json, key, payload);
    END IF;
    RETURN message_id;
END $_$;
CREATE PROCEDURE postroom.enqueue_checked(IN text, IN text, IN text, IN json, IN bytea, IN bytea)
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload) VALUES ($1, $2, $3, $4, $5, $6);
END $_$;
CREATE FUNCTION postroom.headers_size(headers jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    name  text;
    value jsonb;
    plain text;
    size  bigint := 0;
    n     integer := 0;
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        PERFORM postroom.refuse('headers', 'must be a JSON object of strings');
    END IF;
    FOR name, value IN SELECT * FROM jsonb_each(headers) LOOP
        n := n + 1;
        plain := value #>> '{}';
        IF n > 100 THEN
            PERFORM postroom.refuse('headers', 'has more than 100 entries');
        ELSIF name = '' OR NOT postroom.is_name(name) THEN
            PERFORM postroom.refuse('headers', 'has a name that is not 1 to 255 bytes without control characters');
        ELSIF name IN ('message_id', 'ce_id', 'ce_type', 'ce_time', 'ce_specversion') THEN
            PERFORM postroom.refuse('headers', format('has "%s", which the relay writes; set message_id or type instead', name));
        ELSIF jsonb_typeof(value) <> 'string' THEN
            PERFORM postroom.refuse('headers', format('has a value for "%s" that is not a string', name));
        ELSIF name = 'ce_eventversion' AND plain !~ '^[1-9][0-9]{0,8}$' THEN
            PERFORM postroom.refuse('headers', 'has a "ce_eventversion" that is not a number from 1 to 999999999');
        ELSIF name = 'ce_deadline' AND plain !~ '^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]\d\d:\d\d)$' THEN
            PERFORM postroom.refuse('headers', 'has a "ce_deadline" that is not an RFC 3339 time');
        END IF;
        size := size + octet_length(name) + octet_length(plain) + 8;
    END LOOP;
    RETURN size;
END $_$;
CREATE FUNCTION postroom.inbox_advance(p_lane uuid) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    v_first record;
BEGIN
    -- Asking for (lane, id) order keeps the planner from walking the primary key.
    SELECT id, state, lane INTO v_first FROM postroom.parked WHERE lane >= p_lane AND lane <= p_lane AND holds ORDER BY lane, id LIMIT 1;
    IF NOT FOUND THEN
        DELETE FROM postroom.inbox_key WHERE lane = p_lane;
    ELSIF v_first.state = 'queued'
        AND NOT EXISTS (SELECT FROM postroom.parked WHERE lane = p_lane AND state IN ('retrying', 'waiting')) THEN
        UPDATE postroom.parked
        SET state = CASE WHEN operation IS NULL THEN 'retrying' ELSE 'waiting' END, due_at = coalesce(due_at, now())
        WHERE id = v_first.id;
        RETURN v_first.id;
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION postroom.inbox_claim(p_consumer integer, p_idle_ms integer, p_replay integer, p_again boolean, p_ids text[], p_scopes integer[], p_digests bigint[], p_versions integer[], p_times bigint[], p_lanes uuid[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    v_won     bytea[];
    v_paused  boolean;
    v_horizon timestamptz;
    v_imports timestamptz;
    v_blocked boolean;
    v_result  text;
BEGIN
    IF p_idle_ms > 0 THEN
        v_result := postroom.inbox_seal(p_idle_ms);
    END IF;
    WITH won AS (
        INSERT INTO postroom.inbox (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id)
        SELECT now(), postroom.inbox_time(m.micros), postroom.inbox_kept_from(postroom.inbox_time(m.micros)),
               m.digest, p_consumer, m.scope, p_replay, m.version, decode(m.id, 'hex')
        FROM (SELECT unnest(p_ids), unnest(p_scopes), unnest(p_digests), unnest(p_versions), unnest(p_times))
            AS m (id, scope, digest, version, micros)
        ON CONFLICT DO NOTHING RETURNING id)
    SELECT array_agg(id) INTO v_won FROM won;
    IF p_again THEN
        v_won := v_won || ARRAY(SELECT decode(m.id, 'hex') FROM unnest(p_ids, p_digests) AS m (id, digest)
                                WHERE postroom.inbox_retake(p_consumer, decode(m.id, 'hex'), m.digest, p_replay));
    END IF;
    SELECT c.paused_at IS NOT NULL, c.purged_through,
           (SELECT max(s.purged_through) FROM postroom.inbox_scope s WHERE s.id = ANY (p_scopes)),
           EXISTS (SELECT FROM postroom.inbox_key k WHERE k.lane = ANY (p_lanes))
    INTO STRICT v_paused, v_imports, v_horizon, v_blocked FROM postroom.consumer c WHERE c.id = p_consumer;
    v_horizon := greatest(v_horizon, v_imports);
    IF v_paused AND p_idle_ms > 0 THEN
        RETURN 'p';
    ELSIF cardinality(v_won) = cardinality(p_ids) AND NOT v_blocked
        AND ((extract(epoch FROM v_horizon) * 1000000)::bigint >= ANY (p_times)) IS NOT TRUE THEN
        RETURN '';
    END IF;
    SELECT string_agg(CASE WHEN decode(m.id, 'hex') = ANY (v_won) THEN
            substr('nbNB', 1 + coalesce((SELECT 1 FROM postroom.inbox_key k WHERE k.lane = m.lane), 0)
                + CASE WHEN postroom.inbox_time(m.micros) <= greatest(v_imports,
                    (SELECT s.purged_through FROM postroom.inbox_scope s WHERE s.id = m.scope)) THEN 2 ELSE 0 END, 1)
        ELSE postroom.inbox_seen(p_consumer, decode(m.id, 'hex'), m.digest, m.version) END, '' ORDER BY m.n)
    INTO v_result
    FROM unnest(p_ids, p_scopes, p_digests, p_versions, p_times, p_lanes) WITH ORDINALITY AS m (id, scope, digest, version, micros, lane, n);
    RETURN v_result;
END $$;
CREATE FUNCTION postroom.inbox_claim_bare(p_name text, p_topic text, p_type text, p_retention interval, p_id text, p_digest bigint, p_version integer, p_time bigint) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    v_consumer integer := postroom.inbox_consumer(p_name);
    v_scope    integer := postroom.inbox_scope_of(v_consumer, p_topic, p_type, p_retention);
    v_result   text := 'r';
BEGIN
    WHILE v_result = 'r' LOOP
        v_result := postroom.inbox_claim(v_consumer, 0, 0, false,
            ARRAY[p_id], ARRAY[v_scope], ARRAY[p_digest], ARRAY[p_version], ARRAY[p_time], '{NULL}');
    END LOOP;
    IF v_result = 'N' THEN
        DELETE FROM postroom.inbox WHERE id = decode(p_id, 'hex') AND consumer_id = v_consumer;
    ELSIF v_result IN ('', 'n') AND current_setting('transaction_isolation') <> 'read committed' THEN
        -- An old snapshot may have missed a purge. If it did, this is a serialization failure.
        PERFORM FROM postroom.inbox_scope WHERE id = v_scope FOR SHARE;
        PERFORM FROM postroom.consumer WHERE id = v_consumer FOR SHARE;
    END IF;
    RETURN CASE v_result WHEN 'd' THEN 0 WHEN 'c' THEN 2 WHEN 'N' THEN 3 ELSE 1 END;
END $$;
CREATE FUNCTION postroom.inbox_close(p_ids bigint[], p_state text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    m record;
BEGIN
    FOR m IN SELECT p.id, p.consumer, p.message_id, p.message_time, postroom.inbox_pack(p.message_id) AS packed,
                    (SELECT c.id FROM postroom.consumer c WHERE c.name = p.consumer) AS consumer_id,
                    p_state = 'applied' AND p.attempts = 0 AND p.reason IS NULL AND p.operation IS NULL AS plain
             FROM postroom.parked p WHERE p.id = ANY (p_ids) ORDER BY packed
    LOOP
        IF m.plain THEN
            DELETE FROM postroom.parked WHERE id = m.id;
        ELSE
            UPDATE postroom.parked SET state = p_state, holds = false, closed_at = clock_timestamp(), due_at = NULL, lease = NULL,
                payload = CASE WHEN p_state = 'discarded' OR corrected THEN payload END
            WHERE id = m.id;
        END IF;
        -- A conflict shares its claim with a message in another lane. Lock first, and then look for that one.
        PERFORM FROM postroom.inbox WHERE id = m.packed AND consumer_id = m.consumer_id FOR UPDATE;
        UPDATE postroom.inbox i SET handled_at = now(), kept_from = (
            SELECT CASE WHEN bool_or(p.closed_at IS NULL) THEN 'infinity'
                ELSE postroom.inbox_kept_from(greatest(i.message_time, max(p.message_time))) END
            FROM postroom.parked p WHERE p.message_id = m.message_id AND p.consumer = m.consumer)
        WHERE i.id = m.packed AND i.consumer_id = m.consumer_id;
    END LOOP;
END $$;
CREATE FUNCTION postroom.inbox_consumer(p_name text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    v_id integer;
BEGIN
    LOOP
        SELECT id INTO v_id FROM postroom.consumer WHERE name = p_name;
        IF FOUND THEN
            RETURN v_id;
        END IF;
        INSERT INTO postroom.consumer (name) VALUES (p_name) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;
CREATE TABLE postroom.parked (
    id bigint NOT NULL,
    consumer text NOT NULL,
    message_id text NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    record_offset bigint NOT NULL,
    record_time timestamp with time zone,
    message_time timestamp with time zone,
    type text NOT NULL,
    digest bigint NOT NULL,
    scope_id integer NOT NULL,
    replay_id integer NOT NULL,
    lane uuid NOT NULL,
    state text NOT NULL,
    holds boolean NOT NULL,
    reason text,
    attempts integer NOT NULL,
    forgiven integer DEFAULT 0 NOT NULL,
    redrives integer DEFAULT 0 NOT NULL,
    parked_at timestamp with time zone DEFAULT now() NOT NULL,
    first_failed_at timestamp with time zone,
    due_at timestamp with time zone,
    lease bigint,
    dead_at timestamp with time zone,
    closed_at timestamp with time zone,
    erased_at timestamp with time zone,
    alerted_at timestamp with time zone,
    owner text NOT NULL,
    trace_id text NOT NULL,
    operation text,
    operation_key text,
    corrected boolean DEFAULT false NOT NULL,
    cause text NOT NULL,
    last_error text NOT NULL,
    key bytea,
    headers jsonb,
    payload bytea,
    original_payload bytea,
    CONSTRAINT parked_check CHECK (((state <> 'dead'::text) OR (reason IS NOT NULL))),
    CONSTRAINT parked_reason_check CHECK ((reason = ANY (ARRAY['permanent'::text, 'attempts'::text, 'time_limit'::text, 'deadline'::text, 'budget'::text, 'undecodable'::text, 'no_id'::text, 'conflict'::text, 'too_old'::text, 'crashed'::text]))),
    CONSTRAINT parked_state_check CHECK ((state = ANY (ARRAY['queued'::text, 'retrying'::text, 'waiting'::text, 'dead'::text, 'applied'::text, 'discarded'::text])))
)
WITH (autovacuum_vacuum_scale_factor='0.05', vacuum_truncate='false');
ALTER TABLE ONLY postroom.parked ALTER COLUMN last_error SET STATISTICS 0;
ALTER TABLE ONLY postroom.parked ALTER COLUMN key SET STATISTICS 0;
ALTER TABLE ONLY postroom.parked ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY postroom.parked ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE ONLY postroom.parked ALTER COLUMN original_payload SET STATISTICS 0;
CREATE FUNCTION postroom.inbox_finish(p_lane uuid, p_consumer text, p_topic text, p_ids bigint[], p_state text, p_lease bigint, p_for interval) RETURNS SETOF postroom.parked
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    v_next bigint;
BEGIN
    PERFORM postroom.inbox_lock(p_lane, p_consumer, p_topic);
    PERFORM postroom.inbox_close(p_ids, p_state);
    v_next := postroom.inbox_advance(p_lane);
    IF v_next IS NOT NULL THEN
        RETURN QUERY UPDATE postroom.parked SET lease = p_lease, due_at = clock_timestamp() + p_for
        WHERE id = v_next AND due_at <= now() RETURNING *;
    END IF;
END $$;
CREATE FUNCTION postroom.inbox_import(consumer text, message_ids text[]) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    v_consumer integer := postroom.inbox_consumer(consumer);
    v_scope    integer := postroom.inbox_scope_of(v_consumer, '', '', NULL);
    v_count    bigint;
BEGIN
    IF EXISTS (SELECT FROM unnest(message_ids) m WHERE m IS NULL OR m = '' OR NOT postroom.is_name(m)) THEN
        RAISE EXCEPTION 'inbox_import: a message id is not 1 to 255 bytes without control characters'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Import such ids from Go, with Inbox.Import.';
    END IF;
    INSERT INTO postroom.inbox (handled_at, message_time, kept_from, consumer_id, scope_id, replay_id, version, id)
    SELECT now(), now(), postroom.inbox_kept_from(NULL), v_consumer, v_scope, 0, 0, postroom.inbox_pack(m) AS packed
    FROM unnest(message_ids) m ORDER BY packed
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    RETURN v_count;
END $$;
CREATE FUNCTION postroom.inbox_kept_from(message_time timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    SELECT date_bin('1 second', greatest(now(), message_time), timestamptz 'epoch') + interval '1 second'
$$;
CREATE FUNCTION postroom.inbox_lock(p_lane uuid, p_consumer text, p_topic text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO postroom.inbox_key AS k (lane, consumer, topic) VALUES (p_lane, p_consumer, p_topic)
    ON CONFLICT (lane) DO UPDATE SET topic = k.topic WHERE false;
END $$;
CREATE FUNCTION postroom.inbox_pack(message_id text) RETURNS bytea
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $_$
    SELECT CASE WHEN message_id COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
        THEN decode('00' || replace(message_id, '-', ''), 'hex') ELSE convert_to(message_id, 'UTF8') END
$_$;
CREATE FUNCTION postroom.inbox_park(p_consumer integer, p_owner text, p_hold boolean, p_conflicts boolean, p_flood integer, p_messages jsonb) RETURNS TABLE(o_outcome text, o_id bigint, o_reason text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    v_name     text := (SELECT name FROM postroom.consumer WHERE id = p_consumer);
    v_stopped  uuid[] := '{}';
    v_id       bytea;
    v_time     timestamptz;
    v_seen     text;
    v_error    text;
    v_decision text;
    m          record;
BEGIN
    PERFORM postroom.inbox_lock(l.lane, v_name, l.topic)
    FROM (SELECT DISTINCT lane, topic FROM jsonb_to_recordset(p_messages) AS x (lane uuid, topic text) ORDER BY lane) l;
    FOR m IN SELECT * FROM jsonb_to_recordset(p_messages) AS x (
        message_id text, packed text, topic text, partition integer, record_offset bigint, record_time bigint, message_time bigint,
        type text, version integer, digest bigint, scope integer, replay integer, again boolean, lane uuid,
        key text, payload text, headers jsonb, only_behind boolean, reason text, attempted boolean, wait interval,
        error text, cause text, code text, trace_id text, operation text, operation_key text)
    LOOP
        o_outcome := NULL; o_id := NULL; o_reason := m.reason; v_error := NULL;
        v_id := decode(m.packed, 'hex');
        v_time := postroom.inbox_time(m.message_time);
        IF m.lane = ANY (v_stopped) THEN
            o_outcome := 'later';
            RETURN NEXT;
            CONTINUE;
        END IF;
        -- This locks a claim that is already there, so that it cannot be purged meanwhile.
        INSERT INTO postroom.inbox AS i (handled_at, message_time, kept_from, digest, consumer_id, scope_id, replay_id, version, id)
        VALUES (now(), v_time, 'infinity', m.digest, p_consumer, m.scope, m.replay, m.version, v_id)
        ON CONFLICT (id, consumer_id) DO UPDATE SET version = i.version WHERE false;
        v_seen := CASE WHEN FOUND THEN 'n' END;
        v_seen := coalesce(v_seen, postroom.inbox_seen(p_consumer, v_id, m.digest, m.version));
        IF v_seen = 'c' AND p_conflicts THEN
            o_reason := 'conflict';
            v_error := 'the message id was seen before with another key, type or payload; redrive to apply this one too, or discard it';
        ELSIF v_seen = 'c' OR (v_seen = 'd' AND NOT m.again) THEN
            o_outcome := 'duplicate';
        ELSIF NOT m.again AND v_time <= (SELECT greatest(s.purged_through, c.purged_through)
                FROM postroom.inbox_scope s, postroom.consumer c WHERE s.id = m.scope AND c.id = p_consumer) THEN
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
                VALUES (v_name, m.topic, m.partition, m.record_offset, v_time, p_owner) ON CONFLICT DO NOTHING;
            ELSE
                o_reason := 'too_old';
                v_error := 'the message is older than what the inbox remembers; redrive it if it was never applied, or else discard it';
            END IF;
        END IF;
        IF o_outcome IS NULL AND o_reason IS NULL AND m.only_behind AND NOT EXISTS (
            SELECT FROM postroom.parked WHERE lane = m.lane AND holds) THEN
            o_outcome := CASE WHEN v_decision = 'apply' THEN 'allowed' ELSE 'free' END;
        ELSIF o_outcome IS NULL AND v_seen = 'd' THEN
            IF NOT postroom.inbox_retake(p_consumer, v_id, m.digest, m.replay) THEN
                o_outcome := 'duplicate';
            END IF;
        END IF;
        v_decision := NULL;
        IF o_outcome IS NOT NULL THEN
            IF v_seen = 'n' THEN
                DELETE FROM postroom.inbox WHERE id = v_id AND consumer_id = p_consumer;
            END IF;
            IF o_outcome <> 'duplicate' THEN
                v_stopped := v_stopped || m.lane;
            END IF;
            RETURN NEXT;
            CONTINUE;
        END IF;
        IF v_seen <> 'n' THEN
            UPDATE postroom.inbox SET kept_from = 'infinity' WHERE id = v_id AND consumer_id = p_consumer;
        END IF;
        o_outcome := CASE WHEN o_reason IS NULL THEN 'parked' ELSE 'dead' END;
        INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, record_time, message_time, type,
            digest, scope_id, replay_id, lane, state, holds, reason, attempts, first_failed_at, due_at, dead_at,
            owner, trace_id, operation, operation_key, cause, last_error, key, headers, payload)
        VALUES (v_name, m.message_id, m.topic, m.partition, m.record_offset, postroom.inbox_time(m.record_time), v_time, m.type,
            m.digest, m.scope, m.replay, m.lane, CASE WHEN o_reason IS NULL THEN 'queued' ELSE 'dead' END,
            o_reason IS NULL OR p_hold, o_reason, m.attempted::integer, CASE WHEN m.attempted THEN now() END,
            CASE WHEN o_reason IS NULL THEN now() + m.wait END, CASE WHEN o_reason IS NOT NULL THEN now() END,
            p_owner, m.trace_id, m.operation, m.operation_key, coalesce(v_error, m.cause), coalesce(v_error, m.error),
            decode(m.key, 'base64'), m.headers, decode(m.payload, 'base64'))
        RETURNING id INTO o_id;
        IF m.attempted THEN
            INSERT INTO postroom.parked_attempt (parked_id, attempt, wait, code, trace_id, error)
            VALUES (o_id, 1, CASE WHEN o_reason IS NULL THEN m.wait END, m.code, m.trace_id, m.error);
        END IF;
        RETURN NEXT;
    END LOOP;
    PERFORM postroom.inbox_advance(l.lane) FROM (SELECT DISTINCT lane FROM jsonb_to_recordset(p_messages) AS x (lane uuid)) l;
END $$;
CREATE FUNCTION postroom.inbox_retake(p_consumer integer, p_id bytea, p_digest bigint, p_replay integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE postroom.inbox SET replay_id = p_replay, kept_from = postroom.inbox_kept_from(message_time)
    WHERE id = p_id AND consumer_id = p_consumer AND replay_id < p_replay AND kept_from <> 'infinity'
      AND coalesce(digest, p_digest) = p_digest
      AND NOT EXISTS (SELECT FROM postroom.parked WHERE message_id = postroom.inbox_unpack(p_id) AND digest = p_digest
                      AND state = 'discarded' AND consumer = (SELECT name FROM postroom.consumer WHERE id = p_consumer));
    RETURN FOUND;
END $$;
CREATE FUNCTION postroom.inbox_scope_of(p_consumer integer, p_topic text, p_type text, p_retention interval) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    v_id integer;
BEGIN
    LOOP
        SELECT id INTO v_id FROM postroom.inbox_scope WHERE consumer_id = p_consumer AND topic = p_topic AND type = p_type;
        IF FOUND THEN
            RETURN v_id;
        ELSIF p_type <> '*' AND (SELECT count(*) FROM postroom.inbox_scope WHERE consumer_id = p_consumer) >= 1000 THEN
            p_type := '*';
        ELSE
            INSERT INTO postroom.inbox_scope (consumer_id, topic, type, retention)
            VALUES (p_consumer, p_topic, p_type, p_retention) ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END $$;
CREATE FUNCTION postroom.inbox_seal(p_idle_ms integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    EXECUTE 'DECLARE postroom_seal NO SCROLL CURSOR WITH HOLD FOR SELECT postroom.inbox_unsealed()';
    RETURN set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
END $$;
CREATE FUNCTION postroom.inbox_seen(p_consumer integer, p_id bytea, p_digest bigint, p_version integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    v_claim record;
BEGIN
    SELECT digest, version INTO v_claim FROM postroom.inbox WHERE id = p_id AND consumer_id = p_consumer;
    IF NOT FOUND THEN
        RETURN 'r';
    ELSIF v_claim.digest IS NULL OR v_claim.digest = p_digest
        OR (v_claim.version <> p_version AND v_claim.digest >> 40 = p_digest >> 40) THEN
        RETURN 'd';
    ELSIF EXISTS (SELECT FROM postroom.parked WHERE message_id = postroom.inbox_unpack(p_id) AND digest = p_digest
                  AND consumer = (SELECT name FROM postroom.consumer WHERE id = p_consumer)) THEN
        RETURN 'd';
    END IF;
    RETURN 'c';
END $$;
CREATE FUNCTION postroom.inbox_time(micros bigint) RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$ SELECT timestamptz 'epoch' + micros * interval '1 microsecond' $$;
CREATE FUNCTION postroom.inbox_unpack(id bytea) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    SELECT CASE WHEN get_byte(id, 0) = 0 THEN encode(substring(id FROM 2), 'hex')::uuid::text ELSE convert_from(id, 'UTF8') END
$$;
CREATE FUNCTION postroom.inbox_unsealed() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'a handler must not commit the inbox''s transaction' USING ERRCODE = 'invalid_transaction_termination';
END $$;
CREATE FUNCTION postroom.is_name(name text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    SELECT octet_length(name) <= 255 AND name !~ '[\x01-\x1f\x7f-\x9f]'
$$;
CREATE FUNCTION postroom.new_id() RETURNS text
    LANGUAGE sql
    AS $$
    SELECT (overlay(lpad(to_hex((date_part('epoch', clock_timestamp()) * 4096000::float8)::bigint), 15, '0') PLACING '7' FROM 13 FOR 0)
        || to_hex(hashfloat8extended(random(), pg_backend_pid()::bigint) & ~(1::bigint << 62) | (1::bigint << 63)))::uuid::text
$$;
CREATE FUNCTION postroom.note_topic_sizes() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO postroom.topic_size AS t (topic, partitions)
    SELECT key, value::integer FROM jsonb_each_text(CASE jsonb_typeof(NEW.partitions) WHEN 'object' THEN NEW.partitions END)
    WHERE value <> '0' AND OLD.partitions->>key IS DISTINCT FROM value ORDER BY key
    ON CONFLICT (topic) DO UPDATE SET partitions = excluded.partitions, previous = t.partitions, changed_at = now()
    WHERE t.partitions <> excluded.partitions;
    RETURN NULL;
END $$;
CREATE FUNCTION postroom.refuse(argument text, reason text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'enqueue: % %', argument, reason USING ERRCODE = 'invalid_parameter_value';
END $$;
CREATE FUNCTION postroom.relay_begin(p_holder uuid, p_token uuid) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    lease  postroom.relay_lease;
    files  oid[];
    newest bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(1886352244, 'postroom.relay_token'::regclass::oid::integer);
    PERFORM FROM postroom.outbox WHERE false; -- its lock keeps TRUNCATE out
    SELECT * INTO lease FROM postroom.relay_lease WHERE one AND holder = p_holder AND expires_at > clock_timestamp();
    IF NOT FOUND THEN
        RAISE EXCEPTION 'the lease has ended' USING ERRCODE = 'PR001';
    END IF;
    files := postroom.relay_files();
    newest := coalesce((SELECT id FROM postroom.held ORDER BY id DESC LIMIT 1), 0);
    -- A new file means new numbers, unless the outbox's head is older than the newest held message, as after
    -- a restore: it must stay ahead of that. The second test finds a sequence that setval moved back.
    IF lease.sequence_file IS DISTINCT FROM files[2] AND NOT EXISTS (
        SELECT FROM (SELECT seq, enqueued_at FROM postroom.outbox ORDER BY seq LIMIT 1) o, postroom.held h
        WHERE h.id = newest AND o.seq + lease.held_base < h.id AND o.enqueued_at < h.held_at
    ) OR EXISTS (
        SELECT FROM (SELECT seq FROM postroom.outbox WHERE seq <= newest - lease.held_base ORDER BY seq LIMIT 100000) o,
            LATERAL (SELECT FROM postroom.held h WHERE h.id = o.seq + lease.held_base LIMIT 1) clash
    ) THEN
        lease.held_base := newest;
    END IF;
    UPDATE postroom.relay_lease SET held_base = lease.held_base, sequence_file = files[2]
    WHERE one AND (held_base, sequence_file) IS DISTINCT FROM (lease.held_base, files[2]);
    DELETE FROM postroom.relay_token;
    INSERT INTO postroom.relay_token VALUES (p_token, p_holder, files, lease.held_base);
    RETURN greatest(newest - lease.held_base, 0);
END $$;
CREATE FUNCTION postroom.relay_check(p_token uuid, p_writing boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    term postroom.relay_token;
BEGIN
    IF p_writing THEN
        PERFORM pg_advisory_xact_lock_shared(1886352244, 'postroom.relay_token'::regclass::oid::integer);
    END IF;
    PERFORM FROM postroom.outbox WHERE false; -- its lock keeps TRUNCATE out
    SELECT * INTO term FROM postroom.relay_token
    WHERE token = p_token AND files = postroom.relay_files() AND server_started_at = pg_postmaster_start_time();
    IF NOT FOUND THEN
        RAISE EXCEPTION 'the database crashed, restarted or failed over, the outbox was rewritten, or another relay took over'
            USING ERRCODE = 'PR001';
    END IF;
    IF p_writing THEN
        PERFORM FROM postroom.relay_lease WHERE one AND holder = term.holder AND expires_at > clock_timestamp();
        IF NOT FOUND THEN
            RAISE EXCEPTION 'the lease has ended' USING ERRCODE = 'PR001';
        END IF;
    END IF;
    RETURN term.held_base;
END $$;
CREATE FUNCTION postroom.relay_delete(p_token uuid, p_from bigint[], p_to bigint[], p_held bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION postroom.relay_expire_sent(p_token uuid, p_keep interval) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '100ms'
    AS $$
DECLARE
    n integer;
BEGIN
    PERFORM postroom.relay_check(p_token, true);
    FOR n IN SELECT slot FROM postroom.sent_slot WHERE closed_at < now() - p_keep LOOP
        EXECUTE 'TRUNCATE postroom.sent_' || n;
        UPDATE postroom.sent_slot SET opened_at = NULL, closed_at = NULL WHERE slot = n;
    END LOOP;
    n := (SELECT min(slot) FROM postroom.sent_slot WHERE opened_at IS NULL);
    UPDATE postroom.sent_slot SET closed_at = now() WHERE n IS NOT NULL AND closed_at IS NULL AND opened_at < now() - p_keep / 4;
    IF FOUND THEN
        UPDATE postroom.sent_slot SET opened_at = now() WHERE slot = n;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    RETURN; -- someone is reading the log; the next call tries again
END $$;
CREATE FUNCTION postroom.relay_files() RETURNS oid[]
    LANGUAGE sql STABLE
    AS $$
    SELECT ARRAY[pg_relation_filenode('postroom.outbox'), pg_relation_filenode('postroom.outbox_seq_seq')]
$$;
CREATE FUNCTION postroom.relay_fit(p_from bigint[], p_to bigint[], p_rows integer, p_bytes integer) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN (
        SELECT count(*) FILTER (WHERE upto - size < p_bytes)
        FROM (
            SELECT size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS upto
            FROM (
                SELECT size FROM unnest(p_from, p_to) r (lo, hi), LATERAL (
                    SELECT coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)
                        + coalesce(octet_length(headers::text), 0) + 160 AS size
                    FROM postroom.outbox WHERE seq BETWEEN r.lo AND r.hi ORDER BY seq LIMIT p_rows) o
                LIMIT p_rows) candidates) measured);
END $$;
CREATE FUNCTION postroom.relay_hold(p_token uuid, p_outbox bigint[], p_held bigint[], p_gate text, p_slot bigint, p_reason text, p_error text, p_owner text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION postroom.relay_log(p_token uuid, p_held boolean, p_seq bigint[], p_partition integer[], p_offset bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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
CREATE FUNCTION postroom.relay_peek(p_token uuid, p_from bigint, p_to bigint, p_rows integer, p_bytes integer) RETURNS SETOF bytea
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
BEGIN
    RETURN QUERY SELECT CASE
        WHEN coalesce(octet_length(payload), 0)::bigint + coalesce(octet_length(key), 0) + coalesce(octet_length(headers::text), 0) <= p_bytes
        THEN record_send((seq, enqueued_at, topic, message_id, type, headers, key, payload)) END
    FROM postroom.outbox WHERE seq BETWEEN p_from AND p_to ORDER BY seq LIMIT p_rows;
END $$;
CREATE FUNCTION postroom.relay_promote(p_token uuid, p_rows integer) RETURNS double precision
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    next_at timestamptz := (SELECT deliver_at FROM postroom.scheduled ORDER BY deliver_at LIMIT 1);
    moved   integer;
BEGIN
    IF next_at <= now() THEN
        PERFORM postroom.relay_check(p_token, true);
        WITH due AS (
            DELETE FROM postroom.scheduled WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM postroom.scheduled WHERE deliver_at <= now()
                ORDER BY deliver_at, seq LIMIT p_rows FOR UPDATE SKIP LOCKED))
            RETURNING *)
        INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload)
        SELECT topic, message_id, type, headers, key, payload FROM due ORDER BY deliver_at, seq;
        GET DIAGNOSTICS moved = ROW_COUNT;
        IF moved = p_rows THEN
            RETURN 0;
        END IF;
        next_at := (SELECT deliver_at FROM postroom.scheduled WHERE deliver_at > now() ORDER BY deliver_at LIMIT 1);
    END IF;
    RETURN date_part('epoch', least(next_at, now() + interval '1 day') - clock_timestamp());
END $$;
CREATE FUNCTION postroom.relay_read(p_token uuid, p_from bigint[], p_to bigint[], p_rows integer, p_bytes integer, p_measure boolean, p_bell integer, p_writers boolean, p_wait integer, OUT page bytea, OUT more integer, OUT uneven integer, OUT asleep integer, OUT waited integer, OUT crowd integer, OUT writers bytea) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    large bigint := 8::bigint * p_bytes / p_rows;
    most  bigint;
BEGIN
    most := postroom.relay_check(p_token, false); -- an assignment is cheaper than PERFORM
    asleep := 0;
    waited := 0;
    IF p_bell = 1 AND pg_try_advisory_lock(1886352244, 'postroom.outbox'::regclass::oid::integer) THEN
        asleep := 1;
        PERFORM set_config('idle_session_timeout', '10s', false); -- or a frozen relay keeps writers notifying
    ELSIF p_bell = -1 THEN
        PERFORM pg_advisory_unlock(1886352244, 'postroom.outbox'::regclass::oid::integer),
            set_config('idle_session_timeout', '0', false);
    END IF;
    IF p_writers THEN
        SELECT string_agg(convert_to(l.virtualtransaction, 'UTF8'), ' ') INTO writers FROM pg_locks l
        WHERE l.relation = 'postroom.outbox'::regclass AND l.mode = 'RowExclusiveLock'
            AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database());
    END IF;
    FOR i IN 1 .. p_wait LOOP
        PERFORM FROM unnest(p_from, p_to) r (lo, hi),
            LATERAL (SELECT FROM postroom.outbox WHERE seq BETWEEN r.lo AND r.hi LIMIT 1) o LIMIT 1;
        EXIT WHEN FOUND;
        PERFORM pg_sleep(0.0009); -- which it rounds up to a millisecond
        waited := 1;
    END LOOP;
    LOOP
        most := CASE WHEN p_measure THEN 1::bigint << 62 ELSE large END;
        SELECT int4send(count(*)::integer)
                || string_agg(record_send((seq, enqueued_at, topic, message_id, type, headers, key, payload)), '') FILTER (WHERE size <= most),
            (count(*) = p_rows OR p_measure AND coalesce(sum(size), 0) >= p_bytes)::integer,
            coalesce(max(size) > large OR sum(size) > p_bytes, false)::integer
        INTO page, more, uneven
        FROM (
            SELECT o.*, coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0) + coalesce(octet_length(headers), 0) + 160 AS size
            FROM unnest(p_from, p_to) r (lo, hi), LATERAL (
                SELECT seq, enqueued_at, topic, message_id, type, headers::text, key, payload
                FROM postroom.outbox WHERE seq BETWEEN r.lo AND r.hi ORDER BY seq LIMIT p_rows) o
            LIMIT CASE WHEN p_measure THEN (SELECT postroom.relay_fit(p_from, p_to, p_rows, p_bytes)) ELSE p_rows END) taken;
        EXIT WHEN p_measure OR uneven = 0;
        p_measure := true;
    END LOOP;
    crowd := age(xid(pg_snapshot_xmax(pg_current_snapshot())))
        + cardinality(string_to_array(split_part(pg_current_snapshot()::text, ':', 3), ','));
END $$;
CREATE FUNCTION postroom.relay_read_held(p_token uuid, p_topic text, p_gate text, p_slot bigint, p_from bigint, p_rows integer, p_bytes integer, OUT page bytea, OUT more integer) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
BEGIN
    SELECT int4send((count(*) FILTER (WHERE taken))::integer)
            || string_agg(record_send((id - base, enqueued_at, topic, message_id, type, headers, key, payload)), '') FILTER (WHERE taken),
        CASE WHEN bool_or(stopped AND upto - size < p_bytes) THEN 2
            WHEN count(*) = p_rows OR max(upto - size) >= p_bytes THEN 1 ELSE 0 END
    INTO page, more
    FROM (
        SELECT *, sum(size) OVER w AS upto, bool_or(refused) OVER w AS stopped
        FROM (
            SELECT id, refused, enqueued_at, topic, message_id, type, headers::text, key, payload,
                coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0)
                    + coalesce(octet_length(headers::text), 0) + 160 AS size
            -- With slot as a range, only the queue's index gives the order. A row comparison would do
            -- that too, but its scan runs on to the topic's end.
            FROM postroom.held
            WHERE topic = p_topic AND gate = p_gate AND slot BETWEEN p_slot AND p_slot AND id >= p_from + base
            ORDER BY slot, id LIMIT p_rows) candidates
        WINDOW w AS (ROWS UNBOUNDED PRECEDING)) sized,
        LATERAL (SELECT upto - size < p_bytes AND NOT stopped AS taken) choice;
END $$;
CREATE FUNCTION postroom.ring() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_catalog.pg_notify('postroom_' || TG_RELID, '');
    RETURN NULL;
END $$;
CREATE TABLE postroom.alert (
    kind text NOT NULL,
    name text NOT NULL,
    reason text NOT NULL,
    owner text NOT NULL,
    group_id text NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    sent integer DEFAULT 0 NOT NULL,
    new_count bigint NOT NULL,
    new_refs text[] NOT NULL,
    id uuid,
    count bigint,
    refs text[],
    made_at timestamp with time zone,
    tries integer DEFAULT 0 NOT NULL
);
CREATE TABLE postroom.audit (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    who text NOT NULL,
    role text DEFAULT SESSION_USER NOT NULL,
    action text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    subject text DEFAULT ''::text NOT NULL,
    ref text DEFAULT ''::text NOT NULL,
    why text NOT NULL,
    detail jsonb,
    part_of bigint
);
ALTER TABLE postroom.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.budget (
    name text NOT NULL,
    balance double precision NOT NULL,
    burst integer NOT NULL,
    per_second double precision NOT NULL,
    settled_at timestamp with time zone NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE postroom.consumer (
    id integer NOT NULL,
    name text NOT NULL,
    paused_at timestamp with time zone,
    purged_through timestamp with time zone
);
ALTER TABLE postroom.consumer ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.consumer_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.effect (
    n integer NOT NULL,
    subject text NOT NULL,
    what text NOT NULL
);
CREATE SEQUENCE postroom.effect_n_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE postroom.effect_n_seq OWNED BY postroom.effect.n;
CREATE TABLE postroom.held (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    held_at timestamp with time zone DEFAULT now() NOT NULL,
    alerted_at timestamp with time zone,
    refusals integer NOT NULL,
    refused boolean NOT NULL,
    gate text NOT NULL,
    reason text NOT NULL,
    error text,
    owner text,
    topic text NOT NULL,
    message_id text NOT NULL,
    type text,
    headers json,
    key bytea,
    payload bytea,
    CONSTRAINT held_gate_check CHECK ((gate = ANY (ARRAY['topic'::text, 'partition'::text, 'key'::text])))
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='50000', vacuum_truncate='false');
ALTER TABLE ONLY postroom.held ALTER COLUMN error SET STATISTICS 0;
ALTER TABLE ONLY postroom.held ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY postroom.held ALTER COLUMN payload SET STATISTICS 0;
CREATE TABLE postroom.held_original (
    id bigint NOT NULL,
    held_id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    action text NOT NULL,
    erased boolean DEFAULT false NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    reason text NOT NULL,
    error text,
    topic text NOT NULL,
    message_id text NOT NULL,
    type text,
    headers json,
    key bytea,
    payload bytea,
    CONSTRAINT held_original_action_check CHECK ((action = ANY (ARRAY['corrected'::text, 'discarded'::text])))
);
ALTER TABLE ONLY postroom.held_original ALTER COLUMN error SET STATISTICS 0;
ALTER TABLE ONLY postroom.held_original ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY postroom.held_original ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE postroom.held_original ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.held_original_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.inbox (
    handled_at timestamp with time zone NOT NULL,
    message_time timestamp with time zone,
    kept_from timestamp with time zone NOT NULL,
    digest bigint,
    consumer_id integer NOT NULL,
    scope_id integer NOT NULL,
    replay_id integer NOT NULL,
    version smallint NOT NULL,
    id bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE postroom.inbox_flood (
    consumer text NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    record_offset bigint NOT NULL,
    message_time timestamp with time zone NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    decision text,
    used_at timestamp with time zone,
    owner text NOT NULL,
    alerted_at timestamp with time zone,
    CONSTRAINT inbox_flood_decision_check CHECK ((decision = ANY (ARRAY['skip'::text, 'apply'::text])))
);
CREATE TABLE postroom.inbox_gap (
    consumer text NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    record_offset bigint NOT NULL,
    lost bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    owner text NOT NULL,
    alerted_at timestamp with time zone
);
CREATE TABLE postroom.inbox_key (
    lane uuid NOT NULL,
    consumer text NOT NULL,
    topic text NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE postroom.inbox_route (
    consumer text NOT NULL,
    route text NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE postroom.inbox_running (
    consumer text NOT NULL,
    message_id text NOT NULL,
    process bigint NOT NULL,
    suspect boolean DEFAULT false NOT NULL,
    alone boolean DEFAULT false NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE postroom.inbox_scope (
    id integer NOT NULL,
    consumer_id integer NOT NULL,
    topic text NOT NULL,
    type text NOT NULL,
    retention interval,
    purged_through timestamp with time zone
);
ALTER TABLE postroom.inbox_scope ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.inbox_scope_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.inbox_version (
    consumer text NOT NULL,
    object text NOT NULL,
    version bigint NOT NULL
);
CREATE TABLE postroom.inbox_worker (
    id bigint NOT NULL,
    consumer text NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    owner text NOT NULL,
    group_id text NOT NULL,
    topics text[] NOT NULL,
    retention interval,
    can_replay boolean NOT NULL,
    can_retry boolean DEFAULT true NOT NULL,
    partitions jsonb NOT NULL,
    fault text NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE postroom.migration (
    version integer NOT NULL,
    oldest_client integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE postroom.operation (
    name text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    local boolean DEFAULT false NOT NULL,
    fingerprint bytea NOT NULL,
    input bytea,
    result bytea,
    response text DEFAULT ''::text NOT NULL,
    erased_at timestamp with time zone,
    reference text DEFAULT ''::text NOT NULL,
    cause text DEFAULT ''::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    sent integer DEFAULT 0 NOT NULL,
    in_doubt boolean DEFAULT false NOT NULL,
    accepted boolean DEFAULT false NOT NULL,
    overlap boolean DEFAULT false NOT NULL,
    token text DEFAULT ''::text NOT NULL,
    next_at timestamp with time zone,
    quiet_at timestamp with time zone,
    dedup_until timestamp with time zone,
    result_by timestamp with time zone,
    deadline timestamp with time zone,
    round_at timestamp with time zone,
    round_attempts integer DEFAULT 0 NOT NULL,
    checks integer DEFAULT 0 NOT NULL,
    hooked boolean DEFAULT false NOT NULL,
    hook_due boolean DEFAULT false NOT NULL,
    reports boolean DEFAULT false NOT NULL,
    attention text,
    attention_at timestamp with time zone,
    alerted_at timestamp with time zone,
    owner text DEFAULT ''::text NOT NULL,
    source text DEFAULT ''::text NOT NULL,
    consumer text DEFAULT ''::text NOT NULL,
    task_created_at timestamp with time zone,
    trace_id text DEFAULT ''::text NOT NULL,
    traceparent text DEFAULT ''::text NOT NULL,
    retention interval NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    changed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    expires_at timestamp with time zone,
    CONSTRAINT operation_check CHECK (((expires_at IS NULL) OR (state = ANY (ARRAY['succeeded'::text, 'permanent_failed'::text])))),
    CONSTRAINT operation_state_check CHECK ((state = ANY (ARRAY['received'::text, 'processing'::text, 'succeeded'::text, 'retryable_failed'::text, 'permanent_failed'::text, 'unknown'::text])))
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE ONLY postroom.operation ALTER COLUMN input SET STATISTICS 0;
ALTER TABLE ONLY postroom.operation ALTER COLUMN result SET STATISTICS 0;
ALTER TABLE ONLY postroom.operation ALTER COLUMN response SET STATISTICS 0;
CREATE TABLE postroom.operation_conflict (
    id bigint NOT NULL,
    name text NOT NULL,
    key text NOT NULL,
    fingerprint bytea NOT NULL,
    input bytea,
    erased_at timestamp with time zone,
    source text DEFAULT ''::text NOT NULL,
    consumer text DEFAULT ''::text NOT NULL,
    trace_id text DEFAULT ''::text NOT NULL,
    owner text DEFAULT ''::text NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    alerted_at timestamp with time zone,
    decision text,
    decided_at timestamp with time zone,
    new_key text,
    CONSTRAINT operation_conflict_decision_check CHECK ((decision = ANY (ARRAY['refuse'::text, 'run'::text])))
);
ALTER TABLE ONLY postroom.operation_conflict ALTER COLUMN input SET STATISTICS 0;
ALTER TABLE postroom.operation_conflict ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.operation_conflict_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.operation_event (
    name text NOT NULL,
    key text NOT NULL,
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    from_state text NOT NULL,
    to_state text NOT NULL,
    actor text NOT NULL,
    who text DEFAULT ''::text NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    cause text DEFAULT ''::text NOT NULL,
    response text DEFAULT ''::text NOT NULL,
    result bytea,
    reference text DEFAULT ''::text NOT NULL,
    trace_id text DEFAULT ''::text NOT NULL,
    wait_ms bigint DEFAULT 0 NOT NULL,
    token text DEFAULT ''::text NOT NULL,
    report text DEFAULT ''::text NOT NULL,
    weighed boolean DEFAULT false NOT NULL
);
ALTER TABLE ONLY postroom.operation_event ALTER COLUMN response SET STATISTICS 0;
ALTER TABLE ONLY postroom.operation_event ALTER COLUMN result SET STATISTICS 0;
ALTER TABLE postroom.operation_event ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.operation_event_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.operation_purged (
    name text NOT NULL,
    through timestamp with time zone NOT NULL
);
CREATE TABLE postroom.operation_worker (
    name text NOT NULL,
    instance text NOT NULL,
    started_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    seen_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    alive_until timestamp with time zone NOT NULL,
    local boolean NOT NULL,
    owner text NOT NULL,
    retention interval NOT NULL,
    dedup_window interval NOT NULL,
    has_lookup boolean NOT NULL,
    manual_resend boolean NOT NULL,
    fault text DEFAULT ''::text NOT NULL
);
CREATE TABLE postroom.outbox (
    seq bigint NOT NULL,
    enqueued_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL,
    type text,
    headers json,
    key bytea,
    payload bytea
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='50000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY postroom.outbox ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY postroom.outbox ALTER COLUMN key SET STATISTICS 0;
ALTER TABLE ONLY postroom.outbox ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE postroom.outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.parked_attempt (
    parked_id bigint NOT NULL,
    attempt integer NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    wait interval,
    code text NOT NULL,
    trace_id text NOT NULL,
    error text NOT NULL
);
ALTER TABLE ONLY postroom.parked_attempt ALTER COLUMN error SET STATISTICS 0;
ALTER TABLE postroom.parked ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.parked_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.paused_topic (
    topic text NOT NULL,
    paused_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE postroom.relay_instance (
    id uuid NOT NULL,
    name text NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    owner text,
    fenced boolean NOT NULL,
    doorbell text NOT NULL,
    sent_log interval,
    fault text,
    partitions jsonb NOT NULL,
    waiting jsonb NOT NULL
);
CREATE TABLE postroom.relay_lease (
    one boolean DEFAULT true NOT NULL,
    outbox_id uuid DEFAULT gen_random_uuid() NOT NULL,
    holder uuid,
    acquired_at timestamp with time zone,
    expires_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    held_base bigint DEFAULT 0 NOT NULL,
    sequence_file oid,
    CONSTRAINT relay_lease_one_check CHECK (one)
);
CREATE UNLOGGED TABLE postroom.relay_token (
    token uuid NOT NULL,
    holder uuid NOT NULL,
    files oid[] NOT NULL,
    held_base bigint NOT NULL,
    server_started_at timestamp with time zone DEFAULT pg_postmaster_start_time() NOT NULL
);
CREATE TABLE postroom.replay (
    id integer NOT NULL,
    consumer text NOT NULL,
    topic text NOT NULL,
    partition integer,
    from_time timestamp with time zone,
    to_time timestamp with time zone,
    from_offset bigint,
    to_offset bigint,
    type text,
    key_hash bytea,
    again boolean NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    fault text DEFAULT ''::text NOT NULL,
    lease bigint,
    lease_until timestamp with time zone,
    requested_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone,
    CONSTRAINT replay_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'running'::text, 'done'::text, 'cancelled'::text])))
);
ALTER TABLE postroom.replay ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.replay_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.replay_span (
    replay_id integer NOT NULL,
    partition integer NOT NULL,
    from_offset bigint NOT NULL,
    to_offset bigint NOT NULL,
    next_offset bigint NOT NULL,
    handled bigint DEFAULT 0 NOT NULL
);
CREATE TABLE postroom.scheduled (
    deliver_at timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL,
    type text,
    headers json,
    key bytea,
    payload bytea
);
ALTER TABLE ONLY postroom.scheduled ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY postroom.scheduled ALTER COLUMN key SET STATISTICS 0;
ALTER TABLE ONLY postroom.scheduled ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE postroom.scheduled ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME postroom.scheduled_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE postroom.sent (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
)
PARTITION BY LIST (slot);
CREATE TABLE postroom.sent_0 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_1 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_2 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_3 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_4 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_5 (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    "offset" bigint NOT NULL,
    partition integer NOT NULL,
    slot integer NOT NULL,
    topic text NOT NULL,
    message_id text NOT NULL
);
CREATE TABLE postroom.sent_slot (
    slot integer NOT NULL,
    opened_at timestamp with time zone,
    closed_at timestamp with time zone
);
CREATE TABLE postroom.stat (
    minute timestamp with time zone NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    metric text NOT NULL,
    count bigint NOT NULL
);
CREATE TABLE postroom.topic_size (
    topic text NOT NULL,
    partitions integer NOT NULL,
    previous integer,
    changed_at timestamp with time zone
);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_0 FOR VALUES IN (0);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_1 FOR VALUES IN (1);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_2 FOR VALUES IN (2);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_3 FOR VALUES IN (3);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_4 FOR VALUES IN (4);
ALTER TABLE ONLY postroom.sent ATTACH PARTITION postroom.sent_5 FOR VALUES IN (5);
ALTER TABLE ONLY postroom.effect ALTER COLUMN n SET DEFAULT nextval('postroom.effect_n_seq'::regclass);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'attempts', 'payments', 'parked-7c646ad2d96e', '2026-12-26 09:05:57.17391+00', 0, 0, '{}', '2cf2fdc8-c64c-49e4-b17b-39bc8ccabdd3', 1, '{parked:6}', '2026-12-26 09:05:57.154496+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'time_limit', 'payments', 'parked-0900671a7326', '2026-12-26 09:05:57.182204+00', 0, 0, '{}', '23d6acaf-9b15-430b-8888-a83c9a60cf18', 1, '{parked:8}', '2026-12-26 09:05:57.159205+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'deadline', 'payments', 'parked-ee50ccfe49b8', '2026-12-26 09:05:57.189085+00', 0, 0, '{}', '37a5a2d7-d5c0-4714-97bd-6697b3b6f857', 1, '{parked:11}', '2026-12-26 09:05:57.166391+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'no_id', 'payments', 'parked-9ff11dfdeaa8', '2026-12-26 09:05:57.194276+00', 0, 0, '{}', 'a6000a86-e691-4218-a97c-467fbec12860', 1, '{parked:16}', '2026-12-26 09:05:57.17346+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'budget', 'payments', 'parked-20f03fb336dc', '2026-12-26 09:05:57.199256+00', 0, 0, '{}', 'd9e93f4a-ac76-424a-935c-4331746df12b', 1, '{parked:12}', '2026-12-26 09:05:57.179507+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'too_old', 'payments', 'parked-14fc84c89311', '2026-12-26 09:05:57.207039+00', 0, 0, '{}', '71f24a06-99ad-4db9-a82b-520d163e7b5e', 1, '{parked:20}', '2026-12-26 09:05:57.184627+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'conflict', 'payments', 'parked-bc0d99660f24', '2026-12-26 09:05:57.215216+00', 0, 0, '{}', '2cc92d98-75f5-4064-8c6f-eda06c13fafb', 1, '{parked:14}', '2026-12-26 09:05:57.191163+00', 1);
INSERT INTO postroom.alert VALUES ('held', 'orders', 'too_large', 'platform', 'held-204a31da0c5f', '2026-12-26 09:05:57.22272+00', 0, 0, '{}', '3f51b257-2a7e-4ab6-bb11-df09b77ea7bd', 2, '{held:9,held:15}', '2026-12-26 09:05:57.197684+00', 1);
INSERT INTO postroom.alert VALUES ('held', 'orders', 'invalid', 'platform', 'held-9fb891d86d33', '2026-12-26 09:05:57.227002+00', 0, 0, '{}', 'cdd5c521-b356-48c0-8202-98e4edd84a8c', 1, '{held:17}', '2026-12-26 09:05:57.204516+00', 1);
INSERT INTO postroom.alert VALUES ('operation', 'charge', 'review', 'payments', 'operation-26132da5a4e8', '2026-12-26 09:05:57.232337+00', 0, 0, '{}', '4686b1b2-c9c4-44be-a5ac-c4c91085d000', 1, '{operation:charge@suspicious}', '2026-12-26 09:05:57.209424+00', 1);
INSERT INTO postroom.alert VALUES ('conflict', 'charge', 'conflict', 'payments', 'conflict-e125d7ea67dc', '2026-12-26 09:05:57.239867+00', 0, 0, '{}', '90894a56-101b-42dc-94e0-9fc7d762a862', 1, '{conflict:3}', '2026-12-26 09:05:57.214297+00', 1);
INSERT INTO postroom.alert VALUES ('flood', 'billing', 'too_old', 'payments', 'flood-28483c1a0830', '2026-12-26 09:05:57.244851+00', 0, 0, '{}', '3f69b675-45e9-4cb6-bf15-81db73b87394', 1, '{flood:billing@pings@2}', '2026-12-26 09:05:57.22364+00', 1);
INSERT INTO postroom.alert VALUES ('gap', 'billing', 'lost', 'payments', 'gap-1b7c8d220f9f', '2026-12-26 09:05:57.250592+00', 0, 0, '{}', 'cf4b7ddc-49c8-4a35-bdd4-62f66de30b6c', 1, '{gap:billing@pings@0@1}', '2026-12-26 09:05:57.228468+00', 1);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'crashed', 'payments', 'parked-fb8ec461f971', '2026-12-26 09:05:57.273355+00', 0, 0, '{}', '000e5f31-667f-4f3f-a3be-ab1a7f7a11c0', 1, '{parked:1}', '2026-12-26 09:05:57.138175+00', 2);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'permanent', 'payments', 'parked-cc8cd9b9ca28', '2026-12-26 09:05:57.278303+00', 0, 0, '{}', '244a19b8-bbb2-420e-a542-f7fa6a39359a', 1, '{parked:2}', '2026-12-26 09:05:57.145243+00', 2);
INSERT INTO postroom.alert VALUES ('parked', 'billing', 'undecodable', 'payments', 'parked-16c41e3b4085', '2026-12-26 09:06:37.244086+00', 0, 0, '{}', '09c64ac8-8a7a-4c04-a3ad-b6c369df7b92', 1, '{parked:3}', '2026-12-26 09:05:57.149605+00', 2);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-26 09:05:49.723157+00', 'oncall', 'postgres', 'pause', 'topic', 'invoices', '', '', 'a test', 'null', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-26 09:05:52.012707+00', 'oncall', 'postgres', 'correct', 'topic', 'orders', 'shrunk/1', 'held:11', 'a test', '{"was": "refused", "bytes": "7", "reason": "too_large"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-26 09:05:52.025994+00', 'oncall', 'postgres', 'discard', 'topic', 'orders', 'dropped/1', 'held:13', 'a test', '{"was": "refused", "reason": "too_large"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-26 09:05:52.8754+00', 'oncall', 'postgres', 'pause', 'consumer', 'mail', '', '', 'a test', 'null', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (5, '2026-12-26 09:05:53.014219+00', 'oncall', 'postgres', 'correct', 'consumer', 'billing', 'corrected/1', 'parked:13', 'a test', '{"was": "dead", "bytes": "0", "reason": "permanent"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (6, '2026-12-26 09:05:53.029678+00', 'oncall', 'postgres', 'discard', 'consumer', 'billing', 'discarded/1', 'parked:17', 'a test', '{"was": "dead", "reason": "permanent"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (7, '2026-12-26 09:05:53.052243+00', 'oncall', 'postgres', 'erase', 'consumer', 'billing', 'erased/1', 'parked:15', 'a test', '{"was": "dead", "reason": "permanent"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (8, '2026-12-26 09:05:55.502609+00', 'oncall', 'postgres', 'apply', 'consumer', 'billing', '', 'flood:billing@pings@0', 'a test', '{"was": "undecided", "extent": "partition 0 is paused at offset 3", "reason": "too_old", "dead_letters": "1"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (9, '2026-12-26 09:05:55.513831+00', 'oncall', 'postgres', 'skip', 'consumer', 'billing', '', 'flood:billing@pings@1', 'a test', '{"was": "undecided", "extent": "partition 1 is paused at offset 1", "reason": "too_old", "dead_letters": "1"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (10, '2026-12-26 09:05:55.698019+00', 'oncall', 'postgres', 'run', 'operation', 'charge', 'reused', 'conflict:1', 'a test', '{"was": "undecided", "reason": "conflict", "new_key": "reused:conflict-1"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (11, '2026-12-26 09:05:55.730116+00', 'oncall', 'postgres', 'refuse', 'operation', 'charge', 'declined', 'conflict:2', 'a test', '{"was": "undecided", "reason": "conflict"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (12, '2026-12-26 09:05:56.915235+00', 'oncall', 'postgres', 'replay', 'consumer', 'billing', '', '', 'a test', '{"again": "false", "topic": "clicks", "replay": "1"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (13, '2026-12-26 09:05:56.987586+00', 'oncall', 'postgres', 'replay', 'consumer', 'billing', '', '', 'a test', '{"again": "true", "topic": "clicks", "replay": "2"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (14, '2026-12-26 09:05:57.114456+00', 'oncall', 'postgres', 'replay', 'consumer', 'billing', '', '', 'a test', '{"type": "none", "again": "false", "topic": "clicks", "replay": "3"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (15, '2026-12-26 09:05:57.116488+00', 'oncall', 'postgres', 'cancel_replay', 'consumer', 'billing', '', '', 'a test', '{"type": "none", "again": "false", "topic": "clicks", "replay": "3"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (16, '2026-12-26 09:05:57.120437+00', 'oncall', 'postgres', 'replay', 'consumer', 'billing', '', '', 'a test', '{"again": "true", "topic": "clicks", "by_key": "true", "replay": "4"}', NULL);
INSERT INTO postroom.audit OVERRIDING SYSTEM VALUE VALUES (17, '2026-12-26 09:05:57.211525+00', 'oncall', 'postgres', 'redrive', 'topic', 'orders', 'redriven/1', 'held:15', 'a test', '{"was": "refused", "reason": "too_large"}', NULL);
INSERT INTO postroom.budget VALUES ('prices', 2.6745000000000002e-05, 1, 0.001, '2026-12-26 09:05:52.994995+00');
INSERT INTO postroom.consumer OVERRIDING SYSTEM VALUE VALUES (1, 'billing', NULL, NULL);
INSERT INTO postroom.consumer OVERRIDING SYSTEM VALUE VALUES (2, 'mail', '2026-12-26 09:05:52.872032+00', NULL);
INSERT INTO postroom.effect VALUES (1, 'shrunk', '1');
INSERT INTO postroom.effect VALUES (2, 'dropped', '2');
INSERT INTO postroom.effect VALUES (3, 'shrunk', '2');
INSERT INTO postroom.effect VALUES (4, 'applied', '1');
INSERT INTO postroom.effect VALUES (5, 'uuid', '0192f0c1-7a00-7000-8000-000000000001');
INSERT INTO postroom.effect VALUES (6, 'conflict', '1');
INSERT INTO postroom.effect VALUES (7, 'corrected', '1');
INSERT INTO postroom.effect VALUES (8, 'ping', '1');
INSERT INTO postroom.effect VALUES (9, 'flood0', '1');
INSERT INTO postroom.effect VALUES (10, 'old0', '1');
INSERT INTO postroom.effect VALUES (11, 'charge succeeded', 'called');
INSERT INTO postroom.effect VALUES (12, 'charge declined', 'failed');
INSERT INTO postroom.effect VALUES (13, 'charge reused', 'failed');
INSERT INTO postroom.effect VALUES (14, 'charge reused:conflict-1', 'called');
INSERT INTO postroom.effect VALUES (15, 'checkout', 'once');
INSERT INTO postroom.effect VALUES (16, 'click', '1');
INSERT INTO postroom.effect VALUES (17, 'click', '2');
INSERT INTO postroom.effect VALUES (18, 'click', '3');
INSERT INTO postroom.effect VALUES (19, 'click', 'replayed-1');
INSERT INTO postroom.held VALUES (1, 0, '2026-12-26 09:05:49.728093+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'paused', NULL, 'platform', 'invoices', 'invoices/1', 'step', '{"ce_source":"/shop"}', '\x696e766f69636573', '\x');
INSERT INTO postroom.held VALUES (2, 0, '2026-12-26 09:05:49.728093+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'paused', NULL, 'platform', 'invoices', 'invoices/2', 'step', '{"ce_source":"/shop"}', '\x696e766f69636573', '\x');
INSERT INTO postroom.held VALUES (3, 0, '2026-12-26 09:05:49.736236+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'missing_topic', NULL, 'platform', 'refunds', 'refunds/1', 'step', '{"ce_source":"/shop"}', '\x726566756e6473', '\x');
INSERT INTO postroom.held VALUES (4, 0, '2026-12-26 09:05:49.736236+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'missing_topic', NULL, 'platform', 'refunds', 'refunds/2', 'step', '{"ce_source":"/shop"}', '\x726566756e6473', '\x');
INSERT INTO postroom.held VALUES (5, 0, '2026-12-26 09:05:49.741988+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'forbidden', NULL, 'platform', 'secrets', 'secrets/1', 'step', '{"ce_source":"/shop"}', '\x73656372657473', '\x');
INSERT INTO postroom.held VALUES (6, 0, '2026-12-26 09:05:49.741988+00', '2026-12-26 09:05:49.805645+00', NULL, 0, false, 'topic', 'forbidden', NULL, 'platform', 'secrets', 'secrets/2', 'step', '{"ce_source":"/shop"}', '\x73656372657473', '\x');
INSERT INTO postroom.held VALUES (10, -3216624108083607575, '2026-12-26 09:05:49.747591+00', '2026-12-26 09:05:49.810246+00', NULL, 0, false, 'key', 'behind', NULL, 'platform', 'orders', 'large/2', 'step', '{"ce_source":"/shop"}', '\x6c61726765', '\x');
INSERT INTO postroom.held VALUES (16, 6300622103771457386, '2026-12-26 09:05:49.756361+00', '2026-12-26 09:05:49.810246+00', NULL, 0, false, 'key', 'behind', NULL, 'platform', 'orders', 'redriven/2', 'step', '{"ce_source":"/shop"}', '\x726564726976656e', '\x');
INSERT INTO postroom.held VALUES (7, 0, '2026-12-26 09:05:49.744735+00', '2026-12-26 09:05:51.965117+00', NULL, 0, false, 'partition', 'unavailable', NULL, 'platform', 'ledger', 'ledger/1', 'step', '{"ce_source":"/shop"}', '\x6c6564676572', '\x');
INSERT INTO postroom.held VALUES (8, 0, '2026-12-26 09:05:49.744735+00', '2026-12-26 09:05:51.965117+00', NULL, 0, false, 'partition', 'unavailable', NULL, 'platform', 'ledger', 'ledger/2', 'step', '{"ce_source":"/shop"}', '\x6c6564676572', '\x');
INSERT INTO postroom.held VALUES (9, -3216624108083607575, '2026-12-26 09:05:49.747591+00', '2026-12-26 09:05:49.810246+00', '2026-12-26 09:05:57.120842+00', 1, true, 'key', 'too_large', 'the broker refuses a message of 1696 bytes; raise the topic''s max.message.bytes and redrive it: Message Size Too Large (error 10): The message is too large.', 'platform', 'orders', 'large/1', 'step', '{"ce_source":"/shop"}', '\x6c61726765', '\x2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e');
INSERT INTO postroom.held VALUES (17, 1771778995712315147, '2026-12-26 09:05:49.756753+00', '2026-12-26 09:05:49.810246+00', '2026-12-26 09:05:57.120842+00', 1, true, 'key', 'invalid', 'the message''s headers are not a JSON object of strings; discard it and enqueue it again', 'platform', 'orders', 'invalid/1', NULL, '[1]', NULL, NULL);
INSERT INTO postroom.held VALUES (15, 6300622103771457386, '2026-12-26 09:05:49.756361+00', '2026-12-26 09:05:49.810246+00', NULL, 1, false, 'key', 'redriven', NULL, 'platform', 'orders', 'redriven/1', 'step', '{"ce_source":"/shop"}', '\x726564726976656e', '\x2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e');
INSERT INTO postroom.held_original OVERRIDING SYSTEM VALUE VALUES (1, 11, '2026-12-26 09:05:52.008147+00', 'corrected', false, '2026-12-26 09:05:49.748708+00', 'too_large', 'the broker refuses a message of 1699 bytes; raise the topic''s max.message.bytes and redrive it: Message Size Too Large (error 10): The message is too large.', 'orders', 'shrunk/1', 'step', '{"ce_source":"/shop"}', '\x736872756e6b', '\x2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e');
INSERT INTO postroom.held_original OVERRIDING SYSTEM VALUE VALUES (2, 13, '2026-12-26 09:05:52.022564+00', 'discarded', false, '2026-12-26 09:05:49.755247+00', 'too_large', 'the broker refuses a message of 1702 bytes; raise the topic''s max.message.bytes and redrive it: Message Size Too Large (error 10): The message is too large.', 'orders', 'dropped/1', 'step', '{"ce_source":"/shop"}', '\x64726f70706564', '\x2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e2e');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:49.66167+00', '2026-12-26 09:05:49.363+00', 'infinity', 4767420796676672763, 1, 1, 0, 1, '\x63726173682f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.834208+00', '2026-12-26 09:05:49.748708+00', '2026-12-26 09:05:53+00', -3786475017729891540, 1, 2, 0, 1, '\x736872756e6b2f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.834568+00', '2026-12-26 09:05:49.755247+00', '2026-12-26 09:05:53+00', -996726886106026959, 1, 2, 0, 1, '\x64726f707065642f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.842106+00', '2026-12-26 09:05:49.748708+00', '2026-12-26 09:05:53+00', -3786474715656124080, 1, 2, 0, 1, '\x736872756e6b2f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.867266+00', '2026-12-26 09:05:52.867266+00', '2026-12-26 09:05:53+00', NULL, 1, 4, 0, 0, '\x696d706f727465642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.870015+00', '2026-12-26 09:05:52.870015+00', '2026-12-26 09:05:53+00', NULL, 2, 5, 0, 0, '\x696e766f696365732f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.880281+00', '2026-12-26 09:05:52.877424+00', '2026-12-26 09:05:53+00', -6193383518217949146, 1, 2, 0, 1, '\x6170706c6965642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.888485+00', '2026-12-26 09:05:52.877424+00', '2026-12-26 09:05:53+00', -4462020789240657272, 1, 6, 0, 1, '\x000192f0c17a0070008000000000000001');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.89378+00', '2026-12-26 09:05:52.879189+00', 'infinity', -5343987094152180585, 1, 2, 0, 1, '\x706f69736f6e2f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.897661+00', '2026-12-26 09:05:52.879189+00', 'infinity', -7071831874275723889, 1, 7, 0, 1, '\x637573746f6d65722e6a6f696e65643a432d32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.908355+00', '2026-12-26 09:05:52.879189+00', 'infinity', 8635155217565695559, 1, 2, 0, 1, '\x666c616b792f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.916411+00', '2026-12-26 09:05:52.879189+00', 'infinity', -5343986792390679087, 1, 2, 0, 1, '\x706f69736f6e2f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.928503+00', '2026-12-26 09:05:52.879189+00', 'infinity', -3190882279021727210, 1, 8, 0, 1, '\x617474656d7074732f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.941307+00', '2026-12-26 09:05:52.879189+00', 'infinity', 3608061331003046154, 1, 2, 0, 1, '\x7061792f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.944316+00', '2026-12-26 09:05:52.879189+00', 'infinity', 4733018869694936664, 1, 9, 0, 1, '\x687572726965642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.952191+00', '2026-12-26 09:05:52.879189+00', 'infinity', 8635154377352690880, 1, 2, 0, 1, '\x666c616b792f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.952191+00', '2026-12-26 09:05:52.879189+00', 'infinity', 3608061088638501717, 1, 2, 0, 1, '\x7061792f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.953789+00', '2026-12-26 09:05:52.879189+00', 'infinity', 5021702831933732677, 1, 2, 0, 1, '\x657870697265642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.957682+00', '2026-12-26 09:05:52.879189+00', 'infinity', -4038467157446455967, 1, 10, 0, 1, '\x6275646765742f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.961288+00', '2026-12-26 09:05:52.879189+00', 'infinity', -5806920486541390257, 1, 2, 0, 1, '\x636f6e666c6963742f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:52.984382+00', '2026-12-26 09:05:52.88+00', 'infinity', -5509381913927502224, 1, 6, 0, 1, '\x6e6f2d69643a6f72646572732f302f3230');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:53.020878+00', '2026-12-26 09:05:52.879189+00', '2026-12-26 09:05:54+00', -4465056025064000214, 1, 2, 0, 1, '\x6469736361726465642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:53.034715+00', '2026-12-26 09:05:52.879189+00', '2026-12-26 09:05:54+00', 2311030264108750016, 1, 2, 0, 1, '\x636f727265637465642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:53.042459+00', '2026-12-26 09:05:52.879189+00', '2026-12-26 09:05:54+00', 2026036931493631950, 1, 2, 0, 1, '\x6572617365642f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:55.475879+00', '2001-01-01 00:00:00+00', 'infinity', 8830808961811189899, 1, 11, 0, 1, '\x6f6c64322f31');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:56.906451+00', '2026-12-26 09:05:56.901+00', '2026-12-26 09:05:57+00', -2031720781964565455, 1, 12, 0, 1, '\x636c69636b2f32');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:56.908951+00', '2026-12-26 09:05:56.901+00', '2026-12-26 09:05:57+00', -2031720781964565455, 1, 12, 0, 1, '\x636c69636b2f33');
INSERT INTO postroom.inbox VALUES ('2026-12-26 09:05:56.903747+00', '2026-12-26 09:05:56.889+00', '2026-12-26 09:05:58+00', -2031720781964565455, 1, 12, 2, 1, '\x636c69636b2f31');
INSERT INTO postroom.inbox_flood VALUES ('billing', 'pings', 0, 3, '2001-01-01 00:00:00+00', '2026-12-26 09:05:55.457341+00', 'apply', '2026-12-26 09:05:55.495977+00', 'payments', NULL);
INSERT INTO postroom.inbox_flood VALUES ('billing', 'pings', 1, 1, '2001-01-01 00:00:00+00', '2026-12-26 09:05:55.475938+00', 'skip', '2026-12-26 09:05:55.505094+00', 'payments', NULL);
INSERT INTO postroom.inbox_flood VALUES ('billing', 'pings', 2, 1, '2001-01-01 00:00:00+00', '2026-12-26 09:05:55.485583+00', NULL, NULL, 'payments', '2026-12-26 09:05:57.120842+00');
INSERT INTO postroom.inbox_gap VALUES ('billing', 'pings', 0, 1, 1, '2026-12-26 09:05:49.772632+00', 'payments', '2026-12-26 09:05:57.120842+00');
INSERT INTO postroom.inbox_key VALUES ('c0e708ad-1e36-a09c-a7f9-e11dec207925', 'billing', 'fragile', '2026-12-26 09:05:49.66167+00');
INSERT INTO postroom.inbox_key VALUES ('548d5b3a-ea1f-bdbf-3dbd-3380065fe2c7', 'billing', 'orders', '2026-12-26 09:05:52.89378+00');
INSERT INTO postroom.inbox_key VALUES ('240ae46e-1338-f150-d093-5c96c63af25b', 'billing', 'customers', '2026-12-26 09:05:52.897661+00');
INSERT INTO postroom.inbox_key VALUES ('bcc26523-a107-494f-fc79-0a2c6f0aa2ee', 'billing', 'orders', '2026-12-26 09:05:52.908355+00');
INSERT INTO postroom.inbox_key VALUES ('1b7743f9-2f6a-40ef-4fe0-7bb3901aa14b', 'billing', 'orders', '2026-12-26 09:05:52.928503+00');
INSERT INTO postroom.inbox_key VALUES ('4738e06d-615e-02f1-777f-27a38a98f7d4', 'billing', 'orders', '2026-12-26 09:05:52.941307+00');
INSERT INTO postroom.inbox_key VALUES ('26b609e9-d12c-327b-aa66-c2110682ac1f', 'billing', 'orders', '2026-12-26 09:05:52.944316+00');
INSERT INTO postroom.inbox_key VALUES ('081e647c-b778-437a-1014-ac3beccbe1bd', 'billing', 'orders', '2026-12-26 09:05:52.953789+00');
INSERT INTO postroom.inbox_key VALUES ('11b2403e-1e87-ee37-56d2-ab1c852f3855', 'billing', 'orders', '2026-12-26 09:05:52.957682+00');
INSERT INTO postroom.inbox_key VALUES ('bc7c6c9b-f2cf-02ec-17a8-c6d89d9bcdba', 'billing', 'orders', '2026-12-26 09:05:52.970914+00');
INSERT INTO postroom.inbox_key VALUES ('a1e43865-1c94-b136-2313-4229630a2c77', 'billing', 'orders', '2026-12-26 09:05:52.984382+00');
INSERT INTO postroom.inbox_key VALUES ('07bd8e71-d52c-9519-91fb-2fd3b2de59b7', 'billing', 'pings', '2026-12-26 09:05:55.475879+00');
INSERT INTO postroom.inbox_route VALUES ('billing', 'fragile/', '2026-12-26 09:05:49.4255+00');
INSERT INTO postroom.inbox_route VALUES ('billing', '/', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_route VALUES ('billing', '/budgeted', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_route VALUES ('billing', '/hurried', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_route VALUES ('billing', '/one.attempt', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_route VALUES ('billing', '/ping', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_route VALUES ('billing', 'customers/customer.joined', '2026-12-26 09:05:49.739509+00');
INSERT INTO postroom.inbox_running VALUES ('billing', 'flood2/1', 4296879009130682814, false, false, 0, '2026-12-26 09:05:55.481705+00');
INSERT INTO postroom.inbox_running VALUES ('billing', 'click/2', 4296879009130682814, false, false, 0, '2026-12-26 09:05:57.069096+00');
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (1, 1, 'fragile', '', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (2, 1, 'orders', 'step', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (5, 2, '', '', NULL, NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (6, 1, 'orders', '', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (7, 1, 'customers', 'customer.joined', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (8, 1, 'orders', 'one.attempt', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (9, 1, 'orders', 'hurried', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (10, 1, 'orders', 'budgeted', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (4, 1, '', '', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (12, 1, 'clicks', '', '336:00:00', NULL);
INSERT INTO postroom.inbox_scope OVERRIDING SYSTEM VALUE VALUES (11, 1, 'pings', 'ping', '00:00:01', '2026-12-26 09:05:53.06+00');
INSERT INTO postroom.inbox_version VALUES ('billing', 'price:SKU-1', 8);
INSERT INTO postroom.inbox_worker VALUES (4296879009130682814, 'billing', 'host', 30463, 'payments', 'billing', '{customers,pings,clicks,orders}', '00:00:01', true, true, '[{"end": 2, "next": 1, "topic": "pings", "partition": 2}, {"end": 3, "next": 3, "topic": "clicks", "partition": 0}, {"end": 4, "next": 4, "topic": "pings", "partition": 0}, {"end": 1, "next": 1, "topic": "customers", "partition": 0}, {"end": 21, "next": 21, "topic": "orders", "partition": 0}, {"end": 2, "next": 2, "topic": "pings", "partition": 1}]', 'topic pings, partition 2 is paused: its messages are older than what the inbox remembers, so a person must choose to skip or apply them', '2026-12-26 09:05:49.739509+00', '2026-12-26 09:05:57.121365+00');
INSERT INTO postroom.inbox_worker VALUES (9217596948701654952, 'billing', 'host', 30526, 'payments', '', '{fragile}', '336:00:00', true, true, '[]', '', '2026-12-26 09:05:49.4255+00', '2026-12-26 09:04:49.695454+00');
INSERT INTO postroom.inbox_worker VALUES (1630416226455358300, 'billing', 'host', 30537, 'payments', '', '{fragile}', '336:00:00', true, true, '[]', '', '2026-12-26 09:05:49.549311+00', '2026-12-26 09:04:49.695454+00');
INSERT INTO postroom.inbox_worker VALUES (9145907190907595475, 'billing', 'host', 30547, 'payments', '', '{fragile}', '336:00:00', true, true, '[]', '', '2026-12-26 09:05:49.631526+00', '2026-12-26 09:04:49.695454+00');
INSERT INTO postroom.migration VALUES (1, 1, '2026-12-26 09:05:49.104459+00');
INSERT INTO postroom.migration VALUES (2, 1, '2026-12-26 09:05:49.124048+00');
INSERT INTO postroom.migration VALUES (3, 1, '2026-12-26 09:05:49.203413+00');
INSERT INTO postroom.migration VALUES (4, 1, '2026-12-26 09:05:49.27989+00');
INSERT INTO postroom.migration VALUES (5, 1, '2026-12-26 09:05:49.328178+00');
INSERT INTO postroom.operation VALUES ('charge', 'of-a-message', 'unknown', false, '\x4566b1f636a3b5bf70a78d994075c60f7ba1e4c725052d3a22293ed31a0c9b41', '\x22616e73776572206c6f737422', NULL, 'no answer', NULL, '', 'ambiguous', 1, 1, true, false, false, '', '2026-12-26 09:05:58.102243+00', '2026-12-26 09:17:52.929639+00', '2026-12-26 09:05:52.929639+00', NULL, NULL, '2026-12-26 09:05:52.929639+00', 1, 2, true, false, false, NULL, NULL, NULL, 'payments', 'pay/1', 'billing', '2026-12-26 09:05:52.879189+00', '', '', '720:00:00', '2026-12-26 09:05:52.925453+00', '2026-12-26 09:05:52.93793+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'succeeded', 'succeeded', false, '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', '\x2263616c6c656422', '', NULL, 'ch_succeeded', '', 1, 1, false, false, false, '', NULL, '2026-12-26 09:17:55.542068+00', '2026-12-26 09:05:55.542068+00', NULL, NULL, '2026-12-26 09:05:55.542068+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.525189+00', '2026-12-26 09:05:55.544634+00', '2027-01-25 09:05:55.545749+00');
INSERT INTO postroom.operation VALUES ('charge', 'busy', 'retryable_failed', false, '\xd0eba251409d5f9adb8636e41d9c71ca6dbfb15a29aba94e22a4eb42227aa98d', '\x226275737922', NULL, 'the provider is busy', NULL, '', 'not_applied', 1, 0, false, false, false, '', '2026-12-26 10:00:11.548066+00', '2026-12-26 09:17:55.582513+00', '2026-12-26 09:05:55.582513+00', NULL, NULL, '2026-12-26 09:05:55.582513+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.573953+00', '2026-12-26 09:05:55.584742+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'request-lost', 'unknown', false, '\xa40fd226d92fa83f843f4d1fb1a2939979cc7c1aebfa52a2a135f387735a4d5b', '\x2272657175657374206c6f737422', NULL, 'no answer', NULL, '', 'ambiguous', 1, 1, true, false, false, '', '2026-12-26 09:05:57.286667+00', '2026-12-26 09:17:55.622471+00', '2026-12-26 09:05:55.622471+00', NULL, NULL, '2026-12-26 09:05:55.622471+00', 1, 1, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.617066+00', '2026-12-26 09:05:55.624922+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'accepted', 'processing', false, '\xd288c584af270151f7b7cd7977b94160ce1d7b501dee2d6308f2ac84ebaacc99', '\x22616363657074656422', NULL, 'accepted; the result follows', NULL, '', 'accepted', 1, 1, true, true, false, '', '2026-12-26 09:05:57.360825+00', '2026-12-26 09:17:55.663373+00', '2026-12-26 09:05:55.663373+00', '2026-12-26 10:05:55.665763+00', NULL, '2026-12-26 09:05:55.663373+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.652664+00', '2026-12-26 09:05:55.663373+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'reused', 'permanent_failed', false, '\xb10ff80c0d7a9025a65ceb4f19ab94e4a91fbdb371a109dcf065e4ab52b12d66', '\x226465636c696e656422', NULL, 'the card is declined', NULL, '', 'rejected', 1, 1, false, false, false, '', NULL, '2026-12-26 09:17:55.674286+00', '2026-12-26 09:05:55.674286+00', NULL, NULL, '2026-12-26 09:05:55.674286+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.670682+00', '2026-12-26 09:05:55.67723+00', '2027-01-25 09:05:55.697283+00');
INSERT INTO postroom.operation VALUES ('charge', 'reused:conflict-1', 'succeeded', false, '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', '\x2263616c6c656422', '', NULL, 'ch_reused:conflict-1', '', 1, 1, false, false, false, '', NULL, '2026-12-26 09:17:55.704707+00', '2026-12-26 09:05:55.704707+00', NULL, NULL, '2026-12-26 09:05:55.704707+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.696007+00', '2026-12-26 09:05:55.70712+00', '2027-01-25 09:05:55.708193+00');
INSERT INTO postroom.operation VALUES ('charge', 'declined', 'permanent_failed', false, '\xb10ff80c0d7a9025a65ceb4f19ab94e4a91fbdb371a109dcf065e4ab52b12d66', '\x226465636c696e656422', NULL, 'the card is declined', NULL, '', 'rejected', 1, 1, false, false, false, '', NULL, '2026-12-26 09:17:55.561851+00', '2026-12-26 09:05:55.561851+00', NULL, NULL, '2026-12-26 09:05:55.561851+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.555684+00', '2026-12-26 09:05:55.565015+00', '2027-01-25 09:05:55.729246+00');
INSERT INTO postroom.operation VALUES ('checkout', 'account-7:cart-17', 'succeeded', true, '\xd0687bdcb9f7a6009e9a10b5d3c66495e8c6515cd3c18342a48fdcd98b0500fb', '\x223734323063336563373835386164316136306330663961303134366636613130323932623034633334366639363761643439626464366364363638626561333322', '\x7b22737461747573223a3230312c22686561646572223a5b7b226e616d65223a224c6f636174696f6e222c2276616c7565223a224c3239795a47567963793878227d5d2c22626f6479223a2264476868626d736765573931227d', '', NULL, '', '', 1, 0, false, false, false, '', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, false, false, false, NULL, NULL, NULL, '', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.737242+00', '2026-12-26 09:05:55.737836+00', '2027-01-25 09:05:55.739696+00');
INSERT INTO postroom.operation VALUES ('charge', 'answer-lost', 'unknown', false, '\x4566b1f636a3b5bf70a78d994075c60f7ba1e4c725052d3a22293ed31a0c9b41', '\x22616e73776572206c6f737422', NULL, 'no answer', NULL, '', 'ambiguous', 1, 1, true, false, false, '', '2026-12-26 09:05:59.896954+00', '2026-12-26 09:17:55.602352+00', '2026-12-26 09:05:55.602352+00', NULL, NULL, '2026-12-26 09:05:55.602352+00', 1, 2, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.590055+00', '2026-12-26 09:05:55.605525+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'suspicious', 'unknown', false, '\x17e316b688af23f8bd0162e318f46cdd8da35caafe1c77b631bb449c882442cc', '\x22737573706963696f757322', NULL, 'it looks like fraud', NULL, '', 'ambiguous', 1, 1, true, false, false, '', NULL, '2026-12-26 09:17:55.643436+00', '2026-12-26 09:05:55.643436+00', NULL, NULL, '2026-12-26 09:05:55.643436+00', 1, 0, true, false, false, 'review', '2026-12-26 09:05:55.647501+00', '2026-12-26 09:05:57.120842+00', 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:55.63588+00', '2026-12-26 09:05:55.646632+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'hangs', 'processing', false, '\xebebe1fa08fe8f0a70bf32daea199d267be31473b344d1210a8f12d85ebcaff8', '\x2268616e677322', NULL, '', NULL, '', '', 1, 1, false, false, false, '73PBAMC7JXSL3PSN775FAHF2G3', '2026-12-26 09:06:27.179234+00', '2026-12-26 09:17:57.179234+00', '2026-12-26 09:05:57.179234+00', NULL, NULL, '2026-12-26 09:05:57.179234+00', 1, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:57.160977+00', '2026-12-26 09:05:57.179234+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'received', 'received', false, '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', NULL, '', NULL, '', 'submitted', 0, 0, false, false, false, '', '2026-12-26 09:05:57.1876+00', NULL, NULL, NULL, NULL, NULL, 0, 0, true, false, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:57.188368+00', '2026-12-26 09:05:57.188368+00', NULL);
INSERT INTO postroom.operation VALUES ('charge', 'hook-due', 'succeeded', false, '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', '\x2263616c6c656422', '', NULL, 'ch_hook-due', '', 1, 1, false, false, false, '', '2026-12-26 09:05:57.195083+00', '2026-12-26 09:17:57.192465+00', '2026-12-26 09:05:57.192465+00', NULL, NULL, '2026-12-26 09:05:57.192465+00', 1, 0, true, true, false, NULL, NULL, NULL, 'payments', '', '', NULL, '', '', '720:00:00', '2026-12-26 09:05:57.191238+00', '2026-12-26 09:05:57.195083+00', NULL);
INSERT INTO postroom.operation_conflict OVERRIDING SYSTEM VALUE VALUES (1, 'charge', 'reused', '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', NULL, '', '', '', 'payments', '2026-12-26 09:05:55.687354+00', NULL, 'run', '2026-12-26 09:05:55.696551+00', 'reused:conflict-1');
INSERT INTO postroom.operation_conflict OVERRIDING SYSTEM VALUE VALUES (2, 'charge', 'declined', '\x5db424549e2f314c9e1381403a8a9dfbb1c3275c8764739fe385b4754788b865', '\x2266696e6522', NULL, '', '', '', 'payments', '2026-12-26 09:05:55.721224+00', NULL, 'refuse', '2026-12-26 09:05:55.728477+00', NULL);
INSERT INTO postroom.operation_conflict OVERRIDING SYSTEM VALUE VALUES (3, 'charge', 'succeeded', '\x47d4998473b9c41a17227698d9951417189dd0064a136e178a311f1579ad0806', '\x22616e6f7468657222', NULL, '', '', '', 'payments', '2026-12-26 09:05:55.735108+00', '2026-12-26 09:05:57.120842+00', NULL, NULL, NULL);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'of-a-message', 1, '2026-12-26 09:05:52.925942+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'of-a-message', 2, '2026-12-26 09:05:52.932273+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '73FXD3EI6U222APHGSSPDL5NO4', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'of-a-message', 3, '2026-12-26 09:05:52.939659+00', 'processing', 'unknown', 'worker', 'host/30463/HN6QQP', 1, 'ambiguous', 'no answer', NULL, '', '', 0, '73FXD3EI6U222APHGSSPDL5NO4', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'of-a-message', 4, '2026-12-26 09:05:52.950702+00', 'unknown', 'unknown', 'lookup', 'host/30463/HN6QQP', 1, 'lookup_failed', 'the provider''s search is away', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'of-a-message', 5, '2026-12-26 09:05:54.88979+00', 'unknown', 'unknown', 'lookup', 'host/30463/HN6QQP', 1, 'lookup_failed', 'the provider''s search is away', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'succeeded', 6, '2026-12-26 09:05:55.525377+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'succeeded', 7, '2026-12-26 09:05:55.543383+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'Q6AZUBR6OVZJPAFBQ6ROCRUO5P', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'succeeded', 8, '2026-12-26 09:05:55.546133+00', 'processing', 'succeeded', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, 'ch_succeeded', '', 0, 'Q6AZUBR6OVZJPAFBQ6ROCRUO5P', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'declined', 9, '2026-12-26 09:05:55.555894+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'declined', 10, '2026-12-26 09:05:55.563234+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'CZGMYSQNVA2QW6OK7VRFVVATRX', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'declined', 11, '2026-12-26 09:05:55.566308+00', 'processing', 'permanent_failed', 'worker', 'host/30463/HN6QQP', 1, 'rejected', 'the card is declined', NULL, '', '', 0, 'CZGMYSQNVA2QW6OK7VRFVVATRX', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'busy', 12, '2026-12-26 09:05:55.574089+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'busy', 13, '2026-12-26 09:05:55.583732+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'LRPDAFSX7Q6FPCDO5ZCQGDD42B', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'busy', 14, '2026-12-26 09:05:55.585837+00', 'processing', 'retryable_failed', 'worker', 'host/30463/HN6QQP', 1, 'not_applied', 'the provider is busy', NULL, '', '', 3255963, 'LRPDAFSX7Q6FPCDO5ZCQGDD42B', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'answer-lost', 15, '2026-12-26 09:05:55.590187+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'answer-lost', 16, '2026-12-26 09:05:55.603642+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'VB6IPGYOODYISW2RRCYZAGXJE7', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'answer-lost', 17, '2026-12-26 09:05:55.607102+00', 'processing', 'unknown', 'worker', 'host/30463/HN6QQP', 1, 'ambiguous', 'no answer', NULL, '', '', 0, 'VB6IPGYOODYISW2RRCYZAGXJE7', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'answer-lost', 18, '2026-12-26 09:05:55.611632+00', 'unknown', 'unknown', 'lookup', 'host/30463/HN6QQP', 1, 'lookup_failed', 'the provider''s search is away', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'request-lost', 19, '2026-12-26 09:05:55.617188+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'request-lost', 20, '2026-12-26 09:05:55.623515+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'BEEM7SEBA4MFDY5UHUVKUK35KC', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'request-lost', 21, '2026-12-26 09:05:55.6261+00', 'processing', 'unknown', 'worker', 'host/30463/HN6QQP', 1, 'ambiguous', 'no answer', NULL, '', '', 0, 'BEEM7SEBA4MFDY5UHUVKUK35KC', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'request-lost', 22, '2026-12-26 09:05:55.630286+00', 'unknown', 'unknown', 'lookup', 'host/30463/HN6QQP', 1, 'lookup_failed', 'the provider''s search is away', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'suspicious', 23, '2026-12-26 09:05:55.636025+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'suspicious', 24, '2026-12-26 09:05:55.645443+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '4EU426ICUW4IDLNO533PCFVVMO', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'suspicious', 25, '2026-12-26 09:05:55.647831+00', 'processing', 'unknown', 'worker', 'host/30463/HN6QQP', 1, 'ambiguous', 'it looks like fraud', NULL, '', '', 0, '4EU426ICUW4IDLNO533PCFVVMO', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'accepted', 26, '2026-12-26 09:05:55.652782+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'accepted', 27, '2026-12-26 09:05:55.664535+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '3UAEVGMQPJT4GUTYIJFZO4NZMP', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'accepted', 28, '2026-12-26 09:05:55.666795+00', 'processing', 'processing', 'worker', 'host/30463/HN6QQP', 1, 'accepted', 'accepted; the result follows', NULL, '', '', 0, '3UAEVGMQPJT4GUTYIJFZO4NZMP', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused', 29, '2026-12-26 09:05:55.670831+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused', 30, '2026-12-26 09:05:55.675411+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'PBZEVIFEWUIVGD5ZHRX3EQ277O', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused', 31, '2026-12-26 09:05:55.679096+00', 'processing', 'permanent_failed', 'worker', 'host/30463/HN6QQP', 1, 'rejected', 'the card is declined', NULL, '', '', 0, 'PBZEVIFEWUIVGD5ZHRX3EQ277O', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused:conflict-1', 32, '2026-12-26 09:05:55.696123+00', '', 'received', 'caller', 'oncall', 0, 'conflict', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused', 33, '2026-12-26 09:05:55.697383+00', 'permanent_failed', 'permanent_failed', 'operator', 'oncall', 1, 'conflict_run', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused:conflict-1', 34, '2026-12-26 09:05:55.705842+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'NG3OOMYYPEYAJIAJK7XHE742SV', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'reused:conflict-1', 35, '2026-12-26 09:05:55.708383+00', 'processing', 'succeeded', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, 'ch_reused:conflict-1', '', 0, 'NG3OOMYYPEYAJIAJK7XHE742SV', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'declined', 36, '2026-12-26 09:05:55.729348+00', 'permanent_failed', 'permanent_failed', 'operator', 'oncall', 1, 'conflict_refuse', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('checkout', 'account-7:cart-17', 37, '2026-12-26 09:05:55.737337+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('checkout', 'account-7:cart-17', 38, '2026-12-26 09:05:55.739876+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('checkout', 'account-7:cart-17', 39, '2026-12-26 09:05:55.739895+00', 'processing', 'succeeded', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'answer-lost', 43, '2026-12-26 09:05:57.08078+00', 'unknown', 'unknown', 'lookup', 'host/30463/HN6QQP', 1, 'lookup_failed', 'the provider''s search is away', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'hangs', 44, '2026-12-26 09:05:57.161148+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'hangs', 45, '2026-12-26 09:05:57.180471+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, '73PBAMC7JXSL3PSN775FAHF2G3', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'received', 46, '2026-12-26 09:05:57.188605+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'hook-due', 47, '2026-12-26 09:05:57.191382+00', '', 'received', 'caller', 'host/30463/HN6QQP', 0, 'submitted', '', NULL, '', '', 0, '', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'hook-due', 48, '2026-12-26 09:05:57.193357+00', 'received', 'processing', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, '', '', 0, 'NHXADCO4IE2WRKMILFI4SJT66V', '', false);
INSERT INTO postroom.operation_event OVERRIDING SYSTEM VALUE VALUES ('charge', 'hook-due', 49, '2026-12-26 09:05:57.196242+00', 'processing', 'succeeded', 'worker', 'host/30463/HN6QQP', 1, '', '', NULL, 'ch_hook-due', '', 0, 'NHXADCO4IE2WRKMILFI4SJT66V', '', false);
INSERT INTO postroom.operation_purged VALUES ('brief', '2026-12-26 09:05:55.743359+00');
INSERT INTO postroom.operation_worker VALUES ('charge', 'host/30463/HN6QQP', '2026-12-26 09:05:49.738615+00', '2026-12-26 09:05:54.730069+00', '2026-12-26 09:06:14.730069+00', false, 'payments', '720:00:00', '00:00:00', true, false, '');
INSERT INTO postroom.operation_worker VALUES ('checkout', 'host/30463/HN6QQP', '2026-12-26 09:05:49.739267+00', '2026-12-26 09:05:54.73047+00', '2026-12-26 09:06:14.73047+00', true, '', '720:00:00', '00:00:00', false, false, '');
INSERT INTO postroom.outbox OVERRIDING SYSTEM VALUE VALUES (36, '2026-12-26 09:05:57.213154+00', 'orders', 'pending/1', 'step', '{"ce_deadline":"2999-01-01T00:00:00Z","ce_eventversion":"2","ce_source":"/shop","content-type":"text/plain","tenant":"é"}', '\x70656e64696e67', '\x610062');
INSERT INTO postroom.outbox OVERRIDING SYSTEM VALUE VALUES (37, '2026-12-26 09:05:57.213154+00', 'orders', 'pending/2', 'step', '{"ce_source":"/shop"}', '\x70656e64696e67', '\x');
INSERT INTO postroom.outbox OVERRIDING SYSTEM VALUE VALUES (38, '2026-12-26 09:05:57.213154+00', 'orders', 'pending/3', NULL, '{"ce_source":"/shop"}', '\x70656e64696e67', NULL);
INSERT INTO postroom.outbox OVERRIDING SYSTEM VALUE VALUES (39, '2026-12-26 09:05:57.215754+00', 'customers', 'customer.joined:C-1', 'customer.joined', '{"ce_eventversion":"1","ce_source":"/shop","content-type":"application/json"}', '\x432d31', '\x7b226964223a22432d31222c226e616d65223a2241204f6e65227d');
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (4, 'billing', 'flaky/1', 'orders', 0, 7, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'step', 8635155217565695559, 2, 0, 'bcc26523-a107-494f-fc79-0a2c6f0aa2ee', 'retrying', true, NULL, 1, 0, 0, '2026-12-26 09:05:52.908355+00', '2026-12-26 09:05:52.908355+00', '2026-12-26 09:55:38.478932+00', NULL, NULL, NULL, NULL, NULL, 'payments', '', NULL, NULL, false, 'the price list is away', 'the price list is away', '\x666c616b79', '[{"name": "bWVzc2FnZV9pZA==", "value": "Zmxha3kvMQ=="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "Zmxha3kvMQ=="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x666c616b79', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (5, 'billing', 'poison/2', 'orders', 0, 6, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'step', -5343986792390679087, 2, 0, '548d5b3a-ea1f-bdbf-3dbd-3380065fe2c7', 'queued', true, NULL, 0, 0, 0, '2026-12-26 09:05:52.916411+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'payments', '', NULL, NULL, false, '', '', '\x706f69736f6e', '[{"name": "bWVzc2FnZV9pZA==", "value": "cG9pc29uLzI="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "cG9pc29uLzI="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (9, 'billing', 'flaky/2', 'orders', 0, 8, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'step', 8635154377352690880, 2, 0, 'bcc26523-a107-494f-fc79-0a2c6f0aa2ee', 'queued', true, NULL, 0, 0, 0, '2026-12-26 09:05:52.952191+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'payments', '', NULL, NULL, false, '', '', '\x666c616b79', '[{"name": "bWVzc2FnZV9pZA==", "value": "Zmxha3kvMg=="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "Zmxha3kvMg=="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (10, 'billing', 'pay/2', 'orders', 0, 10, '2026-12-26 09:05:52.883+00', '2026-12-26 09:05:52.879189+00', 'step', 3608061088638501717, 2, 0, '4738e06d-615e-02f1-777f-27a38a98f7d4', 'queued', true, NULL, 0, 0, 0, '2026-12-26 09:05:52.952191+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'payments', '', NULL, NULL, false, '', '', '\x706179', '[{"name": "bWVzc2FnZV9pZA==", "value": "cGF5LzI="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "cGF5LzI="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (1, 'billing', 'crash/1', 'fragile', 0, 0, '2026-12-26 09:05:49.363+00', '2026-12-26 09:05:49.363+00', '', 4767420796676672763, 1, 0, 'c0e708ad-1e36-a09c-a7f9-e11dec207925', 'dead', true, 'crashed', 0, 0, 0, '2026-12-26 09:05:49.66167+00', NULL, NULL, NULL, '2026-12-26 09:05:49.66167+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the process died … times while only this message''s handler was running; mend the handler, then redrive', 'the process died 1 times while only this message''s handler was running; mend the handler, then redrive', '\x6372617368', '[{"name": "bWVzc2FnZV9pZA==", "value": "Y3Jhc2gvMQ=="}]', '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (2, 'billing', 'poison/1', 'orders', 0, 5, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'step', -5343987094152180585, 2, 0, '548d5b3a-ea1f-bdbf-3dbd-3380065fe2c7', 'dead', true, 'permanent', 1, 0, 0, '2026-12-26 09:05:52.89378+00', '2026-12-26 09:05:52.89378+00', NULL, NULL, '2026-12-26 09:05:52.89378+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'no price', 'no price', '\x706f69736f6e', '[{"name": "bWVzc2FnZV9pZA==", "value": "cG9pc29uLzE="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "cG9pc29uLzE="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x706f69736f6e', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (13, 'billing', 'corrected/1', 'orders', 0, 17, '2026-12-26 09:05:52.884+00', '2026-12-26 09:05:52.879189+00', 'step', 2311030264108750016, 2, 0, '94fcdbb2-cd53-0bef-04bd-32cc4e05b542', 'applied', false, 'permanent', 1, 1, 1, '2026-12-26 09:05:52.971349+00', NULL, NULL, NULL, '2026-12-26 09:05:52.971349+00', '2026-12-26 09:05:53.038766+00', NULL, NULL, 'payments', '', NULL, NULL, true, 'no price', 'no price', '\x636f72726563746564', '[{"name": "bWVzc2FnZV9pZA==", "value": "Y29ycmVjdGVkLzE="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "Y29ycmVjdGVkLzE="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x', '\x706f69736f6e');
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (15, 'billing', 'erased/1', 'orders', 0, 18, '2026-12-26 09:05:52.884+00', '2026-12-26 09:05:52.879189+00', 'step', 2026036931493631950, 2, 0, '658830b5-62b7-e1c7-7dc2-27586ae8e0ff', 'discarded', false, 'permanent', 1, 0, 0, '2026-12-26 09:05:52.979508+00', '2026-12-26 09:05:52.979508+00', NULL, NULL, '2026-12-26 09:05:52.979508+00', '2026-12-26 09:05:53.049191+00', '2026-12-26 09:05:53.042459+00', NULL, 'payments', '', NULL, NULL, false, '', '', NULL, NULL, NULL, NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (16, 'billing', 'no-id:orders/0/20', 'orders', 0, 20, '2026-12-26 09:05:52.88+00', '2026-12-26 09:05:52.88+00', '', -5509381913927502224, 6, 0, 'a1e43865-1c94-b136-2313-4229630a2c77', 'dead', true, 'no_id', 0, 0, 0, '2026-12-26 09:05:52.984382+00', NULL, NULL, NULL, '2026-12-26 09:05:52.984382+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the record has no message id; check Config.Extract, or redrive it to apply it without deduplication', 'the record has no message id; check Config.Extract, or redrive it to apply it without deduplication', '\x616e6f6e796d6f7573', NULL, '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (12, 'billing', 'budget/1', 'orders', 0, 13, '2026-12-26 09:05:52.883+00', '2026-12-26 09:05:52.879189+00', 'budgeted', -4038467157446455967, 10, 0, '11b2403e-1e87-ee37-56d2-ab1c852f3855', 'dead', true, 'budget', 2, 0, 0, '2026-12-26 09:05:52.957682+00', '2026-12-26 09:05:52.957682+00', NULL, NULL, '2026-12-26 09:05:52.995989+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the retry budget of prices is empty; the last error was: the price list is away', 'the retry budget of prices is empty; the last error was: the price list is away', '\x627564676574', '[{"name": "bWVzc2FnZV9pZA==", "value": "YnVkZ2V0LzE="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "YnVkZ2V0LzE="}, {"name": "Y2VfdHlwZQ==", "value": "YnVkZ2V0ZWQ="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x666c616b79', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (7, 'billing', 'pay/1', 'orders', 0, 9, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'step', 3608061331003046154, 2, 0, '4738e06d-615e-02f1-777f-27a38a98f7d4', 'waiting', true, NULL, 0, 0, 0, '2026-12-26 09:05:52.941307+00', NULL, '2026-12-26 09:05:58.102707+00', NULL, NULL, NULL, NULL, NULL, 'payments', '', 'charge', 'of-a-message', false, 'once: operation charge, key … has no result yet: it is unknown', 'once: operation charge, key "of-a-message" has no result yet: it is unknown', '\x706179', '[{"name": "bWVzc2FnZV9pZA==", "value": "cGF5LzE="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "cGF5LzE="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x706179', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (3, 'billing', 'customer.joined:C-2', 'customers', 0, 0, '2026-12-26 09:05:52.882+00', '2026-12-26 09:05:52.879189+00', 'customer.joined', -7071831874275723889, 7, 0, '240ae46e-1338-f150-d093-5c96c63af25b', 'dead', true, 'undecodable', 1, 0, 0, '2026-12-26 09:05:52.897661+00', '2026-12-26 09:05:52.897661+00', NULL, NULL, '2026-12-26 09:05:52.897661+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'customer.joined …: undecodable message: the payload''s JSON is cut short', 'customer.joined v1: undecodable message: the payload''s JSON is cut short', '\x432d32', '[{"name": "bWVzc2FnZV9pZA==", "value": "Y3VzdG9tZXIuam9pbmVkOkMtMg=="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "Y3VzdG9tZXIuam9pbmVkOkMtMg=="}, {"name": "Y2VfdHlwZQ==", "value": "Y3VzdG9tZXIuam9pbmVk"}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x7b', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (6, 'billing', 'attempts/1', 'orders', 0, 11, '2026-12-26 09:05:52.883+00', '2026-12-26 09:05:52.879189+00', 'one.attempt', -3190882279021727210, 8, 0, '1b7743f9-2f6a-40ef-4fe0-7bb3901aa14b', 'dead', true, 'attempts', 1, 0, 0, '2026-12-26 09:05:52.928503+00', '2026-12-26 09:05:52.928503+00', NULL, NULL, '2026-12-26 09:05:52.928503+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the price list is away', 'the price list is away', '\x617474656d707473', '[{"name": "bWVzc2FnZV9pZA==", "value": "YXR0ZW1wdHMvMQ=="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "YXR0ZW1wdHMvMQ=="}, {"name": "Y2VfdHlwZQ==", "value": "b25lLmF0dGVtcHQ="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x666c616b79', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (17, 'billing', 'discarded/1', 'orders', 0, 19, '2026-12-26 09:05:52.884+00', '2026-12-26 09:05:52.879189+00', 'step', -4465056025064000214, 2, 0, '27d89e22-bf22-f73f-c083-4230306cad8d', 'discarded', false, 'permanent', 1, 0, 0, '2026-12-26 09:05:52.984005+00', '2026-12-26 09:05:52.984005+00', NULL, NULL, '2026-12-26 09:05:52.984005+00', '2026-12-26 09:05:53.027307+00', NULL, NULL, 'payments', '', NULL, NULL, false, 'no price', 'no price', '\x646973636172646564', '[{"name": "bWVzc2FnZV9pZA==", "value": "ZGlzY2FyZGVkLzE="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "ZGlzY2FyZGVkLzE="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x706f69736f6e', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (14, 'billing', 'conflict/1', 'orders', 0, 16, '2026-12-26 09:05:52.884+00', '2026-12-26 09:05:52.879189+00', 'step', -5806921064165364334, 2, 0, 'bc7c6c9b-f2cf-02ec-17a8-c6d89d9bcdba', 'dead', true, 'conflict', 0, 0, 0, '2026-12-26 09:05:52.970914+00', NULL, NULL, NULL, '2026-12-26 09:05:52.970914+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the message id was seen before with another key, type or payload; redrive to apply this one too, or discard it', 'the message id was seen before with another key, type or payload; redrive to apply this one too, or discard it', '\x636f6e666c696374', '[{"name": "bWVzc2FnZV9pZA==", "value": "Y29uZmxpY3QvMQ=="}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "Y29uZmxpY3QvMQ=="}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x616e6f74686572', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (8, 'billing', 'hurried/1', 'orders', 0, 12, '2026-12-26 09:05:52.883+00', '2026-12-26 09:05:52.879189+00', 'hurried', 4733018869694936664, 9, 0, '26b609e9-d12c-327b-aa66-c2110682ac1f', 'dead', true, 'time_limit', 1, 0, 0, '2026-12-26 09:05:52.944316+00', '2026-12-26 09:05:52.944316+00', NULL, NULL, '2026-12-26 09:05:52.944316+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the price list is away', 'the price list is away', '\x68757272696564', '[{"name": "bWVzc2FnZV9pZA==", "value": "aHVycmllZC8x"}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "aHVycmllZC8x"}, {"name": "Y2VfdHlwZQ==", "value": "aHVycmllZA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x666c616b79', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (11, 'billing', 'expired/1', 'orders', 0, 14, '2026-12-26 09:05:52.883+00', '2026-12-26 09:05:52.879189+00', 'step', 5021702831933732677, 2, 0, '081e647c-b778-437a-1014-ac3beccbe1bd', 'dead', true, 'deadline', 0, 0, 0, '2026-12-26 09:05:52.953789+00', NULL, NULL, NULL, '2026-12-26 09:05:52.953789+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'its deadline passed at …; redrive it to apply it all the same', 'its deadline passed at 2001-01-01T00:00:00Z; redrive it to apply it all the same', '\x65787069726564', '[{"name": "bWVzc2FnZV9pZA==", "value": "ZXhwaXJlZC8x"}, {"name": "Y2Vfc3BlY3ZlcnNpb24=", "value": "MS4w"}, {"name": "Y2VfaWQ=", "value": "ZXhwaXJlZC8x"}, {"name": "Y2VfdHlwZQ==", "value": "c3RlcA=="}, {"name": "Y2VfdGltZQ==", "value": "MjAyNi0xMi0yNlQwOTowNTo1Mi44NzkxODla"}, {"name": "Y2VfZGVhZGxpbmU=", "value": "MjAwMS0wMS0wMVQwMDowMDowMFo="}, {"name": "Y2Vfc291cmNl", "value": "L3Nob3A="}]', '\x', NULL);
INSERT INTO postroom.parked OVERRIDING SYSTEM VALUE VALUES (20, 'billing', 'old2/1', 'pings', 2, 0, '2026-12-26 09:05:55.466+00', '2001-01-01 00:00:00+00', 'ping', 8830808961811189899, 11, 0, '07bd8e71-d52c-9519-91fb-2fd3b2de59b7', 'dead', true, 'too_old', 0, 0, 0, '2026-12-26 09:05:55.475879+00', NULL, NULL, NULL, '2026-12-26 09:05:55.475879+00', NULL, NULL, '2026-12-26 09:05:57.120842+00', 'payments', '', NULL, NULL, false, 'the message is older than what the inbox remembers; redrive it if it was never applied, or else discard it', 'the message is older than what the inbox remembers; redrive it if it was never applied, or else discard it', '\x6f6c6432', '[{"name": "bWVzc2FnZV9pZA==", "value": "b2xkMi8x"}, {"name": "Y2VfdHlwZQ==", "value": "cGluZw=="}, {"name": "Y2VfdGltZQ==", "value": "MjAwMS0wMS0wMVQwMDowMDowMFo="}]', '\x', NULL);
INSERT INTO postroom.parked_attempt VALUES (2, 1, '2026-12-26 09:05:52.89378+00', NULL, '', '', 'no price');
INSERT INTO postroom.parked_attempt VALUES (3, 1, '2026-12-26 09:05:52.897661+00', NULL, '', '', 'customer.joined v1: undecodable message: the payload''s JSON is cut short');
INSERT INTO postroom.parked_attempt VALUES (4, 1, '2026-12-26 09:05:52.908355+00', '00:49:45.570577', '', '', 'the price list is away');
INSERT INTO postroom.parked_attempt VALUES (6, 1, '2026-12-26 09:05:52.928503+00', NULL, '', '', 'the price list is away');
INSERT INTO postroom.parked_attempt VALUES (8, 1, '2026-12-26 09:05:52.944316+00', NULL, '', '', 'the price list is away');
INSERT INTO postroom.parked_attempt VALUES (12, 1, '2026-12-26 09:05:52.957682+00', '00:00:00.000709', '', '', 'the price list is away');
INSERT INTO postroom.parked_attempt VALUES (13, 1, '2026-12-26 09:05:52.971349+00', NULL, '', '', 'no price');
INSERT INTO postroom.parked_attempt VALUES (12, 2, '2026-12-26 09:05:52.975347+00', '00:00:00.000581', '', '', 'the price list is away');
INSERT INTO postroom.parked_attempt VALUES (17, 1, '2026-12-26 09:05:52.984005+00', NULL, '', '', 'no price');
INSERT INTO postroom.parked_attempt VALUES (15, 1, '2026-12-26 09:05:52.979508+00', NULL, '', '', '');
INSERT INTO postroom.paused_topic VALUES ('invoices', '2026-12-26 09:05:49.711755+00');
INSERT INTO postroom.relay_instance VALUES ('652d29a1-6b99-4da7-a7e7-52ea41d3e78f', 'host:30463', '2026-12-26 09:05:49.728814+00', '2026-12-26 09:05:56.715449+00', 'platform', true, 'on', '24:00:00', NULL, '{"ledger": 1, "orders": 1, "invoices": 1, "customers": 1}', '[{"error": "not enough replicas", "since": "2026-12-26T09:05:49.805366862Z", "topic": "ledger", "reason": "unavailable", "partition": 0}, {"error": "topic \"refunds\" does not exist; create it", "since": "2026-12-26T09:05:49.805366862Z", "topic": "refunds", "reason": "missing_topic", "partition": -1}, {"error": "no right to write", "since": "2026-12-26T09:05:49.805366862Z", "topic": "secrets", "reason": "forbidden", "partition": -1}]');
INSERT INTO postroom.relay_lease VALUES (true, 'b89f5afa-1607-4715-88e2-6c74b3808821', '652d29a1-6b99-4da7-a7e7-52ea41d3e78f', '2026-12-26 09:05:49.728814+00', '2026-12-26 09:06:01.7162+00', 0, 16391);
INSERT INTO postroom.relay_token VALUES ('e6e51e81-6cdc-4736-9fe9-3ed7eb11fe97', '652d29a1-6b99-4da7-a7e7-52ea41d3e78f', '{16392,16391}', 0, '2026-12-26 09:05:49.067404+00');
INSERT INTO postroom.replay OVERRIDING SYSTEM VALUE VALUES (1, 'billing', 'clicks', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, 'done', '', NULL, '2026-12-26 09:05:58.429467+00', '2026-12-26 09:05:56.911173+00', '2026-12-26 09:05:56.978727+00');
INSERT INTO postroom.replay OVERRIDING SYSTEM VALUE VALUES (3, 'billing', 'clicks', NULL, NULL, NULL, NULL, NULL, 'none', NULL, false, 'cancelled', '', NULL, NULL, '2026-12-26 09:05:57.108893+00', '2026-12-26 09:05:57.114737+00');
INSERT INTO postroom.replay OVERRIDING SYSTEM VALUE VALUES (4, 'billing', 'clicks', NULL, NULL, NULL, NULL, NULL, NULL, '\xe5c7ffac26fed654fe62045898f55b551a0dc120badf3d116bcd364418f3ec16', true, 'pending', '', NULL, NULL, '2026-12-26 09:05:57.116733+00', NULL);
INSERT INTO postroom.replay OVERRIDING SYSTEM VALUE VALUES (2, 'billing', 'clicks', NULL, NULL, NULL, NULL, NULL, NULL, NULL, true, 'running', '', 4296879009130682814, '2026-12-26 09:05:58.721296+00', '2026-12-26 09:05:56.98372+00', NULL);
INSERT INTO postroom.replay_span VALUES (1, 0, 0, 3, 3, 0);
INSERT INTO postroom.replay_span VALUES (2, 0, 0, 3, 1, 1);
INSERT INTO postroom.scheduled OVERRIDING SYSTEM VALUE VALUES ('2026-12-26 10:05:52.865877+00', 1, 'orders', 'soon/1', 'step', '{"ce_source":"/shop"}', '\x736f6f6e', '\x');
INSERT INTO postroom.scheduled OVERRIDING SYSTEM VALUE VALUES ('2027-12-26 09:05:52.865877+00', 2, 'orders', 'late/1', 'step', '{"ce_source":"/shop"}', '\x6c617465', '\x');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.874407+00', 0, 0, 0, 'orders', 'shrunk/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.874407+00', 1, 0, 0, 'orders', 'shrunk/2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.874407+00', 2, 0, 0, 'orders', 'dropped/2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 3, 0, 0, 'orders', 'applied/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 4, 0, 0, 'orders', '0192f0c1-7a00-7000-8000-000000000001');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 0, 0, 0, 'customers', 'customer.joined:C-2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 5, 0, 0, 'orders', 'poison/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 6, 0, 0, 'orders', 'poison/2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 7, 0, 0, 'orders', 'flaky/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 8, 0, 0, 'orders', 'flaky/2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 9, 0, 0, 'orders', 'pay/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 10, 0, 0, 'orders', 'pay/2');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 11, 0, 0, 'orders', 'attempts/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 12, 0, 0, 'orders', 'hurried/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 13, 0, 0, 'orders', 'budget/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 14, 0, 0, 'orders', 'expired/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 15, 0, 0, 'orders', 'conflict/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 16, 0, 0, 'orders', 'conflict/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 17, 0, 0, 'orders', 'corrected/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 18, 0, 0, 'orders', 'erased/1');
INSERT INTO postroom.sent_0 VALUES ('2026-12-26 09:05:52.927089+00', 19, 0, 0, 'orders', 'discarded/1');
INSERT INTO postroom.sent_slot VALUES (0, '2026-12-26 09:05:49.124048+00', NULL);
INSERT INTO postroom.sent_slot VALUES (1, NULL, NULL);
INSERT INTO postroom.sent_slot VALUES (2, NULL, NULL);
INSERT INTO postroom.sent_slot VALUES (3, NULL, NULL);
INSERT INTO postroom.sent_slot VALUES (4, NULL, NULL);
INSERT INTO postroom.sent_slot VALUES (5, NULL, NULL);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'invoices', 'held', 2);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'ledger', 'held', 2);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'orders', 'held', 9);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'refunds', 'held', 2);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'secrets', 'held', 2);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'customers', 'published', 1);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'topic', 'orders', 'published', 20);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'operation', 'charge', 'dead_letter', 1);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'operation', 'charge', 'first_failure', 7);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'operation', 'charge', 'first_success', 2);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'dead_letter', 14);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'duplicate', 1);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'first_failure', 9);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'first_success', 9);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'retry_failure', 1);
INSERT INTO postroom.stat VALUES ('2026-12-26 09:05:00+00', 'consumer', 'billing', 'retry_success', 1);
INSERT INTO postroom.topic_size VALUES ('invoices', 1, NULL, NULL);
INSERT INTO postroom.topic_size VALUES ('ledger', 1, NULL, NULL);
INSERT INTO postroom.topic_size VALUES ('orders', 1, NULL, NULL);
INSERT INTO postroom.topic_size VALUES ('customers', 1, NULL, NULL);
SELECT pg_catalog.setval('postroom.audit_id_seq', 17, true);
SELECT pg_catalog.setval('postroom.consumer_id_seq', 2, true);
SELECT pg_catalog.setval('postroom.effect_n_seq', 19, true);
SELECT pg_catalog.setval('postroom.held_original_id_seq', 2, true);
SELECT pg_catalog.setval('postroom.inbox_scope_id_seq', 12, true);
SELECT pg_catalog.setval('postroom.operation_conflict_id_seq', 3, true);
SELECT pg_catalog.setval('postroom.operation_event_id_seq', 49, true);
SELECT pg_catalog.setval('postroom.outbox_seq_seq', 39, true);
SELECT pg_catalog.setval('postroom.parked_id_seq', 20, true);
SELECT pg_catalog.setval('postroom.replay_id_seq', 4, true);
SELECT pg_catalog.setval('postroom.scheduled_seq_seq', 2, true);
ALTER TABLE ONLY postroom.alert
    ADD CONSTRAINT alert_id_key UNIQUE (id);
ALTER TABLE ONLY postroom.alert
    ADD CONSTRAINT alert_pkey PRIMARY KEY (kind, name, reason, owner, group_id);
ALTER TABLE ONLY postroom.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.budget
    ADD CONSTRAINT budget_pkey PRIMARY KEY (name);
ALTER TABLE ONLY postroom.consumer
    ADD CONSTRAINT consumer_name_key UNIQUE (name);
ALTER TABLE ONLY postroom.consumer
    ADD CONSTRAINT consumer_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.held_original
    ADD CONSTRAINT held_original_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.held
    ADD CONSTRAINT held_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.inbox_flood
    ADD CONSTRAINT inbox_flood_pkey PRIMARY KEY (consumer, topic, partition);
ALTER TABLE ONLY postroom.inbox_gap
    ADD CONSTRAINT inbox_gap_pkey PRIMARY KEY (consumer, topic, partition, record_offset);
ALTER TABLE ONLY postroom.inbox_key
    ADD CONSTRAINT inbox_key_pkey PRIMARY KEY (lane);
ALTER TABLE ONLY postroom.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id, consumer_id);
ALTER TABLE ONLY postroom.inbox_route
    ADD CONSTRAINT inbox_route_pkey PRIMARY KEY (consumer, route);
ALTER TABLE ONLY postroom.inbox_running
    ADD CONSTRAINT inbox_running_pkey PRIMARY KEY (consumer, message_id);
ALTER TABLE ONLY postroom.inbox_scope
    ADD CONSTRAINT inbox_scope_consumer_id_topic_type_key UNIQUE (consumer_id, topic, type);
ALTER TABLE ONLY postroom.inbox_scope
    ADD CONSTRAINT inbox_scope_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.inbox_version
    ADD CONSTRAINT inbox_version_pkey PRIMARY KEY (consumer, object);
ALTER TABLE ONLY postroom.inbox_worker
    ADD CONSTRAINT inbox_worker_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.migration
    ADD CONSTRAINT migration_pkey PRIMARY KEY (version);
ALTER TABLE ONLY postroom.operation_conflict
    ADD CONSTRAINT operation_conflict_name_key_fingerprint_key UNIQUE (name, key, fingerprint);
ALTER TABLE ONLY postroom.operation_conflict
    ADD CONSTRAINT operation_conflict_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.operation_event
    ADD CONSTRAINT operation_event_pkey PRIMARY KEY (name, key, id);
ALTER TABLE ONLY postroom.operation
    ADD CONSTRAINT operation_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY postroom.operation_purged
    ADD CONSTRAINT operation_purged_pkey PRIMARY KEY (name);
ALTER TABLE ONLY postroom.operation_worker
    ADD CONSTRAINT operation_worker_pkey PRIMARY KEY (name, instance);
ALTER TABLE ONLY postroom.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY postroom.parked_attempt
    ADD CONSTRAINT parked_attempt_pkey PRIMARY KEY (parked_id, attempt);
ALTER TABLE ONLY postroom.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.paused_topic
    ADD CONSTRAINT paused_topic_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY postroom.relay_instance
    ADD CONSTRAINT relay_instance_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.relay_lease
    ADD CONSTRAINT relay_lease_pkey PRIMARY KEY (one);
ALTER TABLE ONLY postroom.relay_token
    ADD CONSTRAINT relay_token_pkey PRIMARY KEY (token);
ALTER TABLE ONLY postroom.replay
    ADD CONSTRAINT replay_pkey PRIMARY KEY (id);
ALTER TABLE ONLY postroom.replay_span
    ADD CONSTRAINT replay_span_pkey PRIMARY KEY (replay_id, partition);
ALTER TABLE ONLY postroom.scheduled
    ADD CONSTRAINT scheduled_pkey PRIMARY KEY (deliver_at, seq);
ALTER TABLE ONLY postroom.sent_slot
    ADD CONSTRAINT sent_slot_pkey PRIMARY KEY (slot);
ALTER TABLE ONLY postroom.stat
    ADD CONSTRAINT stat_pkey PRIMARY KEY (minute, kind, name, metric);
ALTER TABLE ONLY postroom.topic_size
    ADD CONSTRAINT topic_size_pkey PRIMARY KEY (topic);
CREATE INDEX audit_first ON postroom.audit USING btree (id) WHERE (part_of IS NULL);
CREATE INDEX audit_part ON postroom.audit USING btree (part_of, id) WHERE (part_of IS NOT NULL);
CREATE INDEX audit_ref ON postroom.audit USING btree (ref) WHERE (ref <> ''::text);
CREATE INDEX audit_subject ON postroom.audit USING btree (subject) WHERE (subject <> ''::text);
CREATE INDEX held_key ON postroom.held USING btree (SUBSTRING(key FROM 1 FOR 64));
CREATE INDEX held_message_id ON postroom.held USING btree (message_id);
CREATE INDEX held_needs_person ON postroom.held USING btree (id) WHERE refused;
CREATE INDEX held_original_at ON postroom.held_original USING btree (at);
CREATE INDEX held_original_held_id ON postroom.held_original USING btree (held_id);
CREATE INDEX held_original_key ON postroom.held_original USING btree (SUBSTRING(key FROM 1 FOR 64));
CREATE INDEX held_original_message_id ON postroom.held_original USING btree (message_id);
CREATE INDEX held_queue ON postroom.held USING btree (topic, gate, slot, id);
CREATE INDEX held_refused ON postroom.held USING btree (reason, topic, id) INCLUDE (slot) WHERE refused;
CREATE INDEX held_unalerted ON postroom.held USING btree (id) WHERE (refused AND (alerted_at IS NULL));
CREATE INDEX inbox_expiry ON postroom.inbox USING btree (scope_id, kept_from);
CREATE INDEX operation_attention ON postroom.operation USING btree (name, attention, cause, attention_at) WHERE (attention IS NOT NULL);
CREATE INDEX operation_conflict_needs_person ON postroom.operation_conflict USING btree (id) WHERE (decision IS NULL);
CREATE INDEX operation_conflict_open ON postroom.operation_conflict USING btree (name, created_at) WHERE (decision IS NULL);
CREATE INDEX operation_conflict_source ON postroom.operation_conflict USING btree (source) WHERE (source <> ''::text);
CREATE INDEX operation_conflict_unalerted ON postroom.operation_conflict USING btree (id) WHERE ((decision IS NULL) AND (alerted_at IS NULL));
CREATE INDEX operation_due ON postroom.operation USING btree (name, next_at) WHERE (next_at IS NOT NULL);
CREATE INDEX operation_expiry ON postroom.operation USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX operation_key ON postroom.operation USING btree (key);
CREATE INDEX operation_needs_person ON postroom.operation USING btree (name, key) WHERE (attention IS NOT NULL);
CREATE INDEX operation_open ON postroom.operation USING btree (name, state, created_at) WHERE (state <> ALL (ARRAY['succeeded'::text, 'permanent_failed'::text]));
CREATE INDEX operation_reference ON postroom.operation USING btree (reference) WHERE (reference <> ''::text);
CREATE INDEX operation_source ON postroom.operation USING btree (source) WHERE (source <> ''::text);
CREATE INDEX operation_unalerted ON postroom.operation USING btree (attention_at) WHERE ((attention IS NOT NULL) AND (alerted_at IS NULL));
CREATE INDEX parked_dead ON postroom.parked USING btree (consumer, reason, cause, id) INCLUDE (dead_at) WHERE (state = 'dead'::text);
CREATE INDEX parked_due ON postroom.parked USING btree (consumer, due_at) WHERE (state = ANY (ARRAY['retrying'::text, 'waiting'::text]));
CREATE UNIQUE INDEX parked_first ON postroom.parked USING btree (lane) WHERE (state = ANY (ARRAY['retrying'::text, 'waiting'::text]));
CREATE INDEX parked_key ON postroom.parked USING btree (sha256(key));
CREATE INDEX parked_lane ON postroom.parked USING btree (lane, id) WHERE holds;
CREATE INDEX parked_message_id ON postroom.parked USING btree (message_id, consumer);
CREATE INDEX parked_needs_person ON postroom.parked USING btree (id) WHERE (state = 'dead'::text);
CREATE INDEX parked_open ON postroom.parked USING btree (consumer, state, id) WHERE (closed_at IS NULL);
CREATE INDEX parked_operation ON postroom.parked USING btree (operation_key) WHERE (state = 'waiting'::text);
CREATE INDEX parked_unalerted ON postroom.parked USING btree (id) WHERE ((state = 'dead'::text) AND (alerted_at IS NULL));
CREATE INDEX replay_open ON postroom.replay USING btree (consumer, id) WHERE (state = ANY (ARRAY['pending'::text, 'running'::text]));
CREATE INDEX scheduled_message_id ON postroom.scheduled USING btree (message_id);
CREATE INDEX sent_message_id ON ONLY postroom.sent USING btree (message_id);
CREATE INDEX sent_0_message_id_idx ON postroom.sent_0 USING btree (message_id);
CREATE INDEX sent_1_message_id_idx ON postroom.sent_1 USING btree (message_id);
CREATE INDEX sent_2_message_id_idx ON postroom.sent_2 USING btree (message_id);
CREATE INDEX sent_3_message_id_idx ON postroom.sent_3 USING btree (message_id);
CREATE INDEX sent_4_message_id_idx ON postroom.sent_4 USING btree (message_id);
CREATE INDEX sent_5_message_id_idx ON postroom.sent_5 USING btree (message_id);
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_0_message_id_idx;
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_1_message_id_idx;
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_2_message_id_idx;
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_3_message_id_idx;
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_4_message_id_idx;
ALTER INDEX postroom.sent_message_id ATTACH PARTITION postroom.sent_5_message_id_idx;
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON postroom.audit FOR EACH STATEMENT EXECUTE FUNCTION postroom.audit_refuse_change();
CREATE TRIGGER doorbell BEFORE INSERT ON postroom.outbox FOR EACH STATEMENT WHEN ((NOT pg_try_advisory_xact_lock_shared(1886352244, (('postroom.outbox'::regclass)::oid)::integer))) EXECUTE FUNCTION postroom.ring();
CREATE TRIGGER first_sizes AFTER INSERT ON postroom.relay_instance FOR EACH ROW EXECUTE FUNCTION postroom.note_topic_sizes();
CREATE TRIGGER new_sizes AFTER UPDATE ON postroom.relay_instance FOR EACH ROW WHEN ((old.partitions <> new.partitions)) EXECUTE FUNCTION postroom.note_topic_sizes();
ALTER TABLE ONLY postroom.inbox_scope
    ADD CONSTRAINT inbox_scope_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES postroom.consumer(id);
ALTER TABLE ONLY postroom.operation_conflict
    ADD CONSTRAINT operation_conflict_name_key_fkey FOREIGN KEY (name, key) REFERENCES postroom.operation(name, key) ON DELETE CASCADE;
ALTER TABLE ONLY postroom.operation_event
    ADD CONSTRAINT operation_event_name_key_fkey FOREIGN KEY (name, key) REFERENCES postroom.operation(name, key) ON DELETE CASCADE;
ALTER TABLE ONLY postroom.parked_attempt
    ADD CONSTRAINT parked_attempt_parked_id_fkey FOREIGN KEY (parked_id) REFERENCES postroom.parked(id) ON DELETE CASCADE;
ALTER TABLE ONLY postroom.replay_span
    ADD CONSTRAINT replay_span_replay_id_fkey FOREIGN KEY (replay_id) REFERENCES postroom.replay(id) ON DELETE CASCADE;
