INSERT INTO postroom.migration (version, oldest_client) VALUES (14, 1);
