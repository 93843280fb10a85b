DROP TABLE postroom.operation_worker, postroom.operation_purged, postroom.operation_conflict,
    postroom.operation_event, postroom.operation;
DELETE FROM postroom.migration WHERE version = 4;
