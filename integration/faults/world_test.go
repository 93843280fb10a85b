//go:build faults

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
)

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "postroom-bin-"); err != nil {
		panic(err)
	}
	testenv.Main(m, func() { _ = os.RemoveAll(binDir) })
}

var build = sync.OnceValue(func() error {
	out, err := exec.Command("go", "build", "-ldflags=-w", "-o", binDir, "../../cmd/postroom", "./bank").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
})

// A setup says where the bank runs, and how.
type setup struct {
	// source holds the ledger and the outbox; sink holds the balances and the inbox.
	source, sink *testenv.Database
	// downstream, if set, is the database of a third service, which consumes a follow-up of each posting.
	downstream *testenv.Database
	// followUpSuffix limits those to the accounts whose names end in it.
	followUpSuffix string
	// The product uses brokers. The test's own clients use direct, which no fault touches.
	brokers, direct []string
	// rate is messages a second, and size the most in a transaction.
	rate, size int
	// There is a relay and a consumer for each of forms, and every second consumer is on pgx; see package bank.
	forms []string
	// withFleet has a fleet of two serve the outboxes as well, among tenants' ones. The bank then has one lone relay.
	withFleet bool
	// hasty shortens the lease and the group's session, and rests the writers during a recovery, to keep a test quick.
	hasty bool
	// unattended means that no posting becomes a dead letter, and no operator redrives any.
	unattended bool
	// recoveryLimit, unless zero, is how long a recovery may take.
	recoveryLimit time.Duration
	// flaw names a deliberately broken variant; see package bank.
	flaw string
}

func onSharedServers(t *testing.T) setup {
	brokers := testenv.Brokers(t)
	return setup{source: testenv.DB(t), sink: testenv.DB(t), brokers: brokers, direct: brokers,
		rate: 300, size: 16, forms: []string{"single", "shared"}, hasty: true}
}

// A world is a running bank: writers, relays, consumers, a payment provider and an operator.
type world struct {
	setup
	t                 *testing.T
	rng               *rand.Rand
	dir, topic, group string
	kafka             *kgo.Client
	relays, consumers []*member
	// others are the sink's relay and the third service.
	others     []*member
	partitions int
	provider   *provider
	writers    *writers
	// fleet is nil unless the setup has one. Its relays are among the world's.
	fleet *fleet
	// lateHeals end the faults that last through the next recovery.
	lateHeals []func()
	// These are for the judge.
	recoveries []judge.Recovery
	deposed    []judge.Record
	resent     []string
	strays     int
}

const sinkSQL = `
CREATE TABLE postroom.bank_balance (account text PRIMARY KEY, balance bigint NOT NULL, entries int NOT NULL);
CREATE TABLE postroom.bank_effect (id text NOT NULL, account text NOT NULL, place int NOT NULL);
CREATE INDEX ON postroom.bank_effect (id) WHERE account LIKE 'probe%'`

func newWorld(t *testing.T, s setup) *world {
	testenv.Must(t, build())
	seed := testenv.Seed(t)
	w := &world{setup: s, t: t, partitions: 6, rng: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), topic: testenv.Name("bank"), group: testenv.Name("bank")}
	if keep := os.Getenv("POSTROOM_FAULT_LOGS"); keep != "" {
		w.dir = filepath.Join(keep, w.topic)
		testenv.Must(t, os.MkdirAll(w.dir, 0o755))
	}
	w.kafka = testenv.Kafka(t, kgo.SeedBrokers(s.direct...))
	// The lag keeps every record for the judge, who works out what compaction would leave.
	testenv.CreateTopic(t, w.kafka, w.topic, w.partitions, map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": "86400000"})
	s.sink.Do(sinkSQL)

	w.provider = &provider{paid: map[string]int{}, rng: rand.New(rand.NewPCG(seed, 1))}
	server := httptest.NewServer(w.provider)
	t.Cleanup(server.Close)

	relay := []string{filepath.Join(binDir, "postroom"), "relay", "--listen", "127.0.0.1:0"}
	consumer := []string{filepath.Join(binDir, "bank"), "-role", "consumer", "-topic", w.topic, "-group", w.group,
		"-provider", server.URL, "-fixed", w.mendedFile(), "-struck", w.struckFile(), "-flaw", s.flaw}
	if s.hasty {
		relay, consumer = append(relay, "--lease", "2s"), append(consumer, "-hasty")
	}
	if s.downstream != nil {
		testenv.CreateTopic(t, w.kafka, posting.Receipts(w.topic), 3, nil)
		s.downstream.Do(sinkSQL)
		w.others = []*member{w.newMember("receipts-relay", s.sink, relay), w.newMember("downstream", s.downstream, append(slices.Clip(consumer), "-role", "downstream"))}
		consumer = append(consumer, "-receipts", "-receipt-suffix="+s.followUpSuffix)
	}
	if s.flaw == "delete-before-ack" {
		relay = []string{filepath.Join(binDir, "bank"), "-role", "relay", "-struck", w.struckFile(), "-flaw", s.flaw}
	}
	for i, form := range s.forms {
		if i == 0 || !s.withFleet {
			w.relays = append(w.relays, w.newMember(fmt.Sprint("relay", i), s.source, relay))
		}
		w.consumers = append(w.consumers, w.newMember(fmt.Sprint("consumer", i), s.sink, append(slices.Clip(consumer), "-form", form, fmt.Sprint("-pgx=", i%2 == 1))))
	}
	if s.withFleet {
		w.fleet = newFleet(w, relay)
		w.relays = append(w.relays, w.fleet.relays...)
	}
	testenv.Eventually(t, "every consumer is at work", func() bool { return s.sink.Int(`SELECT count(*) FROM postroom.inbox_worker`) >= len(s.forms) })
	w.writers = startWriters(w, seed)
	if s.withFleet {
		w.fleet.addFirstTenants()
	}
	if !s.unattended {
		testenv.Go(t, w.operate)
	}
	w.recover("start")
	w.recoveries = nil
	return w
}

func (w *world) members() []*member { return slices.Concat(w.relays, w.consumers, w.others) }

// mendedFile exists once the bug behind the stuck account's dead letter counts as fixed.
func (w *world) mendedFile() string { return filepath.Join(w.dir, "fixed") }

// struckFile exists once a flaw has put the unlucky posting at risk.
func (w *world) struckFile() string { return filepath.Join(w.dir, "struck") }

// env names no database if db is nil.
func (w *world) env(db *testenv.Database) []string {
	var url, schema string
	if db != nil {
		url, schema = db.URL, db.Schema
	}
	return append(os.Environ(), "POSTROOM_DATABASE_URL="+url, "POSTROOM_SCHEMA="+schema, "POSTROOM_BROKERS="+strings.Join(w.brokers, ","))
}

// binaryParameters ends a URL. lib/pq sends arguments in two ways, so one relay and one consumer use the second. pgx refuses the setting.
const binaryParameters = "&binary_parameters=yes"

// A member is a relay or a consumer, in a process of its own.
type member struct {
	t       *testing.T
	name    string
	command []string
	env     []string
	log     string
	process *devserver.Process
	// dead means that it was killed, and stays so through a recovery.
	dead bool
}

func (w *world) newMember(name string, db *testenv.Database, command []string) *member {
	m := &member{t: w.t, name: name, command: command, env: w.env(db), log: filepath.Join(w.dir, name+".log")}
	if (name == "relay1" || name == "downstream") && strings.Contains(db.URL, "?") {
		m.env = append(m.env, "POSTROOM_DATABASE_URL="+db.URL+binaryParameters)
	}
	m.start()
	w.t.Cleanup(func() {
		m.process.Kill()
		if w.t.Failed() && os.Getenv("POSTROOM_FAULT_LOGS") == "" {
			w.t.Logf("the end of %s's log:\n%s", name, devserver.LogTail(m.log))
		}
	})
	return m
}

func (m *member) start() {
	log, err := os.OpenFile(m.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	testenv.Must(m.t, err)
	defer log.Close()
	cmd := exec.Command(m.command[0], m.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = m.env, log, log
	m.process, err = devserver.StartProcess(cmd, syscall.SIGKILL)
	testenv.Must(m.t, err)
	m.dead = false
}

// requireAlive fails the test if the process gave up by itself, which no fault may make it do.
func (m *member) requireAlive() {
	if m.dead {
		return
	}
	select {
	case <-m.process.Done():
		m.t.Fatalf("%s ended by itself: %v", m.name, m.process.Wait())
	default:
	}
}

func (m *member) terminate() {
	if err := m.process.Stop(syscall.SIGTERM, time.Minute); err != nil {
		m.t.Errorf("%s did not stop cleanly on SIGTERM: %v", m.name, err)
	}
}

// postroom runs an operator's command.
func (w *world) postroom(ctx context.Context, db *testenv.Database, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, "postroom"), args...)
	cmd.Env = append(w.env(db), "POSTROOM_BROKERS=")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("postroom %s: %w\n%s", args[0], err, &stderr)
	}
	return out, nil
}
