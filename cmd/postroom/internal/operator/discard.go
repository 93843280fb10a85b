package operator

import (
	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) discardCommand() *cobra.Command {
	return a.casesCommand(&cobra.Command{
		Use:   "discard [CASE...]",
		Short: "Give up on parked or held messages, and let their keys go on",
		Long: `Give up on parked or held messages, and let their keys go on. This cannot be undone: a discarded
message never takes effect, even if it is delivered again. Its content is kept until it expires
or is erased.`,
		Example: `  postroom discard parked:12 --why "a test order"
  postroom discard --consumer mail --reason deadline --dry-run`,
	}, admin.Discard, act(admin.Discard))
}
