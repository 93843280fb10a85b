package operator

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/shell"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newShell(t *testing.T) shell.Shell {
	return shell.New(t, func(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
		return (&cli.App{Stdout: stdout, Stderr: stderr, Getenv: getenv}).Run(ctx, args, Commands)
	})
}

func operatorShell(t *testing.T, r *rig.Rig) shell.Shell {
	return newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": r.URLAs("operator"), "POSTROOM_SCHEMA": r.Schema, "POSTROOM_WHO": "oncall"})
}

func decode[T any](t *testing.T, out string) (v T) {
	t.Helper()
	testenv.Must(t, json.Unmarshal([]byte(out), &v))
	return v
}

func TestOperatorMendsADeadLetterAndAnUnknownPayment(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour).Start()
	sh := operatorShell(t, r)
	r.Enqueue(r.Message("m1", "ORD-1", "poison 1"), r.Message("m2", "ORD-1", "pay order:1 lost"), r.Message("m3", "ORD-1", "ship"))
	r.Await(3, "parked")

	sh.Run(0, "has 1 dead letter, and 2 messages queued", "status")
	var status admin.Status
	testenv.Eventually(t, "a heartbeat names the group, so that its lag is known", func() bool {
		status = decode[answers[admin.Status]](t, sh.Run(0, "", "status", "--json", "--brokers", testenv.Brokers(t)[0])).Databases[0]
		return status.Consumers[0].Lag != nil
	})
	if status.Outbox.ActiveRelay == "" || status.Consumers[0].BlockedKeys != 1 {
		t.Errorf("status: %+v", status)
	}
	group := regexp.MustCompile(`parked-\w+`).FindString(sh.Run(0, "1 case in 1 group", "list", "--groups"))
	sh.Run(0, "parked:1", "list", "--group", group)
	sh.Run(0, "Behind it: 2 messages", "show", "m1")
	sh.Run(0, "parked:1\tpermanent", "__complete", "redrive", "")
	sh.Run(0, rig.Consumer, "__complete", "list", "--consumer", "b")
	if payload := sh.Run(0, "", "show", "parked:1", "--payload"); payload != "poison 1" {
		t.Errorf("--payload gave %q", payload)
	}

	file := filepath.Join(t.TempDir(), "case.json")
	sh.Run(0, "", "export", "parked:1", "-o", file, "--expect", "dead", "--reason", "permanent")
	sh.Run(1, "exists", "export", "parked:1", "-o", file)
	t.Run("the fixture replays", func(t *testing.T) {
		elsewhere := rig.New(t, time.Hour)
		elsewhere.Topic = r.Topic
		if got := inboxtest.New(t, elsewhere.Inbox(rig.Consumer, inbox.Config{})).DeliverFixture(file); got.MessageID != "m1" || got.Reason != "permanent" {
			t.Errorf("the outcome is %+v", got)
		}
	})

	sh.Run(0, "Dry run: 1 of 1 case would be discarded", "discard", "--group", group, "--dry-run")
	sh.Run(1, "it is queued", "redrive", "m2", "--why", "too soon")
	sh.Run(1, "did not match", "redrive", "parked:99", "--why", "mistyped")
	testenv.Must(t, os.WriteFile(file, nil, 0o600))
	sh.Run(2, "is empty", "redrive", "m1", "--payload-file", file, "--why", "a failed pipe")
	testenv.Must(t, os.WriteFile(file, []byte("good"), 0o600))
	sh.Run(0, "1 of 1 case corrected and redriven", "redrive", "m1", "--payload-file", file, "--why", "a wrong price")
	sh.Run(0, "poison 1", "show", "m1", "--original")

	r.Await(1, "operation WHERE attention IS NOT NULL")
	r.Await(1, "parked WHERE state = 'waiting'")
	sh.Run(0, "a request may still take effect", "show", "order:1")
	sh.Run(1, "in flight", "resend", "operation:charge@order:1", "--why", "impatient")
	sh.Run(1, "allows only resolve or resend", "reopen", "order:1", "--why", "impatient")
	sh.Run(1, "resolve it first", "erase", "--key", "ORD-1", "--why", "asked")
	sh.Run(0, "1 of 1 case resolved", "resolve", "order:1", "--as", "succeeded", "--result", `"found"`, "--reference", "ch_9", "--why", "on the statement")
	r.AwaitEffects("good", "paid order:1 found", "ship")
	sh.Run(0, "resolve by oncall: on the statement", "trace", "ORD-1")
	sh.Run(1, "no record", "trace", "ORD-2")

	sh.Run(0, "is paused", "pause", "consumer", rig.Consumer, "--why", "upkeep")
	sh.Run(0, "paused already", "pause", "consumer", rig.Consumer, "--why", "upkeep")
	sh.Run(0, "is resumed", "resume", "consumer", rig.Consumer, "--why", "done")
	sh.Run(0, "would be paused", "pause", "topic", r.Topic, "--dry-run")
	sh.Run(0, "Replay 1 is done: it read 1 offset and handled 1 message", "replay", "start", rig.Consumer,
		"--partition", "0", "--from-offset", "2", "--again", "--wait", "--why", "a bug")
	r.AwaitEffects("good", "paid order:1 found", "ship", "replayed ship")
	sh.Run(0, "1 of 1", "replay", "list")
	sh.Run(0, "has finished", "replay", "cancel", "1", "--why", "late")
	sh.Run(1, "no replay 2", "replay", "wait", "2")

	sh.Run(0, "Erased the content of 3 cases", "erase", "--key", "ORD-1", "--why", "asked")
	sh.Run(1, "no payload", "show", "m1", "--payload")
	sh.Run(0, "and 2 more", "audit")
	sh.Run(0, "Nothing is stuck", "doctor")
	sh.Run(1, "does not exist", "doctor", "--brokers", testenv.Brokers(t)[0], "--topic", testenv.Name("absent"))
}

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour).Start()
	sh := operatorShell(t, r)
	const nasty = "\x1b]0;x\a\x1b[2J\r\u009b\u202e\x7f\U000e0041"
	m := r.Message("id\u202e", nasty+"\xff", "poison "+nasty+"\nFAULT forged")
	m.Headers = map[string]string{"h\u202e": nasty}
	r.Enqueue(m)
	testenv.Must(t, r.Submit("$(touch it) 'x'", "lost "+nasty))
	r.Await(1, "parked")
	r.Await(1, "operation WHERE attention IS NOT NULL")
	sh.Run(0, "", "pause", "topic", "t", "--why", nasty, "--who", nasty)
	const op = "operation:charge@$(touch it) 'x'"
	sh.Run(0, `postroom resolve 'operation:charge@$(touch it) '\''x'\''' --as`, "show", op)
	for _, args := range [][]string{{"list"}, {"list", "--groups"}, {"show", "parked:1"}, {"show", op}, {"trace", m.ID}, {"audit"},
		{"discard", "--all", "--dry-run"}, {"erase", "--id", m.ID, "--discard", "--dry-run"}} {
		for _, out := range []string{sh.Run(0, "", args...), sh.Run(0, "", append(args, "--json")...)} {
			if !utf8.ValidString(out) || strings.Contains(out, "\nFAULT") || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }) {
				t.Errorf("%q printed %q", args, out)
			}
		}
	}
	got := decode[admin.Detail](t, sh.Run(0, "", "show", "parked:1", "--json")).Message
	if string(got.Key) != string(m.Key) || string(got.Payload) != string(m.Payload) {
		t.Errorf("JSON changed the bytes: %q and %q", got.Key, got.Payload)
	}
	if out := sh.Run(0, "", "__complete", "resolve", ""); strings.Contains(out, "touch") {
		t.Errorf("completion offered %q", out)
	}
}

func TestSeveralDatabases(t *testing.T) {
	t.Parallel()
	shop, billing := testenv.DB(t), testenv.DB(t)
	testenv.Must(t, filler.Fill(t.Context(), billing.DB, billing.Name, 1000))
	shop.Do(`SELECT postroom.enqueue('orders', 'p', message_id => $1)`, filler.DeadID)
	named := func(name string, db *testenv.Database) string { return name + ":" + db.Schema + "=" + db.URL }
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": named("shop", shop) + "\n" + named("billing", billing)})

	sh.Run(0, "== billing ==", "status")
	sh.Run(0, "billing/parked:1 ", "list")
	sh.Run(0, "add --database billing --after parked:2", "list", "--limit", "2")
	if out := sh.Run(0, "outbox orders in shop", "trace", filler.DeadID); !strings.Contains(out, "billing/"+filler.OperationRef) {
		t.Errorf("the story stops at one database:\n%s", out)
	}
	sh.Run(0, "postroom redrive billing/parked:1 ", "show", "billing/parked:1")
	sh.Run(2, "pick it with --database shop or --database billing", "discard", "parked:1", "--why", "which?")
	sh.Run(2, "one database at a time", "discard", "billing/parked:1", "shop/parked:1", "--why", "both")
	sh.Run(2, "no --database-url is named", "status", "--database", "shipping")
	sh.Run(0, "1 of 1 case refused", "decide", "refuse", "billing/conflict:1", "--why", "a repeat")
	sh.Run(0, "Schema "+shop.Schema+" is up to date", "migrate", "status", "--database", "shop")
	sh.Run(2, "give each of several databases a name", "status", "--database-url", shop.URL, "--database-url", billing.URL)

	down, proxy := shop.Proxied()
	proxy.Down()
	all := decode[answers[admin.Status]](t, sh.Run(1, "shop: ", "status", "--json", "--database-url", named("shop", down), "--database-url", named("billing", billing)))
	if len(all.Databases) != 1 || all.Databases[0].Database != "billing" || len(all.Errors) != 1 || all.Errors[0].Database != "shop" {
		t.Errorf("with one database down: %+v", all)
	}
}

func TestWatchOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	db, proxy := testenv.DB(t).Proxied()
	from, to := io.Pipe()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	code := make(chan int, 1)
	go func() {
		defer to.Close()
		code <- newShell(t).Exec(ctx, []string{"status", "--watch", "--json", "--interval", "100ms", "--database-url", db.URL, "--schema", db.Schema}, to, t.Output())
	}()
	lines := bufio.NewScanner(from)
	for errs, then := range []func(){proxy.Down, proxy.Up, cancel} {
		for lines.Scan() && len(decode[answers[admin.Status]](t, lines.Text()).Errors) != errs%2 {
			continue
		}
		if ctx.Err() != nil {
			t.Fatalf("the watch never showed step %d", errs)
		}
		then()
	}
	_, _ = io.Copy(io.Discard, from)
	if got := <-code; got != 0 {
		t.Errorf("an interrupted watch exited with %d", got)
	}
}

func TestNeverAll_WrongCallsChangeNothing(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	testenv.Must(t, filler.Fill(t.Context(), db.DB, db.Name, 1000))
	sh, before := newShell(t).On(db), db.Int(`SELECT count(*) FROM postroom.audit`)
	sh.Env["POSTROOM_ALL"], sh.Env["POSTROOM_WHY"] = "true", "stray"
	sh.Run(2, "give --why", "discard", "--all")
	for want, args := range map[string][]string{
		"never means all":      {"discard"},
		"it is empty":          {"discard", "--consumer", "billing", "--key", ""},
		"only once":            {"discard", "--consumer", "billing", "--consumer", "mail"},
		"does not name a case": {"discard", ""},
		"how long ago":         {"discard", "--to", "yesterday"},
		"use one of":           {"discard", "--all", "--state", "ded"},
		"for one message":      {"redrive", "--all", "--tombstone"},
		"--as succeeded":       {"resolve", filler.OperationRef},
		"an id or a key":       {"erase"},
		"start CONSUMER":       {"replay", "billing", "--from", "1h"},
		"ask for all outright": {"replay", "start", "billing"},
	} {
		sh.Run(2, want, append(args, "--why", "a slip")...)
	}
	sh.Run(2, "give --for", "migrate", "grants", "app")
	sh.Run(2, "no job", "migrate", "grants", "app", "--for", "boss")
	sh.Run(0, `.scheduled TO "a ""b""";`, "migrate", "grants", `a "b"`, "--for", "enqueue")
	if after := db.Int(`SELECT count(*) FROM postroom.audit`); after != before {
		t.Errorf("%d changes were made", after-before)
	}
}
