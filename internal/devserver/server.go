package devserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// PostgreSQL and PgBouncer refuse to run as root, so root runs them as nobody.
const nobody = 65534

// ServerDir makes a temporary folder that a server may write to.
func ServerDir(parent, prefix string) (string, error) {
	dir, err := os.MkdirTemp(parent, prefix)
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	return dir, err
}

// ServerCommand returns a command that runs a server's program in dir, and not as root.
func ServerCommand(ctx context.Context, dir, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	// None of the user's PG* variables may redirect a private server.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	if os.Geteuid() == 0 {
		runAsNobody(cmd)
	}
	return cmd
}

func runTool(ctx context.Context, dir, program string, args ...string) error {
	if out, err := ServerCommand(ctx, dir, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// StartServer starts cmd with its output in its folder's log, and waits until it is ready.
func StartServer(ctx context.Context, cmd *exec.Cmd, stop syscall.Signal, ready func(context.Context) error) (*Process, error) {
	return startLogged(ctx, cmd, filepath.Join(cmd.Dir, "server.log"), stop, ready)
}

func startLogged(ctx context.Context, cmd *exec.Cmd, logPath string, stop syscall.Signal, ready func(context.Context) error) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	p, err := StartProcess(cmd, stop)
	if err != nil {
		return nil, err
	}
	if err := p.Await(ctx, ready); err != nil {
		_ = p.Stop(stop, StopTimeout)
		return nil, fmt.Errorf("%w\n%s", err, LogTail(logPath))
	}
	return p, nil
}

// cacheDir returns a folder that is kept between runs, and that a server can read.
func cacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil || os.Geteuid() == 0 {
		base = "/var/tmp" // the user nobody cannot enter root's home
	}
	dir := filepath.Join(base, fmt.Sprint("postroom-postgres-", os.Geteuid()))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	// Programs are run from it, and in a shared folder someone else could have planted their own.
	if !isOurs(info) || !info.IsDir() {
		return "", fmt.Errorf("%s belongs to another user; remove it", dir)
	}
	return dir, nil
}
