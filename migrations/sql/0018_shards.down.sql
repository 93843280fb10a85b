ALTER TABLE postroom.parked DROP unplaced;
DROP TABLE postroom.inbox_passed, postroom.inbox_shard;
DELETE FROM postroom.migration WHERE version = 18;
