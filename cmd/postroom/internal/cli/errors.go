package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire/text"
)

// ErrIncomplete is for a check that found no fault, and cannot rule one out.
var ErrIncomplete = errors.New("not everything could be checked")

// A failure comes from a command that started. Cobra's own errors are wrong calls.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// A usageError is a wrong call that only the command could recognise.
type usageError struct{ error }

// Usage marks err as a wrong call, for which the exit code is 2.
func Usage(err error) error { return usageError{err} }

// Usagef is [Usage] for a new error.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Addressed adds --database and --schema to the commands that s has in backquotes. Either may be empty.
func Addressed(s, database, schema string) string {
	if s = text.WithFlag(s, "--database", database); schema == pgschema.Default {
		return s
	}
	return text.WithFlag(s, "--schema", schema)
}

// Explained adds a line with the next step to an error that is the database's doing. name is its name among several, or empty.
func Explained(one *admin.Admin, err error, name string) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if f := one.Explain(err); f.Check != "request" {
		return fmt.Errorf("%w\n%s %s", err, f.Text, Addressed(f.Fix, name, ""))
	}
	return err
}

// classifyErrors marks the errors of cmd and its subcommands as failures.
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
			return Usagef("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
		}
	}
	for _, sub := range cmd.Commands() {
		classifyErrors(sub)
	}
}
