package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/internal/wire/text"
)

// An app is what all commands share.
type app struct {
	stdout, stderr io.Writer
	getenv         func(string) string
	log            *slog.Logger
	database       databaseFlags

	logFormat, logLevel string
}

// commands lists the top-level commands, one to a line.
func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.migrateCommand(),
		a.relayCommand(),
		a.consoleCommand(),
		a.alertsCommand(),

		a.statusCommand(),
		a.doctorCommand(),
		a.listCommand(),
		a.showCommand(),
		a.traceCommand(),
		a.auditCommand(),
		a.exportCommand(),

		a.redriveCommand(),
		a.discardCommand(),
		a.resolveCommand(),
		a.resendCommand(),
		a.reopenCommand(),
		a.dismissCommand(),
		a.decideCommand(),
		a.pauseCommand(),
		a.resumeCommand(),
		a.replayCommand(),
		a.eraseCommand(),

		a.versionCommand(),
	}
}

// run returns the exit code: 0 on success, 1 on failure, 2 on a wrong call.
func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr, getenv: getenv}
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		fmt.Fprintln(stderr, "postroom:", text.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if errors.As(err, new(failure)) && !errors.As(err, new(usageError)) {
		return 1
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return 2
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "postroom",
		Short: "Carry events from PostgreSQL through Kafka to their effects, and mend what is stuck",
		Long: `Postroom carries events from a PostgreSQL outbox through Kafka to their effects.

Settings come from flags, then from the environment variable named beside a flag.
Exit codes: 0 on success, 1 on failure, 2 on a wrong call.`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: a.prepare,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	a.database.register(flags)
	flags.StringVar(&a.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	fromEnv(flags, "log-format", "log-level")
	root.AddCommand(a.commands()...)
	classifyErrors(root)
	extendDurations(root)
	hideZeroDurations(root)
	return root
}

// A failure comes from a command that started. Cobra's own errors are wrong calls.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// A usageError is a wrong call that only the command could recognise.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func classifyErrors(cmd *cobra.Command) {
	if do := cmd.RunE; do != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := do(cmd, args); err != nil {
				return failure{err}
			}
			return nil
		}
	} else if cmd.Run == nil && cmd.HasParent() {
		// Cobra would answer a missing or misspelt subcommand with help and success.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return usagef("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
		}
	}
	for _, sub := range cmd.Commands() {
		classifyErrors(sub)
	}
}

const envAnnotation = "environment"

// fromEnv lets each named flag be set by POSTROOM_ and its name in capitals. Only settings are,
// never a command's choices: a stray POSTROOM_FORCE must not force anything.
func fromEnv(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		f, variable := flags.Lookup(name), "POSTROOM_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		f.Usage += " [$" + variable + "]"
		_ = flags.SetAnnotation(name, envAnnotation, []string{variable}) // the flag was just found
	}
}

func (a *app) prepare(cmd *cobra.Command, _ []string) error {
	var errs []error
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		for _, variable := range f.Annotations[envAnnotation] {
			if value := strings.TrimSpace(a.getenv(variable)); value != "" && !f.Changed && cmd.Flags().Set(f.Name, value) != nil {
				errs = append(errs, usagef("%s is not a valid %s for --%s", variable, f.Value.Type(), f.Name))
			}
		}
	})
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		errs = append(errs, usagef("--log-level is %q; use debug, info, warn or error", a.logLevel))
	}
	switch opts := (&slog.HandlerOptions{Level: level}); strings.ToLower(a.logFormat) {
	case "text":
		a.log = slog.New(slog.NewTextHandler(a.stderr, opts))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(a.stderr, opts))
	default:
		errs = append(errs, usagef("--log-format is %q; use text or json", a.logFormat))
	}
	return errors.Join(errs...)
}

func (a *app) printJSON(v any) error {
	data, err := encodeJSON(v, "  ")
	if err == nil {
		_, err = a.stdout.Write(data)
	}
	return err
}
