-- The statements that every call runs twice. Planning them takes longer than running them, and a function
-- keeps its plans, behind a pooler too.

-- Locks those of p_keys, and the p_due other operations that have been due for longest, as far as nobody has locked them.
-- It overrules a session whose commits a crash or a failover could take back.
CREATE FUNCTION postroom.operation_lock(p_name text, p_keys text[], p_due integer) RETURNS SETOF postroom.operation
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_key text;
BEGIN
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    FOREACH v_key IN ARRAY p_keys LOOP
        RETURN QUERY SELECT * FROM postroom.operation WHERE name = p_name AND key = v_key FOR NO KEY UPDATE SKIP LOCKED;
    END LOOP;
    RETURN QUERY SELECT * FROM postroom.operation WHERE name = p_name AND next_at <= now() AND NOT local AND key <> ALL (p_keys)
        ORDER BY next_at LIMIT p_due FOR NO KEY UPDATE SKIP LOCKED;
END $$;

CREATE FUNCTION postroom.operation_in_outage(p_name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM FROM postroom.operation_outage WHERE name = p_name AND lapses_at > now();
    RETURN FOUND;
END $$;

-- Writes locked rows, and their new events. An event's Row is its place in p_keys. The retention counts from the later of
-- now and the task's own time, so that a task stamped by a fast clock cannot outlive its record and still look young.
CREATE FUNCTION postroom.operation_save(p_name text, p_keys text[], p_results bytea[], p_rows text, p_events text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH history AS (
        INSERT INTO postroom.operation_event
            (name, key, from_state, to_state, actor, who, attempt, cause, response, result, reference, trace_id, wait_ms, token, report)
        SELECT p_name, p_keys[e."Row"], e."From", e."To", e."Actor", e."Who", e."Attempt", e."Cause", e."Response", decode(e."Result", 'base64'),
            e."Reference", e."TraceID", e."Wait" / 1000000, e."Token", e."Report"
        FROM json_to_recordset(p_events::json) AS e ("Row" integer, "From" text, "To" text, "Actor" text, "Who" text, "Attempt" integer,
            "Cause" text, "Response" text, "Result" text, "Reference" text, "TraceID" text, "Wait" bigint, "Token" text, "Report" text))
    UPDATE postroom.operation o SET
        state = r."State", result = p_results[r."Row"], response = r."Response", reference = r."Reference", cause = r."Cause",
        attempts = r."Attempts", sent = r."Sent", in_doubt = r."InDoubt", accepted = r."Accepted", overlap = r."Overlap", token = r."Token",
        next_at = r."NextAt", quiet_at = r."QuietAt", dedup_until = r."DedupUntil", result_by = r."ResultBy", deadline = r."Deadline",
        round_at = r."RoundAt", round_attempts = r."RoundAttempts", checks = r."Checks", hook_due = r."HookDue", reports = r."Reports",
        changed_at = r."ChangedAt", owner = r."Owner", loss_at = r."LossAt", attention = r."Attention",
        attention_at = CASE WHEN o.attention = r."Attention" THEN o.attention_at WHEN r."Attention" IS NOT NULL THEN clock_timestamp() END,
        alerted_at = CASE WHEN o.attention = r."Attention" THEN o.alerted_at END,
        expires_at = CASE WHEN r."Done" THEN greatest(clock_timestamp(), o.task_created_at) + o.retention END
    FROM json_to_recordset(p_rows::json) AS r ("Row" integer, "State" text, "Response" text, "Reference" text, "Cause" text, "Token" text,
        "Owner" text, "Attention" text, "Attempts" integer, "Sent" integer, "RoundAttempts" integer, "Checks" integer,
        "InDoubt" boolean, "Accepted" boolean, "Overlap" boolean, "HookDue" boolean, "Reports" boolean, "Done" boolean,
        "NextAt" timestamptz, "QuietAt" timestamptz, "DedupUntil" timestamptz, "ResultBy" timestamptz, "Deadline" timestamptz,
        "RoundAt" timestamptz, "ChangedAt" timestamptz, "LossAt" timestamptz)
    -- The subquery makes it one lookup for each row, whatever the statistics say.
    WHERE o.ctid = (SELECT ctid FROM postroom.operation WHERE name = p_name AND key = p_keys[r."Row"]);
END $$;

-- Whoever may run the other functions may run these.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT a.grantee::regrole::text FROM pg_proc p, aclexplode(p.proacl) a WHERE p.oid = 'postroom.relay_begin'::regproc AND a.grantee <> 0
    LOOP
        EXECUTE 'GRANT EXECUTE ON FUNCTION postroom.operation_lock, postroom.operation_in_outage, postroom.operation_save TO ' || role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (17, 1);
