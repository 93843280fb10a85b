package daemon

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/run/secret"
)

type alertsFlags struct {
	kafka                   cli.KafkaFlags
	alerts                  admin.AlertConfig
	url, secretFile, listen string
	metricsOnly             bool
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
	own.BoolVar(&f.metricsOnly, "metrics-only", false, "send no alerts, and only serve the databases' gauges")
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
			hook, err := f.hook(cmd.Context())
			if err != nil {
				return cli.Usage(err)
			}
			return a.WithUnsearchedFleet(&f.kafka, func(fleet *cli.Fleet) error {
				return a.runAlerts(cmd.Context(), fleet, hook, &f, cmd.Flags().Changed("listen"))
			})
		},
	}
	f.register(cmd.Flags())
	return cmd
}

// hook returns nil for --metrics-only.
func (f *alertsFlags) hook(ctx context.Context) (admin.AlertHook, error) {
	switch {
	case f.metricsOnly && (f.url != "" || f.listen == "off"):
		return nil, cli.Usagef("--metrics-only takes no --webhook-url, and needs --listen")
	case f.metricsOnly:
		return nil, nil
	case f.url == "" || f.secretFile == "":
		return nil, cli.Usagef("give --webhook-url and --webhook-secret-file, or else --metrics-only")
	}
	return admin.AlertWebhook(ctx, admin.WebhookConfig{URL: f.url, Secret: secret.File(f.secretFile)})
}

func (a *app) runAlerts(ctx context.Context, fleet *cli.Fleet, hook admin.AlertHook, f *alertsFlags, listenChosen bool) error {
	var probes http.Handler = http.HandlerFunc(alwaysReady)
	run := func(ctx context.Context) error { <-ctx.Done(); return nil }
	if f.alerts.Logger = a.Log; hook != nil {
		alerter, err := admin.NewFleetAlerter(fleet.Fleet, hook, f.alerts)
		if err != nil {
			return cli.Usage(err)
		}
		probes, run = alerter.Probes(), alerter.Run
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", probes)
	mux.Handle("/readyz", probes)
	t, err := a.telemetry(mux, nil)
	if err != nil {
		return err
	}
	meter := admin.NewFleetMeter(fleet.Fleet)
	if err := t.WatchFleet(meter); err != nil {
		return err
	}
	stop, err := a.serveProbes(ctx, f.listen, listenChosen, mux)
	if err != nil {
		return err
	}
	defer stop()
	defer fleet.Follow(ctx, a.fileVerdicts(t))()
	if f.listen != "off" {
		defer cli.InBackground(ctx, func(ctx context.Context) { _ = meter.Run(ctx) })() // it has no error
	}
	return run(ctx)
}

func alwaysReady(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
