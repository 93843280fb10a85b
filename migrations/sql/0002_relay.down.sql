DROP TRIGGER doorbell ON postroom.outbox;
DROP FUNCTION postroom.ring, postroom.relay_files, postroom.relay_begin, postroom.relay_check, postroom.relay_read,
    postroom.relay_read_held, postroom.relay_delete, postroom.relay_log, postroom.relay_hold, postroom.relay_promote,
    postroom.relay_expire_sent, postroom.relay_fit, postroom.relay_peek;
DROP TABLE postroom.relay_lease, postroom.relay_instance, postroom.relay_token, postroom.paused_topic, postroom.held,
    postroom.held_original, postroom.sent, postroom.sent_slot, postroom.topic_size;
DROP FUNCTION postroom.note_topic_sizes;
DELETE FROM postroom.migration WHERE version = 2;
