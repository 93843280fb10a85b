package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) pauseCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pause", Short: "Pause a topic or a consumer; nothing is lost"}
	cmd.AddCommand(
		a.switchCommand("pause", "topic", "Have the relay hold a topic's messages", (*admin.Admin).Pause),
		a.switchCommand("pause", "consumer", "Have every replica of a consumer stop handling", (*admin.Admin).Pause))
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume", Short: "End the pause of a topic or a consumer"}
	cmd.AddCommand(
		a.switchCommand("resume", "topic", "Let a topic's held messages go, in order", (*admin.Admin).Resume),
		a.switchCommand("resume", "consumer", "Let a consumer go on where it stopped", (*admin.Admin).Resume))
	return cmd
}

func (a *app) switchCommand(verb, noun, short string, do func(*admin.Admin, context.Context, admin.Target, admin.Intent) (admin.Outcome, error)) *cobra.Command {
	example, names := "orders", listTopics
	if noun == "consumer" {
		example, names = "billing", listConsumers
	}
	cmd := &cobra.Command{
		Use: noun + " NAME", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(names),
		Example: "  postroom " + verb + " " + noun + " " + example + ` --why "maintenance"`,
	}
	var c changeFlags
	c.register(cmd)
	c.registerSeen(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target := admin.Target{Topic: when(noun == "topic", args[0]), Consumer: when(noun == "consumer", args[0])}
		return a.withAdmin(nil, func(one *admin.Admin) error {
			out, err := do(one, cmd.Context(), target, c.Intent)
			if err != nil {
				return err
			}
			return a.printChangeOf(noun+" "+args[0], verb+"d", out, c.asJSON)
		})
	}
	return cmd
}

// printChangeOf prints the outcome of changing one thing.
func (a *app) printChangeOf(thing, done string, out admin.Outcome, asJSON bool) error {
	var p page
	switch {
	case asJSON:
		return a.printJSON(out)
	case out.Changed == 0:
		p.line("Nothing to do for %s: %s.", thing, out.Skipped[0].Why)
	case out.DryRun:
		p.line("Dry run: %s would be %s.", thing, done)
	default:
		p.line("Done: %s is %s.%s", thing, done, entryNote(out))
	}
	return p.writeTo(a.stdout)
}
