-- One row for each consumer name that has been used.
CREATE TABLE postroom.consumer (
    id             integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name           text NOT NULL UNIQUE,
    paused_at      timestamptz, -- set while a person has paused the consumer
    purged_through timestamptz  -- as in inbox_scope, for imported ids, whose topic is not known
);

-- Claims are kept and purged by consumer, topic and type, since each handler has its own retention.
-- The scope with an empty topic holds imported ids. Past 1,000 scopes of a consumer, new types share '*'.
CREATE TABLE postroom.inbox_scope (
    id             integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer_id    integer NOT NULL REFERENCES postroom.consumer,
    topic          text NOT NULL,
    type           text NOT NULL,
    retention      interval,    -- NULL is for ever
    purged_through timestamptz, -- NoSilentExpiry: the newest message time that has been purged
    UNIQUE (consumer_id, topic, type)
);

-- The claims: one for each message that a consumer has applied, parked or discarded. The table is
-- large and hot, so it has no foreign keys, and a UUID is packed into 17 bytes. Ids are not hashed,
-- so that those which grow with time stay together in the index. To find a message in all consumers:
--   WHERE id = postroom.inbox_pack('the id')
CREATE TABLE postroom.inbox (
    handled_at   timestamptz NOT NULL,
    message_time timestamptz,
    -- Retention counts from here: the later of the two times above, rounded up to a second so that
    -- the index stores each value once. It is 'infinity' while the message is parked.
    kept_from    timestamptz NOT NULL,
    digest       bigint, -- the top 24 bits cover key and type, the rest the payload too; NULL if imported
    consumer_id  integer NOT NULL,
    scope_id     integer NOT NULL,
    replay_id    integer NOT NULL, -- the last replay that took the message, or 0
    version      smallint NOT NULL, -- the event's version, modulo 32768
    id           bytea NOT NULL,
    PRIMARY KEY (id, consumer_id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX inbox_expiry ON postroom.inbox (scope_id, kept_from);

-- A blocked key. The row exists exactly while some parked message holds the key, and whoever
-- changes the key's parked messages locks it. A lane is a hash of consumer, topic and key; a message
-- without a key has a lane to itself.
CREATE TABLE postroom.inbox_key (
    lane     uuid PRIMARY KEY,
    consumer text NOT NULL,
    topic    text NOT NULL,
    since    timestamptz NOT NULL DEFAULT now()
) WITH (vacuum_truncate = false);

-- Parked messages, in order of id within a lane. The states are
--   queued     behind an earlier message of its key
--   retrying   first of its key, and runs at due_at
--   waiting    first of its key, and runs when its operation is resolved, or at due_at
--   dead       a dead letter: it needs a person
--   applied, discarded   closed, and kept as history for as long as the claim
CREATE TABLE postroom.parked (
    id               bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    consumer         text NOT NULL,
    message_id       text NOT NULL,
    topic            text NOT NULL,
    partition        integer NOT NULL, -- -1 for a message that did not come through Kafka
    record_offset    bigint NOT NULL,
    record_time      timestamptz,
    message_time     timestamptz,
    type             text NOT NULL,
    digest           bigint NOT NULL,
    scope_id         integer NOT NULL,
    replay_id        integer NOT NULL,
    lane             uuid NOT NULL,
    state            text NOT NULL CHECK (state IN ('queued', 'retrying', 'waiting', 'dead', 'applied', 'discarded')),
    holds            boolean NOT NULL, -- whether later messages of its key wait for it
    -- Why it is, or last was, a dead letter.
    reason           text CHECK (reason IN ('permanent', 'attempts', 'time_limit', 'deadline', 'budget',
                                            'undecodable', 'no_id', 'conflict', 'too_old', 'crashed')),
    attempts         integer NOT NULL,           -- failed attempts in all
    forgiven         integer NOT NULL DEFAULT 0, -- those before the last redrive, which the policy does not count
    redrives         integer NOT NULL DEFAULT 0,
    parked_at        timestamptz NOT NULL DEFAULT now(),
    first_failed_at  timestamptz, -- since the last redrive
    due_at           timestamptz,
    lease            bigint,      -- the token of the worker that took it; due_at is then the lease's end
    dead_at          timestamptz,
    closed_at        timestamptz,
    erased_at        timestamptz,
    alerted_at       timestamptz, -- NULL whenever it newly becomes a dead letter
    owner            text NOT NULL,
    trace_id         text NOT NULL,
    operation        text,        -- what it waits for: postroom.operation (name, key)
    operation_key    text,
    corrected        boolean NOT NULL DEFAULT false, -- payload is a person's, and original_payload the record's
    -- The rest is users' content, which erasing removes.
    cause            text NOT NULL, -- last_error without its numbers and quoted values, to group by
    last_error       text NOT NULL,
    key              bytea,
    headers          jsonb, -- [{"name": base64, "value": base64 or null}]
    payload          bytea,
    original_payload bytea,
    CHECK (state <> 'dead' OR reason IS NOT NULL)
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
CREATE INDEX parked_lane ON postroom.parked (lane, id) WHERE holds;
CREATE UNIQUE INDEX parked_first ON postroom.parked (lane) WHERE state IN ('retrying', 'waiting');
CREATE INDEX parked_due ON postroom.parked (consumer, due_at) WHERE state IN ('retrying', 'waiting');
CREATE INDEX parked_open ON postroom.parked (consumer, state, id) WHERE closed_at IS NULL;
CREATE INDEX parked_dead ON postroom.parked (consumer, reason, cause, id) INCLUDE (dead_at) WHERE state = 'dead';
CREATE INDEX parked_unalerted ON postroom.parked (id) WHERE state = 'dead' AND alerted_at IS NULL;
CREATE INDEX parked_message_id ON postroom.parked (message_id, consumer);
-- A key can be too long for an index. Find one with: WHERE sha256(key) = sha256($1)
CREATE INDEX parked_key ON postroom.parked (sha256(key));

-- The last 100 failed attempts of a parked message.
CREATE TABLE postroom.parked_attempt (
    parked_id bigint NOT NULL REFERENCES postroom.parked ON DELETE CASCADE,
    attempt   integer NOT NULL,
    at        timestamptz NOT NULL DEFAULT now(),
    wait      interval,      -- chosen before the next attempt; NULL if this one made a dead letter
    code      text NOT NULL, -- an SQLSTATE, 'timeout', 'panic', or empty
    trace_id  text NOT NULL,
    error     text NOT NULL, -- users' content
    PRIMARY KEY (parked_id, attempt)
);

-- A partition on which too many messages were too old. It is paused while decision is NULL.
-- A decided row is removed an hour after it was last needed.
CREATE TABLE postroom.inbox_flood (
    consumer      text NOT NULL,
    topic         text NOT NULL,
    partition     integer NOT NULL,
    record_offset bigint NOT NULL, -- of the message that caused the pause
    message_time  timestamptz NOT NULL,
    since         timestamptz NOT NULL DEFAULT now(),
    decision      text CHECK (decision IN ('skip', 'apply')),
    used_at       timestamptz,
    owner         text NOT NULL,
    alerted_at    timestamptz,
    PRIMARY KEY (consumer, topic, partition)
);

-- Offsets that Kafka's retention removed before the consumer read them. Kept for 30 days.
CREATE TABLE postroom.inbox_gap (
    consumer      text NOT NULL,
    topic         text NOT NULL,
    partition     integer NOT NULL,
    record_offset bigint NOT NULL, -- where reading went on
    lost          bigint NOT NULL,
    at            timestamptz NOT NULL DEFAULT now(),
    owner         text NOT NULL,
    alerted_at    timestamptz,
    PRIMARY KEY (consumer, topic, partition, record_offset)
);

-- Heartbeats of running consumers, written every 2 seconds or sooner and deleted on a clean stop.
-- A row not seen for 15 seconds is of a process that died or is cut off.
CREATE TABLE postroom.inbox_worker (
    id         bigint PRIMARY KEY,
    consumer   text NOT NULL,
    host       text NOT NULL,
    pid        integer NOT NULL,
    owner      text NOT NULL,
    group_id   text NOT NULL,  -- empty without a source
    topics     text[] NOT NULL,
    retention  interval,       -- the shortest of its handlers'; NULL is for ever
    can_replay boolean NOT NULL,
    can_retry  boolean NOT NULL DEFAULT true, -- false without handlers
    partitions jsonb NOT NULL, -- [{"topic", "partition", "next", "end"}]; the lag is end - next
    fault      text NOT NULL,  -- what is stuck and the next step, or empty; never a handler's error text
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

-- What some replica handles, as 'topic/type' with an empty part for any. It counts for 5 minutes after seen_at.
CREATE TABLE postroom.inbox_route (
    consumer text NOT NULL,
    route    text NOT NULL,
    seen_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, route)
) WITH (fillfactor = 50);

-- Notes that a handler is about to run, so that the next process can tell what this one died of.
CREATE TABLE postroom.inbox_running (
    consumer   text NOT NULL,
    message_id text NOT NULL,
    process    bigint NOT NULL,
    suspect    boolean NOT NULL DEFAULT false, -- another process began it and never finished
    alone      boolean NOT NULL DEFAULT false, -- no other handler is running in the process
    crashes    integer NOT NULL DEFAULT 0,     -- processes that died while it ran alone
    at         timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, message_id)
) WITH (vacuum_truncate = false);

-- The version guard: the newest version of each object that a consumer has applied.
CREATE TABLE postroom.inbox_version (
    consumer text NOT NULL,
    object   text NOT NULL,
    version  bigint NOT NULL,
    PRIMARY KEY (consumer, object)
);

-- Requests to read old records again. A running consumer carries them out, one at a time in order of id.
CREATE TABLE postroom.replay (
    id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer     text NOT NULL,
    topic        text NOT NULL,
    -- NULL leaves a bound or a filter open. Ranges include their start and not their end.
    partition    integer,
    from_time    timestamptz,
    to_time      timestamptz,
    from_offset  bigint,
    to_offset    bigint,
    type         text,
    key_hash     bytea,            -- sha256 of the key
    again        boolean NOT NULL, -- run what was applied before too, not only what was missed
    state        text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'running', 'done', 'cancelled')),
    fault        text NOT NULL DEFAULT '', -- why it is not getting on
    lease        bigint,
    lease_until  timestamptz,
    requested_at timestamptz NOT NULL DEFAULT now(),
    finished_at  timestamptz
);
CREATE INDEX replay_open ON postroom.replay (consumer, id) WHERE state IN ('pending', 'running');

-- A replay's progress: sum(next_offset - from_offset) of sum(to_offset - from_offset).
CREATE TABLE postroom.replay_span (
    replay_id   integer NOT NULL REFERENCES postroom.replay ON DELETE CASCADE,
    partition   integer NOT NULL,
    from_offset bigint NOT NULL,
    to_offset   bigint NOT NULL,
    next_offset bigint NOT NULL,
    handled     bigint NOT NULL DEFAULT 0, -- applied or parked; a crash can leave it short
    PRIMARY KEY (replay_id, partition)
);

-- A message id as postroom.inbox stores it, and back. No id holds NUL, so the two forms cannot meet.
CREATE FUNCTION postroom.inbox_pack(message_id text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN message_id COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
        THEN decode('00' || replace(message_id, '-', ''), 'hex') ELSE convert_to(message_id, 'UTF8') END
$$;
CREATE FUNCTION postroom.inbox_unpack(id bytea) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN get_byte(id, 0) = 0 THEN encode(substring(id FROM 2), 'hex')::uuid::text ELSE convert_from(id, 'UTF8') END
$$;

-- Times travel as microseconds since 1970, which are quicker to parse.
CREATE FUNCTION postroom.inbox_time(micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$ SELECT timestamptz 'epoch' + micros * interval '1 microsecond' $$;

CREATE FUNCTION postroom.inbox_kept_from(message_time timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT date_bin('1 second', greatest(now(), message_time), timestamptz 'epoch') + interval '1 second'
$$;

-- Finds or makes a consumer's row. Looking first keeps the identity from being used up.
CREATE FUNCTION postroom.inbox_consumer(p_name text) RETURNS integer
LANGUAGE plpgsql AS $$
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

-- Finds or makes a scope.
CREATE FUNCTION postroom.inbox_scope_of(p_consumer integer, p_topic text, p_type text, p_retention interval) RETURNS integer
LANGUAGE plpgsql AS $$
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

-- Records ids that another deduplication table says were applied, and returns how many were new:
--   SELECT postroom.inbox_import('billing', array_agg(id::text)) FROM processed_messages;
CREATE FUNCTION postroom.inbox_import(consumer text, message_ids text[]) RETURNS bigint
LANGUAGE plpgsql AS $$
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

-- The seal. COMMIT runs a cursor WITH HOLD to its end, and this one fails. The inbox closes it when
-- the handler has returned, so a handler's own COMMIT rolls back, and its ROLLBACK is found out.
CREATE FUNCTION postroom.inbox_unsealed() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'a handler must not commit the inbox''s transaction' USING ERRCODE = 'invalid_transaction_termination';
END $$;

-- Readies a transaction for a handler. The timeout frees what a frozen process has claimed.
CREATE FUNCTION postroom.inbox_seal(p_idle_ms integer) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'DECLARE postroom_seal NO SCROLL CURSOR WITH HOLD FOR SELECT postroom.inbox_unsealed()';
    RETURN set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
END $$;

-- Judges a message whose id is taken: d is a duplicate, c a conflict, and r says to try again, as the
-- claim has just been purged. A conflict that has been parked once is a duplicate from then on.
CREATE FUNCTION postroom.inbox_seen(p_consumer integer, p_id bytea, p_digest bigint, p_version integer) RETURNS text
LANGUAGE plpgsql AS $$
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

-- Takes an applied message's claim once more, for a replay of everything. What is still parked, or was discarded, is left alone.
CREATE FUNCTION postroom.inbox_retake(p_consumer integer, p_id bytea, p_digest bigint, p_replay integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE postroom.inbox SET replay_id = p_replay, kept_from = postroom.inbox_kept_from(message_time)
    WHERE id = p_id AND consumer_id = p_consumer AND replay_id < p_replay AND kept_from <> 'infinity'
      AND coalesce(digest, p_digest) = p_digest
      AND NOT EXISTS (SELECT FROM postroom.parked WHERE message_id = postroom.inbox_unpack(p_id) AND digest = p_digest
                      AND state = 'discarded' AND consumer = (SELECT name FROM postroom.consumer WHERE id = p_consumer));
    RETURN FOUND;
END $$;

-- Claims messages, given in order of their distinct ids (in hexadecimal), and seals unless p_idle_ms is 0.
-- It returns '' if all are new, 'p' if the consumer is paused, or else a letter each: those of inbox_seen,
-- n for new, b for new but behind a parked message, and N or B if also too old.
-- Each statement here takes a fresh snapshot, so what follows the INSERT sees whatever it waited for.
CREATE FUNCTION postroom.inbox_claim(
    p_consumer integer, p_idle_ms integer, p_replay integer, p_again boolean,
    p_ids text[], p_scopes integer[], p_digests bigint[], p_versions integer[], p_times bigint[], p_lanes uuid[]
) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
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

-- The bare claim, in a caller's transaction at any isolation level. It returns 0 for a duplicate,
-- 1 for a new message, 2 for a conflict and 3 for one that is too old. Only 1 leaves a claim.
CREATE FUNCTION postroom.inbox_claim_bare(
    p_name text, p_topic text, p_type text, p_retention interval, p_id text, p_digest bigint, p_version integer, p_time bigint
) RETURNS integer
LANGUAGE plpgsql AS $$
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

-- Locks a lane, making its row if need be. Follow it with inbox_advance.
CREATE FUNCTION postroom.inbox_lock(p_lane uuid, p_consumer text, p_topic text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postroom.inbox_key AS k (lane, consumer, topic) VALUES (p_lane, p_consumer, p_topic)
    ON CONFLICT (lane) DO UPDATE SET topic = k.topic WHERE false;
END $$;

-- Puts a locked lane right after a change: frees the key if nothing holds it, or else makes its first
-- message due, unless that is a dead letter. It returns the message that it made due, if any.
CREATE FUNCTION postroom.inbox_advance(p_lane uuid) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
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

-- Parks messages, in order, with their claims. One with only_behind is parked only if its key is held,
-- or if it proves to be a conflict or too old. Each gets an outcome:
--   parked, dead   stored under o_id, and for a dead letter with o_reason
--   duplicate      its claim was taken, or a person chose to skip what is too old
--   free           nothing stands in its way, so run it; 'allowed' is the same for one too old that a person let through
--   flood          its partition is paused for a person's decision
--   later          it follows one of the last three in its lane
CREATE FUNCTION postroom.inbox_park(
    p_consumer integer, p_owner text, p_hold boolean, p_conflicts boolean, p_flood integer, p_messages jsonb
) RETURNS TABLE (o_outcome text, o_id bigint, o_reason text)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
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

-- Closes parked messages whose lanes are locked, as applied or discarded, and lets their claims start to expire.
-- One that only ever queued leaves no history. An applied one keeps no payload, unless a person corrected it.
CREATE FUNCTION postroom.inbox_close(p_ids bigint[], p_state text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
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

-- Closes the first messages of a lane for the worker that ran them. If the next is due at once, it is
-- leased to the same worker and returned.
CREATE FUNCTION postroom.inbox_finish(
    p_lane uuid, p_consumer text, p_topic text, p_ids bigint[], p_state text, p_lease bigint, p_for interval
) RETURNS SETOF postroom.parked
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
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

-- For the operator's list of dead letters, and of what waits for an operation.
CREATE INDEX parked_needs_person ON postroom.parked (id) WHERE state = 'dead';
CREATE INDEX parked_operation ON postroom.parked (operation_key) WHERE state = 'waiting';

-- ANALYZE would keep samples of users' content where erasing does not reach. A search by cause needs its samples.
ALTER TABLE postroom.parked ALTER key SET STATISTICS 0, ALTER headers SET STATISTICS 0, ALTER payload SET STATISTICS 0,
    ALTER original_payload SET STATISTICS 0, ALTER last_error SET STATISTICS 0;
ALTER TABLE postroom.parked_attempt ALTER error SET STATISTICS 0;

INSERT INTO postroom.migration (version, oldest_client) VALUES (3, 1);
