package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/wire/text"
)

func (a *app) replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay", Short: "Have a consumer read old records again", Args: cobra.ArbitraryArgs,
		// Whoever leaves out "start" should hear of that, and not of its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(*cobra.Command, []string) error {
			return cli.Usagef("replay needs one of: start CONSUMER, list, wait REPLAY, cancel REPLAY")
		},
	}
	cmd.AddCommand(a.replayStart(), a.overList(a.replayList()), a.replayWait(), a.replayCancel())
	return cmd
}

func (a *app) replayStart() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start CONSUMER",
		Short: "Ask for a replay over a range of time or offsets, by type or key",
		Long: `Ask a consumer to read old records again, over a range of time or offsets, by type or key.
The running consumer does the work beside its normal traffic, and its group's offsets do not move.

It runs only the messages that it missed. With --again it also runs those that it has applied, so
their effects are repeated; handlers can tell, and operations' keys stay in force.
Ranges include their start and not their end. With --brokers, a dry run counts the offsets.`,
		Example: `  postroom replay start billing --type order.refunded --from 7d --why "the handler is new"
  postroom replay start search --from 2026-03-01T09:00:00Z --to 2026-03-01T11:00:00Z --again --wait --why "bug in release 41"
  postroom replay start billing --partition 3 --from-offset 1200 --to-offset 1300 --dry-run`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(listConsumers),
	}
	var (
		r admin.ReplayRequest
		c changeFlags
		k cli.KafkaFlags
	)
	flags := cmd.Flags()
	textFlag(flags, &r.Topic, "topic", "the `topic`, if the consumer reads several")
	boundFlag(flags, &r.From, &r.FromAgo, "from", "start at this `time`, or how long ago")
	boundFlag(flags, &r.To, &r.ToAgo, "to", "stop before this `time`")
	numberFlag(cmd, &r.Partition, "partition", "only the partition of this `number`")
	numberFlag(cmd, &r.FromOffset, "from-offset", "start at this `offset` of the partition")
	numberFlag(cmd, &r.ToOffset, "to-offset", "stop before this `offset`")
	textFlag(flags, &r.Type, "type", "only this event `type`")
	keyFlags(cmd, &r.Key, "only this `key`")
	flags.BoolVar(&r.All, "all", false, "read the whole topic")
	flags.BoolVar(&r.Again, "again", false, "also run what was applied before")
	follow := flags.Bool("wait", false, "wait until it is done; interrupting the wait does not stop the replay")
	c.register(cmd)
	c.registerSeen(cmd)
	k.Register(flags)
	a.completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.Consumer = args[0]
		return a.WithAdmin(&k, func(one *admin.Admin) error {
			out, err := one.Replay(cmd.Context(), r, c.Intent)
			if err != nil {
				return err
			}
			waiting := *follow && !c.DryRun && out.Replay.ID != 0
			if !c.asJSON {
				p := a.page()
				p.ReplayRequested(out, waiting)
				if err := p.Print(a.Stdout); err != nil {
					return err
				}
			}
			if waiting {
				err = a.awaitReplay(cmd.Context(), one, &out.Replay, c.asJSON)
			}
			if c.asJSON {
				return errors.Join(a.printJSON(out), err)
			}
			return err
		})
	}
	return cmd
}

// awaitReplay keeps r up to date until it ends.
func (a *app) awaitReplay(ctx context.Context, one *admin.Admin, r *admin.Replay, quiet bool) error {
	report, finish := render.Progress(a.Stderr, "replay")
	defer finish()
	started, said := time.Now(), ""
	for pause := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; pause.Sleep(ctx) {
		list, err := one.Replays(ctx, admin.Page{Limit: 1, After: render.Number(r.ID + 1)})
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped waiting; the replay goes on, unless you run `postroom replay cancel %d --why REASON`", r.ID)
		case err != nil:
			return fmt.Errorf("%w (the replay goes on)", err)
		case len(list.Replays) == 0 || list.Replays[0].ID != r.ID:
			return fmt.Errorf("there is no replay %d", r.ID)
		}
		if *r = list.Replays[0]; r.Total != nil {
			report(r.Read, *r.Total)
		}
		switch finished := r.State == "done"; {
		case r.State == "cancelled":
			return fmt.Errorf("replay %d was cancelled, after handling %s", r.ID, render.Count(r.Handled, "message"))
		case finished && !quiet:
			finish()
			_, err = fmt.Fprintf(a.Stdout, "Replay %d is done: it read %s and handled %s.\n", r.ID, render.Count(r.Read, "offset"), render.Count(r.Handled, "message"))
			return err
		case finished:
			return nil
		}
		idle := render.When(r.State == "pending" && time.Since(started) > 10*time.Second, "it has not started; its consumer must be running, not paused, and done with earlier replays")
		if note := cmp.Or(r.Fault, idle); note != said && note != "" {
			said = note
			fmt.Fprintln(a.Stderr, "postroom: still waiting:", text.Printable(note))
		}
	}
}

type replayList struct {
	Database string `json:"database"`
	admin.ReplayList
}

func (a *app) replayList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List replays and their progress, the newest first", Example: "  postroom replay list", Args: cobra.NoArgs}
	var part admin.Page
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	pageFlags(cmd.Flags(), &part)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithFleet(cmd.Context(), nil, func(fleet *cli.Fleet) error {
			if err := checkPage(part, fleet); err != nil {
				return err
			}
			return askAll(cmd.Context(), a, fleet, "replay", func(ctx context.Context, one *admin.Admin) (replayList, error) {
				list, err := one.Replays(ctx, part)
				return replayList{one.Name(), list}, err
			}).print(a, *asJSON, sparse(func(p *render.Page, list replayList) {
				if p.Replays(list.Replays); len(list.Replays) == 0 {
					p.Line("There are no replays.")
				}
				p.More(list.Next)
			}, func(list replayList) bool { return len(list.Replays) > 0 }, "There are no replays"))
		})
	}
	return cmd
}

// withReplay calls do with the database and the replay's id in args.
func (a *app) withReplay(args []string, do func(*admin.Admin, int64) error) error {
	id, err := strconv.ParseInt(args[0], 10, 32)
	if err != nil || id < 1 {
		return cli.Usagef("%q is not a replay's number; `postroom replay list` has them", args[0])
	}
	return a.WithAdmin(nil, func(one *admin.Admin) error { return do(one, id) })
}

func (a *app) replayWait() *cobra.Command {
	cmd := &cobra.Command{Use: "wait REPLAY", Short: "Wait until a replay is done, and show its progress", Example: "  postroom replay wait 3", Args: cobra.ExactArgs(1)}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withReplay(args, func(one *admin.Admin, id int64) error {
			r := admin.Replay{ID: id}
			err := a.awaitReplay(cmd.Context(), one, &r, *asJSON)
			if *asJSON && r.State != "" {
				return errors.Join(a.printJSON(r), err)
			}
			return err
		})
	}
	return cmd
}

func (a *app) replayCancel() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cancel REPLAY", Short: "Stop a replay; what it has applied stays so",
		Example: `  postroom replay cancel 3 --why "the wrong range"`, Args: cobra.ExactArgs(1),
	}
	var c changeFlags
	c.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withReplay(args, func(one *admin.Admin, id int64) error {
			out, err := one.CancelReplay(cmd.Context(), id, c.Intent)
			if err != nil {
				return err
			}
			return a.print(c.asJSON, out, func(p *render.Page) { p.ChangeOf("replay "+render.Number(id), out) })
		})
	}
	return cmd
}
