package operator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Show that what was published to a topic is in Kafka, and what each consumer did with it",
		Long: `Compare what the relays had acknowledged, what Kafka holds and what each consumer did, for the messages
that were published to a topic in a stretch of time. Give the brokers, and the databases of its publishers
and consumers. It names what is lost or missing, prints the replays that would mend it, and changes nothing.

The exit code is 1 if anything is lost or missing, and else 3 if anything could not be checked.

With --every it runs until stopped, by default on every topic. It stores each verdict in the databases,
from where status, the metrics and the alerts report it.`,
		Example: `  postroom verify --topic orders --from 1h --brokers kafka-1:9092
  postroom verify --topic orders --from 2026-03-01 --to 2026-03-02 --consumer billing \
    --database-url shop=postgresql://db1/shop --database-url billing=postgresql://db2/billing
  postroom verify --every 15m`,
		Args: cobra.NoArgs,
	}
	var (
		r   admin.VerifyRequest
		ago *time.Duration
		k   cli.KafkaFlags
	)
	flags := cmd.Flags()
	textFlag(flags, &r.Topic, "topic", "the `topic`, by its whole name in Kafka")
	boundFlag(flags, &r.From, &ago, "from", "start at this `time`, or how long ago (default 1h, or four times --every)")
	timeFlag(flags, &r.To, "to", "stop before this `time` (default now)")
	textFlag(flags, &r.Consumer, "consumer", "check only the consumer of this `name`")
	asJSON := flags.Bool("json", false, "print JSON")
	every := flags.Duration("every", 0, "verify this often until stopped")
	k.Register(flags)
	a.completeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scheduled := flags.Changed("every")
		switch {
		case scheduled && (*asJSON || !r.From.IsZero() || !r.To.IsZero()):
			return cli.Usagef("--every takes --from only as how long ago, and neither --to nor --json")
		case !scheduled && r.Topic == "":
			return cli.Usagef("give the --topic to verify")
		}
		return a.WithFleet(cmd.Context(), &k, func(fleet *cli.Fleet) error {
			if scheduled {
				s := admin.VerifySchedule{Every: *every, Last: *cmp.Or(ago, new(time.Duration)), Topic: r.Topic, Consumer: r.Consumer, Logger: a.Log}
				defer fleet.Follow(cmd.Context(), nil)()
				return fleet.VerifyEvery(cmd.Context(), s)
			}
			r.From = cmp.Or(r.From, time.Now().Add(-*cmp.Or(ago, new(time.Hour))))
			return a.verify(cmd.Context(), r, fleet, *asJSON)
		})
	}
	return cmd
}

func (a *app) verify(ctx context.Context, r admin.VerifyRequest, fleet *cli.Fleet, asJSON bool) error {
	var finish func()
	r.Progress, finish = render.Progress(a.Stderr, "verify")
	v, err := fleet.Verify(ctx, r)
	if finish(); err == nil {
		err = a.print(asJSON, v, func(p *render.Page) {
			v.Unchecked = render.Folded(v.Unchecked)
			p.Verification(v, fleet.Several())
		})
	}
	switch {
	case err != nil || v.Verdict == admin.Accounted:
		return err
	case v.Verdict == admin.Incomplete:
		return cli.ErrIncomplete
	}
	return errors.New("messages are unaccounted for")
}
