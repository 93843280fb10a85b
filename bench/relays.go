package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/outbox"
)

// The relays, by the names that the tables give them.
const (
	postroom    = report.Postroom
	released    = report.Released
	debezium    = report.Debezium
	handWritten = report.HandWritten
	watermill   = "Watermill"
)

var allRelays = []string{postroom, debezium, handWritten, watermill}

// A route is how a relay reaches the servers.
type route int

const (
	direct          route = iota
	delayed               // through proxies that add to each round trip
	pooled                // through PgBouncer
	pooledListening       // the same, with a direct address for notifications
)

// A relayProcess is a running relay and its outbox.
type relayProcess struct {
	name    string
	db      *database
	schema  string
	process *devserver.Process
	log     func() string
	enqueue func(context.Context, *sqlx.Tx, outbox.Message) error
	// fill commits the messages numbered from first up to, but not including, end.
	fill func(ctx context.Context, l *load, first, end int) error
	undo closers
}

func (p *relayProcess) alive() error {
	select {
	case <-p.process.Done():
		return fmt.Errorf("%s has ended: %w\n%s", p.name, p.process.Wait(), p.log())
	default:
		return nil
	}
}

// withRelay lends do a relay that has published some messages, and an empty load of the given shape.
// Only Debezium is used again, because its JVM must be warm.
func (r *rig) withRelay(ctx context.Context, name string, via route, s shape, do func(*relayProcess, *load) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
	}()
	if err := r.warmBroker(ctx); err != nil {
		return err
	}
	warmUp, err := r.newLoad(ctx, standard)
	if err != nil {
		return err
	}
	l, err := r.newLoad(ctx, s)
	if err != nil {
		return err
	}
	kept := name == debezium && via == direct
	p, warmth := r.debezium, 200
	if !kept || p == nil {
		p = &relayProcess{name: name, db: r.pg}
		if err := r.startRelay(ctx, p, via); err != nil {
			p.undo.close()
			return err
		}
		if name == debezium {
			warmth = r.jvmWarmUp
		}
	}
	defer func() {
		if kept && err == nil {
			r.debezium = p
			p.process.Signal(syscall.SIGSTOP)
			return // its topics stay, or its producer would keep asking for them
		}
		if kept {
			r.debezium = nil
		}
		p.undo.close()
		r.dropLoad(ctx, warmUp)
		r.dropLoad(ctx, l)
	}()
	p.process.Signal(syscall.SIGCONT)
	if err := p.fill(ctx, warmUp, 0, warmth); err != nil {
		return err
	}
	if _, _, err := r.awaitPublished(ctx, p, warmUp, warmth, 0, func(float64) {}); err != nil {
		return err
	}
	return do(p, l)
}

func (r *rig) startRelay(ctx context.Context, p *relayProcess, via route) (err error) {
	if p.name == debezium {
		// A server of its own, or its replication slot would decode the others' writes while they are measured.
		if p.db, err = r.startDatabase(ctx, "logical", usualBuffers); err != nil {
			return err
		}
		p.undo.add(p.db.close)
	}
	broker, delay := r.broker(), time.Duration(0)
	if via == delayed {
		broker, delay = r.kafkaProxy.Addr(), addedDelay
	}
	database, err := p.db.access(ctx, via >= pooled, delay, &p.undo)
	if err != nil {
		return err
	}
	if p.name == debezium {
		return r.startDebezium(ctx, p, database.addr, broker)
	}
	if p.schema, err = r.newSchema(ctx, p.db, p.name == postroom, &p.undo); err != nil {
		return err
	}
	cmd, err := r.relayCommand(ctx, p, via, database.url(), broker)
	if err != nil {
		return err
	}
	if err := p.prepareOutbox(ctx); err != nil {
		return err
	}
	return r.launch(p, cmd)
}

// launch starts cmd as p's process.
func (r *rig) launch(p *relayProcess, cmd *exec.Cmd) error {
	log, err := os.Create(filepath.Join(r.dir, r.name("relay")+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, log, log // no setting comes from the environment
	if p.process, err = devserver.StartProcess(cmd, syscall.SIGKILL); err != nil {
		return err
	}
	p.log = func() string { return devserver.LogTail(log.Name()) }
	p.undo.add(func() {
		p.process.Signal(syscall.SIGCONT)
		grace := 2 * time.Second
		if p.name == postroom && r.profiles != "" {
			grace = 20 * time.Second // the profile is written as it ends
		}
		_ = p.process.Stop(syscall.SIGTERM, grace)
	})
	return nil
}

// relayCommand also migrates the released build's schema.
func (r *rig) relayCommand(ctx context.Context, p *relayProcess, via route, url, broker string) (*exec.Cmd, error) {
	if p.name != released && (p.name != postroom || r.profiles != "" && via != pooledListening) {
		self, err := os.Executable()
		return exec.Command(self, childCommand, p.name, url, broker, p.schema, r.profilePath("relay")), err
	}
	dir, err := r.programs(ctx, p.name)
	if err != nil {
		return nil, err
	}
	program := filepath.Join(dir, "postroom")
	if p.name == released {
		_, err = output(exec.CommandContext(ctx, program, "migrate", "up", "--database-url", p.db.server.URL(), "--schema", p.schema))
	}
	cmd := exec.Command(program, "relay", "--listen", "127.0.0.1:0", "--database-url", url, "--brokers", broker, "--schema", p.schema)
	if via == pooledListening {
		cmd.Args = append(cmd.Args, "--direct-database-url", p.db.server.URL())
	}
	return cmd, err
}

func (p *relayProcess) prepareOutbox(ctx context.Context) error {
	table := p.schema + ".outbox"
	switch p.name {
	case postroom, released:
		box, err := outbox.New(outbox.Config{Schema: p.schema})
		p.enqueue = func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error { return box.Enqueue(ctx, tx, m) }
		p.fillBy(insertInto(p.schema))
		return err
	case handWritten:
		insert := `INSERT INTO ` + table + ` (message_id, topic, type, key, payload) `
		p.enqueueBy(insert)
		p.fillBy(insert + `SELECT id, topic, type, key::bytea, payload FROM `)
		return p.db.run(ctx, peer.HandWrittenTable(table))
	default:
		p.enqueue = func(_ context.Context, tx *sqlx.Tx, m outbox.Message) error {
			return peer.WatermillEnqueue(tx.Tx, p.schema, m)
		}
		p.fill = func(ctx context.Context, l *load, first, end int) error {
			return inSteps(first, end, func(first, end int) error {
				var messages []outbox.Message
				for n := first; n < end; n++ {
					messages = append(messages, l.message(n))
				}
				return pgtx.Run(ctx, p.db.DB, func(tx *sqlx.Tx) error { return peer.WatermillEnqueue(tx.Tx, p.schema, messages...) })
			})
		}
		return peer.WatermillTables(p.db.DB.DB, p.schema)
	}
}

// insertInto starts the statement that fills one of Postroom's outboxes from [load.seriesSQL].
func insertInto(schema string) string {
	return `INSERT INTO ` + schema + `.outbox (message_id, topic, type, key, payload) SELECT id, topic, type, key::bytea, payload FROM `
}

func (p *relayProcess) enqueueBy(insert string) {
	insert += `VALUES ($1, $2, $3, $4, $5)`
	p.enqueue = func(ctx context.Context, tx *sqlx.Tx, m outbox.Message) error {
		var key any = m.Key
		if p.name == debezium {
			key = string(m.Key) // its column is text
		}
		_, err := tx.ExecContext(ctx, insert, uuid.Must(uuid.NewV7()).String(), m.Topic, m.Type, key, m.Payload)
		return err
	}
}

func (p *relayProcess) fillBy(insert string) {
	p.fill = func(ctx context.Context, l *load, first, end int) error {
		statement := insert + l.seriesSQL(1)
		return inSteps(first, end, func(first, end int) error {
			_, err := p.db.ExecContext(ctx, statement, first, end-1, l.filler)
			return err
		})
	}
}

// inSteps splits a backlog into transactions.
func inSteps(first, end int, do func(first, end int) error) error {
	const step = 5000
	for ; first < end; first += step {
		if err := do(first, min(first+step, end)); err != nil {
			return err
		}
	}
	return nil
}

const debeziumInsert = `INSERT INTO outbox (id, aggregatetype, type, aggregateid, payload) `

func (r *rig) startDebezium(ctx context.Context, p *relayProcess, addr, broker string) error {
	p.schema = "public"
	if err := p.db.run(ctx, stack.DebeziumTable("outbox", "bytea")); err != nil {
		return err
	}
	p.enqueueBy(debeziumInsert)
	p.fillBy(debeziumInsert + `SELECT id, topic, type, key, payload FROM `)
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return err
	}
	cfg := stack.DebeziumConfig{
		Postgres: p.db.server,
		Worker:   map[string]string{"bootstrap.servers": broker},
		Connectors: map[string]map[string]string{"outbox": {
			"database.port": port, "poll.interval.ms": "2", "max.batch.size": "8192", "max.queue.size": "32768",
			"extended.headers.enabled": "false", "producer.override.acks": "all",
			"producer.override.batch.size": "262144", "producer.override.linger.ms": "1",
		}},
	}
	if !r.short {
		cfg.JVMFlags = []string{"-Xmx2g", "-XX:+UseParallelGC"}
	}
	worker, err := r.kafka.StartDebezium(ctx, cfg)
	if err != nil {
		return err
	}
	p.undo.add(worker.Close)
	p.process, p.log = worker.Process(), worker.Log
	return nil
}
