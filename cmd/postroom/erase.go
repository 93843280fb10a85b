package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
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
		return a.withAdmins(nil, func(admins []*admin.Admin) error {
			if len(admins) > 1 && !c.Seen.IsZero() {
				return usagef("--seen belongs to one database's dry run; pick that one with --database")
			}
			finish := func() {}
			if len(admins) == 1 {
				c.Progress, finish = a.progress("erase")
			}
			all := askAll(admins, func(one *admin.Admin) (admin.Erasure, error) { return one.Erase(cmd.Context(), sub, c.Intent) })
			finish()
			err := all.print(a, c.asJSON, (*page).erasure)
			if slices.ContainsFunc(all.Databases, blocked) {
				err = errors.Join(err, errors.New("content remains; settle what needs it (`postroom trace` shows it), or give --discard for messages, and erase again"))
			}
			if slices.ContainsFunc(all.Databases, func(e admin.Erasure) bool { return len(e.Unreached) > 0 }) {
				err = errors.Join(err, errors.New("content may remain; look at what is named, and erase what belongs with `postroom erase --id ID`"))
			}
			return err
		})
	}
	return cmd
}

// blocked reports whether something is in the way. What is unreached counts as one more obstacle.
func blocked(e admin.Erasure) bool { return len(e.Skipped) > min(len(e.Unreached), 1) }

func (p *page) erasure(e admin.Erasure) {
	switch {
	case e.Matched == 0:
		p.line("No content is stored for it.")
	case e.Changed == 0 && !blocked(e):
		p.line("No content is known to be its own.")
	case e.Changed == 0:
		p.line("Nothing %s erased, since some of the content is still needed:", map[bool]string{true: "would be", false: "was"}[e.DryRun])
	case e.DryRun:
		p.line("Dry run: the content of %s would be erased.", count(e.Changed, "case"))
		p.cases(e.Sample, e.At)
		p.seenHint(e.Outcome)
	default:
		p.line("Erased the content of %s.%s Kafka still has its records.", count(e.Changed, "case"), entryNote(e.Outcome))
	}
	for _, s := range e.Skipped {
		p.line("  %s: %s.", count(s.Count, "case"), s.Why)
	}
	p.cases(e.Unfinished, e.At)
	p.unreached(e.Unreached)
}

func (p *page) unreached(list []admin.Unreached) {
	var rows [][]string
	for _, u := range list {
		rows = append(rows, []string{u.ID, u.Kind + " " + u.Name, u.Why})
	}
	p.table("ID,MAY BELONG,WHY THAT IS NOT KNOWN", rows)
}
