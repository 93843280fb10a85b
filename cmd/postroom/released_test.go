package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/compat"
	"github.com/postroom/postroom/internal/wire/fixture"
	"github.com/postroom/postroom/migrations"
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
			for _, variable := range f.Annotations[envAnnotation] {
				lines = append(lines, flag+" is also $"+variable)
			}
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk(new(app).root())
	compat.Keep(t, "commands.txt", lines)
}

// The console's API and the alerts' webhook answer with these types of package admin too.
func TestReleasedJSON(t *testing.T) {
	t.Parallel()
	compat.Keep(t, "json.txt", compat.JSONFields(t, map[string]any{
		"status": answers[admin.Status]{}, "doctor": admin.Report{}, "list": caseList{}, "groups": groupList{}, "show": admin.Detail{},
		"trace": admin.Story{}, "audit": auditList{}, "change": admin.Outcome{}, "erase": admin.Erasure{}, "export": fixture.Fixture{},
		"replay_start": admin.ReplayOutcome{}, "replay_list": replayList{}, "migrate": migrations.State{}, "version": buildVersion{},
		"count": admin.Count{}, "alert": admin.Alert{},
	}))
}
