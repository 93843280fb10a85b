package operator

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

func (a *app) decideCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "decide", Short: "Settle an operation's conflict, a flood of old messages, or ignored ones"}
	for _, kind := range []struct {
		code    state.Kind
		example string
	}{{state.KindConflict, "conflict:3"}, {state.KindFlood, "flood:billing@orders@0"}} {
		for _, code := range kind.code.Info().Actions {
			info, action := code.Info(), admin.Action(code)
			short := fmt.Sprintf("%s of a %s", info.Label, kind.code)
			if code == state.Apply {
				short += ", or those that were ignored before their handler came"
			}
			cmd.AddCommand(a.casesCommand(&cobra.Command{
				Use: string(code) + " [CASE...]", Short: short, Long: info.Effect,
				Example: fmt.Sprintf(`  postroom decide %s %s --why "ticket 881"`, code, kind.example),
			}, action, act(action)))
		}
	}
	return cmd
}
