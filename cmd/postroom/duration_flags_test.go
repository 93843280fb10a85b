package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Flags are found by what they accept, not by their type, so one with a parser of its own is found too.
func TestEveryFlagThatTakesHoursTakesDays(t *testing.T) {
	t.Parallel()
	refusals := func(value string) map[string]error {
		errs := map[string]error{}
		var visit func(*cobra.Command)
		visit = func(cmd *cobra.Command) {
			cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { errs[cmd.CommandPath()+" --"+f.Name] = f.Value.Set(value) })
			for _, sub := range cmd.Commands() {
				visit(sub)
			}
		}
		visit(root())
		return errs
	}
	hours := refusals("36h")
	if err, found := hours["postroom relay --sent-log"]; err != nil || !found {
		t.Fatalf("--sent-log was not tried, or refused hours: %v", err)
	}
	for _, value := range []string{"7d", "1d12h", "2w"} {
		for flag, err := range refusals(value) {
			if err != nil && hours[flag] == nil {
				t.Errorf("%s takes 36h and not %s: %v", flag, value, err)
			}
		}
	}
}

func TestDurationFromTheEnvironment(t *testing.T) {
	t.Parallel()
	newShell(t).With(map[string]string{"POSTROOM_SENT_LOG": "7 days"}).Run(2, "POSTROOM_SENT_LOG is not a valid duration", "relay")
	sh := newShell(t).With(map[string]string{"POSTROOM_SENT_LOG": "7d"})
	sh.Run(2, "postroom: no ", "relay") // it gets as far as asking for its servers
	if help := sh.Run(0, "--sent-log duration", "relay", "--help"); strings.Contains(help, "(default 0") {
		t.Errorf("help shows a default of zero:\n%s", help)
	}
}
