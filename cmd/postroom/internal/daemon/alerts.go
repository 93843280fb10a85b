package daemon

import (
	"context"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/run/secret"
)

type alertsFlags struct {
	kafka                   cli.KafkaFlags
	alerts                  admin.AlertConfig
	url, secretFile, listen string
}

func (f *alertsFlags) register(flags *pflag.FlagSet) {
	f.kafka.Register(flags)
	own := pflag.NewFlagSet("alerts", pflag.ContinueOnError)
	own.StringVar(&f.url, "webhook-url", "", "`URL` to post alerts to")
	own.StringVar(&f.secretFile, "webhook-secret-file", "", "`file` with the whsec_ secret that signs them, read for each alert")
	own.DurationVar(&f.alerts.Timeout, "webhook-timeout", 15*time.Second, "how long the receiver has to answer")
	own.StringVar(&f.alerts.ConsoleURL, "console-url", "", "`URL` at which people reach the console, for links")
	own.BoolVar(&f.alerts.Redact, "redact-alerts", false, "leave out the text of errors and responses")
	own.DurationVar(&f.alerts.QuietTime, "quiet-time", time.Minute, "how long to gather a cause's further cases after its first alert; it grows to 30 times this")
	own.StringVar(&f.listen, "listen", "127.0.0.1:8082", "`address` for /healthz, /readyz and /metrics, or off")
	own.VisitAll(func(flag *pflag.Flag) { cli.FromEnv(own, flag.Name) })
	flags.AddFlagSet(own)
}

func (a *app) alertsCommand() *cobra.Command {
	var f alertsFlags
	cmd := &cobra.Command{
		Use:   "alerts",
		Short: "Send what needs a person to a signed webhook until stopped",
		Long: `Send what needs a person to a signed webhook until stopped.

Each case is told at least once, and cases with one cause share an alert.
Run as many as you like, with the same webhook: they share the work.
/metrics has each database's gauges; with --brokers, also the lag of consumers that are down.`,
		Example: `  echo "whsec_$(openssl rand -base64 32)" > alerts.secret
  postroom alerts --webhook-url https://ops.example.com/hooks/postroom --webhook-secret-file alerts.secret \
    --console-url https://ops.example.com/postroom/ \
    --database-url shop=postgresql://db1/shop --database-url billing=postgresql://db2/billing`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.url == "" || f.secretFile == "" {
				return cli.Usagef("give --webhook-url and --webhook-secret-file")
			}
			hook, err := admin.AlertWebhook(cmd.Context(), admin.WebhookConfig{URL: f.url, Secret: secret.File(f.secretFile)})
			if err != nil {
				return cli.Usage(err)
			}
			return a.WithAdmins(&f.kafka, func(admins []*admin.Admin) error {
				return a.runAlerters(cmd.Context(), admins, hook, &f, cmd.Flags().Changed("listen"))
			})
		},
	}
	f.register(cmd.Flags())
	return cmd
}

func (a *app) runAlerters(ctx context.Context, admins []*admin.Admin, hook admin.AlertHook, f *alertsFlags, listenChosen bool) (err error) {
	f.alerts.Logger = a.Log
	alerters, probes := make([]*admin.Alerter, len(admins)), make(allProbes, len(admins))
	for i, one := range admins {
		if alerters[i], err = admin.NewAlerter(one, hook, f.alerts); err != nil {
			return cli.Usage(err)
		}
		probes[i] = namedProbe{one.Name(), alerters[i].Probes()}
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", probes)
	mux.Handle("/readyz", probes)
	if _, err := a.telemetry(mux, nil, admins); err != nil {
		return err
	}
	stop, err := a.serveProbes(ctx, f.listen, listenChosen, mux)
	if err != nil {
		return err
	}
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	for _, alerter := range alerters {
		running.Go(func() error { return alerter.Run(ctx) })
	}
	return running.Wait()
}
