DROP INDEX IF EXISTS postroom.held_unalerted, postroom.operation_conflict_unalerted;
DROP TABLE postroom.alert;
DROP FUNCTION IF EXISTS postroom.note_topic_sizes CASCADE;
DROP TABLE IF EXISTS postroom.topic_size;
DROP INDEX IF EXISTS postroom.parked_needs_person, postroom.held_needs_person, postroom.operation_needs_person,
    postroom.operation_conflict_needs_person, postroom.held_original_held_id, postroom.parked_operation;
DROP TABLE postroom.audit, postroom.stat;
DROP FUNCTION postroom.audit_refuse_change;
DELETE FROM postroom.migration WHERE version = 5;
