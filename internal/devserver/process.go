package devserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

// A Process is a child that does not outlive this program however it ends.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// StartProcess starts cmd. If this program dies, the child gets the signal onOrphan.
func StartProcess(cmd *exec.Cmd, onOrphan syscall.Signal) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends that signal when the starting thread ends, so keep the thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		untie, err := startTied(cmd, onOrphan)
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			untie()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Pid is the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed when the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the child to end and returns how it did.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends sig, unless the child has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill ends the child at once and waits for it.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Stop sends sig, and kills the child if it has not ended after patience.
func (p *Process) Stop(sig os.Signal, patience time.Duration) error {
	p.Signal(sig)
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Kill()
	}
	return p.err
}

// Await calls ready until it returns nil. It fails if the child ends first, or after two minutes.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for pause := (wait.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}); ; {
		err := ready(ctx)
		select {
		case <-p.done:
			return fmt.Errorf("%s ended while starting: %w", p.cmd.Path, errors.Join(p.err, err))
		default:
		}
		if err == nil {
			return nil
		}
		if !pause.Sleep(ctx) {
			return fmt.Errorf("%s did not become ready: %w", p.cmd.Path, err)
		}
	}
}

// LogTail returns the end of a server's log, for an error message.
func LogTail(path string) string {
	b, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return string(b[max(0, len(b)-3000):])
}
