DROP FUNCTION postroom.history_renew, postroom.relay_look, postroom.relay_unread, postroom.relay_beat, postroom.relay_view;

DELETE FROM postroom.migration WHERE version = 21;
