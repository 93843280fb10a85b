package devserver

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/postroom/postroom/pgio"
)

// StopTimeout is how long a server may take to stop before it is killed.
const StopTimeout = 20 * time.Second

// PostgresConfig tunes a private PostgreSQL.
type PostgresConfig struct {
	// Settings override postgresql.conf. fsync is off unless set here; a killed server
	// loses nothing by that, as the machine stays up.
	Settings map[string]string
	// Env adds to the server's environment.
	Env []string
}

// Postgres is a private server with one superuser, postgres, who needs no password.
// Its methods must not be called concurrently.
type Postgres struct {
	bin, dir string
	port     int
	cfg      PostgresConfig
	process  *Process
}

// StartPostgres makes a new cluster in a temporary folder and starts it.
func StartPostgres(ctx context.Context, cfg PostgresConfig) (*Postgres, error) {
	bin, err := PostgresBin(ctx)
	if err != nil {
		return nil, err
	}
	empty, err := emptyCluster(ctx, bin)
	if err != nil {
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	return newPostgres(ctx, bin, cfg, "cp", "-Rp", empty)
}

// StartReplica starts a streaming replica that reaches its primary at addr, which may be a proxy.
func (p *Postgres) StartReplica(ctx context.Context, addr string) (*Postgres, error) {
	return newPostgres(ctx, p.bin, p.cfg, filepath.Join(p.bin, "pg_basebackup"), "-d", URLAt(addr), "-R", "-c", "fast", "--no-sync", "-D")
}

// newPostgres has tool make the data folder, which is its last argument.
func newPostgres(ctx context.Context, bin string, cfg PostgresConfig, tool string, args ...string) (_ *Postgres, err error) {
	p := &Postgres{bin: bin, cfg: cfg}
	if p.dir, err = ServerDir("", "postroom-pg-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
			err = fmt.Errorf("start PostgreSQL: %w", err)
		}
	}()
	if err := runTool(ctx, p.dir, tool, append(args, p.DataDir())...); err != nil {
		return nil, err
	}
	if p.port, err = FreePort(); err != nil {
		return nil, err
	}
	return p, p.Start(ctx)
}

// Addr is the server's host and port.
func (p *Postgres) Addr() string { return Loopback(p.port) }

// URL reaches the database postgres as the superuser.
func (p *Postgres) URL() string { return URLAt(p.Addr()) }

// URLAt is [Postgres.URL] by way of another address, such as a proxy's.
func URLAt(addr string) string { return "postgres://postgres@" + addr + "/postgres?sslmode=disable" }

// DataDir holds the cluster.
func (p *Postgres) DataDir() string { return filepath.Join(p.dir, "data") }

// Start starts the server again after [Postgres.Crash] or [Postgres.Stop], on the same port.
func (p *Postgres) Start(ctx context.Context) error {
	settings := map[string]string{
		"listen_addresses": "127.0.0.1", "port": strconv.Itoa(p.port), "unix_socket_directories": "",
		"fsync": "off", "max_connections": "400", "max_prepared_transactions": "10",
	}
	maps.Copy(settings, p.cfg.Settings)
	args := []string{"-D", p.DataDir()}
	for name, value := range settings {
		args = append(args, "-c", name+"="+value)
	}
	cmd := ServerCommand(context.Background(), p.dir, filepath.Join(p.bin, "postgres"), args...)
	cmd.Env = append(cmd.Env, p.cfg.Env...)
	process, err := StartServer(ctx, cmd, syscall.SIGQUIT, func(ctx context.Context) error { return ExecSQL(ctx, p.URL(), "SELECT 1") })
	p.process = process
	return err
}

// Stop shuts the server down cleanly.
func (p *Postgres) Stop() { p.end(syscall.SIGINT) }

// Crash ends the server without a checkpoint. It loses unflushed commits and recovers on its next start.
func (p *Postgres) Crash() { p.end(syscall.SIGQUIT) }

func (p *Postgres) end(sig syscall.Signal) {
	if p.process != nil {
		_ = p.process.Stop(sig, StopTimeout)
		p.process = nil
	}
}

// Promote makes a replica the primary.
func (p *Postgres) Promote(ctx context.Context) error {
	return ExecSQL(ctx, p.URL(), `DO $$ BEGIN ASSERT pg_promote(), 'promotion timed out'; END $$`)
}

// Close ends the server and removes its data.
func (p *Postgres) Close() {
	p.Crash()
	_ = os.RemoveAll(p.dir)
}

// ExecSQL runs a statement on a connection of its own.
func ExecSQL(ctx context.Context, url, stmt string) error {
	db, err := pgio.Open(url, pgio.Config{})
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, stmt)
	return err
}
