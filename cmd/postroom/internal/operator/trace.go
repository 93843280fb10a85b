package operator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace ID-or-KEY",
		Short: "Tell what happened to a message, a key or an operation, across all databases",
		Long: `Tell what happened to a message, a key or an operation, across all databases given.
It takes a message id, a message's key, a correlation id, an operation's key or a target's reference.
For each message it shows the commit, the publishing, how it stands with each consumer and why,
and the operations and follow-ups that it led to.

With --brokers it also reads a bounded part of Kafka, which finds a message that no consumer has taken.
It says what it could not search, and names what may belong although its cause is not known.
The exit code is 1 if there is no record of it, or a database did not answer.`,
		Example: `  postroom trace order.placed:ORD-1042
  postroom trace ORD-1042 --database-url shop=postgresql://db1/shop --database-url billing=postgresql://db2/billing`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var key []byte
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	keyFlags(cmd, &key, "the `key` to trace, in place of the argument")
	var k cli.KafkaFlags
	k.Register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 1) == (key != nil) {
			return cli.Usagef("give one message id, key or reference")
		}
		search := admin.Search{Text: append(args, string(key))[0], Thorough: true}
		return a.WithFleet(cmd.Context(), &k, func(fleet *cli.Fleet) error {
			trace, err := fleet.Trace(cmd.Context(), search)
			if err != nil {
				return err
			}
			if err = trace.Err(); err == nil && !trace.Found() {
				err = errors.New(trace.Summary)
			}
			if slices.ContainsFunc(trace.Databases, func(s admin.Story) bool { return len(s.Unreached) > 0 }) {
				defer fmt.Fprintln(a.Stderr, "postroom: the story may be incomplete; trace what is named to see whether it belongs")
			}
			return errors.Join(a.print(*asJSON, trace, func(p *render.Page) { p.Trace(trace) }), err)
		})
	}
	return cmd
}
