DROP TRIGGER gate ON postroom.operation;
DROP FUNCTION postroom.operation_gate, postroom.operation_history;
ALTER TABLE postroom.history_loss DROP cleared;
ALTER TABLE postroom.operation DROP cancelled, DROP existed_at, DROP loss_at;
DELETE FROM postroom.migration WHERE version = 12;
