package inbox

import (
	"cmp"
	"context"
	"fmt"
	"strings"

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
}

// With returns a context that belongs to a tenant, as a handler's does under [Tenant]. Its messages get the header.
// The hooks of its operations, and its local operations, run with the setting and the role.
// It sets nothing in a transaction of your own.
func (cfg TenantConfig) With(ctx context.Context, tenant string) context.Context {
	header, setting := cfg.names()
	b := task.Baggage{Settings: map[string]string{setting: tenant}, Role: cfg.Role}
	if task.CheckPropagated(header) == nil { // a CloudEvents attribute can name a tenant, but is never copied
		b.Headers = map[string]string{header: tenant}
	}
	return task.WithBaggage(ctx, b)
}

func (cfg TenantConfig) names() (header, setting string) {
	return cmp.Or(cfg.Header, "tenant"), cmp.Or(cfg.Setting, "app.tenant")
}

// Tenant returns middleware that sets each message's tenant for row-level security, until its handler has returned.
// A message without one does not reach its handler, and becomes a dead letter.
// The tenant travels on, as [TenantConfig.With] describes.
func Tenant(cfg TenantConfig) func(next Handler) Handler {
	return TenantOf(cfg, func(tx *sqlx.Tx) outbox.Tx { return tx })
}

// TenantOf is [Tenant] for package pgxinbox.
func TenantOf[Tx any](cfg TenantConfig, adapt func(Tx) outbox.Tx) func(next HandlerOf[Tx]) HandlerOf[Tx] {
	header, setting := cfg.names()
	return func(next HandlerOf[Tx]) HandlerOf[Tx] {
		if !strings.Contains(setting, ".") { // or a header could set one of the server's own, such as the role
			// This runs under the guard, and so becomes the error of Run.
			panic(fmt.Sprintf("TenantConfig.Setting is %q; use a name with a dot, such as app.tenant", setting))
		}
		return func(ctx context.Context, tx Tx, m Message) error {
			tenant := m.Header(header)
			if tenant == "" {
				return retry.Permanent(fmt.Errorf("the message has no header %q, so its tenant is not known", header))
			}
			if err := pgtx.SetLocal(ctx, adapt(tx), setting, tenant, cfg.Role); err != nil {
				return fmt.Errorf("set the tenant: %w", err)
			}
			return next(cfg.With(ctx, tenant), tx, m)
		}
	}
}
