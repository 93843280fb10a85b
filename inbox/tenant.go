package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// TenantConfig tunes [Tenant]. The zero value is ready to use.
type TenantConfig struct {
	// Header names the message's tenant. Empty means "tenant".
	Header string
	// Setting is what policies read with current_setting. Its name must have a dot. Empty means "app.tenant".
	Setting string
	// Role, if set, is the role under which handlers run. Policies do not bind a superuser or, unless forced, a table's owner.
	Role string

	// Schema, if set, gives each tenant a schema: "tenant_*" makes the search path tenant_acme for the tenant acme.
	// It has one * and some other text. Whoever can set the header can reach every schema that fits it.
	Schema string
	// SchemaOf takes the place of Schema where names follow no pattern. It returns "" for a tenant that it does not know.
	SchemaOf func(tenant string) string
	// Shared are searched after the tenant's schema, such as "public" for extensions. No other schema is.
	Shared []string
}

// With returns a context that belongs to a tenant, as a handler's does under [Tenant]. Its messages get the header.
// The hooks of its operations, and its local operations, run with the setting, the role and the schema.
// It sets nothing in a transaction of your own, as [SetTenant] does.
func (cfg TenantConfig) With(ctx context.Context, tenant string) context.Context {
	return task.WithBaggage(ctx, cfg.baggage(tenant))
}

func (cfg TenantConfig) baggage(tenant string) task.Baggage {
	header, setting := cfg.names()
	b := task.Baggage{Settings: map[string]string{setting: tenant}, Role: cfg.Role, Schemas: cfg.searchPath(tenant)}
	if task.CheckPropagated(header) == nil { // a CloudEvents attribute can name a tenant, but is never copied
		b.Headers = map[string]string{header: tenant}
	}
	return b
}

func (cfg TenantConfig) names() (header, setting string) {
	return cmp.Or(cfg.Header, "tenant"), cmp.Or(cfg.Setting, "app.tenant")
}

// searchPath is nil without tenant schemas. Its first name is empty if the tenant can have none.
func (cfg TenantConfig) searchPath(tenant string) []string {
	var schema string
	switch {
	case cfg.Schema == "" && cfg.SchemaOf == nil:
		return nil
	case tenant == "" || cfg.check() != nil:
	case cfg.SchemaOf != nil:
		schema = cfg.SchemaOf(tenant)
	default:
		schema = strings.Replace(cfg.Schema, "*", tenant, 1)
	}
	// In a search path, $user and pg_temp stand for other schemas even when they are quoted.
	if !task.IsName(schema) || schema == "$user" || schema == "information_schema" || strings.HasPrefix(schema, "pg_") || slices.Contains(cfg.Shared, schema) {
		schema = ""
	}
	return append([]string{schema}, cfg.Shared...)
}

// check keeps a tenant's name from going into one of the server's own settings, such as the role, and from choosing any schema at all.
func (cfg TenantConfig) check() error {
	switch _, setting := cfg.names(); {
	case !strings.Contains(setting, "."):
		return fmt.Errorf("TenantConfig.Setting is %q; use a name with a dot, such as app.tenant", setting)
	case cfg.Schema != "" && cfg.SchemaOf != nil:
		return errors.New("TenantConfig has both Schema and SchemaOf; give one")
	case cfg.Schema != "" && (strings.Count(cfg.Schema, "*") != 1 || cfg.Schema == "*"):
		return fmt.Errorf("TenantConfig.Schema is %q; use one * with a prefix or a suffix, such as tenant_*, or else SchemaOf", cfg.Schema)
	case len(cfg.Shared) > 0 && cfg.Schema == "" && cfg.SchemaOf == nil:
		return errors.New("TenantConfig.Shared needs Schema or SchemaOf")
	}
	return nil
}

// ErrUnknownTenant means that a tenant's name is not one that it can have, or that its schema is absent or closed to the role.
var ErrUnknownTenant = errors.New("the tenant is not known")

// SetTenant does in a transaction of your own what [Tenant] does in a handler's. The setting, the role and the search path
// last until tx ends. It returns the context of [TenantConfig.With], with which to enqueue.
func SetTenant(ctx context.Context, tx outbox.Tx, cfg TenantConfig, tenant string) (context.Context, error) {
	b := cfg.baggage(tenant)
	if err := cfg.set(ctx, tx, tenant, b.Schemas); err != nil {
		return ctx, fmt.Errorf("set the tenant: %w", err)
	}
	return task.WithBaggage(ctx, b), nil
}

func (cfg TenantConfig) set(ctx context.Context, tx outbox.Tx, tenant string, schemas []string) error {
	switch err := cfg.check(); {
	case err != nil:
		return err
	case tx == nil:
		return errors.New("the transaction is nil")
	case tenant == "":
		return fmt.Errorf("%w: its name is empty", ErrUnknownTenant)
	case !utf8.ValidString(tenant) || strings.ContainsRune(tenant, 0):
		return fmt.Errorf("%w: its name is not text", ErrUnknownTenant)
	case schemas != nil && schemas[0] == "":
		return fmt.Errorf("%w: its name leads to no schema of a tenant's", ErrUnknownTenant)
	}
	_, setting := cfg.names()
	err := pgtx.SetLocal(ctx, tx, setting, tenant, cfg.Role)
	if err == nil && schemas != nil { // after the role, which must be able to use the schema
		err = pgtx.SetSearchPath(ctx, tx, schemas)
	}
	if errors.Is(err, pgtx.ErrNoSchema) {
		return fmt.Errorf("%w: %w", ErrUnknownTenant, err)
	}
	return err
}

// Tenant returns middleware that sets each message's tenant for row-level security, and its schema, until its handler has returned.
// A message without one, or with [ErrUnknownTenant], does not reach its handler, and becomes a dead letter.
// The tenant travels on, as [TenantConfig.With] describes.
func Tenant(cfg TenantConfig) func(next Handler) Handler {
	return TenantOf(cfg, func(tx *sqlx.Tx) outbox.Tx { return tx })
}

// TenantOf is [Tenant] for package pgxinbox.
func TenantOf[Tx any](cfg TenantConfig, adapt func(Tx) outbox.Tx) func(next HandlerOf[Tx]) HandlerOf[Tx] {
	header, _ := cfg.names()
	return func(next HandlerOf[Tx]) HandlerOf[Tx] {
		if err := cfg.check(); err != nil {
			panic(err.Error()) // This runs under the guard, and so becomes the error of Run.
		}
		return func(ctx context.Context, tx Tx, m Message) error {
			tenant := m.Header(header)
			if tenant == "" {
				return retry.Permanent(fmt.Errorf("the message has no header %q, so its tenant is not known", header))
			}
			ctx, err := SetTenant(ctx, adapt(tx), cfg, tenant)
			if errors.Is(err, ErrUnknownTenant) {
				return retry.Permanent(err)
			} else if err != nil {
				return err
			}
			return next(ctx, tx, m)
		}
	}
}
