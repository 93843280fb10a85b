package devserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/run/wait"
)

// A KeptPostgres is a server whose data stays in a [Folder].
type KeptPostgres struct {
	// home is locked, and each of the server's processes inherits it. So the lock is free only when all are gone.
	home          *os.File
	bin, password string
	port          int
	process       *Process
}

// StartPostgres starts the folder's PostgreSQL, and makes its cluster the first time. port may be zero.
func (f *Folder) StartPostgres(ctx context.Context, port int) (_ *KeptPostgres, err error) {
	p := &KeptPostgres{password: f.kept.Password}
	if p.bin, err = PostgresBin(ctx); err != nil {
		return nil, err
	}
	if p.bin, err = filepath.Abs(p.bin); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(f.Path("postgres"), 0o700); err != nil {
		return nil, err
	}
	if p.home, err = os.Open(f.Path("postgres")); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = p.home.Close()
			err = fmt.Errorf("start PostgreSQL: %w", err)
		}
	}()
	if err := p.takeOver(ctx); err != nil {
		return nil, err
	}
	if err := p.ensureCluster(ctx); err != nil {
		return nil, err
	}
	if p.port, err = f.Port("postgres", port); err != nil {
		return nil, err
	}
	cmd := p.command(context.Background(), "postgres", "-D", p.serverPath("data"), "-p", strconv.Itoa(p.port),
		"-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "max_connections=400")
	p.process, err = startLogged(ctx, cmd, p.path("server.log"), syscall.SIGINT, func(ctx context.Context) error {
		err := ExecSQL(ctx, p.URL("postgres"), "SELECT 1")
		if hasCode(err, "28P01") {
			return nil // waiting will not help, and the first use reports it
		}
		return err
	})
	return p, err
}

// takeOver waits for the server of a run that was killed, and clears what that left.
func (p *KeptPostgres) takeOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, StopTimeout)
	defer cancel()
	for pause := (wait.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}); ; {
		if locked, err := tryLock(p.home); err != nil {
			return err
		} else if locked {
			break
		}
		if !pause.Sleep(ctx) {
			return fmt.Errorf("the last run's server has not stopped; its process id is in %s", p.path("data/postmaster.pid"))
		}
	}
	if os.Geteuid() == 0 {
		if err := p.home.Chown(nobody, nobody); err != nil {
			return err
		}
	}
	// PostgreSQL would refuse to start if the id in postmaster.pid has passed to another process.
	return errors.Join(os.RemoveAll(p.path("data/postmaster.pid")), os.RemoveAll(p.path("new")), os.RemoveAll(p.path("server.log")))
}

var majorVersion = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

func (p *KeptPostgres) ensureCluster(ctx context.Context) error {
	out, err := p.command(ctx, "postgres", "--version").CombinedOutput()
	version := majorVersion.FindSubmatch(out)
	if version == nil {
		return errors.Join(fmt.Errorf("the postgres in %s gave no version: %q", p.bin, out), err)
	}
	major, _ := strconv.Atoi(string(version[1]))
	stored, err := os.ReadFile(p.path("data/PG_VERSION"))
	switch stored = bytes.TrimSpace(stored); {
	case major < 14:
		return fmt.Errorf("%s has version %d, and 14 is the least; set POSTROOM_POSTGRES_BIN to another folder, or to download", p.bin, major)
	case errors.Is(err, fs.ErrNotExist):
		return p.makeCluster(ctx)
	case err == nil && !bytes.Equal(stored, version[1]):
		return fmt.Errorf("the data is of version %s, and %s has version %d; set POSTROOM_POSTGRES_BIN to the programs of version %[1]s, or delete %[4]s to start over",
			stored, p.bin, major, filepath.Dir(p.home.Name()))
	}
	return err
}

// makeCluster works under another name, so that an interrupted run leaves no half-made cluster.
func (p *KeptPostgres) makeCluster(ctx context.Context) error {
	if err := os.WriteFile(p.path("password"), []byte(p.password), 0o600); err != nil {
		return err
	}
	defer os.Remove(p.path("password"))
	if os.Geteuid() == 0 {
		if err := os.Lchown(p.path("password"), nobody, nobody); err != nil {
			return err
		}
	}
	out, err := p.command(ctx, "initdb", "-D", p.serverPath("new"), "-U", "postgres", "-A", "scram-sha-256",
		"--pwfile", p.serverPath("password"), "-E", "UTF8", "--locale=C").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return os.Rename(p.path("new"), p.path("data"))
}

func (p *KeptPostgres) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := ServerCommand(ctx, "/", filepath.Join(p.bin, program), args...)
	cmd.ExtraFiles = []*os.File{p.home}
	return cmd
}

func (p *KeptPostgres) path(name string) string { return filepath.Join(p.home.Name(), name) }

// serverPath is path for the server. Under root that runs as nobody, who cannot enter the folders above its own.
func (p *KeptPostgres) serverPath(name string) string {
	if os.Geteuid() == 0 && runtime.GOOS == "linux" {
		return "/proc/self/fd/3/" + name
	}
	return p.path(name)
}

// URL reaches a database as the superuser.
func (p *KeptPostgres) URL(database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword("postgres", p.password), Host: Loopback(p.port), Path: database, RawQuery: "sslmode=disable"}
	return u.String()
}

// CreateDatabase does nothing if the database exists.
func (p *KeptPostgres) CreateDatabase(ctx context.Context, name string) error {
	if err := ExecSQL(ctx, p.URL("postgres"), "CREATE DATABASE "+pq.QuoteIdentifier(name)+" TEMPLATE template0"); err != nil && !hasCode(err, "42P04") {
		return fmt.Errorf("create the database %s: %w", name, err)
	}
	return nil
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pq.Error](err)
	return ok && string(refusal.Code) == code
}

// Watch returns nil when ctx ends, and an error if the server ends first.
func (p *KeptPostgres) Watch(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-p.process.Done():
		return fmt.Errorf("PostgreSQL has stopped:\n%s", strings.TrimSpace(LogTail(p.path("server.log"))))
	}
}

// Close shuts the server down cleanly.
func (p *KeptPostgres) Close() {
	_ = p.process.Stop(syscall.SIGINT, StopTimeout)
	_ = p.home.Close()
}
