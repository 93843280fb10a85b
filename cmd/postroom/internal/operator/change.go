package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

// changeFlags are those of every command that changes something.
type changeFlags struct {
	admin.Intent
	asJSON bool
}

func (c *changeFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&c.Why, "why", "", "the `reason`, which the audit log keeps for ever; required")
	flags.StringVar(&c.Who, "who", "", "your `name` in the audit log, beside the database role")
	flags.BoolVar(&c.DryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&c.asJSON, "json", false, "print JSON")
	cli.FromEnv(flags, "who")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if strings.TrimSpace(c.Why) == "" && !c.DryRun {
			return cli.Usagef("give --why with a reason for the audit log, or --dry-run to see what would change")
		}
		return nil
	}
}

func (c *changeFlags) registerSeen(cmd *cobra.Command) {
	timeFlag(cmd.Flags(), &c.Seen, "seen", "keep to what the dry run that gave this `time` counted")
}

// A changer changes the cases that a filter picks.
type changer func(context.Context, *admin.Admin, admin.Filter, admin.Intent) (admin.Outcome, error)

func act(action admin.Action) changer {
	return func(ctx context.Context, one *admin.Admin, f admin.Filter, in admin.Intent) (admin.Outcome, error) {
		return one.Act(ctx, action, f, in)
	}
}

const pickingHelp = `

Name cases by their refs from 'postroom list', or by a message id or an operation's key. Or pick
them with filters, which take only those that need a person unless --state says otherwise.
With neither, --all is needed. A named case that does not allow the action makes the exit code 1.`

// casesCommand completes cmd as one that changes cases.
func (a *app) casesCommand(cmd *cobra.Command, action admin.Action, change changer) *cobra.Command {
	var (
		f filterFlags
		c changeFlags
	)
	c.register(cmd)
	cmd.Flags().BoolVar(&f.All, "all", false, "take all cases, with no filter")
	c.registerSeen(cmd)
	f.register(a, cmd)
	cmd.Long += pickingHelp
	cmd.ValidArgsFunction = a.complete(listRefs(action))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.unqualify(append(pointers(args), &f.Group)...); err != nil {
			return err
		}
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			filter := f.filter()
			for _, word := range args {
				ref, err := findRef(cmd.Context(), one, word)
				if err != nil {
					return err
				}
				if !slices.Contains(filter.Refs, ref) {
					filter.Refs = append(filter.Refs, ref)
				}
			}
			var finish func()
			c.Progress, finish = render.Progress(a.Stderr, string(action))
			out, err := change(cmd.Context(), one, filter, c.Intent)
			finish()
			if errors.Is(err, admin.ErrInvalid) || err != nil && out.Changed+out.Unknown == 0 {
				return err
			}
			printErr := a.print(c.asJSON, out, func(p *render.Page) { p.Outcome(out, err != nil) })
			return errors.Join(printErr, err, unchanged(out, len(filter.Refs), err))
		})
	}
	return cmd
}

func unchanged(out admin.Outcome, named int, err error) error {
	switch missing := int64(named) - out.Matched; {
	case err != nil:
		return errors.New("what has been changed stays so; run the command again, with the same --seen, for the rest")
	case missing > 0:
		return fmt.Errorf("%d of the %d named did not match: gone through, purged, or left out by a filter", missing, named)
	case out.Changed < int64(named):
		return fmt.Errorf("%d of the %d named did not allow %s", int64(named)-out.Changed, named, out.Action)
	}
	return nil
}

// maxInput is more than any payload or result may have, so that the limit is theirs to name.
const maxInput = 16<<20 + 1

// readInput reads a file, or the standard input for "-". The result is never nil.
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	from := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		from = f
	}
	return io.ReadAll(io.LimitReader(from, maxInput))
}
