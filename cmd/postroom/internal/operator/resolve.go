package operator

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

func (a *app) resolveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve [CASE...] --as succeeded|failed",
		Short: "Record the result that you found at an operation's target",
		Long: `Record the result that you found at an operation's target. No call is made. A worker then runs
the application's hook, and the messages that waited go on.

--as failed is for good. If the call did not happen and still should, use 'postroom resend'.
While a request may still be in flight, an operation cannot be resolved as failed.`,
		Example: `  postroom resolve operation:charge@order:1042 --as succeeded --reference ch_3Nq --result '{"fee":30}' --why "in the provider's dashboard"
  postroom resolve operation:charge@order:1043 --as failed --response "card expired" --why "ticket 881"`,
	}
	var (
		r                      admin.Resolution
		as, result, resultFile string
	)
	textFlag(cmd.Flags(), &as, "as", "the `result`: succeeded or failed")
	textFlag(cmd.Flags(), &result, "result", "for a success, the `JSON` of the operation's result type")
	textFlag(cmd.Flags(), &resultFile, "result-file", "`file` with that JSON, or - for the standard input")
	textFlag(cmd.Flags(), &r.Reference, "reference", "the target's `id` for the effect")
	textFlag(cmd.Flags(), &r.Response, "response", "`text` to keep as the last response; for a failure, the reason that callers get")
	cmd.MarkFlagsMutuallyExclusive("result", "result-file")
	return a.casesCommand(cmd, admin.Resolve, func(ctx context.Context, one *admin.Admin, f admin.Filter, in admin.Intent) (_ admin.Outcome, err error) {
		if r.Succeeded, r.Failed, r.Result = as == "succeeded", as == "failed", []byte(result); r.Succeeded == r.Failed {
			return admin.Outcome{}, cli.Usagef("give --as succeeded or --as failed")
		}
		if resultFile != "" {
			if r.Result, err = readInput(cmd, resultFile); err != nil {
				return admin.Outcome{}, err
			} else if len(r.Result) == 0 {
				return admin.Outcome{}, cli.Usagef("the file with the result is empty")
			}
		}
		return one.Resolve(ctx, f, r, in)
	})
}
