package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/internal/wire/duration"
)

// A durationValue is one of pflag's durations that also takes days and weeks.
type durationValue struct{ pflag.Value }

func (v durationValue) Set(s string) error {
	d, err := duration.Parse(s)
	if err != nil {
		return err
	}
	return v.Value.Set(d.String())
}

// hideZeroDurations keeps "(default 0s)" out of the help, as pflag does only for its own type.
func hideZeroDurations(root *cobra.Command) {
	usage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.DefValue == "0s" {
				f.DefValue = "0"
			}
		})
		return usage(cmd)
	})
}

// extendDurations applies to every command under cmd, so that no new flag can be left out.
func extendDurations(cmd *cobra.Command) {
	extend := func(f *pflag.Flag) {
		if f.Value.Type() == "duration" {
			f.Value = durationValue{f.Value}
		}
	}
	cmd.Flags().VisitAll(extend)
	cmd.PersistentFlags().VisitAll(extend)
	for _, sub := range cmd.Commands() {
		extendDurations(sub)
	}
}
