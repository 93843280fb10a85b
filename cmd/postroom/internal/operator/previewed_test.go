package operator

import (
	"regexp"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestAsPreviewed_SeenKeepsToTheDryRun(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	sh := operatorShell(t, r)
	// The second is in flight, and the third is too young for the filter, until just after the dry run.
	r.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention, attention, in_doubt, attention_at, quiet_at)
		SELECT 'charge', key, 'unknown', '', '1 day', 'unknown', true, now() - age::interval, now() + quiet::interval
		FROM (VALUES ('a', '2 hours', '0'), ('b', '2 hours', '1 hour'), ('c', '0', '0')) v (key, age, quiet)`)
	seen := regexp.MustCompile(`--seen (\S+)`).FindStringSubmatch(sh.Run(0, "1 of 2 cases would be", "resend", "--to", "1h", "--dry-run"))[1]
	r.DoUnstamped(`UPDATE postroom.operation SET quiet_at = least(quiet_at, now()), attention_at = least(attention_at, now() - interval '1 hour')`)
	sh.Run(0, "3 of 3 cases would be", "resend", "--to", "1h", "--dry-run")
	sh.Run(0, "1 of 2 cases set to be resent", "resend", "--to", "1h", "--seen", seen, "--why", "not at the provider")
	r.Await(1, "operation WHERE state = 'received'")

	at := decode[admin.Outcome](t, sh.Run(0, "", "pause", "topic", "orders", "--dry-run", "--json")).At.Format(time.RFC3339Nano)
	sh.Run(0, "is paused", "pause", "topic", "orders", "--seen", at, "--why", "maintenance")
	sh.Run(0, "is resumed", "resume", "topic", "orders", "--why", "done")
	sh.Run(0, "changed since you looked", "pause", "topic", "orders", "--seen", at, "--why", "maintenance")
}

func TestAsPreviewed_AFailurePrintsWhatCommitted(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	r.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) SELECT 'billing', 't', 0, n, 1, '' FROM generate_series(1, 300) n;
		ALTER TABLE postroom.audit ADD CHECK (ref <> 'gap:billing@t@0@250')`)
	operatorShell(t, r).Run(1, "Stopped part of the way: 200 cases dismissed", "dismiss", "--all", "--why", "known")
	r.Await(100, "inbox_gap")
}

func TestAsPreviewed_EraseLeavesWhatWasScheduledMeanwhile(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	sh := operatorShell(t, r)
	const schedule = `SELECT postroom.enqueue('orders', 'reminder', 'k', deliver_at => now() + interval '1 day')`
	preview := func(want string) string {
		return regexp.MustCompile(`--seen (\S+)`).FindStringSubmatch(sh.Run(0, want, "erase", "--key", "k", "--discard", "--dry-run"))[1]
	}
	r.Do(schedule)
	open := r.As("enqueue").MustBegin()
	defer open.Rollback()
	open.MustExec(r.SQL(schedule))
	seen := preview("of 1 case would be erased")
	testenv.Must(t, open.Commit())
	sh.Run(1, "changed since you looked", "erase", "--key", "k", "--discard", "--seen", seen, "--why", "a request")
	r.Await(2, "scheduled")
	sh.Run(0, "Erased the content of 2 cases", "erase", "--key", "k", "--discard", "--seen", preview("of 2 cases"), "--why", "a request")
}
