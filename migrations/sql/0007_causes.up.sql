INSERT INTO postroom.migration (version, oldest_client) VALUES (7, 1);
