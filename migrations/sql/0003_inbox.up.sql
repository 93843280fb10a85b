INSERT INTO postroom.migration (version, oldest_client) VALUES (3, 1);
