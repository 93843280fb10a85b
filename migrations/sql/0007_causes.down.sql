DROP TABLE postroom.operation_cause, postroom.operation_batch;
ALTER TABLE postroom.operation DROP origin;
ALTER TABLE postroom.operation_conflict DROP origin;
DELETE FROM postroom.migration WHERE version = 7;
