-- Counts by the minute, from which the console draws its charts. Old rows are purged by their writers.
CREATE TABLE postroom.stat (
    minute timestamptz NOT NULL,
    kind   text NOT NULL, -- relay, consumer or operation
    name   text NOT NULL, -- the topic, consumer or operation
    metric text NOT NULL,
    count  bigint NOT NULL,
    PRIMARY KEY (minute, kind, name, metric)
);

-- What people decided. Rows are only ever added.
CREATE TABLE postroom.audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    role       text NOT NULL DEFAULT session_user,
    action     text NOT NULL,
    kind       text NOT NULL, -- topic, consumer or operation
    name       text NOT NULL,
    subject    text NOT NULL DEFAULT '', -- a message id or an operation's key
    why        text NOT NULL,
    detail     jsonb -- never a payload
);
CREATE INDEX audit_subject ON postroom.audit (subject) WHERE subject <> '';

CREATE FUNCTION postroom.audit_refuse_change() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only' USING ERRCODE = 'insufficient_privilege';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON postroom.audit
    FOR EACH STATEMENT EXECUTE FUNCTION postroom.audit_refuse_change();

INSERT INTO postroom.migration (version, oldest_client) VALUES (5, 1);
