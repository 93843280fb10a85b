// Package cli is what all of postroom's commands share: the root command, exit codes, settings from the
// environment, and the flags for the databases and for Kafka.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
)

// An App is what all commands share.
type App struct {
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// Log and Database are set before a command runs.
	Log      *slog.Logger
	Database DatabaseFlags

	logFormat, logLevel string
	registryURL         string
	// registry is nil unless the command was given one.
	registry admin.Registry
}

// A Group makes top-level commands.
type Group func(*App) []*cobra.Command

// Run returns the exit code: 0 on success, 1 on failure, 2 on a wrong call, 3 for [ErrIncomplete].
func (a *App) Run(ctx context.Context, args []string, groups ...Group) int {
	root := a.Root(groups...)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(Addressed(strings.TrimSpace(err.Error()), a.Database.Only, a.Database.Schema), "\n") {
		fmt.Fprintln(a.Stderr, "postroom:", text.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if errors.Is(err, ErrIncomplete) {
		return 3
	}
	if errors.As(err, new(failure)) && !errors.As(err, new(usageError)) {
		return 1
	}
	fmt.Fprintf(a.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return 2
}

// Root returns the postroom command, with the commands of groups under it.
func (a *App) Root(groups ...Group) *cobra.Command {
	root := &cobra.Command{
		Use:   "postroom",
		Short: "Carry events from PostgreSQL through Kafka to their effects, and fix what is stuck",
		Long: `Postroom carries events from a PostgreSQL outbox through Kafka to their effects.

Settings come from flags, then from the environment variable named beside a flag.
Exit codes: 0 on success, 1 on failure, 2 on a wrong call.`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: a.Prepare,
	}
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	flags := root.PersistentFlags()
	a.Database.register(flags)
	flags.StringVar(&a.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	FromEnv(flags, "log-format", "log-level")
	for _, group := range groups {
		root.AddCommand(group(a)...)
	}
	classifyErrors(root)
	extendDurations(root)
	hideZeroDurations(root)
	return root
}
