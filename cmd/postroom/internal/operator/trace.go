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
		Short: "Tell one message's story across the outbox, each consumer and its operations",
		Long: `Tell one message's story across the outbox, each consumer and its operations, in every database given.
It takes a message id, a message's key, an operation's key or a target's reference, and follows
causes to what hooks submitted and to follow-up messages that are still stored. Given a correlation id,
which by default is the id of a conversation's first message, it finds the whole conversation.

A message that went through without trouble leaves only its id, so its key finds it only if the id
is TYPE:KEY or it asked for an operation. The relay records a published message only with --sent-log.
It names what may belong although its cause is not known. The exit code is 1 if no database knows of it.`,
		Example: `  postroom trace order.placed:ORD-1042
  postroom trace ORD-1042 --database-url shop=postgresql://db1/shop --database-url billing=postgresql://db2/billing`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var key []byte
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	keyFlags(cmd, &key, "the `key` to trace, in place of the argument")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 1) == (key != nil) {
			return cli.Usagef("give one message id, key or reference")
		}
		search := admin.Search{Text: append(args, string(key))[0], Thorough: true}
		return a.WithAdmins(nil, func(admins []*admin.Admin) error {
			all := askAll(admins, func(one *admin.Admin) (admin.Story, error) { return one.Trace(cmd.Context(), search) })
			if all.err == nil && !slices.ContainsFunc(all.Databases, func(s admin.Story) bool { return s.Found() }) {
				all.err = errors.New("there is no record of it: it is mistyped, in another database, on its way through Kafka, or past its retention")
			}
			if slices.ContainsFunc(all.Databases, func(s admin.Story) bool { return len(s.Unreached) > 0 }) {
				defer fmt.Fprintln(a.Stderr, "postroom: the story may be incomplete; trace what is named to see whether it belongs")
			}
			if *asJSON {
				return all.print(a, true, nil)
			}
			var p render.Page
			p.Stories(all.Databases, all.names)
			return errors.Join(p.Print(a.Stdout), all.err)
		})
	}
	return cmd
}
