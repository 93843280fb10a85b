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

DROP TRIGGER renew_id_secret ON postroom.relay_lease;
DROP FUNCTION postroom.renew_id_secret, postroom.derived_ids, postroom.operation_seed, postroom.enqueue_follow_up;
ALTER TABLE postroom.cause_secret DROP id_secret;
ALTER TABLE postroom.topic_size DROP topic_id, DROP placed, DROP growths, DROP incarnation;
DELETE FROM postroom.migration WHERE version = 13;
