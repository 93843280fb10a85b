INSERT INTO postroom.migration (version, oldest_client) VALUES (8, 1);
