DROP TABLE postroom.operation_cause, postroom.operation_batch, postroom.cause_secret;
DROP FUNCTION postroom.crypt_cause;
ALTER TABLE postroom.operation DROP origin;
ALTER TABLE postroom.operation_conflict DROP origin;
DELETE FROM postroom.migration WHERE version = 7;
