INSERT INTO postroom.migration (version, oldest_client) VALUES (9, 1);
