package operator

import (
	"context"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

func (a *app) redriveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive [CASE...]",
		Short: "Try dead letters or refused messages again",
		Long: `Try dead letters, or messages that Kafka refused, again, with fresh attempts. The running
consumer or relay does the work, and then goes on with what waited behind them.

With --payload-file or --tombstone, one message gets a corrected payload. The original is kept.
With --registry-url, JSON for a message in the registry's wire format is checked against its schema and encoded.`,
		Example: `  postroom redrive parked:12 --why "the price list is back"
  postroom redrive --group parked-3f9a1c07b2de --dry-run
  postroom redrive --consumer billing --from 2h --why "fixed in release 41"
  postroom show parked:12 --payload | jq '.currency = "EUR"' | postroom redrive parked:12 --payload-file - --why "no currency"`,
	}
	var file string
	textFlag(cmd.Flags(), &file, "payload-file", "`file` with the corrected payload, or - for the standard input")
	a.RegistryFlag(cmd.Flags())
	tombstone := cmd.Flags().Bool("tombstone", false, "correct the message to have no payload")
	cmd.MarkFlagsMutuallyExclusive("payload-file", "tombstone")
	return a.casesCommand(cmd, admin.Redrive, func(ctx context.Context, one *admin.Admin, f admin.Filter, in admin.Intent) (_ admin.Outcome, err error) {
		if file == "" && !*tombstone {
			return one.Act(ctx, admin.Redrive, f, in)
		}
		if len(f.Refs) != 1 || !reflect.DeepEqual(f, admin.Filter{Refs: f.Refs}) {
			return admin.Outcome{}, cli.Usagef("a corrected payload is for one message; name that one, and give no filter")
		}
		var payload []byte
		if file != "" {
			if payload, err = readInput(cmd, file); err != nil {
				return admin.Outcome{}, err
			}
			if len(payload) == 0 {
				return admin.Outcome{}, cli.Usagef("the corrected payload is empty, as when a command before this one failed; for no payload, give --tombstone")
			}
		}
		return one.Correct(ctx, f.Refs[0], payload, in)
	})
}
