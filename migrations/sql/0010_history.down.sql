-- Messages that are set aside stay scheduled for the year 9999.
ALTER TABLE postroom.scheduled DROP aside_due_at;
DROP FUNCTION postroom.history_gate_relay, postroom.history_gate_consumer, postroom.history_end_term CASCADE;
ALTER TABLE postroom.inbox_worker DROP checks_history;
DROP FUNCTION postroom.history_adopt, postroom.history_part, postroom.history_hold, postroom.history_slot,
    postroom.history_fix_sequences, postroom.history_lagging, postroom.history_never;
DROP VIEW postroom.history_here, postroom.incarnation;
DROP FUNCTION postroom.history_adopted, postroom.history_unvouchable, postroom.history_server, postroom.history_check, postroom.history_incarnation;
DROP TABLE postroom.history_token, postroom.history_loss, postroom.history_pulse, postroom.history;
DELETE FROM postroom.migration WHERE version = 10;
