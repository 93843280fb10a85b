DROP TABLE postroom.alert, postroom.audit, postroom.stat;
DROP FUNCTION postroom.audit_refuse_change;
DELETE FROM postroom.migration WHERE version = 5;
