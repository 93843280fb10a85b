DROP FUNCTION postroom.inbox_ignore, postroom.inbox_audit_start;
DROP TRIGGER stamp_new ON postroom.inbox_route;
DROP TRIGGER stamp_back ON postroom.inbox_route;
ALTER TABLE postroom.inbox_route DROP revised_at;
DROP TRIGGER keep_age ON postroom.parked;
DROP FUNCTION postroom.inbox_keep_age;
ALTER TABLE postroom.parked DROP old_since;
DROP TABLE postroom.inbox_ignored, postroom.inbox_position;
DELETE FROM postroom.migration WHERE version = 11;
