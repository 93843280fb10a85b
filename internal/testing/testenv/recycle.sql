CREATE SCHEMA recycle;

-- A schema as the migrations and its fixture left it. grants and seed are the statements that put its privileges and its first rows back.
CREATE TABLE recycle.spare (name text PRIMARY KEY, objects oid[] NOT NULL, tables oid[] NOT NULL, roles oid[] NOT NULL,
    shape text NOT NULL, grants text, seed text NOT NULL);

CREATE FUNCTION recycle.objects(s text) RETURNS oid[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(s))
$$;

CREATE FUNCTION recycle.tables(s text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
    objects oid[] := recycle.objects(s);
BEGIN
    RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (objects) AND relkind IN ('r', 'p'));
END $$;

-- Changes when the schema's objects, privileges or versions do.
CREATE FUNCTION recycle.shape(s text) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    objects  oid[] := recycle.objects(s);
    versions text;
BEGIN
    EXECUTE format('SELECT string_agg(xmin::text, '','' ORDER BY version) FROM %I.migration', s) INTO versions;
    RETURN (SELECT md5(string_agg(part, ' ' ORDER BY part)) FROM (
        SELECT versions
        UNION ALL SELECT unnest(objects)::text
        UNION ALL SELECT (nspowner, coalesce(nspacl, acldefault('n', nspowner)))::text FROM pg_namespace WHERE oid = s::regnamespace
        UNION ALL SELECT (oid, relname, relowner, reloptions, relpersistence, relrowsecurity, relreplident,
            coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)))::text FROM pg_class WHERE oid = ANY (objects)
        UNION ALL SELECT (oid, proname, proowner, proconfig, prosecdef, md5(prosrc),
            ARRAY(SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text ORDER BY 1))::text FROM pg_proc WHERE oid = ANY (objects)
        UNION ALL SELECT (attrelid, attname, atttypid, attnotnull, attstattarget, attacl)::text FROM pg_attribute WHERE attrelid = ANY (objects) AND attnum > 0
        UNION ALL SELECT (oid, tgenabled)::text FROM pg_trigger WHERE tgrelid = ANY (objects)
        UNION ALL SELECT (seqrelid, seqincrement, seqmax, seqcache)::text FROM pg_sequence WHERE seqrelid = ANY (objects)
        UNION ALL SELECT objid::text FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (objects)
    ) AS parts (part));
END $$;

CREATE FUNCTION recycle.remember(s text) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    tables oid[] := recycle.tables(s);
    t      regclass;
    rows   json;
    seed   text := '';
BEGIN
    FOR t IN SELECT oid FROM pg_class WHERE oid = ANY (tables) AND relname <> 'migration' AND pg_relation_size(oid) > 0 LOOP
        EXECUTE format('SELECT json_agg(t) FROM %s t', t) INTO rows;
        -- A table of one row draws its ids and secrets again.
        seed := seed || CASE WHEN rows -> 0 -> 'one' IS NOT NULL THEN format('INSERT INTO %s DEFAULT VALUES;', t)
            ELSE format('INSERT INTO %s SELECT * FROM json_populate_recordset(NULL::%1$s, %L);', t, coalesce(rows, '[]')) END;
    END LOOP;
    INSERT INTO recycle.spare VALUES (s, recycle.objects(s), tables, ARRAY(SELECT oid FROM pg_roles WHERE starts_with(rolname, s)), recycle.shape(s), (
        SELECT 'GRANT EXECUTE ON ROUTINE ' || string_agg(oid::regprocedure::text, ', ') || ' TO PUBLIC' FROM pg_proc
        WHERE pronamespace = s::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')), seed);
END $$;

-- Takes away a test's objects, roles and rows. It reports whether the schema is then as it was remembered.
-- A sequential scan of pg_class would take the size of every other schema's tables as well.
CREATE FUNCTION recycle.empty(s text) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 20 SET session_replication_role = replica
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    spare recycle.spare;
    extra text;
BEGIN
    SELECT * INTO STRICT spare FROM recycle.spare WHERE name = s;
    IF coalesce(to_regclass(s || '.migration'), 0) <> ALL (spare.tables) OR EXISTS (
        SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND state <> 'idle' AND strpos(query, s) > 0
    ) THEN
        RETURN false;
    END IF;
    -- Tables go first, since they take their own sequences along.
    SELECT string_agg(format('DROP %s IF EXISTS %s CASCADE', o.type, o.identity), ';' ORDER BY o.type <> 'table') INTO extra
    FROM (SELECT classid, objid FROM pg_depend
          WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(s) AND objid <> ALL (spare.objects) OFFSET 0) added,
        pg_identify_object(classid, objid, 0) o
    WHERE o.type IN ('table', 'view', 'sequence', 'function', 'procedure', 'type');
    EXECUTE coalesce(extra, '');
    SELECT string_agg(quote_ident(rolname), ', ') INTO extra FROM pg_roles WHERE starts_with(rolname, s) AND oid <> ALL (spare.roles);
    IF extra IS NOT NULL THEN
        EXECUTE format('DROP OWNED BY %s; DROP ROLE %1$s; %s', extra, spare.grants);
    END IF;
    IF recycle.shape(s) <> spare.shape THEN
        RETURN false;
    END IF;
    EXECUTE 'LOCK ' || array_to_string(spare.tables::regclass[], ', ');
    SELECT string_agg(oid::regclass::text, ', ') INTO extra FROM pg_class
    WHERE oid = ANY (spare.tables) AND relname <> 'migration' AND (pg_relation_size(oid) > 0 OR reltuples >= 0);
    EXECUTE format('TRUNCATE %s CASCADE', extra);
    DELETE FROM pg_statistic WHERE starelid = ANY (spare.tables);
    PERFORM pg_stat_reset_single_table_counters(oid) FROM (
        SELECT unnest(spare.tables) UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = ANY (spare.tables)) AS counted (oid);
    PERFORM setval(seqrelid, seqstart, false) FROM pg_sequence WHERE seqrelid = ANY (spare.objects);
    EXECUTE spare.seed;
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR dependent_objects_still_exist THEN
    RETURN false;
END $$;
