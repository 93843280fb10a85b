// Postroom is the relay daemon and the operator's commands. Run `postroom help` for the list.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/daemon"
	"github.com/postroom/postroom/cmd/postroom/internal/operator"
)

var groups = []cli.Group{daemon.Commands, operator.Commands}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	app := &cli.App{Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}
	os.Exit(app.Run(ctx, os.Args[1:], groups...))
}
