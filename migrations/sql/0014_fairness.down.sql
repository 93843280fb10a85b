DELETE FROM postroom.migration WHERE version = 14;
