DROP FUNCTION postroom.inbox_finish, postroom.inbox_close, postroom.inbox_park, postroom.inbox_advance, postroom.inbox_lock,
    postroom.inbox_claim_bare, postroom.inbox_claim, postroom.inbox_retake, postroom.inbox_seen, postroom.inbox_seal,
    postroom.inbox_unsealed, postroom.inbox_import, postroom.inbox_scope_of, postroom.inbox_consumer,
    postroom.inbox_kept_from, postroom.inbox_time, postroom.inbox_unpack, postroom.inbox_pack;
DROP TABLE postroom.replay_span, postroom.replay, postroom.inbox_version, postroom.inbox_running, postroom.inbox_route,
    postroom.inbox_worker, postroom.inbox_gap, postroom.inbox_flood, postroom.parked_attempt, postroom.parked,
    postroom.inbox_key, postroom.inbox, postroom.inbox_scope, postroom.consumer;
DELETE FROM postroom.migration WHERE version = 3;
