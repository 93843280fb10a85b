-- One row for each idempotency key. Whoever changes a row locks it first (FOR NO KEY UPDATE),
-- and adds to operation_event in the same transaction.
CREATE TABLE postroom.operation (
    name        text NOT NULL,
    key         text NOT NULL,
    state       text NOT NULL CHECK (state IN
                    ('received', 'processing', 'succeeded', 'retryable_failed', 'permanent_failed', 'unknown')),
    local       boolean NOT NULL DEFAULT false, -- the work stays in this database, and no worker runs it
    fingerprint bytea NOT NULL,                 -- SHA-256 of the input; outlives erasure

    -- Users' content, which erasure removes. Input and result are JSON.
    input       bytea,
    result      bytea,
    response    text NOT NULL DEFAULT '', -- the last response or error
    erased_at   timestamptz,

    reference   text NOT NULL DEFAULT '', -- the target's own id for the effect
    cause       text NOT NULL DEFAULT '', -- a short code for why the row is as it is

    attempts    integer NOT NULL DEFAULT 0,
    sent        integer NOT NULL DEFAULT 0,     -- attempts that the target may have acted on
    in_doubt    boolean NOT NULL DEFAULT false, -- an attempt that has ended may have taken effect
    accepted    boolean NOT NULL DEFAULT false, -- the target said that it has the request
    overlap     boolean NOT NULL DEFAULT false, -- an attempt that was given up may have taken effect beside a later one
    token       text NOT NULL DEFAULT '',       -- fences the attempt or lookup that is running
    next_at     timestamptz, -- when a worker should look again; during a call, the end of its lease
    quiet_at    timestamptz, -- after this, no request made so far can still take effect
    dedup_until timestamptz, -- the end of the target's deduplication, from the first attempt
    result_by   timestamptz, -- when an accepted call stops waiting for its result
    deadline    timestamptz, -- the business deadline: no attempt starts after it

    -- The retry policy counts from the start of a round. A person's resend or reopen starts a new one.
    round_at       timestamptz,
    round_attempts integer NOT NULL DEFAULT 0,
    checks         integer NOT NULL DEFAULT 0,     -- lookups, or runs of the hook, since the state changed
    hooked         boolean NOT NULL DEFAULT false, -- its caller declared a hook, which a worker without one must not skip
    hook_due       boolean NOT NULL DEFAULT false, -- the application has yet to hear the result
    reports        boolean NOT NULL DEFAULT false, -- operation_event holds a late report to weigh

    attention    text, -- why a person is needed, or NULL
    attention_at timestamptz,
    alerted_at   timestamptz,
    owner        text NOT NULL DEFAULT '',

    source          text NOT NULL DEFAULT '', -- the task that asked: a message id, or the caller's name for it
    consumer        text NOT NULL DEFAULT '', -- the consumer of that message
    task_created_at timestamptz,
    trace_id        text NOT NULL DEFAULT '',
    traceparent     text NOT NULL DEFAULT '',

    retention  interval NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(), -- when the state last changed
    expires_at timestamptz, -- set only while nothing is left to do
    PRIMARY KEY (name, key),
    CHECK (expires_at IS NULL OR state IN ('succeeded', 'permanent_failed'))
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX operation_due ON postroom.operation (name, next_at) WHERE next_at IS NOT NULL;
CREATE INDEX operation_expiry ON postroom.operation (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX operation_open ON postroom.operation (name, state, created_at) WHERE state NOT IN ('succeeded', 'permanent_failed');
CREATE INDEX operation_attention ON postroom.operation (name, attention, cause, attention_at) WHERE attention IS NOT NULL;
CREATE INDEX operation_unalerted ON postroom.operation (attention_at) WHERE attention IS NOT NULL AND alerted_at IS NULL;
CREATE INDEX operation_needs_person ON postroom.operation (name, key) WHERE attention IS NOT NULL;
CREATE INDEX operation_key ON postroom.operation (key);
CREATE INDEX operation_source ON postroom.operation (source) WHERE source <> '';
CREATE INDEX operation_reference ON postroom.operation (reference) WHERE reference <> '';

-- An operation's history. from_state is empty for its creation, and equals to_state for a note.
CREATE TABLE postroom.operation_event (
    name       text NOT NULL,
    key        text NOT NULL,
    id         bigint GENERATED ALWAYS AS IDENTITY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    from_state text NOT NULL,
    to_state   text NOT NULL,
    actor      text NOT NULL,            -- caller, worker, reconciler, lookup, webhook or operator
    who        text NOT NULL DEFAULT '', -- the process or the person
    attempt    integer NOT NULL DEFAULT 0,
    cause      text NOT NULL DEFAULT '',
    response   text NOT NULL DEFAULT '', -- users' content
    result     bytea,                    -- users' content: a result that the operation's row does not hold
    reference  text NOT NULL DEFAULT '',
    trace_id   text NOT NULL DEFAULT '',
    wait_ms    bigint NOT NULL DEFAULT 0, -- the wait chosen before the next attempt
    token      text NOT NULL DEFAULT '',
    report     text NOT NULL DEFAULT '',  -- what a worker learnt after losing its lease
    weighed    boolean NOT NULL DEFAULT false,
    PRIMARY KEY (name, key, id),
    FOREIGN KEY (name, key) REFERENCES postroom.operation ON DELETE CASCADE
);

-- Another input that came with a key in use. It needs a person while decision is NULL.
CREATE TABLE postroom.operation_conflict (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text NOT NULL,
    key         text NOT NULL,
    fingerprint bytea NOT NULL,
    input       bytea, -- users' content
    erased_at   timestamptz,
    source      text NOT NULL DEFAULT '',
    consumer    text NOT NULL DEFAULT '',
    trace_id    text NOT NULL DEFAULT '',
    owner       text NOT NULL DEFAULT '',
    created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    alerted_at  timestamptz,
    decision    text CHECK (decision IN ('refuse', 'run')),
    decided_at  timestamptz,
    new_key     text, -- the key under which it runs, after the decision "run"
    UNIQUE (name, key, fingerprint),
    FOREIGN KEY (name, key) REFERENCES postroom.operation ON DELETE CASCADE
);
CREATE INDEX operation_conflict_open ON postroom.operation_conflict (name, created_at) WHERE decision IS NULL;
CREATE INDEX operation_conflict_needs_person ON postroom.operation_conflict (id) WHERE decision IS NULL;
CREATE INDEX operation_conflict_unalerted ON postroom.operation_conflict (id) WHERE decision IS NULL AND alerted_at IS NULL;
CREATE INDEX operation_conflict_source ON postroom.operation_conflict (source) WHERE source <> '';

-- The newest task whose record has been purged. A task as old as that cannot be told from a repeat,
-- even after the retention has been lengthened.
CREATE TABLE postroom.operation_purged (
    name    text PRIMARY KEY,
    through timestamptz NOT NULL
);

-- The heartbeat of each process that works an operation.
CREATE TABLE postroom.operation_worker (
    name          text NOT NULL,
    instance      text NOT NULL,
    started_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    seen_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    alive_until   timestamptz NOT NULL, -- past this, the process is presumed gone
    local         boolean NOT NULL,
    owner         text NOT NULL,
    retention     interval NOT NULL,
    dedup_window  interval NOT NULL,
    has_lookup    boolean NOT NULL,
    manual_resend boolean NOT NULL,
    fault         text NOT NULL DEFAULT '',
    PRIMARY KEY (name, instance)
);

-- ANALYZE would keep samples of users' content where erasing does not reach.
ALTER TABLE postroom.operation ALTER input SET STATISTICS 0, ALTER result SET STATISTICS 0, ALTER response SET STATISTICS 0;
ALTER TABLE postroom.operation_event ALTER result SET STATISTICS 0, ALTER response SET STATISTICS 0;
ALTER TABLE postroom.operation_conflict ALTER input SET STATISTICS 0;

INSERT INTO postroom.migration (version, oldest_client) VALUES (4, 1);
