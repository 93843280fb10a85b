package main

import (
	"context"
	"io"
	"testing"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/testing/shell"
)

func newShell(t *testing.T) shell.Shell {
	return shell.New(t, func(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
		return (&cli.App{Stdout: stdout, Stderr: stderr, Getenv: getenv}).Run(ctx, args, groups...)
	})
}

func root() *cobra.Command { return new(cli.App).Root(groups...) }

func TestWrongCallsExitWithTwo(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.Run(2, "migrate", "migrat")
	sh.Run(2, "needs one of: down, grants, print, status, up", "migrate")
	sh.Run(2, "unknown command", "migrate", "sideways")
	sh.Run(2, "unknown flag", "migrate", "up", "--force")
	sh.Run(2, "no database", "migrate", "up")
	sh.Run(2, "percent-encode", "migrate", "up", "--database-url", "postgres://u:hunter2/x@127.0.0.1/d")
	sh.Run(2, "schema name", "migrate", "print", "--schema", "a;b")
	sh.Run(2, "text or json", "version", "--log-format", "xml")
	sh.Run(0, `"schema": `, "version", "--json")
}
