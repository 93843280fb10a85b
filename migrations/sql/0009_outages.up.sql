-- An operation whose recent calls ended without an answer. The row is deleted when its streak and its score are zero.
-- Whoever locks it together with a row of postroom.operation locks that one first.
CREATE TABLE postroom.operation_outage (
    name         text PRIMARY KEY,
    streak       integer NOT NULL DEFAULT 0,     -- keys whose calls had an unknown outcome, in a row
    score        integer NOT NULL DEFAULT 0,     -- raised by those that need a person, and lowered by answers
    cause        text NOT NULL DEFAULT '',       -- the code of the last unknown outcome
    paused_at    timestamptz,                    -- since when waiting keys are called only as probes
    probes       integer NOT NULL DEFAULT 0,
    probed_at    timestamptz,                    -- when the last probe began, or else the pause
    probe_at     timestamptz,                    -- when the next may begin
    new_key_probes   integer NOT NULL DEFAULT 0, -- probes with a key that came after the probe before
    new_key_probe_at timestamptz,                -- when the next may begin with such a key
    lookups_fail boolean NOT NULL DEFAULT false, -- the last lookup got no answer either
    lapses_at    timestamptz NOT NULL DEFAULT '-infinity' -- after this the row says nothing
);

-- Whoever reads operations may read it, and whoever works them may write it.
DO $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT a.grantee, a.privilege_type
        FROM pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a
        WHERE c.oid = 'postroom.operation'::regclass AND a.privilege_type = 'SELECT'
           OR c.oid = 'postroom.operation_worker'::regclass AND a.privilege_type IN ('INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON postroom.operation_outage TO %s', g.privilege_type,
            CASE WHEN g.grantee = 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END);
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (9, 1);
