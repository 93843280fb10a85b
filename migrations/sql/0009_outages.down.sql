DROP TABLE postroom.operation_outage;
DELETE FROM postroom.migration WHERE version = 9;
