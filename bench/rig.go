package main

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/pgio"
)

const (
	module     = "github.com/postroom/postroom"
	addedDelay = 5 * time.Millisecond
	addedFsync = time.Millisecond
	// PostgreSQL's shared buffers. Ten times the backlog outgrows the first, and fits in the second.
	usualBuffers, ampleBuffers = "1GB", "3GB"
)

//go:embed slowfsync/slowfsync.c
var slowFsyncSource string

var (
	quiet  = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	silent = slog.New(slog.DiscardHandler)
)

// A rig holds the servers that all suites share.
type rig struct {
	scale
	profiles    string // the folder for CPU profiles, or empty
	suite       string // the one that is running
	run         int    // of that suite, from 0
	only, where choice

	dir           string
	pg            *database
	kafka         *stack.Kafka
	kafkaProxy    *netfault.Proxy
	client        *kgo.Client
	admin         *kadm.Client
	debezium      *relayProcess // started on first use, and frozen between uses
	brokerRounds  int           // of warming up
	rehearsed     map[drainTask]bool
	topics        map[shape]*load
	pathRehearsed bool
	names         int
	closers       closers
}

// closers undoes things in the reverse of the order in which they were added.
type closers []func()

func (c *closers) add(f func()) { *c = append(*c, f) }

func (c *closers) close() {
	for _, f := range slices.Backward(*c) {
		f()
	}
	*c = nil
}

func (r *rig) start(ctx context.Context, withKafka bool) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("the benchmark reads /proc, so it needs Linux")
	}
	if r.dir, err = os.MkdirTemp("", "postroom-bench-"); err != nil {
		return err
	}
	r.closers.add(func() { _ = os.RemoveAll(r.dir) })
	starting, startCtx := errgroup.WithContext(ctx)
	starting.Go(func() (err error) {
		if err := r.buildSlowFsync(startCtx); err != nil {
			return err
		}
		r.pg, err = r.startDatabase(startCtx, "replica", usualBuffers)
		return err
	})
	starting.Go(func() (err error) {
		if withKafka {
			_, err = r.programs(startCtx, postroom)
		}
		return err
	})
	starting.Go(func() (err error) {
		if !withKafka {
			return nil
		}
		r.kafka, err = stack.StartKafka(startCtx, stack.KafkaConfig{
			Optimize: !r.short,
			Settings: map[string]string{"log.segment.delete.delay.ms": "500", "log.initial.task.delay.ms": "0", "log.cleaner.backoff.ms": "15000"},
			Advertise: func(addr string) (_ string, err error) {
				if r.kafkaProxy, err = delayingProxy(addr); err != nil {
					return "", err
				}
				return r.kafkaProxy.Addr(), nil
			},
		})
		return err
	})
	err = starting.Wait()
	if r.pg != nil {
		r.closers.add(r.pg.close)
	}
	if r.kafkaProxy != nil {
		r.closers.add(r.kafkaProxy.Close)
	}
	if r.kafka != nil {
		r.closers.add(r.kafka.Close)
	}
	if err != nil || !withKafka {
		return err
	}
	r.client, err = kgo.NewClient(kgo.SeedBrokers(r.broker()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.MaxBufferedRecords(50_000))
	if err != nil {
		return err
	}
	r.closers.add(r.client.Close)
	r.admin = kadm.NewClient(r.client)
	return nil
}

func delayingProxy(addr string) (*netfault.Proxy, error) {
	proxy, err := netfault.Start(addr)
	if err == nil {
		proxy.SetDelay(addedDelay)
	}
	return proxy, err
}

// broker is Kafka's address without the added delay.
func (r *rig) broker() string { return r.kafka.DirectBrokers()[0] }

// name returns a name for a topic, schema or group that has not been used.
func (r *rig) name(prefix string) string {
	r.names++
	return fmt.Sprintf("%s%d", prefix, r.names)
}

func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(out)), nil
}

func (r *rig) buildSlowFsync(ctx context.Context) error {
	cc := exec.CommandContext(ctx, "cc", "-O2", "-shared", "-fPIC", "-o", filepath.Join(r.dir, "slowfsync.so"), "-x", "c", "-", "-ldl")
	cc.Stdin = strings.NewReader(slowFsyncSource)
	if _, err := output(cc); err != nil {
		return fmt.Errorf("build the library that slows fsync (it needs a C compiler): %w", err)
	}
	// PostgreSQL may run as another user.
	return errors.Join(os.Chmod(r.dir, 0o755), os.WriteFile(r.fsyncFile(), make([]byte, 4), 0o644))
}

func (r *rig) fsyncFile() string { return filepath.Join(r.dir, "fsync-delay") }

func (r *rig) setFsyncDelay(d time.Duration) error {
	f, err := os.OpenFile(r.fsyncFile(), os.O_WRONLY, 0) // not truncated: the servers have it mapped
	if err != nil {
		return err
	}
	return errors.Join(binary.Write(f, binary.NativeEndian, uint32(d.Microseconds())), f.Close())
}

// withSlowFsync runs do while each flush takes longer, having checked that commits really do.
func (r *rig) withSlowFsync(ctx context.Context, do func() error) (err error) {
	defer func() { err = errors.Join(err, r.setFsyncDelay(0)) }()
	const probe = 50 * time.Millisecond // far above a disk's own time
	if err := r.setFsyncDelay(probe); err != nil {
		return err
	}
	start := time.Now()
	if _, err := r.pg.ExecContext(ctx, `SELECT pg_logical_emit_message(true, 'bench', 'flush')`); err != nil {
		return err
	}
	if time.Since(start) < probe {
		return errors.New("PostgreSQL has not loaded the library that slows fsync; the temporary folder must allow programs to run")
	}
	if err := r.setFsyncDelay(addedFsync); err != nil {
		return err
	}
	return do()
}

// A database is a PostgreSQL server and a pool of connections to it.
type database struct {
	*sqlx.DB
	server *devserver.Postgres
}

func (r *rig) serverConfig(walLevel, buffers string) devserver.PostgresConfig {
	return devserver.PostgresConfig{
		Settings: map[string]string{
			"fsync": "on", "wal_sync_method": "fdatasync", "wal_level": walLevel, "shared_buffers": buffers,
			"max_wal_size": "8GB", "checkpoint_timeout": "1h", "maintenance_work_mem": "512MB",
			"track_commit_timestamp": "on", "wal_sender_timeout": "0",
		},
		Env: []string{"LD_PRELOAD=" + filepath.Join(r.dir, "slowfsync.so"), "SLOWFSYNC_FILE=" + r.fsyncFile()},
	}
}

func (r *rig) startDatabase(ctx context.Context, walLevel, buffers string) (*database, error) {
	server, err := devserver.StartPostgres(ctx, r.serverConfig(walLevel, buffers))
	if err != nil {
		return nil, err
	}
	return openDatabase(server)
}

// openDatabase takes server over, and ends it on an error.
func openDatabase(server *devserver.Postgres) (*database, error) {
	db, err := pgio.Open(server.URL(), pgio.Config{SilenceTimeout: 10 * time.Minute})
	if err != nil {
		server.Close()
		return nil, err
	}
	db.SetMaxOpenConns(64)
	db.SetMaxIdleConns(64)
	return &database{db, server}, nil
}

func (d *database) close() {
	_ = d.Close()
	d.server.Close()
}

func (d *database) run(ctx context.Context, statements ...string) error {
	for _, s := range statements {
		if _, err := d.ExecContext(ctx, s); err != nil {
			return fmt.Errorf("%.60s: %w", s, err)
		}
	}
	return nil
}

func (d *database) number(ctx context.Context, query string) (n int, err error) {
	err = d.GetContext(ctx, &n, query)
	return n, err
}

// tidy runs a statement that cleans up, also after an interruption.
func (d *database) tidy(statement string) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := d.run(ctx, statement); err != nil {
		quiet.Error("could not clean up", "error", err)
	}
}

// newSchema makes a schema, with Postroom's tables if migrated is set, which undo drops.
func (r *rig) newSchema(ctx context.Context, d *database, migrated bool, undo *closers) (string, error) {
	schema := r.name("s")
	undo.add(func() { d.tidy(`DROP SCHEMA IF EXISTS ` + schema + ` CASCADE`) })
	if migrated {
		return schema, migrations.Up(ctx, d.DB.DB, migrations.Config{Schema: schema, Logger: quiet})
	}
	return schema, d.run(ctx, `CREATE SCHEMA `+schema)
}
