-- A header's value may also be {"base64": "..."}, for bytes that are not text. It counts for the bytes that it stands for.
-- The previous release's relay holds such a message as invalid.
CREATE OR REPLACE FUNCTION postroom.headers_size(headers jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    name  text;
    value jsonb;
    plain text;
    size  bigint := 0;
    n     integer := 0;
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        PERFORM postroom.refuse('headers', 'must be a JSON object of strings');
    END IF;
    FOR name, value IN SELECT * FROM jsonb_each(headers) LOOP
        n := n + 1;
        plain := value #>> '{}';
        IF n > 100 THEN
            PERFORM postroom.refuse('headers', 'has more than 100 entries');
        ELSIF name = '' OR NOT postroom.is_name(name) THEN
            PERFORM postroom.refuse('headers', 'has a name that is not 1 to 255 bytes without control characters');
        ELSIF name IN ('message_id', 'ce_id', 'ce_type', 'ce_time', 'ce_specversion') THEN
            PERFORM postroom.refuse('headers', format('has "%s", which the relay writes; set message_id or type instead', name));
        ELSIF name = 'ce_eventversion' AND plain !~ '^[1-9][0-9]{0,8}$' THEN
            PERFORM postroom.refuse('headers', 'has a "ce_eventversion" that is not a number from 1 to 999999999');
        ELSIF name = 'ce_deadline' AND plain !~ '^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]\d\d:\d\d)$' THEN
            PERFORM postroom.refuse('headers', 'has a "ce_deadline" that is not an RFC 3339 time');
        ELSIF jsonb_typeof(value) = 'string' THEN
            size := size + octet_length(name) + octet_length(plain) + 8;
            CONTINUE;
        END IF;
        plain := replace(value ->> 'base64', E'\n', ''); -- encode() breaks its lines
        IF (value = jsonb_build_object('base64', value ->> 'base64') AND length(plain) % 4 = 0 AND plain ~ '^[A-Za-z0-9+/]*={0,2}$') IS NOT TRUE THEN
            PERFORM postroom.refuse('headers', format('has a value for "%s" that is not a string, nor {"base64": "..."}', name));
        END IF;
        size := size + octet_length(name) + length(rtrim(plain, '=')) * 3 / 4 + 8;
    END LOOP;
    RETURN size;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (19, 1);
