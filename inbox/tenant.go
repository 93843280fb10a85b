package inbox

import (
	"cmp"
	"context"
	"errors"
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
// It sets nothing in a transaction of your own, as [SetTenant] does.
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

// check keeps a tenant's name from going into one of the server's own settings, such as the role.
func (cfg TenantConfig) check() error {
	if _, setting := cfg.names(); !strings.Contains(setting, ".") {
		return fmt.Errorf("TenantConfig.Setting is %q; use a name with a dot, such as app.tenant", setting)
	}
	return nil
}

// SetTenant does in a transaction of your own what [Tenant] does in a handler's. The setting and the role
// last until tx ends. It returns the context of [TenantConfig.With], with which to enqueue.
func SetTenant(ctx context.Context, tx outbox.Tx, cfg TenantConfig, tenant string) (context.Context, error) {
	_, setting := cfg.names()
	err := cfg.check()
	switch {
	case err != nil:
	case tx == nil:
		err = errors.New("the transaction is nil")
	case tenant == "":
		err = errors.New("its name is empty")
	default:
		err = pgtx.SetLocal(ctx, tx, setting, tenant, cfg.Role)
	}
	if err != nil {
		return ctx, fmt.Errorf("set the tenant: %w", err)
	}
	return cfg.With(ctx, tenant), nil
}

// Tenant returns middleware that sets each message's tenant for row-level security, until its handler has returned.
// A message without one does not reach its handler, and becomes a dead letter.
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
			if err != nil {
				return err
			}
			return next(ctx, tx, m)
		}
	}
}
