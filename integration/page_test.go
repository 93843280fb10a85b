//go:build install

package integration_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// A step is a code block under a line such as "<!-- install: run -->".
type step struct{ action, block string }

type page []step

func readPage(t *testing.T, name string) (p page) {
	text, err := os.ReadFile("../docs/" + name)
	testenv.Must(t, err)
	for _, m := range regexp.MustCompile("(?s)<!-- install: (\\S+) -->\n```\\w+\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		p = append(p, step{m[1], m[2]})
	}
	return p
}

// block returns the first step with that action.
func (p page) block(t *testing.T, action string) string {
	i := slices.IndexFunc(p, func(s step) bool { return s.action == action })
	if i < 0 {
		t.Fatalf("the page has no step %s", action)
	}
	return p[i].block
}

// A shell keeps its folder and its variables from one script to the next.
type shell struct {
	t         *testing.T
	dir, home string
	env       []string
}

func newShell(t *testing.T, env ...string) *shell {
	sh := &shell{t: t, dir: t.TempDir(), home: t.TempDir()}
	// A git hook's variables would point at the checkout.
	sh.env = slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(POSTROOM_|DATABASE_URL=|GIT_)`).MatchString)
	sh.env = append(sh.env, "GIT_CONFIG_GLOBAL="+filepath.Join(sh.home, "gitconfig"))
	sh.env = append(sh.env, env...)
	return sh
}

func (sh *shell) command(ctx context.Context, script string, stop syscall.Signal) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-ec", script)
	cmd.Dir, cmd.Env = sh.dir, sh.env
	// `go run` has a child, so the whole group is signalled.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, stop) }
	cmd.WaitDelay = testenv.Patience
	return cmd
}

func (sh *shell) run(script string) string {
	sh.t.Helper()
	state := filepath.Join(sh.home, "state")
	out, err := sh.command(sh.t.Context(), fmt.Sprintf("%s\n{ printf '%%s\\0' \"$PWD\"; env -0; } >%q", script, state), syscall.SIGKILL).CombinedOutput()
	if err != nil {
		sh.t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	saved, err := os.ReadFile(state)
	testenv.Must(sh.t, err)
	fields := strings.Split(strings.TrimSuffix(string(saved), "\x00"), "\x00")
	sh.dir, sh.env = fields[0], fields[1:]
	return strings.TrimSpace(string(out))
}

// A pageReader is a user who follows a page.
type pageReader struct {
	*shell
	screen *os.File // what all of its terminals have shown
	last   *process
}

type process struct {
	script string
	stop   func()
}

func newPageReader(t *testing.T, env ...string) *pageReader {
	r := &pageReader{shell: newShell(t, env...)}
	r.run(fmt.Sprintf(`export GOBIN=%q GOWORK=off GOFLAGS="$(go env GOFLAGS) -modcacherw"; PATH=$GOBIN:$PATH`, filepath.Join(r.home, "bin")))
	var err error
	r.screen, err = os.OpenFile(filepath.Join(r.home, "screen"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	testenv.Must(t, err)
	t.Cleanup(func() {
		t.Log(r.output())
		testenv.Must(t, r.screen.Close())
	})
	return r
}

// database opens the database whose URL the page has put in a variable.
func (r *pageReader) database(variable string) *testenv.Database {
	return testenv.Open(r.t, r.run("printenv "+variable), "postroom")
}

func (r *pageReader) follow(p page) {
	p.block(r.t, "expect")
	for _, s := range p {
		switch s.action {
		case "from-git", "from-zip", "module": // the caller has installed
		case "run":
			_, err := fmt.Fprintln(r.screen, r.run(s.block))
			testenv.Must(r.t, err)
		case "start":
			r.start(s.block)
		case "restart":
			r.restart(s.block)
		case "expect":
			r.expect(s.block)
		default:
			if filepath.Ext(s.action) != ".go" {
				r.t.Fatalf("%s is neither an action nor a Go file", s.action)
			}
			file := filepath.Join(r.dir, s.action)
			testenv.Must(r.t, os.MkdirAll(filepath.Dir(file), 0o700))
			testenv.Must(r.t, os.WriteFile(file, []byte(s.block), 0o600))
		}
	}
	r.run(`go tool outboxgen check ./...; test -z "$(gofmt -l .)"`)
}

func (r *pageReader) start(script string) {
	ctx, ctrlC := context.WithCancel(r.t.Context())
	cmd := r.command(ctx, script, syscall.SIGINT)
	cmd.Stdout, cmd.Stderr = r.screen, r.screen
	testenv.Must(r.t, cmd.Start())
	r.last = &process{script: script, stop: sync.OnceFunc(func() {
		ctrlC()
		_ = cmd.Wait()                                      // it reports the cancellation
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // usually none is left
	})}
	r.t.Cleanup(r.last.stop)
}

func (r *pageReader) restart(script string) {
	r.last.stop()
	r.start(script)
}

func (r *pageReader) output() string {
	out, err := os.ReadFile(r.screen.Name())
	testenv.Must(r.t, err)
	return string(out)
}

// Ages vary, and the widths of columns with them.
var agesAndPadding = regexp.MustCompile(`( +(\d[\d.]*(ms|[mhs]))+\b)? +`)

// expect waits until each line of text has been shown.
func (r *pageReader) expect(text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		want := agesAndPadding.ReplaceAllString(line, " ")
		testenv.Eventually(r.t, fmt.Sprintf("%q is shown", line), func() bool {
			return strings.Contains(agesAndPadding.ReplaceAllString(r.output(), " "), want)
		})
	}
}

func (r *pageReader) expectOnce(texts ...string) {
	for _, text := range texts {
		if n := strings.Count(r.output(), text); n != 1 {
			r.t.Errorf("%q was shown %d times", text, n)
		}
	}
}
