-- baggage        JSON: the headers, ids and tenant that go to the operation's calls, lookups and hook. It is content.
-- conversation   the tag of its correlation id, if it has one.
ALTER TABLE postroom.operation ADD baggage bytea, ADD conversation bigint;
ALTER TABLE postroom.operation_conflict ADD baggage bytea, ADD conversation bigint;
ALTER TABLE postroom.operation ALTER baggage SET STATISTICS 0;
ALTER TABLE postroom.operation_conflict ALTER baggage SET STATISTICS 0;

-- These steps read their table under a lock, so a large table goes without. Only a thorough trace then searches it.
DO $$
BEGIN
    IF pg_relation_size('postroom.inbox') < 32 << 20 THEN
        CREATE INDEX inbox_conversation ON postroom.inbox (conversation) WHERE conversation IS NOT NULL;
    END IF;
    IF pg_relation_size('postroom.operation') < 32 << 20 THEN
        CREATE INDEX operation_conversation ON postroom.operation (conversation) WHERE conversation IS NOT NULL;
    END IF;
END $$;

INSERT INTO postroom.migration (version, oldest_client) VALUES (15, 1);
