package main

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) decideCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "decide", Short: "Settle an operation's conflict, or a flood of old messages"}
	for _, d := range []struct {
		action         admin.Action
		short, example string
	}{
		{admin.Refuse, "Leave a conflict's second input undone", `conflict:3 --why "the client reused a key"`},
		{admin.Run, "Run a conflict's second input as an operation of its own", `conflict:3 --why "it is a second order"`},
		{admin.Skip, "Take a flood's old messages for duplicates, and go on", `--consumer billing --why "offsets were rewound by mistake"`},
		{admin.Apply, "Apply a flood's old messages, and go on", `flood:billing@orders@0 --why "the consumer was off for a month"`},
	} {
		cmd.AddCommand(a.casesCommand(&cobra.Command{
			Use: string(d.action) + " [CASE...]", Short: d.short, Long: d.short + ".",
			Example: "  postroom decide " + string(d.action) + " " + d.example,
		}, d.action, act(d.action)))
	}
	return cmd
}
