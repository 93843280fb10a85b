package main

import (
	"context"
	"strings"
	"testing"
)

func TestEachOrderIsBilledAndChargedOnce(t *testing.T) {
	var out strings.Builder
	err := withShop(t.Context(), &out, func(ctx context.Context, s *shop) error { return s.demonstrate(ctx, 30) })
	if err != nil || !strings.Contains(out.String(), "30 invoices") || !strings.Contains(out.String(), "30 charges") {
		t.Errorf("%v\n%s", err, &out)
	}
}
