INSERT INTO postroom.migration (version, oldest_client) VALUES (12, 1);
