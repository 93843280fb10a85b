-- Counts by the minute, from which the console draws its charts. Old rows are purged by their writers.
CREATE TABLE postroom.stat (
    minute timestamptz NOT NULL,
    kind   text NOT NULL, -- topic, consumer or operation
    name   text NOT NULL,
    metric text NOT NULL,
    count  bigint NOT NULL,
    PRIMARY KEY (minute, kind, name, metric)
);

-- Alerts on their way, one row for each cause. A case is counted in here by the transaction that sets
-- its alerted_at, so a crash loses none. It holds no users' content.
CREATE TABLE postroom.alert (
    kind      text NOT NULL,
    name      text NOT NULL,
    reason    text NOT NULL,
    owner     text NOT NULL,
    group_id  text NOT NULL, -- empty for the row that takes all further causes of a reason
    due_at    timestamptz NOT NULL DEFAULT now(), -- the end of its quiet time, backoff or lease
    sent      integer NOT NULL DEFAULT 0,         -- alerts in this run of cases, which lengthen the quiet time
    -- The cases that wait for the next alert, and the first few of them.
    new_count bigint NOT NULL,
    new_refs  text[] NOT NULL,
    -- The alert that is being delivered, if id is set. It takes no more cases, since a receiver may drop a repeated id.
    id        uuid UNIQUE,
    count     bigint,
    refs      text[],
    made_at   timestamptz,
    tries     integer NOT NULL DEFAULT 0,
    PRIMARY KEY (kind, name, reason, owner, group_id)
);
CREATE INDEX held_unalerted ON postroom.held (id) WHERE refused AND alerted_at IS NULL;
CREATE INDEX operation_conflict_unalerted ON postroom.operation_conflict (id) WHERE decision IS NULL AND alerted_at IS NULL;

-- What people decided. Rows are only ever added.
CREATE TABLE postroom.audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    who        text NOT NULL,
    role       text NOT NULL DEFAULT session_user,
    action     text NOT NULL,
    kind       text NOT NULL, -- topic, consumer or operation
    name       text NOT NULL,
    subject    text NOT NULL DEFAULT '', -- a message id or an operation's key
    ref        text NOT NULL DEFAULT '', -- the case, such as parked:12
    why        text NOT NULL,
    detail     jsonb, -- never a payload, a message's key or the text of an error
    part_of    bigint -- in a change of many cases, the entry of the first
);
CREATE INDEX audit_subject ON postroom.audit (subject) WHERE subject <> '';
CREATE INDEX audit_ref ON postroom.audit (ref) WHERE ref <> '';
CREATE INDEX audit_first ON postroom.audit (id) WHERE part_of IS NULL;
CREATE INDEX audit_part ON postroom.audit (part_of, id) WHERE part_of IS NOT NULL;

CREATE FUNCTION postroom.audit_refuse_change() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only' USING ERRCODE = 'insufficient_privilege';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON postroom.audit
    FOR EACH STATEMENT EXECUTE FUNCTION postroom.audit_refuse_change();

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

-- The operator's lists page through what needs a person in the order of these.
CREATE INDEX parked_needs_person ON postroom.parked (id) WHERE state = 'dead';
CREATE INDEX held_needs_person ON postroom.held (id) WHERE refused;
CREATE INDEX operation_needs_person ON postroom.operation (name, key) WHERE attention IS NOT NULL;
CREATE INDEX operation_conflict_needs_person ON postroom.operation_conflict (id) WHERE decision IS NULL;
-- For the page of a held message, and for what waits for an operation.
CREATE INDEX held_original_held_id ON postroom.held_original (held_id);
CREATE INDEX parked_operation ON postroom.parked (operation_key) WHERE state = 'waiting';

INSERT INTO postroom.migration (version, oldest_client) VALUES (5, 1);
