INSERT INTO postroom.migration (version, oldest_client) VALUES (13, 1);
