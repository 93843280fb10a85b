INSERT INTO postroom.migration (version, oldest_client) VALUES (4, 1);
