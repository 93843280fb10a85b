package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) resendCommand() *cobra.Command {
	return a.casesCommand(&cobra.Command{
		Use:   "resend [CASE...]",
		Short: "Make an operation's call again, on your word that this is right",
		Long: `Make an operation's call again, with the same key. If the first call did happen and the target
does not drop repeats, the effect happens twice, so look at the target first.

While a request may still be in flight, an operation cannot be resent.`,
		Example: `  postroom resend operation:charge@order:1042 --why "the provider has no such charge"`,
	}, admin.Resend, act(admin.Resend))
}
