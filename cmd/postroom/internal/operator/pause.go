package operator

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/state"
)

func (a *app) pauseCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pause", Short: "Pause a topic or a consumer; nothing is lost"}
	cmd.AddCommand(
		a.switchCommand(state.Pause, "topic", "Have the relay hold a topic's messages", (*admin.Admin).Pause),
		a.switchCommand(state.Pause, "consumer", "Have every replica of a consumer stop handling", (*admin.Admin).Pause))
	return cmd
}

// switchCommand makes the subcommand that pauses or resumes a topic or a consumer.
func (a *app) switchCommand(action state.Action, noun, short string, do func(*admin.Admin, context.Context, admin.Target, admin.Intent) (admin.Outcome, error)) *cobra.Command {
	example, names := "orders", listTopics
	if noun == "consumer" {
		example, names = "billing", listConsumers
	}
	cmd := &cobra.Command{
		Use: noun + " NAME", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(names),
		Example: "  postroom " + string(action) + " " + noun + " " + example + ` --why "maintenance"`,
	}
	var c changeFlags
	c.register(cmd)
	c.registerSeen(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target := admin.Target{Topic: render.When(noun == "topic", args[0]), Consumer: render.When(noun == "consumer", args[0])}
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			out, err := do(one, cmd.Context(), target, c.Intent)
			if err != nil {
				return err
			}
			return a.print(c.asJSON, out, func(p *render.Page) { p.ChangeOf(noun+" "+args[0], out) })
		})
	}
	return cmd
}
