package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace ID-or-KEY",
		Short: "Tell one message's story across the outbox, each consumer and its operations",
		Long: `Tell one message's story across the outbox, each consumer and its operations, in every database given.
It takes a message id, a message's key, an operation's key or a target's reference, and follows
causes to what hooks submitted and to follow-up messages that are still stored.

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
			return usagef("give one message id, key or reference")
		}
		search := admin.Search{Text: append(args, string(key))[0], Thorough: true}
		return a.withAdmins(nil, func(admins []*admin.Admin) error {
			all := askAll(admins, func(one *admin.Admin) (admin.Story, error) { return one.Trace(cmd.Context(), search) })
			if all.err == nil && !slices.ContainsFunc(all.Databases, func(s admin.Story) bool { return s.Found() }) {
				all.err = errors.New("there is no record of it: it is mistyped, in another database, on its way through Kafka, or past its retention")
			}
			if slices.ContainsFunc(all.Databases, func(s admin.Story) bool { return len(s.Unreached) > 0 }) {
				defer fmt.Fprintln(a.stderr, "postroom: the story may be incomplete; trace what is named to see whether it belongs")
			}
			if *asJSON {
				return all.print(a, true, nil)
			}
			var p page
			p.stories(all.Databases, all.names)
			return errors.Join(p.writeTo(a.stdout), all.err)
		})
	}
	return cmd
}

// stories makes one story of those of several databases. Its order rests on their clocks.
func (p *page) stories(stories []admin.Story, names []string) {
	var (
		rows      [][]string
		events    []admin.Event
		notes     []string
		unreached []admin.Unreached
	)
	for i, s := range stories {
		p.database = names[i]
		in := when(names[i] != "", " in "+names[i])
		for _, m := range s.Messages {
			rows = append(rows, []string{clip(m.ID, 60), m.Type, m.Place + " " + m.Name + in, m.State, p.ref(m.Ref)})
		}
		for _, c := range s.Cases {
			if c.Kind == admin.KindOperation || c.Kind == admin.KindConflict {
				rows = append(rows, []string{clip(c.ID, 60), "", string(c.Kind) + " " + c.Name + in, c.State, p.ref(c.Ref)})
			}
		}
		for _, e := range s.Timeline {
			// Each consumer's database knows when the message was enqueued.
			if e.What != "enqueued" || !slices.ContainsFunc(events, func(seen admin.Event) bool { return seen.What == e.What && seen.ID == e.ID }) {
				e.Name += when(e.What != "enqueued", in)
				events = append(events, e)
			}
		}
		for _, u := range s.Unreached {
			u.Name += in
			unreached = append(unreached, u)
		}
		notes = append(notes, s.Notes...)
	}
	slices.SortStableFunc(events, func(a, b admin.Event) int { return cmp.Compare(a.At.UnixMicro(), b.At.UnixMicro()) })
	p.table("ID,TYPE,WHERE,NOW,CASE", rows)
	p.timeline(events, true)
	p.unreached(unreached)
	for _, note := range notes {
		p.gap()
		p.line("%s", note)
	}
}
