INSERT INTO postroom.migration (version, oldest_client) VALUES (15, 1);
