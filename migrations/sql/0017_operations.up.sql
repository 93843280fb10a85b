-- The statements that every call runs twice. Planning them takes longer than running them, and a function
-- keeps its plans, behind a pooler too.

-- Readies a transaction that workers share, and opens the cursor postroom_locked. That locks those of p_keys, and the p_due other
-- operations that have been due for longest, as far as nobody has locked them. Its columns are those that package oncestore scans.
-- It is a procedure so that it gives no row, and can travel with BEGIN and the FETCH.
CREATE PROCEDURE postroom.operation_lock(p_name text, p_keys text[], p_due integer, p_lock_ms integer, p_idle_ms integer)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_cursor refcursor := 'postroom_locked';
    -- Times and bytes are fetched as text, whose form must be known.
    v_set    text := set_config('lock_timeout', p_lock_ms::text, true) || set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true)
        || set_config('DateStyle', 'ISO', true) || set_config('bytea_output', 'hex', true);
    v_outage boolean := postroom.operation_in_outage(p_name);
    -- If history means nothing for the oldest row that there can be, it means nothing for any.
    v_oldest record := postroom.operation_history(p_name, '-infinity', NULL);
    v_history text := CASE WHEN v_oldest.adopted AND NOT v_oldest.undecided AND v_oldest.detected_at IS NULL THEN to_json(v_oldest) END;
BEGIN
    -- A crash or a failover must not take a lease back.
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    OPEN v_cursor NO SCROLL FOR
    SELECT name, key, state, local, fingerprint, input, result, response, erased_at IS NOT NULL, cancelled, reference, cause,
        attempts, sent, in_doubt, accepted, overlap, token, next_at, quiet_at, dedup_until, result_by, deadline,
        round_at, round_attempts, checks, hooked, hook_due, reports, coalesce(attention, ''), owner,
        source, consumer, coalesce(origin, ''), origin IS NULL, trace_id, traceparent, baggage, created_at, changed_at, clock_timestamp(),
        v_outage, least(existed_at, task_created_at, created_at), loss_at,
        coalesce(v_history, to_json(postroom.operation_history(name, least(existed_at, task_created_at, created_at), loss_at))::text)
    FROM (
        SELECT o.* FROM (SELECT unnest(p_keys)) k (wanted),
            LATERAL (SELECT * FROM postroom.operation WHERE name = p_name AND key = wanted FOR NO KEY UPDATE SKIP LOCKED) o
        UNION ALL
        SELECT * FROM (SELECT * FROM postroom.operation WHERE name = p_name AND next_at <= now() AND NOT local AND key <> ALL (p_keys)
            ORDER BY next_at LIMIT p_due FOR NO KEY UPDATE SKIP LOCKED) due) locked;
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
        revised_at = CASE WHEN o.state <> r."State" THEN clock_timestamp() ELSE o.revised_at END, -- spares the trigger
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
        EXECUTE 'GRANT EXECUTE ON ROUTINE postroom.operation_lock, postroom.operation_in_outage, postroom.operation_save TO ' || role;
    END LOOP;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (17, 1);
