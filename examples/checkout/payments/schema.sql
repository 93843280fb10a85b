CREATE TABLE IF NOT EXISTS payment (
    tenant   text NOT NULL DEFAULT current_setting('app.tenant') CHECK (tenant <> ''),
    order_id text PRIMARY KEY,
    charge   text NOT NULL DEFAULT '',      -- the bank's reference, once it has charged
    unwanted boolean NOT NULL DEFAULT false -- the order was cancelled after the bank had been called
);
ALTER TABLE payment ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own ON payment;
CREATE POLICY own ON payment USING (tenant = current_setting('app.tenant'));
GRANT SELECT, INSERT, UPDATE, DELETE ON payment TO checkout_tenant;
