package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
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
	fromEnv(flags, "who")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if strings.TrimSpace(c.Why) == "" && !c.DryRun {
			return usagef("give --why with a reason for the audit log, or --dry-run to see what would change")
		}
		return nil
	}
}

func (c *changeFlags) registerSeen(cmd *cobra.Command) {
	timeFlag(cmd.Flags(), &c.Seen, "seen", "keep to what the dry run that gave this `time` counted")
}

// seenHint ends a dry run's output.
func (p *page) seenHint(out admin.Outcome) {
	p.line("To change just these, replace --dry-run with: --seen %s --why REASON", out.At.Format(time.RFC3339Nano))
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
		return a.withAdmin(nil, func(one *admin.Admin) error {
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
			c.Progress, finish = a.progress(string(action))
			out, err := change(cmd.Context(), one, filter, c.Intent)
			if finish(); errors.Is(err, admin.ErrInvalid) || err != nil && out.Changed+out.Unknown == 0 {
				return err
			}
			return errors.Join(a.printOutcome(out, err != nil, c.asJSON), err, unchanged(out, len(filter.Refs), err))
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

var done = map[admin.Action]string{
	admin.Redrive: "redriven", admin.Correct: "corrected and redriven", admin.Discard: "discarded", admin.Resolve: "resolved",
	admin.Resend: "set to be resent", admin.Reopen: "reopened", admin.Dismiss: "dismissed", admin.Run: "set to run",
	admin.Refuse: "refused", admin.Apply: "set to be applied", admin.Skip: "set to be skipped",
}

func (a *app) printOutcome(out admin.Outcome, failed, asJSON bool) error {
	if asJSON {
		return a.printJSON(out)
	}
	var p page
	switch {
	case failed:
		p.line("Stopped part of the way: %s %s.%s", count(out.Changed, "case"), done[out.Action], entryNote(out))
	case out.Matched == 0:
		p.line("No case matches.")
	case out.DryRun:
		p.line("Dry run: %d of %s would be %s.", out.Changed, count(out.Matched, "case"), done[out.Action])
	default:
		p.line("%d of %s %s.%s", out.Changed, count(out.Matched, "case"), done[out.Action], entryNote(out))
	}
	if out.Unknown > 0 {
		p.line("  Unknown for %d more, whose commit got no answer; `postroom audit` shows whether they were.", out.Unknown)
	}
	for _, s := range out.Skipped {
		p.line("  %d left alone: %s.", s.Count, s.Why)
	}
	if out.DryRun && out.Changed > 0 {
		p.cases(out.Sample, out.At)
		if rest := out.Changed - int64(len(out.Sample)); rest > 0 {
			p.line("and %d more", rest)
		}
		p.gap()
		p.seenHint(out)
	}
	return p.writeTo(a.stdout)
}

func entryNote(out admin.Outcome) string {
	return when(out.Entry != 0, fmt.Sprintf(" Audit entry %d.", out.Entry))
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
