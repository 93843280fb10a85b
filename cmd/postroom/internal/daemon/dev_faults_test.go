//go:build faults

package daemon

import (
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

// startDev runs `postroom dev` in a project, and returns the variables that a shell gets from its output.
func startDev(t *testing.T, project string, args ...string) (_ *devserver.Process, env map[string]string) {
	self, err := os.Executable()
	testenv.Must(t, err)
	stdout, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	testenv.Must(t, err)
	defer stdout.Close()
	cmd := exec.Command(self, append([]string{"dev"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = project, stdout, t.Output()
	cmd.Env = append(os.Environ(), beCommand+"=1", "POSTROOM_DATABASE_URL=not a URL", "POSTROOM_SCHEMA=other", "PGOPTIONS=--no-such-setting=1")
	p, err := devserver.StartProcess(cmd, syscall.SIGKILL)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = p.Stop(os.Interrupt, testenv.Patience) })
	testenv.Must(t, p.Await(t.Context(), func(context.Context) error {
		source := exec.Command("sh", "-ec", `. "$0"; test "$POSTROOM_BROKERS"; env`, stdout.Name())
		source.Env = []string{"PATH=" + os.Getenv("PATH")}
		out, err := source.Output()
		env = map[string]string{}
		for line := range strings.SplitSeq(string(out), "\n") {
			name, value, _ := strings.Cut(line, "=")
			env[name] = value
		}
		return err
	}))
	return p, env
}

func TestDevKeepsDataThroughAKillAndAStop(t *testing.T) {
	t.Parallel()
	project := filepath.Join(t.TempDir(), "it's my project")
	testenv.Must(t, os.Mkdir(project, 0o700))
	dev, env := startDev(t, project, "--service", "orders", "--service", "billing:box")
	newShell(t).Run(1, "another postroom dev is running", "dev", "--dir", filepath.Join(project, ".postroom"))

	enqueue := func(id string) {
		orders := testenv.Open(t, env["ORDERS_URL"], "postroom")
		orders.Do(`SELECT postroom.enqueue(topic => 'orders', key => 'k', type => 'placed', message_id => $1, payload => '{}')`, id)
		testenv.Eventually(t, id+" is published", func() bool { return orders.Int(`SELECT count(*) FROM postroom.outbox`) == 0 })
	}
	consume := func(want ...string) {
		billing := testenv.Open(t, env["BILLING_URL"], "box")
		billing.Do(`CREATE TABLE IF NOT EXISTS billed (n serial, id text)`)
		in, err := inbox.New(billing.DB, "billing", inbox.Config{Schema: "box", Logger: testenv.Logger(t)})
		testenv.Must(t, err)
		in.Handle(inbox.Route{Topic: "orders", Type: "placed"}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO billed (id) VALUES ($1)`, m.ID)
			return err
		})
		kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{env["POSTROOM_BROKERS"]}})
		testenv.Must(t, err)
		stop := testenv.Go(t, func(ctx context.Context) error { return in.Run(ctx, kafka.Source(kafkaio.SourceConfig{})) })
		defer stop()
		testenv.Eventually(t, "each is billed once", func() bool {
			return slices.Equal(testenv.All[string](billing, `SELECT id FROM billed ORDER BY n`), want)
		})
	}
	enqueue("a")
	consume("a")
	enqueue("b") // only Kafka has it

	dev.Kill()
	before := env
	dev, env = startDev(t, project)
	if env["POSTROOM_DATABASE_URL"] != before["POSTROOM_DATABASE_URL"] || env["POSTROOM_BROKERS"] != before["POSTROOM_BROKERS"] {
		t.Errorf("the variables were %v, and are %v", before, env)
	}
	consume("a", "b")
	testenv.Must(t, dev.Stop(os.Interrupt, testenv.Patience))

	// Taking its port shows that PostgreSQL has stopped, and makes the next run move.
	address, err := url.Parse(env["ORDERS_URL"])
	testenv.Must(t, err)
	taken, err := net.Listen("tcp", address.Host)
	testenv.Must(t, err)
	defer taken.Close()
	newShell(t).Run(1, "choose another --postgres-port", "dev", "--dir", filepath.Join(project, ".postroom"), "--postgres-port", address.Port())
	_, env = startDev(t, project)
	enqueue("c")
	consume("a", "b", "c")
	billing := testenv.Open(t, env["BILLING_URL"], "box")
	if n := billing.Int(`SELECT count(*) FROM postroom.parked`) + billing.Int(`SELECT count(*) FROM postroom.audit`); n != 0 {
		t.Errorf("the restarts left %d cases and audit entries", n)
	}
}
