-- AsPreviewed. A preview is named by a time, and counts the cases whose revised_at is not after it.
-- For that to mean the same to the confirmation, no earlier stamp may commit after the preview has read.
-- So a transaction announces its stamps with a shared advisory lock, and a preview outlasts the holders.
-- Nobody ever waits for that lock. Package internal/store/revision is the other half.
--
-- revised_at is when the case arose or changed its state. touched_at also moves when a message is
-- only retried, or moves to another queue. Both are NULL in a row that is older than this migration.
ALTER TABLE postroom.held ADD revised_at timestamptz, ADD touched_at timestamptz;
ALTER TABLE postroom.scheduled ADD revised_at timestamptz;
ALTER TABLE postroom.parked ADD revised_at timestamptz, ADD touched_at timestamptz;
ALTER TABLE postroom.inbox_flood ADD revised_at timestamptz;
ALTER TABLE postroom.inbox_gap ADD revised_at timestamptz;
ALTER TABLE postroom.operation ADD revised_at timestamptz;
ALTER TABLE postroom.operation_conflict ADD revised_at timestamptz;

-- Stamps a row of a table that only Postroom's own short transactions write. The argument names the columns.
-- The lock's keys are the table and the transaction's start, in milliseconds modulo 2^31.
CREATE FUNCTION postroom.stamp() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    announced boolean := pg_try_advisory_xact_lock_shared(TG_RELID::integer,
        (floor(date_part('epoch', now()) * 1000)::bigint & 2147483647)::integer);
BEGIN
    IF TG_ARGV[0] <> 'touched' THEN
        NEW.revised_at := clock_timestamp();
    END IF;
    IF TG_ARGV[0] <> 'revised' THEN
        NEW.touched_at := clock_timestamp();
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.held FOR EACH ROW EXECUTE FUNCTION postroom.stamp('both');
CREATE TRIGGER stamp_revised BEFORE UPDATE ON postroom.held FOR EACH ROW
    WHEN ((OLD.refused, OLD.refusals)
        IS DISTINCT FROM (NEW.refused, NEW.refusals))
    EXECUTE FUNCTION postroom.stamp('both');
CREATE TRIGGER stamp_touched BEFORE UPDATE ON postroom.held FOR EACH ROW
    WHEN ((OLD.held_at, OLD.reason, OLD.owner)
        IS DISTINCT FROM (NEW.held_at, NEW.reason, NEW.owner))
    EXECUTE FUNCTION postroom.stamp('touched');

CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.parked FOR EACH ROW EXECUTE FUNCTION postroom.stamp('both');
CREATE TRIGGER stamp_revised BEFORE UPDATE ON postroom.parked FOR EACH ROW
    WHEN ((OLD.state, OLD.reason, OLD.redrives, OLD.dead_at, OLD.erased_at)
        IS DISTINCT FROM (NEW.state, NEW.reason, NEW.redrives, NEW.dead_at, NEW.erased_at))
    EXECUTE FUNCTION postroom.stamp('both');
CREATE TRIGGER stamp_touched BEFORE UPDATE ON postroom.parked FOR EACH ROW
    WHEN ((OLD.attempts, OLD.lease, OLD.due_at, OLD.owner, OLD.last_error)
        IS DISTINCT FROM (NEW.attempts, NEW.lease, NEW.due_at, NEW.owner, NEW.last_error))
    EXECUTE FUNCTION postroom.stamp('touched');

CREATE TRIGGER stamp_new BEFORE INSERT OR UPDATE OF decision ON postroom.inbox_flood FOR EACH ROW EXECUTE FUNCTION postroom.stamp('revised');
CREATE TRIGGER stamp_new BEFORE INSERT OR UPDATE OF lost ON postroom.inbox_gap FOR EACH ROW EXECUTE FUNCTION postroom.stamp('revised');

-- The other tables are written in applications' transactions, which may stay open for long. Those
-- announce their stamps only as they commit, and renew any that is over 20 ms old by then. A preview
-- lets 20 ms pass before it looks for the lock's holders.
CREATE FUNCTION postroom.stamp_unannounced() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.revised_at := clock_timestamp();
    RETURN NEW;
END $$;

-- It runs as the schema's owner, since a role that may add a row need not be able to change it.
CREATE FUNCTION postroom.stamp_commit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    announced boolean := pg_try_advisory_xact_lock_shared(TG_RELID::integer,
        (floor(date_part('epoch', now()) * 1000)::bigint & 2147483647)::integer);
BEGIN
    -- A transaction that was made read-only after its writes must still commit, so it keeps its stamps.
    IF clock_timestamp() - NEW.revised_at < interval '20 milliseconds' OR current_setting('transaction_read_only') = 'on' THEN
        RETURN NULL;
    ELSIF TG_TABLE_NAME = 'operation' THEN
        UPDATE postroom.operation SET revised_at = clock_timestamp() WHERE name = NEW.name AND key = NEW.key;
    ELSIF TG_TABLE_NAME = 'operation_conflict' THEN
        UPDATE postroom.operation_conflict SET revised_at = clock_timestamp() WHERE id = NEW.id;
    ELSE
        UPDATE postroom.scheduled SET revised_at = clock_timestamp() WHERE deliver_at = NEW.deliver_at AND seq = NEW.seq;
    END IF;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION postroom.stamp_commit() FROM PUBLIC;

CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.scheduled FOR EACH ROW EXECUTE FUNCTION postroom.stamp_unannounced();
CREATE CONSTRAINT TRIGGER stamp_commit_new AFTER INSERT ON postroom.scheduled INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION postroom.stamp_commit();

CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.operation_conflict FOR EACH ROW EXECUTE FUNCTION postroom.stamp_unannounced();
CREATE CONSTRAINT TRIGGER stamp_commit_new AFTER INSERT ON postroom.operation_conflict INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION postroom.stamp_commit();

CREATE TRIGGER stamp_new BEFORE INSERT ON postroom.operation FOR EACH ROW EXECUTE FUNCTION postroom.stamp_unannounced();
-- Each statement parses a trigger's condition anew, so this long one is in the function. A writer that stamps for itself skips it.
CREATE FUNCTION postroom.stamp_operation() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF (OLD.state, OLD.changed_at, OLD.attention, OLD.attention_at, OLD.attempts, OLD.accepted, OLD.in_doubt, OLD.quiet_at,
            OLD.reports, OLD.hook_due, OLD.cause, OLD.response, OLD.owner, OLD.erased_at)
        IS DISTINCT FROM (NEW.state, NEW.changed_at, NEW.attention, NEW.attention_at, NEW.attempts, NEW.accepted, NEW.in_doubt, NEW.quiet_at,
            NEW.reports, NEW.hook_due, NEW.cause, NEW.response, NEW.owner, NEW.erased_at) THEN
        NEW.revised_at := clock_timestamp();
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER stamp_revised BEFORE UPDATE ON postroom.operation FOR EACH ROW
    WHEN (OLD.revised_at IS NOT DISTINCT FROM NEW.revised_at) EXECUTE FUNCTION postroom.stamp_operation();
CREATE CONSTRAINT TRIGGER stamp_commit_new AFTER INSERT ON postroom.operation INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION postroom.stamp_commit();
CREATE CONSTRAINT TRIGGER stamp_commit_revised AFTER UPDATE ON postroom.operation INITIALLY DEFERRED
    FOR EACH ROW WHEN (OLD.revised_at IS DISTINCT FROM NEW.revised_at AND pg_trigger_depth() = 0) -- not for the renewal itself
    EXECUTE FUNCTION postroom.stamp_commit();

-- A queue's held messages up to this id may be in the relay's memory, and so cannot be discarded.
-- Reading a queue and discarding from it exclude each other by an advisory lock on the topic.
CREATE UNLOGGED TABLE postroom.held_taken (
    topic   text NOT NULL,
    gate    text NOT NULL,
    slot    bigint NOT NULL,
    through bigint NOT NULL,
    PRIMARY KEY (topic, gate, slot)
);

-- Whoever can hold messages is a relay, and whoever can delete them may be an operator.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role, a.privilege_type AS privilege
             FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = 'postroom.held'::regclass AND a.privilege_type IN ('INSERT', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', CASE g.privilege WHEN 'INSERT' THEN 'SELECT, INSERT, UPDATE, DELETE' ELSE 'SELECT' END,
            'postroom.held_taken'::regclass, g.role);
    END LOOP;
END $$;

-- A trigger fires without this privilege, but doctor expects a job's role to have it on every routine.
DO $$
DECLARE
    grantee regrole;
BEGIN
    FOR grantee IN SELECT a.grantee FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_read_held'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.stamp, postroom.stamp_unannounced, postroom.stamp_operation, postroom.stamp_commit TO ' || grantee::text;
    END LOOP;
END $$;

-- Reads a queue of held messages from a number on, up to the first refused one, and notes them in held_taken.
-- more is 0 at the queue's end, 1 at a limit, and 2 at a refused message.
CREATE OR REPLACE FUNCTION postroom.relay_read_held(
    p_token uuid, p_topic text, p_gate text, p_slot bigint, p_from bigint, p_rows integer, p_bytes integer,
    OUT page bytea, OUT more integer)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    base bigint := postroom.relay_check(p_token, false);
    last bigint;
BEGIN
    -- Waiting for a person's transaction would stop every topic, so the relay is told to ask again.
    IF NOT pg_try_advisory_xact_lock_shared('postroom.held_taken'::regclass::oid::integer, hashtext(p_topic)) THEN
        PERFORM pg_sleep(0.01);
        more := 1;
        RETURN;
    END IF;
    SELECT int4send((count(*) FILTER (WHERE taken))::integer)
            || string_agg(record_send((id - base, enqueued_at, topic, message_id, type, headers, key, payload)), '') FILTER (WHERE taken),
        CASE WHEN bool_or(stopped AND upto - size < p_bytes) THEN 2
            WHEN count(*) = p_rows OR max(upto - size) >= p_bytes THEN 1 ELSE 0 END,
        max(id) FILTER (WHERE taken)
    INTO page, more, last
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
    IF last IS NOT NULL THEN
        INSERT INTO postroom.held_taken VALUES (p_topic, p_gate, p_slot, last)
        ON CONFLICT (topic, gate, slot) DO UPDATE SET through = excluded.through;
    END IF;
END $$;

-- Closes parked messages whose lanes are locked, as applied or discarded, and lets their claims start to expire.
-- One that only ever queued leaves no history and an applied one keeps no payload, unless a person corrected it.
CREATE OR REPLACE FUNCTION postroom.inbox_close(p_ids bigint[], p_state text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    m record;
BEGIN
    FOR m IN SELECT p.id, p.consumer, p.message_id, p.message_time, postroom.inbox_pack(p.message_id) AS packed,
                    (SELECT c.id FROM postroom.consumer c WHERE c.name = p.consumer) AS consumer_id,
                    p_state = 'applied' AND p.attempts = 0 AND p.reason IS NULL AND p.operation IS NULL AND NOT p.corrected AS plain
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

INSERT INTO postroom.migration (version, oldest_client) VALUES (8, 1);
