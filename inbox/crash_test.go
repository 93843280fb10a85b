package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

const (
	crashEnv  = "INBOX_TEST_CRASH"
	crashCode = 42
	crashLog  = 60
	poison    = "m40"
)

// crashingConsumer is this binary's other life: it reads a topic from its start until it is done or its handler kills it.
func crashingConsumer() {
	check := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	mode, name := os.Getenv(crashEnv), os.Getenv(crashEnv+"_SCHEMA")
	schema, err := pgschema.Parse(name)
	check(err)
	db, err := pgio.Open(os.Getenv(crashEnv+"_URL"), pgio.Config{})
	check(err)
	in, err := inbox.New(db, consumer, inbox.Config{Schema: name, Workers: 4, MaxCrashes: 2, Retry: quick,
		SharedCommit: mode == "shared", PollInterval: 15 * time.Millisecond})
	check(err)
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, schema.SQL(`INSERT INTO postroom.effect (id) VALUES ($1)`), m.ID)
		switch {
		case m.ID != poison:
			return err
		case mode != "retried" || m.Attempt > 1:
			os.Exit(crashCode)
		}
		return errBoom
	})
	log := newMemLog(1)
	for i := range crashLog {
		log.send(record(fmt.Sprint("m", i), fmt.Sprint("k", i), ""))
	}
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	go func() {
		for dead := 0; !log.drained() || dead == 0; time.Sleep(5 * time.Millisecond) {
			check(db.Get(&dead, schema.SQL(`SELECT count(*) FROM postroom.parked WHERE state = 'dead'`)))
		}
		cancel()
	}()
	check(in.Run(ctx, log))
	os.Exit(0)
}

func TestNoStall_MessageThatKillsTheProcess(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"single", "shared", "retried"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			crashes := 0
			for ; ; crashes++ {
				cmd := exec.CommandContext(w.ctx, os.Args[0])
				cmd.Env = append(os.Environ(), crashEnv+"="+mode, crashEnv+"_URL="+w.URL, crashEnv+"_SCHEMA="+w.Schema, "GORACE=atexit_sleep_ms=0")
				out, err := cmd.CombinedOutput()
				if err == nil {
					break
				}
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != crashCode || crashes > 6 {
					t.Fatalf("after %d crashes: %v\n%s", crashes, err, out)
				}
				// As if the restart had taken a few seconds.
				w.Do(`UPDATE postroom.inbox_worker SET seen_at = now() - interval '1 minute'`)
				w.Do(`UPDATE postroom.parked SET due_at = now() WHERE lease IS NOT NULL`)
			}
			if crashes < 3 || crashes > 4 {
				t.Errorf("it took %d crashes, want 3 or 4", crashes)
			}
			w.awaitParked(poison, "dead:crashed")
			w.want(1, `SELECT count(*) FROM postroom.parked`)
			w.want(crashLog-1, `SELECT count(*) FROM postroom.effect`)
			w.want(crashLog-1, `SELECT count(DISTINCT id) FROM postroom.effect WHERE id <> $1`, poison)
		})
	}
}

// The handler's timeout is longer than the test may take.
func TestNoStall_SuspectsThatHangAfterACrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`INSERT INTO postroom.inbox_running (consumer, message_id, process) VALUES ($1, 'bad0', 1), ($1, 'bad1', 1)`, consumer)
	w.log.send(series("bad", 2, 2, "")...)
	w.run(w.inbox(inbox.Config{Timeout: time.Hour, DrainTimeout: time.Millisecond}, func(ctx context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.Type == "bad" {
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	w.await(2, `SELECT count(*) FROM postroom.inbox_running WHERE alone`)
	w.log.send(series("good", 10, 10, "")...)
	w.awaitEffectsOf("good", 10)
}
