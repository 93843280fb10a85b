package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/stack"
)

func TestEachOrderIsBilledAndChargedOnce(t *testing.T) {
	if os.Getenv("POSTROOM_PGBOUNCER") != "" { // the shop starts no pooler itself
		var servers stack.Stack
		defer servers.Close()
		url, err := servers.DatabaseURL(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv("POSTROOM_DATABASE_URL", url)
	}
	var out strings.Builder
	err := withShop(t.Context(), &out, func(ctx context.Context, s *shop) error { return s.demonstrate(ctx, 30) })
	if err != nil || !strings.Contains(out.String(), "30 invoices") || !strings.Contains(out.String(), "30 charges") {
		t.Errorf("%v\n%s", err, &out)
	}
}
