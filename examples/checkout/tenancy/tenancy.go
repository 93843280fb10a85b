// Package tenancy is what the checkout's services agree on about tenants.
package tenancy

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgxio"
)

// snippet: config

// Config takes the header "tenant" to the setting app.tenant, under a role that policies bind.
var Config = inbox.TenantConfig{Role: "checkout_tenant"}

// snippet: end

// A role belongs to the server, so another database's migration may be making it too.
const createRole = `DO $$ BEGIN
	CREATE ROLE checkout_tenant ROLE CURRENT_USER;
EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$;`

// Migrate makes Postroom's tables, the role and a service's own tables. A real service does this with its migration tool.
func Migrate(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	if err := pgxio.Migrate(ctx, pool, migrations.Config{}); err != nil {
		return err
	}
	// snippet: grants
	grants, err := migrations.Grants(migrations.Config{}, Config.Role, "enqueue")
	if err != nil {
		return err
	}
	_, err = pool.Exec(ctx, createRole+grants+schema)
	// snippet: end
	return err
}
