package operator

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/run/wait"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the backlog, relays, consumers, operations and whatever is stuck",
		Long: `Show the backlog, relays, consumers, operations and whatever is stuck, with the next step.

A list of over eight outboxes gets a summary, with equal problems grouped.
It needs only the database. With --brokers it also has the lag of consumers that are not running.
The exit code is 0 whenever every database answers; for a check that fails, use 'postroom doctor'.`,
		Example: `  postroom status
  postroom status --watch
  postroom status --json | jq '.databases[].outbox.backlog'
  postroom status --database-url shop=postgresql://db1/shop --database-url billing=postgresql://db2/billing`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON; with --watch, one line each time")
	watch := cmd.Flags().Bool("watch", false, "show it again and again, until interrupted")
	interval := cmd.Flags().Duration("interval", 2*time.Second, "the wait between two looks, with --watch")
	var k cli.KafkaFlags
	k.Register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *interval < 100*time.Millisecond {
			return cli.Usagef("--interval must be at least 100ms")
		}
		return a.WithFleet(cmd.Context(), &k, func(fleet *cli.Fleet) error {
			if !*watch {
				return a.askStatus(cmd.Context(), fleet, "status").print(a, *asJSON, statusView)
			}
			defer fleet.Follow(cmd.Context(), nil)()
			for {
				all := a.askStatus(cmd.Context(), fleet, "")
				if cmd.Context().Err() != nil {
					return nil // being interrupted is how a watch ends
				}
				if err := a.printFrame(all, *asJSON); err != nil || !wait.Sleep(cmd.Context(), *interval) {
					return err
				}
			}
		})
	}
	return cmd
}

// statusTimeout bounds the wait for one outbox's answer.
const statusTimeout = 15 * time.Second

var statusView = view[admin.Status]{(*render.Page).Status, (*render.Page).Statuses}

func (a *app) askStatus(ctx context.Context, fleet *cli.Fleet, what string) answers[admin.Status] {
	ask := func(ctx context.Context, one *admin.Admin) (admin.Status, error) { return one.Status(ctx) }
	return question[admin.Status]{what, statusTimeout, ask}.put(ctx, a, fleet, fleet.Members(), fleet.Unsearched())
}

// printFrame shows a database's error in its place, since a watch should outlast an outage.
func (a *app) printFrame(all answers[admin.Status], asJSON bool) error {
	if asJSON {
		line, err := render.JSON(all, "")
		if err == nil {
			_, err = a.Stdout.Write(line)
		}
		return err
	}
	p := all.toPage(a, statusView)
	if all.err != nil {
		p.Gap()
		for line := range strings.SplitSeq(all.err.Error(), "\n") {
			p.Step("%s", line)
		}
	}
	const clearScreen = "\x1b[H\x1b[2J"
	_, err := fmt.Fprintf(a.Stdout, "%s%s\n\n%s\n", render.When(render.IsTerminal(a.Stdout), clearScreen), render.Stamp(time.Now()), p)
	return err
}
