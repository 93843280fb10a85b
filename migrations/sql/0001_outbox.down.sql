DROP PROCEDURE postroom.enqueue_checked;
DROP FUNCTION postroom.cancel, postroom.enqueue, postroom.enqueue_any, postroom.new_id, postroom.headers_size, postroom.is_name, postroom.refuse;
DROP TABLE postroom.budget, postroom.scheduled, postroom.outbox, postroom.migration;
