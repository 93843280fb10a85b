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

INSERT INTO postroom.migration (version, oldest_client) VALUES (5, 1);
