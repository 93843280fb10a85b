-- A cancelled operation is never called, whichever build's operator or worker finds it.
-- Until its key is submitted too, it has no input and an empty fingerprint.
ALTER TABLE postroom.operation ADD cancelled boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT operation_cancelled_is_final CHECK (NOT cancelled OR state IN ('permanent_failed', 'succeeded')) NOT VALID;

INSERT INTO postroom.migration (version, oldest_client) VALUES (12, 1);
