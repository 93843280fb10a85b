-- Nothing is left to compare an undecided message, so a person must.
UPDATE postroom.parked SET state = 'dead', reason = 'conflict', dead_at = now(), due_at = NULL, lease = NULL
WHERE undecided AND closed_at IS NULL;

-- As in 0003. They differ only in a database that is not UTF8.
CREATE OR REPLACE FUNCTION postroom.inbox_pack(message_id text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN message_id COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
        THEN decode('00' || replace(message_id, '-', ''), 'hex') ELSE convert_to(message_id, 'UTF8') END
$$;
CREATE OR REPLACE FUNCTION postroom.inbox_unpack(id bytea) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN get_byte(id, 0) = 0 THEN encode(substring(id FROM 2), 'hex')::uuid::text ELSE convert_from(id, 'UTF8') END
$$;

DROP FUNCTION postroom.inbox_text, postroom.inbox_id_hash, postroom.inbox_dated, postroom.inbox_too_old, postroom.inbox_difference, postroom.inbox_seal_v2,
    postroom.inbox_session, postroom.inbox_reset, postroom.inbox_open_reset,
    postroom.inbox_seen_v2, postroom.inbox_retake_v2, postroom.inbox_claim_v2, postroom.inbox_claim_one, postroom.inbox_claim_bare_v2,
    postroom.inbox_is_held, postroom.inbox_scope_v2, postroom.inbox_park_v2;
DROP TABLE postroom.inbox_purged, postroom.inbox_secret;
ALTER TABLE postroom.inbox DROP COLUMN fingerprint, DROP COLUMN upgraded, DROP COLUMN record_offset, DROP COLUMN partition, DROP COLUMN conversation;
ALTER TABLE postroom.parked DROP COLUMN fingerprint, DROP COLUMN undecided;
ALTER TABLE postroom.inbox_scope DROP COLUMN prefix_length, DROP COLUMN purged_ids, DROP COLUMN purged_offsets;
DELETE FROM postroom.migration WHERE version = 6;
