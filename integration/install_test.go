//go:build install

package integration_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postroom/postroom/internal/testenv"
)

// A step of the page is a code block under a line such as "<!-- install: run -->".
var installStep = regexp.MustCompile("(?s)<!-- install: (\\S+) -->\n```\\w+\n(.*?)```")

// TestInstall_GettingStarted does what the page says, outside the checkout. It needs the module proxy.
func TestInstall_GettingStarted(t *testing.T) {
	page, err := os.ReadFile("../docs/getting-started.md")
	testenv.Must(t, err)
	checkout, err := filepath.Abs("..")
	testenv.Must(t, err)
	// The page fixes the names of its schema and topic, so the test has servers to itself.
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	r := &pageReader{t: t, dir: t.TempDir(), logs: t.TempDir(), env: []string{
		"DATABASE_URL=" + testenv.Postgres(t, nil).URL(), "POSTROOM_BROKERS=" + cluster.ListenAddrs()[0],
		"POSTROOM_LISTEN=127.0.0.1:0", "GOWORK=off",
	}}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "POSTROOM_") && !strings.HasPrefix(variable, "DATABASE_URL=") && !strings.HasPrefix(variable, "GOWORK=") {
			r.env = append(r.env, variable)
		}
	}
	testenv.Must(t, os.Symlink(checkout, filepath.Join(r.dir, "postroom")))

	var last *pageProcess
	var handled string
	for _, step := range installStep.FindAllStringSubmatch(string(page), -1) {
		switch action, block := step[1], step[2]; action {
		case "run":
			r.run(block)
		case "start":
			last = r.start(block)
		case "expect":
			handled = block
			last.await(block)
		default:
			if n := ownLines(block); n > 25 {
				t.Errorf("%s has %d lines of code, imports aside; the most is 25", action, n)
			}
			testenv.Must(t, os.WriteFile(filepath.Join(r.dir, action), []byte(block), 0o600))
		}
	}
	if handled == "" {
		t.Fatal("the page expects no output")
	}
	r.run("go vet ./...\ngo tool outboxgen check ./...\ntest -z \"$(gofmt -l .)\"")

	// The page's last paragraph: the same order is a duplicate, and another is not.
	last.stop()
	again := r.start(last.script)
	other := r.start(strings.Replace(last.script, "ORD-1042", "ORD-1043", 1))
	db := testenv.Open(t, strings.TrimPrefix(r.env[0], "DATABASE_URL="), "postroom")
	testenv.Eventually(t, "the duplicate and the new order", func() bool {
		return strings.Contains(again.output()+other.output(), "billing ORD-1043\n") &&
			db.Int(`SELECT count(*) FROM postroom.stat WHERE metric = 'duplicate'`) > 0
	})
	if strings.Contains(again.output()+other.output(), handled) {
		t.Error("the first order was handled again")
	}
}

func ownLines(src string) (n int) {
	src = regexp.MustCompile(`(?s)import \(.*?\)`).ReplaceAllString(src, "")
	for line := range strings.Lines(src) {
		if strings.TrimSpace(line) != "" {
			n++
		}
	}
	return n
}

// A pageReader is a user at a shell.
type pageReader struct {
	t         *testing.T
	dir, logs string
	env       []string
}

func (r *pageReader) command(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-ec", script)
	cmd.Dir, cmd.Env = r.dir, r.env
	// `go run` has a child, so the whole group is stopped.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// run keeps the folder that script ends in.
func (r *pageReader) run(script string) {
	r.t.Helper()
	cwd := filepath.Join(r.logs, "cwd")
	if out, err := r.command(r.t.Context(), fmt.Sprintf("%s\nprintf %%s \"$PWD\" >%q", script, cwd)).CombinedOutput(); err != nil {
		r.t.Fatalf("%s%v\n%s", script, err, out)
	}
	dir, err := os.ReadFile(cwd)
	testenv.Must(r.t, err)
	r.dir = string(dir)
}

type pageProcess struct {
	t           *testing.T
	script, log string
	stop        func()
}

func (r *pageReader) start(script string) *pageProcess {
	log, err := os.CreateTemp(r.logs, "")
	testenv.Must(r.t, err)
	defer log.Close()
	ctx, cancel := context.WithCancel(r.t.Context())
	cmd := r.command(ctx, script)
	cmd.Stdout, cmd.Stderr = log, log
	p := &pageProcess{t: r.t, script: script, log: log.Name(), stop: func() {
		cancel()
		_ = cmd.Wait() // it was killed
	}}
	r.t.Cleanup(func() {
		p.stop()
		r.t.Logf("%s%s", script, p.output())
	})
	testenv.Must(r.t, cmd.Start())
	return p
}

func (p *pageProcess) output() string {
	out, err := os.ReadFile(p.log)
	testenv.Must(p.t, err)
	return string(out)
}

func (p *pageProcess) await(text string) {
	testenv.Eventually(p.t, fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.output(), text) })
}
