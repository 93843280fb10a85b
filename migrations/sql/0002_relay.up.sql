-- Who may publish. There is always exactly one row. A relay is active while it is the holder
-- and expires_at is in the future.
CREATE TABLE postroom.relay_lease (
    one           boolean PRIMARY KEY DEFAULT true CHECK (one),
    outbox_id     uuid NOT NULL DEFAULT gen_random_uuid(), -- names this outbox's producer in Kafka
    holder        uuid,
    acquired_at   timestamptz,
    expires_at    timestamptz NOT NULL DEFAULT '-infinity',
    -- held.id is a message's seq plus held_base, which moves up when the outbox's numbers start again.
    held_base     bigint NOT NULL DEFAULT 0,
    sequence_file oid
);
INSERT INTO postroom.relay_lease DEFAULT VALUES;

-- One row for each running relay, active or standby, renewed every second or so.
-- A relay that stops cleanly removes its row; a killed one's row goes after an hour.
CREATE TABLE postroom.relay_instance (
    id         uuid PRIMARY KEY,
    name       text NOT NULL, -- host and process id
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL,
    owner      text,
    fenced     boolean NOT NULL, -- it is active, and Kafka refuses its predecessors
    doorbell   text NOT NULL,    -- on, off, unheard (as behind a pooler), or '' while unknown
    sent_log   interval,         -- how long it keeps the sent log; NULL if it writes none
    fault      text,             -- why it cannot work now, with the next step
    partitions jsonb NOT NULL,   -- {topic: partition count}
    waiting    jsonb NOT NULL    -- [{topic, partition (-1 for all), reason, error, since}]
);

-- The active relay's proof that the outbox's numbers mean what they meant when it read them.
-- A crash or a promotion empties an unlogged table, and a successor replaces the row.
CREATE UNLOGGED TABLE postroom.relay_token (
    token     uuid PRIMARY KEY,
    holder    uuid NOT NULL,
    files     oid[] NOT NULL,
    held_base bigint NOT NULL,
    -- A clean restart keeps the row, but renames the prepared transactions that the relay waits for.
    server_started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time()
);

-- Topics whose messages a person has told the relay to hold.
CREATE TABLE postroom.paused_topic (
    topic     text PRIMARY KEY,
    paused_at timestamptz NOT NULL DEFAULT now()
);

-- Messages that left the outbox to wait. The rows of one (topic, gate, slot) are a queue, in order of id.
CREATE TABLE postroom.held (
    id          bigint PRIMARY KEY,
    slot        bigint NOT NULL, -- by gate: 0, the partition, or a hash of the key
    enqueued_at timestamptz NOT NULL,
    held_at     timestamptz NOT NULL DEFAULT now(),
    alerted_at  timestamptz,
    refusals    integer NOT NULL,
    refused     boolean NOT NULL, -- Kafka refused this message for good: it needs a person
    gate        text NOT NULL CHECK (gate IN ('topic', 'partition', 'key')),
    -- Refused rows: too_large, invalid. Others, as it was when they were moved: behind (a refused
    -- message), redriven, missing_topic, forbidden, unavailable, paused, flood (of refusals).
    reason       text NOT NULL,
    error       text, -- of refused rows
    owner       text,
    topic       text NOT NULL,
    message_id  text NOT NULL,
    type        text,
    headers     json,
    key         bytea,
    payload     bytea
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, vacuum_truncate = false);
CREATE INDEX held_queue ON postroom.held (topic, gate, slot, id);
CREATE INDEX held_refused ON postroom.held (reason, topic, id) INCLUDE (slot) WHERE refused;
CREATE INDEX held_message_id ON postroom.held (message_id);
-- A key can be too long for an index. Find one by: substring(key FOR 64) = substring($1 FOR 64) AND key = $1.
CREATE INDEX held_key ON postroom.held (substring(key FOR 64));

-- Held messages as they were before a person corrected or discarded them. Kept for 30 days.
CREATE TABLE postroom.held_original (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    held_id     bigint NOT NULL,
    at          timestamptz NOT NULL DEFAULT now(),
    action      text NOT NULL CHECK (action IN ('corrected', 'discarded')),
    erased      boolean NOT NULL DEFAULT false,
    enqueued_at timestamptz NOT NULL,
    reason       text NOT NULL,
    error       text,
    topic       text NOT NULL,
    message_id  text NOT NULL,
    type        text,
    headers     json,
    key         bytea,
    payload     bytea
);
CREATE INDEX held_original_at ON postroom.held_original (at);
CREATE INDEX held_original_message_id ON postroom.held_original (message_id);
CREATE INDEX held_original_key ON postroom.held_original (substring(key FOR 64));

-- The optional log of what was published. It is a ring of tables, so that it expires by TRUNCATE.
CREATE TABLE postroom.sent (
    sent_at    timestamptz NOT NULL DEFAULT now(),
    "offset"   bigint NOT NULL, -- -1 if the broker did not say
    partition  integer NOT NULL,
    slot       integer NOT NULL,
    topic      text NOT NULL,
    message_id text NOT NULL
) PARTITION BY LIST (slot);
CREATE TABLE postroom.sent_0 PARTITION OF postroom.sent FOR VALUES IN (0);
CREATE TABLE postroom.sent_1 PARTITION OF postroom.sent FOR VALUES IN (1);
CREATE TABLE postroom.sent_2 PARTITION OF postroom.sent FOR VALUES IN (2);
CREATE TABLE postroom.sent_3 PARTITION OF postroom.sent FOR VALUES IN (3);
CREATE TABLE postroom.sent_4 PARTITION OF postroom.sent FOR VALUES IN (4);
CREATE TABLE postroom.sent_5 PARTITION OF postroom.sent FOR VALUES IN (5);
CREATE INDEX sent_message_id ON postroom.sent (message_id);

-- A slot of the ring is free (neither time), being written (opened), or full (opened and closed).
CREATE TABLE postroom.sent_slot (
    slot      integer PRIMARY KEY,
    opened_at timestamptz,
    closed_at timestamptz
);
INSERT INTO postroom.sent_slot (slot, opened_at) SELECT n, CASE n WHEN 0 THEN now() END FROM generate_series(0, 5) n;

-- The doorbell. NOTIFY makes commits queue behind each other, so a writer notifies only when it
-- cannot share this lock, which is only while the relay sleeps. 1886352244 spells "post".
CREATE FUNCTION postroom.ring() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.pg_notify('postroom_' || TG_RELID, '');
    RETURN NULL;
END $$;
CREATE TRIGGER doorbell BEFORE INSERT ON postroom.outbox FOR EACH STATEMENT
    WHEN (NOT pg_try_advisory_xact_lock_shared(1886352244, 'postroom.outbox'::regclass::oid::integer))
    EXECUTE FUNCTION postroom.ring();

-- The functions below are the relay's own. As functions they take one round trip and keep their plans,
-- behind a pooler too. Their settings force index scans: these tables swing between empty and huge,
-- so statistics mislead.

-- TRUNCATE and RESTART give the table or its sequence another file.
CREATE FUNCTION postroom.relay_files() RETURNS oid[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY[pg_relation_filenode('postroom.outbox'), pg_relation_filenode('postroom.outbox_seq_seq')]
$$;

-- Starts a term for the lease's holder, once the last write of the term before has ended.
-- Returns the number of the newest held message, or 0.
CREATE FUNCTION postroom.relay_begin(p_holder uuid, p_token uuid) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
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

-- Raises an error unless the term goes on; a writer also needs the lease. Returns held_base.
CREATE FUNCTION postroom.relay_check(p_token uuid, p_writing boolean) RETURNS bigint
LANGUAGE plpgsql AS $$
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

-- How many rows make a page of p_bytes. Being STABLE, it has the snapshot of relay_read's statement.
CREATE FUNCTION postroom.relay_fit(p_from bigint[], p_to bigint[], p_rows integer, p_bytes integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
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

-- Reads the rows in ascending ranges of numbers, with one snapshot, as a page: one string, with a count
-- and then each row in binary form, which costs both sides less than a message for each row.
-- more is 1 if a limit cut the page short. Before the read, p_bell 1 tries the doorbell's lock and
-- -1 releases it, and p_writers lists the transactions that may hold numbers not yet visible.
-- For up to p_wait milliseconds it waits for a first row, which costs far less than a read each millisecond.
-- crowd is about how many transactions of the whole server have written and not ended.
--
-- Cutting a page by bytes takes a pass of its own, so unless p_measure is set it first tries without.
-- That try leaves out large rows, to bound its memory. uneven is 1 if it failed or would have.
CREATE FUNCTION postroom.relay_read(
    p_token uuid, p_from bigint[], p_to bigint[], p_rows integer, p_bytes integer, p_measure boolean,
    p_bell integer, p_writers boolean, p_wait integer,
    OUT page bytea, OUT more integer, OUT uneven integer, OUT asleep integer, OUT waited integer, OUT crowd integer,
    OUT writers bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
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

-- Reads a few rows of one range, with NULL for any above p_bytes. It runs half as much code as relay_read,
-- which counts when a lone message finds the caches cold.
CREATE FUNCTION postroom.relay_peek(p_token uuid, p_from bigint, p_to bigint, p_rows integer, p_bytes integer) RETURNS SETOF bytea
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
BEGIN
    RETURN QUERY SELECT CASE
        WHEN coalesce(octet_length(payload), 0)::bigint + coalesce(octet_length(key), 0) + coalesce(octet_length(headers::text), 0) <= p_bytes
        THEN record_send((seq, enqueued_at, topic, message_id, type, headers, key, payload)) END
    FROM postroom.outbox WHERE seq BETWEEN p_from AND p_to ORDER BY seq LIMIT p_rows;
END $$;

-- Reads a queue of held messages from a number on, as relay_read does, up to the first refused one.
-- more is 0 at the queue's end, 1 at a limit, and 2 at a refused message.
CREATE FUNCTION postroom.relay_read_held(
    p_token uuid, p_topic text, p_gate text, p_slot bigint, p_from bigint, p_rows integer, p_bytes integer,
    OUT page bytea, OUT more integer)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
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

-- Deletes runs of published messages from the outbox, and single ones from held.
CREATE FUNCTION postroom.relay_delete(p_token uuid, p_from bigint[], p_to bigint[], p_held bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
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

-- Adds published messages to the sent log, just before relay_delete. p_held says which table they are in.
CREATE FUNCTION postroom.relay_log(p_token uuid, p_held boolean, p_seq bigint[], p_partition integer[], p_offset bigint[])
RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- Moves messages into one queue of held, from the outbox and from other queues.
-- With an error, they are refused.
CREATE FUNCTION postroom.relay_hold(
    p_token uuid, p_outbox bigint[], p_held bigint[], p_gate text, p_slot bigint, p_reason text, p_error text, p_owner text)
RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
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

-- Moves due messages to the outbox, in order of time. A row that is being cancelled is passed over.
-- Returns the seconds until the next is due, at most a day, or 0 if more are due now.
CREATE FUNCTION postroom.relay_promote(p_token uuid, p_rows integer) RETURNS double precision
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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

-- Turns the sent log's ring, so that a row lasts from p_keep to a quarter longer.
-- It runs as the schema's owner, so that the relay's role needs no right to truncate.
CREATE FUNCTION postroom.relay_expire_sent(p_token uuid, p_keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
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

-- Each topic's partition count as relays have reported it. A change moves keys, and the heartbeat
-- alone would forget it.
CREATE TABLE postroom.topic_size (
    topic      text PRIMARY KEY,
    partitions integer NOT NULL,
    previous   integer,
    changed_at timestamptz
);

CREATE FUNCTION postroom.note_topic_sizes() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postroom.topic_size AS t (topic, partitions)
    SELECT key, value::integer FROM jsonb_each_text(CASE jsonb_typeof(NEW.partitions) WHEN 'object' THEN NEW.partitions END)
    WHERE value <> '0' AND OLD.partitions->>key IS DISTINCT FROM value ORDER BY key
    ON CONFLICT (topic) DO UPDATE SET partitions = excluded.partitions, previous = t.partitions, changed_at = now()
    WHERE t.partitions <> excluded.partitions;
    RETURN NULL;
END $$;
CREATE TRIGGER first_sizes AFTER INSERT ON postroom.relay_instance
    FOR EACH ROW EXECUTE FUNCTION postroom.note_topic_sizes();
CREATE TRIGGER new_sizes AFTER UPDATE ON postroom.relay_instance
    FOR EACH ROW WHEN (OLD.partitions <> NEW.partitions) EXECUTE FUNCTION postroom.note_topic_sizes();

-- For alerts, and for the operator's lists and pages.
CREATE INDEX held_unalerted ON postroom.held (id) WHERE refused AND alerted_at IS NULL;
CREATE INDEX held_needs_person ON postroom.held (id) WHERE refused;
CREATE INDEX held_original_held_id ON postroom.held_original (held_id);

-- ANALYZE would keep samples of users' content where erasing does not reach. A search by key needs its samples.
ALTER TABLE postroom.held ALTER headers SET STATISTICS 0, ALTER payload SET STATISTICS 0, ALTER error SET STATISTICS 0;
ALTER TABLE postroom.held_original ALTER headers SET STATISTICS 0, ALTER payload SET STATISTICS 0, ALTER error SET STATISTICS 0;

INSERT INTO postroom.migration (version, oldest_client) VALUES (2, 1);
