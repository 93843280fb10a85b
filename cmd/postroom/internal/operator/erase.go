package operator

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) eraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase --key KEY | --id ID",
		Short: "Remove the stored content of a key or a message, and keep deduplication",
		Long: `Remove the stored content of a key or a message from every database given: keys, headers, payloads
and their originals, error text, and the inputs, results and responses of the operations that have
this key. It follows causes: to the operations that the messages asked for, to what their hooks
submitted, and to follow-up messages that are still stored. It cannot be undone.

Ids, operations' keys, digests and the audit log stay, so nothing is applied twice.
Kafka, backups and your own tables are not erased.

If some of a database's content is still needed, nothing in that database is erased, and the
exit code is 1. Resolve unfinished operations first. --discard gives up on unfinished messages.
What may be another's, since its cause is not known, is named and left, and the exit code is 1.`,
		Example: `  postroom erase --key customer-881 --dry-run
  postroom erase --key customer-881 --why "erasure request 2026-114"
  postroom erase --id order.placed:ORD-1042 --discard --why "it holds a card number"`,
		Args: cobra.NoArgs,
	}
	var (
		sub admin.Subject
		c   changeFlags
	)
	textFlag(cmd.Flags(), &sub.ID, "id", "a message `id`, or an operation's key")
	keyFlags(cmd, &sub.Key, "a message's or an operation's `key`")
	textFlag(cmd.Flags(), &sub.Topic, "topic", "only this `topic`'s messages, and their operations")
	cmd.Flags().BoolVar(&sub.Discard, "discard", false, "also take parked, held and scheduled messages, which then never take effect")
	c.register(cmd)
	c.registerSeen(cmd)
	a.completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			if fleet.Several() && !c.Seen.IsZero() {
				return cli.Usagef("--seen belongs to one database's dry run; pick that one with --database")
			}
			finish := func() {}
			if !fleet.Several() {
				c.Progress, finish = render.Progress(a.Stderr, "erase")
			}
			all := askAll(cmd.Context(), a, fleet, "erase", func(ctx context.Context, one *admin.Admin) (admin.Erasure, error) {
				return one.Erase(ctx, sub, c.Intent)
			})
			finish()
			// Every outbox that has some of the content is shown, however many.
			stored := func(e admin.Erasure) bool { return e.Matched > 0 || len(e.Unreached)+len(e.Skipped) > 0 }
			err := all.print(a, c.asJSON, view[admin.Erasure]{(*render.Page).Erasure, render.Sparse((*render.Page).Erasure, stored, len(all.rows), "No content is stored for it")})
			if slices.ContainsFunc(all.Databases, render.Blocked) {
				err = errors.Join(err, errors.New("content remains; settle what needs it (a trace of its id shows it), or give --discard for messages, and erase again"))
			}
			if slices.ContainsFunc(all.Databases, func(e admin.Erasure) bool { return len(e.Unreached) > 0 }) {
				err = errors.Join(err, errors.New("content may remain; look at what is named, and erase what belongs with `postroom erase --id ID --why REASON`"))
			}
			return err
		})
	}
	return cmd
}
