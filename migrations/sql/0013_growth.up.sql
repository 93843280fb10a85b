-- The key of derived message ids. It must be the same after a backup from before this migration is restored, so it is
-- made of what such a backup has: the schema's id, and the first migrations' times, which never leave the database.
ALTER TABLE postroom.cause_secret ADD id_secret bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid());
ALTER TABLE postroom.cause_secret ALTER id_secret SET STATISTICS 0;
UPDATE postroom.cause_secret SET id_secret = sha256((SELECT uuid_send(outbox_id) FROM postroom.relay_lease)
    || (SELECT string_agg(timestamptz_send(applied_at), '' ORDER BY version) FROM postroom.migration WHERE version <= 5));

-- A copy's follow-ups are not its original's.
CREATE FUNCTION postroom.renew_id_secret() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE postroom.cause_secret SET id_secret = DEFAULT WHERE one;
    RETURN NULL;
END $$;
CREATE TRIGGER renew_id_secret AFTER UPDATE OF outbox_id ON postroom.relay_lease
    FOR EACH ROW WHEN (OLD.outbox_id <> NEW.outbox_id) EXECUTE FUNCTION postroom.renew_id_secret();

-- Replaces each seed among ids with a UUIDv7: the seed's time, and 74 bits of its keyed hash. A seed is a tab, which no id
-- has, and then as task.Seed says. Any transaction but the effect's own may commit many times for one seed, so its ids are random.
CREATE FUNCTION postroom.derived_ids(ids text[]) RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    v_secret bytea;
    v_hash   text;
BEGIN
    SELECT id_secret INTO v_secret FROM postroom.cause_secret
    WHERE one AND (current_setting('postroom_outbox.seed', true) <> '' OR EXISTS (SELECT FROM pg_cursors WHERE name = 'postroom_seal'));
    FOR i IN 1 .. cardinality(ids) LOOP
        CONTINUE WHEN ascii(ids[i]) <> 9;
        v_hash := encode(set_bit(set_bit(sha256(v_secret || decode(substr(ids[i], 2), 'hex')), 23, 1), 22, 0), 'hex');
        ids[i] := coalesce((substr(ids[i], 2, 12) || '7' || substr(v_hash, 2, 19))::uuid::text, postroom.new_id());
    END LOOP;
    RETURN ids;
END $$;

-- Returns the seed of a hook's or a local operation's follow-ups, and sets it for postroom.enqueue. An outcome can come
-- twice, as after a reopening, so it is numbered. A key can be used again once it is purged, so its time counts too.
-- That time is new if a restore lost the row, and so it is rounded down to a multiple of the retention.
CREATE FUNCTION postroom.operation_seed(p_name text, p_key text, p_outcome text, p_time timestamptz, p_retention interval) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_period bigint := greatest(extract(epoch FROM p_retention) * 1000, 1);
    v_number bigint := (SELECT count(*) FROM postroom.operation_event
                        WHERE name = p_name AND key = p_key AND from_state = p_outcome AND to_state <> p_outcome);
BEGIN
    RETURN set_config('postroom_outbox.seed', lpad(to_hex(greatest(extract(epoch FROM p_time) * 1000, 0)::bigint / v_period * v_period), 12, '0')
        || encode(substr(sha256(convert_to(json_build_array('postroom.operation', p_name, p_key, p_outcome, v_number, v_period)::text, 'UTF8')), 1, 16), 'hex'), true);
END $$;

-- postroom.enqueue for a follow-up without an id. The setting has the effect's seed, and then a hash of each earlier
-- follow-up's topic, key and type, by which the next is numbered. After 1,000 of them ids are random.
CREATE FUNCTION postroom.enqueue_follow_up(topic text, payload bytea, key bytea, type text, headers jsonb, deliver_at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_seed text := current_setting('postroom_outbox.seed');
    v_kind text := '.' || encode(substr(sha256(convert_to(
        json_build_array(topic, coalesce(type, ''), encode(sha256(key), 'hex'))::text, 'UTF8')), 1, 8), 'hex');
    v_size bigint := coalesce(octet_length(key), 0)::bigint + coalesce(octet_length(payload), 0) + coalesce(octet_length(type), 0)
        + coalesce(postroom.headers_size(coalesce(headers, '{}')), 0);
    v_id   text;
BEGIN
    IF octet_length(v_seed) < 1000 * 17 + 44 THEN
        v_id := (postroom.derived_ids(ARRAY[E'\t' || left(v_seed, 44) || substr(v_kind, 2)
            || lpad(to_hex((octet_length(v_seed) - octet_length(replace(v_seed, v_kind, ''))) / 17), 4, '0')]))[1];
        v_seed := set_config('postroom_outbox.seed', v_seed || v_kind, true);
        -- The mark never makes a message too large. It and the id count for 97 bytes.
        IF v_size + 97 <= coalesce(nullif(current_setting('postroom_outbox.max_message_bytes', true), '')::bigint, 1046528)
            AND (SELECT count(*) FROM jsonb_object_keys(headers)) < 100 THEN
            headers := coalesce(headers, '{}') || '{"postroom_derived": "1"}';
        END IF;
    END IF;
    RETURN postroom.enqueue_any(topic, payload, key, type, v_id, headers, deliver_at);
END $$;

CREATE OR REPLACE FUNCTION postroom.enqueue(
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
        AND (current_setting('postroom_outbox.seed', true) <> '') IS NOT TRUE AND current_setting('postroom_outbox.topic_prefix', true) IS NULL
        AND octet_length(topic) <= 249 AND topic ~ '^[A-Za-z0-9_-][A-Za-z0-9._-]*$'
        AND (type IS NULL OR octet_length(type) <= 255 AND type ~ '^[ -~]+$')
        AND (message_id IS NULL OR octet_length(message_id) <= 255 AND message_id ~ '^[ -~]+$')
        AND octet_length(payload) <= 1000000 AND (key IS NULL OR octet_length(key) <= 40000) THEN
        message_id := coalesce(message_id, postroom.new_id());
        INSERT INTO postroom.outbox (topic, message_id, type, key, payload) VALUES (topic, message_id, type, key, payload);
        RETURN message_id;
    END IF;
    topic := coalesce(current_setting('postroom_outbox.topic_prefix', true) || nullif(topic, ''), topic);
    IF current_setting('postroom_outbox.seed', true) <> '' AND coalesce(message_id, '') = '' THEN
        RETURN postroom.enqueue_follow_up(topic, payload, key, type, headers, deliver_at);
    END IF;
    RETURN postroom.enqueue_any(topic, payload, key, type, message_id, headers, deliver_at);
END $$;

-- Whoever may enqueue gets the new functions.
DO $$
DECLARE
    v_role text;
BEGIN
    FOR v_role IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a WHERE p.oid = 'postroom.enqueue_any'::regproc
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.derived_ids, postroom.operation_seed, postroom.enqueue_follow_up, postroom.renew_id_secret TO ' || v_role;
    END LOOP;
END $$;

-- How the relay last placed a topic's keys: the topic's id in Kafka, the partition count, and each growth whose earlier
-- records are still in the log, as relaydata.Growth; and the database's incarnation at the time.
-- They are NULL until this release has published to the topic.
ALTER TABLE postroom.topic_size ADD topic_id text, ADD placed integer, ADD growths jsonb, ADD incarnation uuid;

INSERT INTO postroom.migration (version, oldest_client) VALUES (13, 1);
