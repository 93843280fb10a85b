DROP ROUTINE postroom.operation_lock, postroom.operation_in_outage, postroom.operation_save;
DELETE FROM postroom.migration WHERE version = 17;
