// Outboxgen turns //outbox:event directives into typed publishers and handlers, a contract
// snapshot that guards against breaking changes, and an AsyncAPI document.
//
//	//go:generate go tool outboxgen
//
//	//outbox:event order.placed topic=orders key=OrderID id=OrderID
//	type OrderPlaced struct {
//		OrderID string `json:"order_id"`
//	}
//
// Run outboxgen --help for its usage. docs/generator.md is the manual.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/postroom/postroom/internal/gen"
)

func main() {
	dir, err := os.Getwd()
	if err != nil {
		fmt.Fprintln(os.Stderr, "outboxgen:", err)
		os.Exit(1)
	}
	// A signal stops the run before it writes, or lets it finish writing.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := gen.Main(ctx, dir, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}
