package cli

import (
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// EnvAnnotation is the annotation under which a flag keeps its environment variable.
const EnvAnnotation = "environment"

// FromEnv lets each named flag be set by POSTROOM_ and its name in capitals. Only settings are,
// never a command's choices: a stray POSTROOM_FORCE must not force anything.
func FromEnv(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		f, variable := flags.Lookup(name), "POSTROOM_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		f.Usage += " [$" + variable + "]"
		_ = flags.SetAnnotation(name, EnvAnnotation, []string{variable}) // the flag was just found
	}
}

// Prepare reads the environment into the flags that were not given, and sets up the log.
func (a *App) Prepare(cmd *cobra.Command, _ []string) error {
	var errs []error
	listGiven := slices.ContainsFunc(listFlags, cmd.Flags().Changed)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if listGiven && slices.Contains(listFlags, f.Name) {
			return
		}
		for _, variable := range f.Annotations[EnvAnnotation] {
			if value := strings.TrimSpace(a.Getenv(variable)); value != "" && !f.Changed && cmd.Flags().Set(f.Name, value) != nil {
				errs = append(errs, Usagef("%s is not a valid %s for --%s", variable, f.Value.Type(), f.Name))
			}
		}
	})
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		errs = append(errs, Usagef("--log-level is %q; use debug, info, warn or error", a.logLevel))
	}
	switch opts := (&slog.HandlerOptions{Level: level}); strings.ToLower(a.logFormat) {
	case "text":
		a.Log = slog.New(slog.NewTextHandler(a.Stderr, opts))
	case "json":
		a.Log = slog.New(slog.NewJSONHandler(a.Stderr, opts))
	default:
		errs = append(errs, Usagef("--log-format is %q; use text or json", a.logFormat))
	}
	return errors.Join(append(errs, a.openRegistry())...)
}
