DROP FUNCTION postroom.relay_delete, postroom.relay_delete_v2;
ALTER FUNCTION postroom.relay_delete_rows RENAME TO relay_delete;
DROP TABLE postroom.acknowledged, postroom.verification;
ALTER TABLE postroom.relay_lease DROP acknowledged_since;
DELETE FROM postroom.migration WHERE version = 16;
