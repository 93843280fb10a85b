package stack

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/postroom/postroom/internal/devserver"
)

// PgBouncer is a private pooler in transaction mode.
type PgBouncer struct {
	dir     string
	port    int
	process *devserver.Process
}

// Handing out server connections in turn makes any reliance on a session show at once.
const pgbouncerConfig = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
auth_user = postgres
pool_mode = transaction
server_round_robin = 1
default_pool_size = 150
max_client_conn = 900
server_login_retry = 1
log_connections = 0
log_disconnections = 0
`

// StartPgBouncer starts the installed pgbouncer in front of the PostgreSQL at addr.
func StartPgBouncer(ctx context.Context, addr string) (_ *PgBouncer, err error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return nil, fmt.Errorf("start PgBouncer (install the package pgbouncer): %w", err)
		}
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{}
	if b.dir, err = devserver.ServerDir("", "postroom-pgbouncer-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	if b.port, err = devserver.FreePort(); err != nil {
		return nil, err
	}
	files := map[string]string{"users.txt": `"postgres" ""` + "\n", "pgbouncer.ini": fmt.Sprintf(pgbouncerConfig, host, port, b.port)}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(b.dir, name), []byte(content), 0o644); err != nil {
			return nil, err
		}
	}
	b.process, err = devserver.StartServer(ctx, devserver.ServerCommand(context.Background(), b.dir, program, "pgbouncer.ini"), syscall.SIGKILL,
		func(ctx context.Context) error { return devserver.ExecSQL(ctx, b.URL(), "SELECT 1") })
	return b, err
}

// Addr is the pooler's host and port.
func (b *PgBouncer) Addr() string { return devserver.Loopback(b.port) }

// URL reaches the database through the pooler.
func (b *PgBouncer) URL() string { return devserver.URLAt(b.Addr()) }

// Close ends the pooler.
func (b *PgBouncer) Close() {
	if b.process != nil {
		b.process.Kill()
	}
	_ = os.RemoveAll(b.dir)
}
