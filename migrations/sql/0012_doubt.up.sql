-- A cancelled operation is never called, whichever build's operator or worker finds it.
-- Until its key is submitted too, it has no input and an empty fingerprint.
ALTER TABLE postroom.operation ADD cancelled boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT operation_cancelled_is_final CHECK (NOT cancelled OR state IN ('permanent_failed', 'succeeded')) NOT VALID,
    -- When its first task is known to have existed. It may have been called in any loss that was detected
    -- after the least of this, task_created_at and created_at.
    ADD existed_at timestamptz,
    -- The detection of the latest loss that the row takes into account.
    ADD loss_at timestamptz;

-- The names of the operations that a person has cleared of this loss's doubt. '*' is all.
ALTER TABLE postroom.history_loss ADD cleared text[] NOT NULL DEFAULT '{}';

-- What the database's history means for one operation. A loss rewrites no operation: each meets it when it is next taken.
-- detected_at and restore_point span the losses that it has yet to take into account.
CREATE FUNCTION postroom.operation_history(p_name text, p_existed_at timestamptz, p_loss_at timestamptz,
    OUT incarnation uuid, OUT adopted boolean, OUT undecided boolean, OUT detected_at timestamptz, OUT restore_point timestamptz, OUT cleared boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    -- Nearly always there is nothing to weigh, which one small query shows.
    IF NOT pg_is_in_recovery() THEN
        SELECT token, true, false, false INTO incarnation, adopted, undecided, cleared FROM postroom.incarnation
        WHERE EXISTS (SELECT FROM postroom.history WHERE undecided_until IS NULL) AND NOT EXISTS (SELECT FROM postroom.history_loss);
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    incarnation := postroom.history_incarnation();
    SELECT h.undecided_until IS NOT NULL AND p_existed_at <= h.since, l.*
    INTO undecided, detected_at, restore_point, cleared
    FROM postroom.history h, (
        SELECT max(l.detected_at) FILTER (WHERE is_new), min(l.restore_point) FILTER (WHERE is_new),
            coalesce(bool_and(ok) FILTER (WHERE is_new), bool_and(ok) FILTER (WHERE NOT is_new), false)
        FROM postroom.history_loss l, LATERAL (SELECT l.detected_at IS DISTINCT FROM p_loss_at AS is_new, l.cleared && ARRAY['*', p_name] AS ok) f
        WHERE l.detected_at >= greatest(p_existed_at, p_loss_at)) l
    WHERE h.one;
    adopted := incarnation IS NOT NULL;
    IF NOT adopted THEN
        -- A new timeline waits for a process that can judge it, unless none was running.
        adopted := postroom.history_adopted() AND NOT EXISTS (
            SELECT FROM postroom.history h, postroom.history_here here, postroom.history_pulse p
            WHERE here.timeline NOT IN (0, h.timeline) AND NOT here.upgraded AND NOT p.stopped AND p.seen_at = here.pulse);
    END IF;
END $$;

-- Every call, lookup and run of a hook begins with a new token. This stops the workers of releases that know no history.
CREATE FUNCTION postroom.operation_gate() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    h record := postroom.operation_history(NEW.name, least(NEW.existed_at, NEW.task_created_at, NEW.created_at), NEW.loss_at);
BEGIN
    IF NOT h.adopted THEN
        RAISE EXCEPTION 'the database is not adopted, so no operation runs (run `postroom adopt` to see the choices)' USING ERRCODE = 'PR002';
    ELSIF NEW.attempts > OLD.attempts AND (h.undecided OR h.detected_at IS NOT NULL AND NOT h.cleared) THEN
        RAISE EXCEPTION 'the operation may have been called in history that the database has lost; a worker of a later release must check it first'
            USING ERRCODE = 'PR002';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER gate BEFORE UPDATE ON postroom.operation FOR EACH ROW
    WHEN (NEW.token <> '' AND NEW.token <> OLD.token) EXECUTE FUNCTION postroom.operation_gate();

-- Whoever may change operations may clear a loss, and whoever may run the other functions may run these.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT a.grantee::regrole::text FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'postroom.operation'::regclass AND a.privilege_type = 'UPDATE' AND a.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE 'GRANT UPDATE (cleared) ON postroom.history_loss TO ' || role;
    END LOOP;
    FOR role IN
        SELECT a.grantee::regrole::text FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_begin'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.operation_history, postroom.operation_gate TO ' || role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (12, 1);
