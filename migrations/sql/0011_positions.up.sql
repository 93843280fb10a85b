INSERT INTO postroom.migration (version, oldest_client) VALUES (11, 1);
