INSERT INTO postroom.migration (version, oldest_client) VALUES (2, 1);
