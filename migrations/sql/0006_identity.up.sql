INSERT INTO postroom.migration (version, oldest_client) VALUES (6, 1);
