-- Each migration adds its row here, in its own transaction. oldest_client is the version
-- known to the oldest release that can still work with the schema.
CREATE TABLE postroom.migration (
    version       integer PRIMARY KEY,
    oldest_client integer NOT NULL,
    applied_at    timestamptz NOT NULL DEFAULT now()
);

-- Pending messages. A row's presence is the only truth: rows are deleted once Kafka has them and
-- are never updated. The relay relies on CACHE 1, and on numbers being drawn only by an INSERT.
CREATE TABLE postroom.outbox (
    seq         bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    enqueued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    topic       text NOT NULL,
    message_id  text NOT NULL,
    type        text,
    headers     json, -- an object of strings; json is cheaper than jsonb to read back
    key         bytea,
    payload     bytea
) WITH (
    -- The table swings between empty and huge, so vacuum by count and not by fraction.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 50000,
    autovacuum_vacuum_cost_delay = 0,
    -- Truncating takes an exclusive lock, which would queue the application's writes.
    vacuum_truncate = false
);

-- Messages that join the outbox at deliver_at.
CREATE TABLE postroom.scheduled (
    deliver_at timestamptz NOT NULL,
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    topic      text NOT NULL,
    message_id text NOT NULL,
    type       text,
    headers    json,
    key        bytea,
    payload    bytea,
    PRIMARY KEY (deliver_at, seq)
);
CREATE INDEX scheduled_message_id ON postroom.scheduled (message_id);

-- Retry budgets that replicas share: one row for each dependency. balance is as of settled_at;
-- it grows by per_second up to burst, which are the settings of whoever settled last.
CREATE TABLE postroom.budget (
    name       text PRIMARY KEY,
    balance    double precision NOT NULL,
    burst      integer NOT NULL,
    per_second double precision NOT NULL,
    settled_at timestamptz NOT NULL
) WITH (fillfactor = 50);

-- Raises the error of postroom.enqueue for a faulty argument.
CREATE FUNCTION postroom.refuse(argument text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'enqueue: % %', argument, reason USING ERRCODE = 'invalid_parameter_value';
END $$;

-- The rule for ids, types and header names.
CREATE FUNCTION postroom.is_name(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT octet_length(name) <= 255 AND name !~ '[\x01-\x1f\x7f-\x9f]'
$$;

-- Checks headers, and returns what they count for in a message's size.
CREATE FUNCTION postroom.headers_size(headers jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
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
END $$;

-- A UUIDv7: the time in 4,096ths of a millisecond, and 62 bits of a hash of random() and the process id,
-- so that connections differ even after the same setseed. gen_random_uuid would slow a short transaction by 4%.
CREATE FUNCTION postroom.new_id() RETURNS text
LANGUAGE sql AS $$
    SELECT (overlay(lpad(to_hex((date_part('epoch', clock_timestamp()) * 4096000::float8)::bigint), 15, '0') PLACING '7' FROM 13 FOR 0)
        || to_hex(hashfloat8extended(random(), pg_backend_pid()::bigint) & ~(1::bigint << 62) | (1::bigint << 63)))::uuid::text
$$;

-- The whole of postroom.enqueue, for any message.
CREATE FUNCTION postroom.enqueue_any(
    topic text, payload bytea, key bytea, type text, message_id text, headers jsonb, deliver_at timestamptz
) RETURNS text
LANGUAGE plpgsql AS $$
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
END $$;

-- Enqueues a message in the current transaction and returns its id.
-- The setting postroom_outbox.max_message_bytes replaces the default size limit.
CREATE FUNCTION postroom.enqueue(
    topic      text,
    payload    bytea,
    key        bytea DEFAULT NULL,
    type       text DEFAULT NULL,
    message_id text DEFAULT NULL,
    headers    jsonb DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql AS $$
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
END $$;

-- The Go package's insert, for a message that it has checked. A call costs less than planning an INSERT.
CREATE PROCEDURE postroom.enqueue_checked(text, text, text, json, bytea, bytea)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postroom.outbox (topic, message_id, type, headers, key, payload) VALUES ($1, $2, $3, $4, $5, $6);
END $$;

-- Withdraws the scheduled messages with this id. False means that there were none, or that they are on their way.
CREATE FUNCTION postroom.cancel(message_id text) RETURNS boolean
LANGUAGE sql AS $$
    WITH gone AS (DELETE FROM postroom.scheduled s WHERE s.message_id = $1 RETURNING 1)
    SELECT count(*) > 0 FROM gone
$$;

-- ANALYZE would keep samples of users' content where erasing does not reach.
ALTER TABLE postroom.outbox ALTER key SET STATISTICS 0, ALTER headers SET STATISTICS 0, ALTER payload SET STATISTICS 0;
ALTER TABLE postroom.scheduled ALTER key SET STATISTICS 0, ALTER headers SET STATISTICS 0, ALTER payload SET STATISTICS 0;

INSERT INTO postroom.migration (version, oldest_client) VALUES (1, 1);
