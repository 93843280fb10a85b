DELETE FROM postroom.migration WHERE version = 13;
