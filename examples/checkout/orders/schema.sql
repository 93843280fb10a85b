CREATE TABLE IF NOT EXISTS orders (
    tenant   text NOT NULL DEFAULT current_setting('app.tenant') CHECK (tenant <> ''),
    id       text PRIMARY KEY,
    cents    bigint NOT NULL,
    state    text NOT NULL DEFAULT 'pending' -- then 'confirmed', or why it was cancelled
);
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own ON orders;
CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant'));
GRANT SELECT, INSERT, UPDATE, DELETE ON orders TO checkout_tenant;
