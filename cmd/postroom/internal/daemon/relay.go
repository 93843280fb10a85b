package daemon

import (
	"context"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/telemetry"
)

type relayFlags struct {
	kafka          cli.KafkaFlags
	relay          relay.Config
	publisher      kafkaio.PublisherConfig
	listen         string
	maxConnections int

	directURLs                  []string
	partitioners, topicSettings []string
	createTopics                bool
	newTopic                    kafkaio.TopicSpec
}

func (f *relayFlags) register(flags *pflag.FlagSet) {
	f.kafka.Register(flags)
	own := pflag.NewFlagSet("relay", pflag.ContinueOnError)
	own.StringVar(&f.listen, "listen", defaultRelayListen, "`address` for /healthz, /readyz and /metrics, or off")
	own.StringVar(&f.relay.Owner, "owner", "", "`name` of who answers for held messages")
	own.DurationVar(&f.relay.Lease, "lease", 5*time.Second, "how long after a relay dies a standby takes over")
	own.DurationVar(&f.relay.DrainTimeout, "drain-timeout", 5*time.Second, "how long to finish messages in flight after SIGTERM")
	own.BoolVar(&f.relay.NoDoorbell, "no-doorbell", false, "only poll, so that enqueuing never notifies; needed with PREPARE TRANSACTION")
	own.StringArrayVar(&f.directURLs, "direct-database-url", nil, "`URL` of the same database without its pooler, only for notifications; NAME=URL for each of several")
	own.IntVar(&f.maxConnections, "max-connections", 0, "with a list of outboxes, the most connections to one database (default 8)")
	own.DurationVar(&f.relay.PollInterval, "poll-interval", 50*time.Millisecond, "longest pause between reads without notifications")
	own.DurationVar(&f.relay.SentLog, "sent-log", 0, "how long to keep the id, partition and offset of what was published (default no log)")
	own.DurationVar(&f.relay.KeepAcks, "keep-acks", 0, "how long to keep Kafka's acknowledgements, for postroom verify (default 7d)")
	own.StringVar(&f.publisher.Source, "source", "/postroom", "CloudEvents `source` of messages that have none")
	own.StringVar(&f.publisher.Compression, "compression", "none", "`codec`: none, gzip, snappy, lz4 or zstd")
	own.IntVar(&f.publisher.MaxRequestBytes, "max-request-bytes", 0, "the brokers' limit on one request, in `bytes` (default found by trial)")
	own.StringSliceVar(&f.partitioners, "partitioner", nil, "java (default), librdkafka or sarama; or `topic=name` for one topic")
	own.BoolVar(&f.createTopics, "create-topics", false, "create missing topics; otherwise their messages wait")
	own.IntVar(&f.newTopic.Partitions, "topic-partitions", 0, "partitions of a created topic (default the cluster's)")
	own.IntVar(&f.newTopic.Replication, "topic-replication", 0, "replicas of a created topic (default the cluster's)")
	own.StringArrayVar(&f.topicSettings, "topic-setting", nil, "a created topic's setting as `name=value`; may be repeated")
	own.VisitAll(func(flag *pflag.Flag) { cli.FromEnv(own, flag.Name) })
	flags.AddFlagSet(own)
}

func (f *relayFlags) newPublisher() (relay.Publisher, error) {
	client, err := f.kafka.Client()
	if err != nil {
		return nil, err
	}
	cfg := f.publisher
	cfg.TopicPartitioners = map[string]kafkaio.Partitioner{}
	for _, choice := range f.partitioners {
		if topic, name, ok := strings.Cut(choice, "="); ok {
			cfg.TopicPartitioners[topic] = kafkaio.Partitioner(name)
		} else {
			cfg.Partitioner = kafkaio.Partitioner(choice)
		}
	}
	spec := f.newTopic
	spec.Settings = map[string]string{}
	for _, pair := range f.topicSettings {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, cli.Usagef("--topic-setting takes name=value")
		}
		spec.Settings[name] = value
	}
	if f.createTopics {
		cfg.CreateTopics = &spec
	} else if spec.Partitions != 0 || spec.Replication != 0 || len(spec.Settings) > 0 {
		return nil, cli.Usagef("--topic-partitions, --topic-replication and --topic-setting need --create-topics")
	}
	publisher, err := client.Publisher(cfg)
	if err != nil {
		return nil, cli.Usage(err)
	}
	return publisher, nil
}

const (
	defaultRelayListen = "127.0.0.1:8080"
	// relayMemory is a soft limit, well above what the relay keeps, that stops garbage from piling up.
	relayMemory = 38 << 20
	// relayGarbage is a percentage of what it keeps. Below the limit, rarer collections cost nothing.
	relayGarbage = 300
)

func (a *app) relayCommand() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Publish the outbox to Kafka until stopped",
		Long: `Publish the outbox to Kafka until stopped.

Run as many as you like: one is active, and the others take over if it stops.
With several databases, a pattern or a file, the processes spread the outboxes between them.
It waits out any outage of either server. SIGTERM finishes the messages in flight.
With OTEL_EXPORTER_OTLP_ENDPOINT set, it exports spans by OTLP/HTTP.`,
		Example: `  postroom relay --database-url postgres://localhost/shop --brokers localhost:9092
  postroom relay --create-topics --compression zstd --sent-log 72h
  postroom relay --database-url 'eu:tenant_*=postgres://db1/app' --database-file shards.txt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.runRelay(cmd.Context(), &f, cmd.Flags().Changed("listen"))
		},
	}
	f.register(cmd.Flags())
	return cmd
}

// A runningRelay is a [relay.Relay] or a [relay.Fleet].
type runningRelay interface {
	Run(context.Context) error
	Probes() http.Handler
}

func (a *app) runRelay(ctx context.Context, f *relayFlags, listenChosen bool) error {
	list, err := a.List(f.directURLs...)
	if err != nil {
		return err
	}
	publisher, err := f.newPublisher()
	if err != nil {
		return err
	}
	spans, flush, err := a.tracerProvider(ctx, "postroom-relay")
	if err != nil {
		return err
	}
	defer flush()
	mux := http.NewServeMux()
	t, err := a.telemetry(mux, spans)
	if err != nil {
		return err
	}
	f.relay.Logger, f.relay.Observer = a.Log, t.Relay()
	start := a.newRelayFleet
	if list.Fixed() {
		start = a.newLoneRelay
	}
	r, finish, err := start(ctx, list, publisher, f, t)
	if err != nil {
		return cli.Usage(err)
	}
	defer finish()
	mux.Handle("/healthz", r.Probes())
	mux.Handle("/readyz", r.Probes())
	stop, err := a.serveProbes(ctx, f.listen, listenChosen, mux)
	if err != nil {
		return err
	}
	defer stop()
	if a.Getenv("GOMEMLIMIT") == "" && list.Fixed() {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(relayMemory))
	}
	if a.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(relayGarbage))
	}
	return r.Run(ctx)
}

// newLoneRelay gives the gauges a pool of their own, which connects only for a scrape.
func (a *app) newLoneRelay(_ context.Context, list *cli.List, publisher relay.Publisher, f *relayFlags, t *telemetry.Telemetry) (_ runningRelay, stop func(), _ error) {
	e := list.Entries[0]
	f.relay.Schema, f.relay.Direct = e.Schema, e.Direct
	r, err := relay.New(e.DB, publisher, f.relay)
	if err != nil {
		return nil, nil, err
	}
	gauges, err := list.OpenFleet(nil)
	if err != nil {
		return nil, nil, err
	}
	if err := t.Watch(gauges.Members()[0]); err != nil {
		gauges.Close()
		return nil, nil, err
	}
	return r, gauges.Close, nil
}
