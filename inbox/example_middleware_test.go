package inbox_test

import (
	"context"
	"log/slog"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
)

func ExampleOf_Use() {
	var in *inbox.Inbox // from inbox.New
	// snippet: shipped
	in.Use(inbox.Logging(slog.Default()), inbox.Tenant(inbox.TenantConfig{Role: "app_tenant"}))
	// snippet: end

	// snippet: use
	in.Use(func(next inbox.Handler) inbox.Handler {
		return func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			start := time.Now()
			err := next(ctx, tx, m)
			inbox.Logger(ctx).Debug("handled", "took", time.Since(start), "failed", err != nil)
			return err
		}
	})
	// snippet: end
}
