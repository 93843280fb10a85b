// Shop places orders in one service and bills them in another, through Kafka. On the way it repeats
// requests and messages, restarts the relay and uses a payment provider that misbehaves. Then it
// counts in the database. With --console it keeps running instead, and serves the console.
//
// It uses POSTROOM_DATABASE_URL and POSTROOM_BROKERS if they are set, and otherwise starts its own
// servers. It works in two new schemas, which it drops, and on topics named shop.*, which stay.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/postroom/postroom/internal/devserver"
)

func main() {
	orders := flag.Int("orders", 100, "how many orders to place")
	keepOpen := flag.Bool("console", false, "keep running, with the console, live traffic and some failures to fix")
	verbose := flag.Bool("verbose", false, "show Postroom's log")
	flag.Parse()
	if *orders < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	level := slog.LevelError
	if *verbose {
		level = slog.LevelInfo
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})))

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := withShop(interrupted, os.Stdout, func(ctx context.Context, s *shop) error {
		if *keepOpen {
			if err := s.keepOpen(ctx); interrupted.Err() == nil {
				return err
			}
			return nil
		}
		return s.demonstrate(ctx, *orders)
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// withShop opens the shop, calls visit, and leaves nothing running.
func withShop(ctx context.Context, out io.Writer, visit func(context.Context, *shop) error) error {
	var servers devserver.Servers
	defer servers.Close()
	url, err := servers.DatabaseURL(ctx)
	if err != nil {
		return err
	}
	brokers, err := servers.Brokers()
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &shop{out: out, fail: fail}
	defer s.close()
	if err := s.open(ctx, url, brokers); err != nil {
		return err
	}
	return visit(ctx, s)
}
