//go:build soak

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

var (
	duration = flag.Duration("duration", 30*time.Second, "how long the traffic lasts")
	rate     = flag.Int("rate", 200, "messages a second")
)

const (
	samples  = 100
	accounts = 1000
	// perCommit is how many new messages a transaction enqueues.
	perCommit = 5
)

func TestNothingGrowsUnderSteadyTraffic(t *testing.T) {
	if *duration < 30*time.Second || *rate < perCommit {
		t.Fatalf("use a -duration of at least 30s and a -rate of at least %d", perCommit)
	}
	if end, ok := t.Deadline(); ok && time.Until(end) < *duration+time.Minute {
		t.Fatal("use a -timeout a few minutes above -duration")
	}
	binary := filepath.Join(t.TempDir(), "postroom")
	if out, err := exec.Command("go", "build", "-ldflags=-w", "-o", binary, "../../cmd/postroom").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	db, topic, brokers := newDatabase(t), testenv.Topic(t, 6), testenv.Brokers(t)
	retention := max(*duration/20, 5*time.Second)
	relay := start(t, "relay", db, func(url, listen string) *exec.Cmd {
		return exec.Command(binary, "relay", "--database-url", url, "--schema", db.Schema, "--brokers", strings.Join(brokers, ","), "--listen", listen)
	})
	consumer := start(t, "consumer", db, func(url, listen string) *exec.Cmd {
		setup, err := json.Marshal(consumerSetup{
			URL: url, Schema: db.Schema, Topic: topic, Listen: listen, Brokers: brokers, Retention: retention,
		})
		testenv.Must(t, err)
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), consumerEnv+"="+string(setup))
		return cmd
	})
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	w := &writer{db: db.DB, box: box, topic: topic}
	allApplied := func() bool { return db.Int(`SELECT sum(applied) FROM account`) >= w.sent }
	testenv.Must(t, w.commit(t.Context()))
	testenv.Eventually(t, "the first messages are applied", allApplied)

	gauges := slices.Concat(relay.gauges(t, db), consumer.gauges(t, db), tableGauges(db, float64(*rate)*retention.Seconds()))
	stop := testenv.Go(t, w.run)
	tick := time.NewTicker(*duration / samples)
	defer tick.Stop()
	began := time.Now()
	for range samples {
		<-tick.C
		for _, g := range gauges {
			g.samples = append(g.samples, g.read())
		}
	}
	stop()
	report(t, gauges, w.sent, time.Since(began))

	if want := float64(*rate) * duration.Seconds(); float64(w.sent) < want/4 {
		t.Errorf("only %d of %.0f messages got through; unless something stalled, lower -rate", w.sent, want)
	}
	testenv.Eventually(t, "all messages are applied", func() bool {
		if dead := testenv.All[string](db, `SELECT DISTINCT reason FROM postroom.parked WHERE state = 'dead'`); len(dead) > 0 {
			t.Fatalf("there are dead letters: %v", dead)
		}
		return allApplied() && db.Int(`SELECT count(*) FROM postroom.outbox`) == 0
	})
	if applied := db.Int(`SELECT sum(applied) FROM account`); applied != w.sent {
		t.Errorf("%d messages had %d effects", w.sent, applied)
	}
}

// newDatabase scales autovacuum down for a short run, so that the outbox goes through several rounds
// of it. From 20 minutes at 500 messages a second, the settings are PostgreSQL's and the migration's.
func newDatabase(t *testing.T) *testenv.Database {
	nap := min(max(*duration/20, time.Second), time.Minute)
	db := testenv.DBAt(t, testenv.Postgres(t, map[string]string{"autovacuum_naptime": strconv.Itoa(int(nap.Seconds()))}).URL())
	if threshold := *rate * int(duration.Seconds()) / 12; threshold < 50_000 {
		db.Do(fmt.Sprintf(`ALTER TABLE postroom.outbox SET (autovacuum_vacuum_threshold = %d)`, threshold))
	}
	db.Do(`CREATE TABLE account (id text PRIMARY KEY, applied bigint NOT NULL DEFAULT 0)`)
	db.Do(`INSERT INTO account SELECT generate_series(0, $1::int - 1)`, accounts)
	return db
}

// start runs a process until the test ends, when it must stop cleanly.
func start(t *testing.T, name string, db *testenv.Database, command func(url, listen string) *exec.Cmd) subject {
	port, err := devserver.FreePort()
	testenv.Must(t, err)
	s := subject{name: name, listen: devserver.Loopback(port)}
	log, err := os.Create(filepath.Join(t.TempDir(), name+".log"))
	testenv.Must(t, err)
	defer log.Close()
	cmd := command(db.URL+"&application_name="+name, s.listen)
	cmd.Stdout, cmd.Stderr = log, log
	process, err := devserver.StartProcess(cmd, syscall.SIGKILL)
	testenv.Must(t, err)
	t.Cleanup(func() {
		if err := process.Stop(syscall.SIGTERM, testenv.Patience); err != nil {
			t.Errorf("the %s ended with %v", name, err)
		}
		if t.Failed() {
			t.Logf("the %s's log ends:\n%s", name, devserver.LogTail(log.Name()))
		}
	})
	testenv.Must(t, process.Await(t.Context(), func(context.Context) error {
		_, err := s.metrics()
		return err
	}))
	s.pid = process.Pid()
	return s
}

func report(t *testing.T, gauges []*gauge, sent int, took time.Duration) {
	table := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%d messages in %v\tearly\tlate\tpeak\n", sent, took.Round(time.Second))
	for _, g := range gauges {
		early, late, grew := g.levels()
		peak := slices.Max(g.samples)
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\n", g.name, early, late, peak)
		if grew {
			t.Errorf("%s grew from %.1f to %.1f", g.name, early, late)
		}
		if peak == 0 {
			t.Errorf("%s was always zero, so it measures nothing", g.name)
		}
	}
	testenv.Must(t, table.Flush())
}

// A writer enqueues messages whose ids count up, with some rollbacks and duplicates among them.
type writer struct {
	db    *sqlx.DB
	box   *outbox.Outbox
	topic string
	sent  int
}

func (w *writer) run(ctx context.Context) error {
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	applied := 0
	for began := time.Now(); ctx.Err() == nil; {
		var err error
		switch {
		case float64(w.sent) >= time.Since(began).Seconds()*float64(*rate):
			<-tick.C
		case w.sent-applied > *rate/2:
			// On a busy machine a backlog would outlast the short retention, and look like a leak.
			<-tick.C
			err = w.db.GetContext(ctx, &applied, `SELECT sum(applied) FROM account`)
			if ctx.Err() != nil {
				return nil
			}
		default:
			err = w.commit(context.WithoutCancel(ctx)) // a cancelled commit would leave the count in doubt
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errRollBack = errors.New("roll back")

func (w *writer) commit(ctx context.Context) error {
	var batch []outbox.Message
	for n := w.sent + 1; n <= w.sent+perCommit; n++ {
		batch = append(batch, outbox.Message{
			Topic: w.topic, ID: strconv.Itoa(n), Type: "credited", Key: []byte(strconv.Itoa(n % accounts)), Payload: make([]byte, 256),
		})
	}
	outcomes := []error{nil}
	if w.sent/perCommit%20 == 0 {
		batch, outcomes = append(batch, batch[0]), []error{errRollBack, nil}
	}
	for _, outcome := range outcomes {
		err := pgtx.Run(ctx, w.db, func(tx *sqlx.Tx) error {
			if err := w.box.Enqueue(ctx, tx, batch...); err != nil {
				return err
			}
			return outcome
		})
		if !errors.Is(err, outcome) {
			return fmt.Errorf("enqueue: %w", err)
		}
	}
	w.sent += perCommit
	return nil
}
