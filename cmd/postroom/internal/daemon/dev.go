package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

type devFlags struct {
	dir                                  string
	services, topics                     []string
	postgresPort, kafkaPort, consolePort uint16
}

func (a *app) devCommand() *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run PostgreSQL, Kafka, a relay and the console for development",
		Long: `Run PostgreSQL, an in-process Kafka, a relay and the console on loopback, until stopped.

It migrates its databases, creates any topic that is asked for, and prints the variables to export.
They are also in .postroom/env. Data, ports and services stay in that folder: delete it to start over.
It uses no database or broker that the environment names.`,
		Example: `  postroom dev
  postroom dev --service orders --service billing --topic orders:12`,
		Args: cobra.NoArgs,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			// Before Prepare, after which a variable looks like a flag.
			for _, name := range []string{"database-url", "database-file", "database", "schema", "database-password-file", "database-password-command"} {
				if cmd.Flags().Changed(name) {
					return cli.Usagef("dev makes its own databases, so it takes no --%s; name them with --service", name)
				}
			}
			return a.Prepare(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.runDev(cmd.Context(), &f); cmd.Context().Err() == nil {
				return err
			}
			return nil // Ctrl-C is no failure, even while it starts
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", ".postroom", "`folder` for the data")
	flags.StringSliceVar(&f.services, "service", nil, "`DATABASE[:SCHEMA]` to migrate and relay; may be repeated (default the last run's, or app)")
	flags.StringSliceVar(&f.topics, "topic", nil, "`NAME[:PARTITIONS]` of a topic to create; may be repeated")
	flags.Uint16Var(&f.postgresPort, "postgres-port", 0, "PostgreSQL's `port` (default the last run's, or a free one)")
	flags.Uint16Var(&f.kafkaPort, "kafka-port", 0, "Kafka's `port` (default likewise)")
	flags.Uint16Var(&f.consolePort, "console-port", 0, "the console's `port` (default likewise)")
	return cmd
}

// runDev starts the servers, and stops them after what uses them.
func (a *app) runDev(ctx context.Context, f *devFlags) error {
	topics, err := parseTopics(f.topics)
	if err != nil {
		return cli.Usage(err)
	}
	if _, err := parseServices(f.services); err != nil {
		return cli.Usage(err)
	}
	forgetLibpqSettings()
	folder, err := devserver.OpenFolder(f.dir, a.Log)
	if err != nil {
		return err
	}
	defer folder.Close()
	names, err := folder.Services(f.services)
	if err != nil {
		return err
	}
	services, err := parseServices(names)
	if err != nil {
		return err
	}
	postgres, err := folder.StartPostgres(ctx, int(f.postgresPort))
	if err != nil {
		return err
	}
	defer postgres.Close()
	broker, err := folder.StartKafka(int(f.kafkaPort))
	if err != nil {
		return err
	}
	defer broker.Close()
	for _, t := range topics {
		if err := broker.CreateTopic(t.Name, t.Partitions); err != nil {
			return err
		}
	}
	for _, name := range contractTopics(os.DirFS("."), a.Log) {
		if err := broker.CreateTopic(name, 0); err != nil {
			a.Log.Warn("cannot create a contract's topic", "error", err)
		}
	}
	port, err := folder.Port("console", int(f.consolePort))
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", devserver.Loopback(port))
	if err != nil {
		return fmt.Errorf("serve the console: %w", err)
	}
	defer listener.Close()

	return a.serveDev(ctx, services, postgres, broker, listener, func() error {
		lines := exports(services, postgres.URL, broker.Addr())
		if err := folder.Write("env", lines); err != nil {
			return err
		}
		fmt.Fprint(a.Stdout, lines)
		fmt.Fprintf(a.Stderr, "The console is at http://%s/\nReady. In another terminal, run: source %s\n", listener.Addr(), shellWord(filepath.Join(f.dir, "env")))
		return nil
	})
}

// serveDev migrates each service, calls ready, and runs their relays and the console.
func (a *app) serveDev(ctx context.Context, services []service, postgres *devserver.KeptPostgres, broker *devserver.KeptKafka,
	listener net.Listener, ready func() error,
) error {
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{broker.Addr()}})
	if err != nil {
		return err
	}
	loops := []func(context.Context) error{postgres.Watch}
	var admins []*admin.Admin
	for _, s := range services {
		if err := postgres.CreateDatabase(ctx, s.database); err != nil {
			return err
		}
		connector, err := pgio.NewConnector(postgres.URL(s.database), pgio.Config{})
		if err != nil {
			return err
		}
		db, log := connector.Open(), slog.New(warnings{a.Log.Handler()}).With("service", s.name())
		defer db.Close()
		if err := migrations.Up(ctx, db.DB, migrations.Config{Schema: s.schema, Logger: log}); err != nil {
			return fmt.Errorf("migrate %s: %w", s.name(), err)
		}
		publisher, err := kafka.Publisher(kafkaio.PublisherConfig{})
		if err != nil {
			return err
		}
		r, err := relay.New(connector, publisher, relay.Config{Schema: s.schema, Logger: log, SentLog: devSentLog})
		if err != nil {
			return err
		}
		one, err := admin.New(db, admin.Config{Name: s.name(), Schema: s.schema, Kafka: kafka})
		if err != nil {
			return err
		}
		loops, admins = append(loops, r.Run), append(admins, one)
	}
	pages, err := console.New(console.Config{Auth: console.Loopback(console.User{Role: console.Operator}), Logger: a.Log}, admins...)
	if err != nil {
		return err
	}
	if err := ready(); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, loop := range loops {
		group.Go(func() error { return loop(ctx) })
	}
	group.Go(func() error { return a.serveConsole(ctx, listener, pages) })
	return group.Wait()
}

// devSentLog lets `trace` show where a message went.
const devSentLog = 7 * 24 * time.Hour

// forgetLibpqSettings clears variables such as PGHOSTADDR, with which the driver would go to another server.
func forgetLibpqSettings() {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
}

// warnings drops routine lines, which would bury the variables, unless the level is debug.
type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return w.Handler.Enabled(ctx, slog.LevelDebug) || level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.Handler.WithAttrs(attrs)}
}
