package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/run/wait"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the backlog, relays, consumers, operations and whatever is stuck",
		Long: `Show the backlog, relays, consumers, operations and whatever is stuck, with the next step.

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
	var k kafkaFlags
	k.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *interval < 100*time.Millisecond {
			return usagef("--interval must be at least 100ms")
		}
		return a.withAdmins(&k, func(admins []*admin.Admin) error {
			if !*watch {
				return askStatus(cmd.Context(), admins).print(a, *asJSON, (*page).status)
			}
			for {
				all := askStatus(cmd.Context(), admins)
				if cmd.Context().Err() != nil {
					return nil //nolint:nilerr // being interrupted is how a watch ends
				}
				if err := a.printFrame(all, *asJSON); err != nil || !wait.Sleep(cmd.Context(), *interval) {
					return err
				}
			}
		})
	}
	return cmd
}

func askStatus(ctx context.Context, admins []*admin.Admin) answers[admin.Status] {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	return askAll(admins, func(one *admin.Admin) (admin.Status, error) { return one.Status(ctx) })
}

// printFrame shows a database's error in its place, since a watch should outlast an outage.
func (a *app) printFrame(all answers[admin.Status], asJSON bool) error {
	if asJSON {
		line, err := encodeJSON(all, "")
		if err == nil {
			_, err = a.stdout.Write(line)
		}
		return err
	}
	p := all.page((*page).status)
	for _, e := range all.Errors {
		p.gap()
		p.line("Database %s does not answer: %s", e.Database, e.Error)
	}
	const clearScreen = "\x1b[H\x1b[2J"
	_, err := fmt.Fprintf(a.stdout, "%s%s\n\n%s\n", when(isTerminal(a.stdout), clearScreen), stamp(time.Now()), p.buf.Bytes())
	return err
}

func (p *page) status(s admin.Status) {
	o := s.Outbox
	backlog := when(o.Estimated, "about ") + count(o.Backlog, "message") + when(o.Backlog > 0, ", the oldest for "+spanOf(o.OldestAgeSeconds))
	relays := []string{"none is active"}
	for i, r := range s.Relays {
		if i == 0 && r.State == "active" {
			relays = nil
		}
		relays = append(relays, r.Name+" is "+r.State)
	}
	rows := [][]string{{"Backlog", backlog}, {"Relay", strings.Join(relays, "; ")}}
	if o.Scheduled > 0 {
		rows = append(rows, []string{"Scheduled", count(o.Scheduled, "message")})
	}
	if o.Held > 0 {
		rows = append(rows, []string{"Held", fmt.Sprintf("%s, %d of them refused by Kafka", count(o.Held, "message"), o.Refused)})
	}
	p.table("", append(rows, []string{"For a person", count(s.NeedsPerson, "case")}))

	rows = nil
	for _, t := range s.Topics {
		if t.Paused || t.Held > 0 || t.Reason != "" {
			rows = append(rows, []string{t.Name, cmp.Or(when(t.Paused, "paused"), t.Reason, when(o.ActiveRelay == "", "no relay"), "flowing"), number(t.Held), number(t.Refused)})
		}
	}
	p.table("TOPIC,STATE,HELD,REFUSED", rows)

	rows = nil
	for _, c := range s.Consumers {
		lag := "?"
		if c.Lag != nil {
			lag = number(*c.Lag)
		}
		state := cmp.Or(when(c.Paused, "paused"), when(c.Running > 0, number(c.Running)+" running"), "not running")
		rows = append(rows, []string{c.Name, state, lag, number(c.DeadLetters), number(c.BlockedKeys), number(c.Retrying), number(c.Waiting), number(c.Queued)})
	}
	p.table("CONSUMER,STATE,LAG,DEAD LETTERS,BLOCKED KEYS,RETRYING,WAITING,QUEUED", rows)

	rows = nil
	for _, o := range s.Operations {
		rows = append(rows, []string{o.Name, number(o.Running), number(o.Unknown), number(o.NeedsPerson + o.Conflicts),
			number(o.Received), number(o.Processing), number(o.RetryableFailed)})
	}
	p.table("OPERATION,WORKERS,UNKNOWN,FOR A PERSON,RECEIVED,PROCESSING,RETRYABLE", rows)

	rows = nil
	for _, b := range s.Budgets {
		rows = append(rows, []string{b.Name, fmt.Sprintf("%d of %d", int64(b.Remaining), b.Burst)})
	}
	p.table("RETRY BUDGET,LEFT", rows)
	p.replays(s.Replays)

	p.gap()
	if s.Capped {
		p.line("Counting stops at 200000.")
	}
	if p.findings(s.Problems); len(s.Problems) == 0 {
		p.line("Nothing is stuck.")
	}
}

func (p *page) findings(findings []admin.Finding) {
	for _, f := range findings {
		level := string(f.Level)
		if f.Level == admin.Fault {
			level = "FAULT"
		}
		if p.line("%-8s %s", level, f.Text); f.Fix != "" {
			p.block("           ", f.Fix)
		}
	}
}
