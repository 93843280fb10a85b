ALTER TABLE postroom.operation DROP cancelled;
DELETE FROM postroom.migration WHERE version = 12;
