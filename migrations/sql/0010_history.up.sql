INSERT INTO postroom.migration (version, oldest_client) VALUES (10, 1);
