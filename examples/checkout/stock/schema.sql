CREATE TABLE IF NOT EXISTS stock (
    tenant   text NOT NULL DEFAULT current_setting('app.tenant') CHECK (tenant <> ''),
    item     text NOT NULL,
    count    integer NOT NULL CHECK (count >= 0),
    PRIMARY KEY (tenant, item)
);
ALTER TABLE stock ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own ON stock;
CREATE POLICY own ON stock USING (tenant = current_setting('app.tenant'));
GRANT SELECT, INSERT, UPDATE, DELETE ON stock TO checkout_tenant;

CREATE TABLE IF NOT EXISTS reservation (
    tenant   text NOT NULL DEFAULT current_setting('app.tenant') CHECK (tenant <> ''),
    order_id text PRIMARY KEY,
    item     text NOT NULL
);
ALTER TABLE reservation ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own ON reservation;
CREATE POLICY own ON reservation USING (tenant = current_setting('app.tenant'));
GRANT SELECT, INSERT, UPDATE, DELETE ON reservation TO checkout_tenant;
