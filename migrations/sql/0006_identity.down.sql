-- Nothing is left to compare an undecided message, so a person must.
UPDATE postroom.parked SET state = 'dead', reason = 'conflict', dead_at = now(), due_at = NULL, lease = NULL
WHERE undecided AND closed_at IS NULL;

DROP FUNCTION postroom.inbox_id_hash, postroom.inbox_dated, postroom.inbox_too_old, postroom.inbox_difference, postroom.inbox_seal_v2,
    postroom.inbox_seen_v2, postroom.inbox_retake_v2, postroom.inbox_claim_v2, postroom.inbox_claim_bare_v2, postroom.inbox_park_v2;
DROP TABLE postroom.inbox_purged, postroom.inbox_secret;
ALTER TABLE postroom.inbox DROP COLUMN fingerprint, DROP COLUMN upgraded, DROP COLUMN record_offset, DROP COLUMN partition;
ALTER TABLE postroom.parked DROP COLUMN fingerprint, DROP COLUMN undecided;
ALTER TABLE postroom.inbox_scope DROP COLUMN purged_ids, DROP COLUMN purged_offsets;
DELETE FROM postroom.migration WHERE version = 6;
