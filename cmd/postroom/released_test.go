package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/compat"
)

func TestReleasedCommandsAndFlags(t *testing.T) {
	t.Parallel()
	var (
		lines []string
		walk  func(*cobra.Command)
	)
	walk = func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		for _, alias := range cmd.Aliases {
			lines = append(lines, cmd.CommandPath()+" is also "+alias)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			flag := cmd.CommandPath() + " --" + f.Name
			lines = append(lines, fmt.Sprintf("%s %s %q", flag, f.Value.Type(), f.DefValue))
			if f.Shorthand != "" {
				lines = append(lines, flag+" is also -"+f.Shorthand)
			}
			for _, variable := range f.Annotations[cli.EnvAnnotation] {
				lines = append(lines, flag+" is also $"+variable)
			}
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk(root())
	compat.Keep(t, "commands.txt", lines)
}
