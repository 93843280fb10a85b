package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/pgio"
)

// DebeziumVersion is the release of the PostgreSQL connector that [StartDebezium] runs.
const DebeziumVersion = "3.7.1.Final"

const debeziumPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>postroom</groupId><artifactId>debezium</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>` + DebeziumVersion + `</version></dependency>
  </dependencies>
</project>
`

func debeziumJars(ctx context.Context) (string, error) {
	return mavenJars(ctx, "debezium-"+DebeziumVersion, debeziumPOM, "-DexcludeGroupIds=org.apache.kafka,org.slf4j")
}

// DebeziumConfig tunes a private Kafka Connect worker that runs Debezium's outbox router.
type DebeziumConfig struct {
	// Postgres needs wal_level=logical.
	Postgres *devserver.Postgres
	// Connectors maps each outbox table in the schema public to overrides of its connector's settings.
	// The tables must exist; see [DebeziumTable]. Unless overridden, a row goes to the topic
	// that its aggregatetype names, which must exist too.
	Connectors map[string]map[string]string
	// Worker overrides the worker's settings. Unless it does, keys are text and payloads are bytes.
	Worker map[string]string
	// JVMFlags, if set, replace the flags for the heap, the collector and the compiler, which favour a quick start.
	JVMFlags []string
}

// DebeziumTable returns the statement that creates a table as the outbox router expects it.
func DebeziumTable(name, payloadType string) string {
	return fmt.Sprintf(`CREATE TABLE public.%s (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL,
		aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload %s)`, name, payloadType)
}

// Debezium is a Kafka Connect worker in standalone mode.
type Debezium struct {
	dir, rest string
	process   *devserver.Process
}

// StartDebezium starts a worker that writes to k, and waits until each connector streams: rows inserted
// from then on are published. It needs Maven on first use. Each connector has a replication slot
// and a publication named after its table, which outlive the worker.
func (k *Kafka) StartDebezium(ctx context.Context, cfg DebeziumConfig) (*Debezium, error) {
	d := &Debezium{}
	if err := d.start(ctx, k, cfg); err != nil {
		d.Close()
		return nil, fmt.Errorf("start Debezium: %w", err)
	}
	return d, nil
}

func (d *Debezium) start(ctx context.Context, k *Kafka, cfg DebeziumConfig) error {
	if cfg.Postgres == nil || len(cfg.Connectors) == 0 {
		return errors.New("it needs a PostgreSQL and at least one connector")
	}
	plugin, err := debeziumJars(ctx)
	if err != nil {
		return err
	}
	if d.dir, err = os.MkdirTemp("", "postroom-debezium-"); err != nil {
		return err
	}
	// Connect takes each folder inside plugin.path for one plugin.
	plugins := filepath.Join(d.dir, "plugins")
	if err := errors.Join(os.Mkdir(plugins, 0o700), os.Symlink(plugin, filepath.Join(plugins, "postgres"))); err != nil {
		return err
	}
	port, err := devserver.FreePort()
	if err != nil {
		return err
	}
	d.rest = "http://" + devserver.Loopback(port)

	args := slices.Clone(cfg.JVMFlags)
	if len(args) == 0 {
		args = []string{"-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	}
	args = append(args, "-XX:-UsePerfData", "-Djava.io.tmpdir="+d.dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", filepath.Join(k.jars, "*"), "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties")
	err = d.writeProperties("worker.properties", cfg.Worker, map[string]string{
		"bootstrap.servers":            strings.Join(k.Brokers(), ","),
		"listeners":                    d.rest,
		"plugin.path":                  plugins,
		"plugin.discovery":             "service_load",
		"offset.storage.file.filename": filepath.Join(d.dir, "offsets"),
		"key.converter":                "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":              "org.apache.kafka.connect.converters.ByteArrayConverter",
	})
	if err != nil {
		return err
	}
	for table, overrides := range cfg.Connectors {
		file := "connector-" + table + ".properties"
		if err := d.writeProperties(file, overrides, outboxRouter(cfg.Postgres, table)); err != nil {
			return err
		}
		args = append(args, file)
	}
	cmd := exec.Command("java", args...)
	cmd.Dir = d.dir

	db, err := pgio.Open(cfg.Postgres.URL(), pgio.Config{})
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	d.process, err = devserver.StartServer(ctx, cmd, syscall.SIGKILL, func(ctx context.Context) error {
		for table := range cfg.Connectors {
			if err := d.failure(ctx, table); err != nil {
				fail() // a failed task stays failed
				return err
			}
			var streams bool
			err := db.GetContext(ctx, &streams, `SELECT EXISTS (SELECT FROM pg_replication_slots s
				JOIN pg_stat_replication r ON r.pid = s.active_pid WHERE s.slot_name = $1 AND r.state = 'streaming')`, table)
			if !streams {
				return errors.Join(fmt.Errorf("the connector for %s is not streaming", table), err)
			}
		}
		return nil
	})
	return err
}

func outboxRouter(pg *devserver.Postgres, table string) map[string]string {
	host, port, _ := net.SplitHostPort(pg.Addr())
	return map[string]string{
		"name":                        table,
		"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
		"database.hostname":           host,
		"database.port":               port,
		"database.user":               "postgres",
		"database.dbname":             "postgres",
		"database.sslmode":            "disable",
		"plugin.name":                 "pgoutput",
		"snapshot.mode":               "no_data",
		"topic.prefix":                table,
		"slot.name":                   table,
		"publication.name":            table,
		"publication.autocreate.mode": "filtered",
		"table.include.list":          "public." + table,

		"transforms":             "outbox",
		"transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.route.topic.replacement": "${routedByValue}",
	}
}

func (d *Debezium) writeProperties(name string, overrides, settings map[string]string) error {
	maps.Copy(settings, overrides)
	var file strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&file, "%s=%s\n", name, strings.ReplaceAll(value, `\`, `\\`))
	}
	return os.WriteFile(filepath.Join(d.dir, name), []byte(file.String()), 0o600)
}

// failure returns why a connector's task has failed, or nil if the worker reports no such thing.
func (d *Debezium) failure(ctx context.Context, connector string) error {
	var status struct {
		Tasks []struct{ State, Trace string }
	}
	if req, err := http.NewRequestWithContext(ctx, http.MethodGet, d.rest+"/connectors/"+connector+"/status", nil); err == nil {
		if resp, err := http.DefaultClient.Do(req); err == nil {
			defer resp.Body.Close()
			_ = json.NewDecoder(resp.Body).Decode(&status)
		}
	}
	for _, task := range status.Tasks {
		if task.State == "FAILED" {
			return fmt.Errorf("the connector for %s failed: %s", connector, task.Trace)
		}
	}
	return nil
}

// Process is the worker's JVM.
func (d *Debezium) Process() *devserver.Process { return d.process }

// Log returns the end of the worker's log.
func (d *Debezium) Log() string { return devserver.LogTail(filepath.Join(d.dir, "server.log")) }

// Close kills the worker and removes its files.
func (d *Debezium) Close() {
	if d.process != nil {
		d.process.Kill()
	}
	if d.dir != "" {
		_ = os.RemoveAll(d.dir)
	}
}
