DROP INDEX IF EXISTS postroom.inbox_conversation;
ALTER TABLE postroom.operation DROP baggage, DROP conversation;
ALTER TABLE postroom.operation_conflict DROP baggage, DROP conversation;
DELETE FROM postroom.migration WHERE version = 15;
