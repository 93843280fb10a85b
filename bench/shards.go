package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/migrations"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
)

// shards are the databases of one server, each with the same tenant schemas.
type shards struct {
	server    *database
	databases []*database
	// tenants has the first of each database, then the second of each, and so on.
	tenants []tenant
	// list is a file for --database-file.
	list string
}

// A tenant is an outbox.
type tenant struct {
	db     *database
	schema string
	box    *outbox.Outbox
}

func newTenant(db *database, schema string) (tenant, error) {
	box, err := outbox.New(outbox.Config{Schema: schema})
	return tenant{db, schema, box}, err
}

func (t tenant) enqueue(ctx context.Context, m outbox.Message) error {
	return pgtx.Run(ctx, t.db.DB, func(tx *sqlx.Tx) error { return t.box.Enqueue(ctx, tx, m) })
}

func shardName(i int) string  { return fmt.Sprint("shard_", i) }
func tenantName(i int) string { return fmt.Sprint("tenant_", i) }

func urlOf(server *devserver.Postgres, name string) string {
	return strings.Replace(server.URL(), "/postgres?", "/"+name+"?", 1)
}

// ownName tells the benchmark's connections from the relay's.
const ownName = "bench"

func openShard(server *devserver.Postgres, name string, connections int) (*database, error) {
	db, err := pgio.Open(urlOf(server, name)+"&application_name="+ownName, pgio.Config{SilenceTimeout: patience})
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &database{db, server}, nil
}

// inParallel calls do for the numbers below n, one for each core at a time.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// startShards starts a server of its own, which flushes nothing until its tens of thousands of files are made.
func (r *rig) startShards(ctx context.Context, undo *closers) (*shards, error) {
	cfg := r.serverConfig("replica", usualBuffers)
	cfg.Settings["fsync"] = "off"
	server, err := devserver.StartPostgres(ctx, cfg)
	if err != nil {
		return nil, err
	}
	undo.add(server.Close)
	if err := r.makeShards(ctx, server); err != nil {
		return nil, err
	}
	if !r.short {
		server.Stop()
		syscall.Sync()
		cfg.Settings["fsync"] = "on"
		if err := server.Start(ctx); err != nil {
			return nil, err
		}
	}
	s := &shards{list: filepath.Join(r.dir, r.name("databases"))}
	if s.server, err = openDatabase(server); err != nil {
		return nil, err
	}
	undo.add(s.server.close)
	if on, err := s.server.number(ctx, `SELECT current_setting('fsync')::bool::int`); err != nil || on == 0 && !r.short {
		return nil, errors.Join(errors.New("the shards' server does not flush"), err)
	}
	var list strings.Builder
	for i := range r.shards {
		// One connection, or a message's latency would include its writer's first look at the schema.
		db, err := openShard(server, shardName(i), 1)
		if err != nil {
			return nil, err
		}
		undo.add(func() { _ = db.Close() })
		s.databases = append(s.databases, db)
		fmt.Fprintf(&list, "%s:tenant_*=%s\n", shardName(i), urlOf(server, shardName(i)))
	}
	for i := range r.shards * r.tenantsEach {
		t, err := newTenant(s.databases[i%r.shards], tenantName(i/r.shards))
		if err != nil {
			return nil, err
		}
		s.tenants = append(s.tenants, t)
	}
	return s, os.WriteFile(s.list, []byte(list.String()), 0o600)
}

// makeShards migrates the first database's schemas, and copies that database.
func (r *rig) makeShards(ctx context.Context, server *devserver.Postgres) error {
	eachSchema := func(ctx context.Context, shard int, do func(ctx context.Context, db *database, schema string) error) error {
		db, err := openShard(server, shardName(shard), runtime.NumCPU())
		if err != nil {
			return err
		}
		defer db.Close()
		return inParallel(ctx, r.tenantsEach, func(ctx context.Context, i int) error { return do(ctx, db, tenantName(i)) })
	}
	if err := devserver.ExecSQL(ctx, server.URL(), `CREATE DATABASE `+shardName(0)); err != nil {
		return err
	}
	err := eachSchema(ctx, 0, func(ctx context.Context, db *database, schema string) error {
		return migrations.Up(ctx, db.DB.DB, migrations.Config{Schema: schema, Logger: quiet})
	})
	if err != nil {
		return err
	}
	// Or autovacuum would do it in every copy while the relay is measured.
	if err := devserver.ExecSQL(ctx, urlOf(server, shardName(0)), `VACUUM ANALYZE pg_attribute, pg_class, pg_constraint, pg_depend, pg_index, pg_proc, pg_type`); err != nil {
		return err
	}
	return inParallel(ctx, r.shards-1, func(ctx context.Context, i int) error {
		if err := devserver.ExecSQL(ctx, server.URL(), `CREATE DATABASE `+shardName(i+1)+` TEMPLATE `+shardName(0)); err != nil {
			return err
		}
		return eachSchema(ctx, i+1, adoptAsCopy)
	})
}

// adoptAsCopy gives a schema an id of its own, and so a transactional id, as postroom adopt --as copy does.
func adoptAsCopy(ctx context.Context, db *database, schema string) error {
	name, err := pgschema.Parse(schema)
	if err != nil {
		return err
	}
	return pgtx.Transact(ctx, pgtx.FromSQL(db.DB), func(tx pgtx.Tx) error {
		adopted, err := history.Adopt(ctx, tx, name, history.Adoption{As: state.AsCopy, Who: ownName, Why: "a new shard"})
		if err == nil && adopted.Objection != "" {
			err = fmt.Errorf("adopt %s: %s", schema, adopted.Objection)
		}
		return err
	})
}

// count returns how many outboxes a process has a row in, and how many of their leases it holds.
func (s *shards) count(ctx context.Context, p *relayProcess) (seen, held int, _ error) {
	var each []string
	for i := range len(s.tenants) / len(s.databases) {
		each = append(each, fmt.Sprintf(`SELECT l.holder = i.id AND l.expires_at > now() FROM %[1]s.relay_lease l, %[1]s.relay_instance i
			WHERE i.name ~ '\D%[2]d$'`, tenantName(i), p.process.Pid()))
	}
	query := `SELECT count(*), count(*) FILTER (WHERE holds) FROM (` + strings.Join(each, " UNION ALL ") + `) i (holds)`
	for _, db := range s.databases {
		var rows, leases int
		if err := db.QueryRowContext(ctx, query).Scan(&rows, &leases); err != nil {
			return 0, 0, err
		}
		seen, held = seen+rows, held+leases
	}
	return seen, held, p.alive()
}

// connections returns the most that relays have to one of the databases.
func (s *shards) connections(ctx context.Context) (int, error) {
	return s.server.number(ctx, `SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM pg_stat_activity
		WHERE datname LIKE 'shard%' AND backend_type = 'client backend' AND application_name <> '`+ownName+`' GROUP BY datname) each`)
}

// stageBacklog spreads a backlog over the flooded tenants, in one open transaction for each database.
func (r *rig) stageBacklog(ctx context.Context, s *shards, l *load, undo *closers) (commit func() error, _ error) {
	txs := make([]*sqlx.Tx, len(s.databases))
	for i, shard := range s.databases {
		db, err := openShard(shard.server, shardName(i), 1)
		if err != nil {
			return nil, err
		}
		undo.add(func() { _ = db.Close() })
		if txs[i], err = db.BeginTxx(ctx, nil); err != nil {
			return nil, err
		}
		undo.add(func() { _ = txs[i].Rollback() })
	}
	err := inParallel(ctx, len(txs), func(ctx context.Context, shard int) error {
		for i := shard; i < r.flooded; i += len(txs) {
			if _, err := txs[shard].ExecContext(ctx, insertInto(s.tenants[i].schema)+l.seriesSQL(r.flooded), i, r.backlog-1, l.filler); err != nil {
				return err
			}
		}
		return nil
	})
	return func() error {
		return inParallel(ctx, len(txs), func(_ context.Context, shard int) error { return txs[shard].Commit() })
	}, err
}
