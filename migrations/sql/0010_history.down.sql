DROP VIEW postroom.history_here, postroom.incarnation;
DROP FUNCTION postroom.history_adopted, postroom.history_unvouchable, postroom.history_server, postroom.history_check, postroom.history_incarnation;
DROP TABLE postroom.history_token, postroom.history_loss, postroom.history_pulse, postroom.history;
DELETE FROM postroom.migration WHERE version = 10;
