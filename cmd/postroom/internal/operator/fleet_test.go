package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestALongListIsSummarised(t *testing.T) {
	t.Parallel()
	db, p := testenv.DB(t), testenv.Name("t")
	down, proxy := db.Proxied()
	proxy.Down()
	create := func(schema string) {
		db.Do(`CREATE SCHEMA ` + schema)
		t.Cleanup(func() { _, _ = db.Exec(`DROP SCHEMA ` + schema + ` CASCADE`) })
	}
	create(p + "_a")
	list := "eu:" + p + "_*=" + db.URL + "\n"
	for i := range 10 { // one schema under many names spares the migrations
		list += fmt.Sprintf("s%d:%s=%s\n", i, db.Schema, db.URL)
	}
	file := filepath.Join(t.TempDir(), "list")
	testenv.Must(t, os.WriteFile(file, []byte(list), 0o600))
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_FILE": file})

	sh.Run(0, "In 1 outbox (eu."+p+"_a), the schema is not installed", "migrate", "up", "--dry-run")
	sh.Run(0, "Migrated 1 outbox: eu."+p+"_a", "migrate", "up")
	sh.Run(0, `GRANT USAGE ON SCHEMA "`+p+`_a"`, "migrate", "grants", "app", "--for", "relay", "--database", "eu")
	for _, command := range []string{"migrate up", "status", "doctor", "list", "pause topic orders --why x"} {
		sh.Run(2, "has no schema "+p+"_typo", append(strings.Fields(command), "--database", "eu."+p+"_typo")...)
	}
	sh.Run(2, "another of the 11 entries", "migrate", "down", "--force")
	sh.Run(2, "--database eu.SCHEMA", "migrate", "down", "--force", "--database", "eu")
	sh.Run(0, "Schema "+db.Schema+" is up to date", "migrate", "status", "--database-url", db.URL, "--schema", db.Schema) // a flag sets the variable's file aside
	sh.Run(0, "no schema was found for none:", "status", "--database-url", "none:"+p+"x*="+db.URL)
	sh.Run(0, "No case matches and needs a person in 11 outboxes", "list")
	sh.Run(0, "None of 11 outboxes waits", "adopt")

	db.Do(`SELECT postroom.enqueue('orders', 'p')`)
	for i := range 12 {
		create(fmt.Sprint(p, "_", i))
		list += fmt.Sprintf("far%d:x%d=%s\n", i, i, down.URL)
	}
	testenv.Must(t, os.WriteFile(file, []byte(list), 0o600))
	for command, wants := range map[string][]string{
		"status": {"35 outboxes in 2 databases; 24 failed", "Backlog       10 messages", "So too in 9 outboxes: s1, s2, s3 and 6 more", "(12 outboxes: far0, far1, far2 and 9 more)", "(12 outboxes: eu.", "Run `postroom migrate up`, unless", "Start `postroom relay`,"},
		"doctor": {"is not installed. (eu.", "So too in 11 outboxes", "(12 outboxes: far0,", "(23 outboxes)"},
	} {
		var out strings.Builder
		code := sh.Exec(t.Context(), []string{command}, &out, &out)
		for _, want := range wants {
			if code != 1 || !strings.Contains(out.String(), want) || strings.Count(out.String(), "\n") > 40 || strings.Count(out.String(), "connect to "+proxy.Addr()) != 1 {
				t.Fatalf("%s: exit %d, want %q:\n%s", command, code, want, &out)
			}
		}
	}
	if all := decode[answers[admin.Status]](t, sh.Run(1, "", "status", "--json")); len(all.Databases) != 11 || len(all.Errors) != 24 {
		t.Errorf("the JSON has %d answers and %d errors", len(all.Databases), len(all.Errors))
	}
	sh.Run(1, "== s9 ==", "status", "--each")
	sh.Run(0, "Backlog       0 messages", "status", "--database", "eu."+p+"_a")
}

func TestMigrateReportsALockedSchemaOfAListAndGoesOn(t *testing.T) {
	t.Parallel()
	locked, free := testenv.DB(t), testenv.DB(t)
	tx, err := locked.Begin()
	testenv.Must(t, err)
	defer tx.Rollback()
	_, err = tx.Exec(locked.SQL(`LOCK postroom.migration`))
	testenv.Must(t, err)
	out := newShell(t).Run(1, "look in pg_stat_activity for a lock", "migrate", "up", "--json",
		"--database-url", "locked:"+locked.Schema+"="+locked.URL, "--database-url", "free:"+free.Schema+"="+free.URL)
	if all := decode[answers[schemaState]](t, out); len(all.Databases) != 1 || len(all.Errors) != 1 || all.Errors[0].Database != "locked" {
		t.Errorf("the JSON is %s", out)
	}
}

func TestAsPreviewed_AdoptingAList(t *testing.T) {
	t.Parallel()
	original := testenv.OwnDB(t)
	_, err := history.NewWatcher(pgtx.FromSQL(original.DB), history.Config{Schema: original.Name, Role: history.Relay}).Check(t.Context())
	testenv.Must(t, err)
	original.Do(`SELECT postroom.enqueue('orders', '', message_id => 'before', deliver_at => now() + interval '1 day')`)
	dump := original.Dump()
	copied, late := dump.Restore(), dump.Restore()
	sh := newShell(t).With(map[string]string{"POSTROOM_SCHEMA": "test_*", "POSTROOM_DATABASE_URL": "live=" + original.URL + " staging=" + copied.URL})
	plan := filepath.Join(t.TempDir(), "plan.json")
	adopt := func(code int, want string, more ...string) {
		t.Helper()
		sh.Run(code, want, append([]string{"adopt", "--as", "copy"}, more...)...)
	}
	adopt(2, "--plan FILE", "--why", "x")
	adopt(2, "--plan", "--why", "x", "--plan", plan)
	adopt(2, "--seen belongs", "--why", "x", "--seen", "1m")
	adopt(0, "1 of 2 outboxes would be adopted", "--dry-run", "--plan", plan)

	copied.Do(`SELECT postroom.enqueue('orders', '', message_id => 'after', deliver_at => now() + interval '1 day')`)
	sh.Env["POSTROOM_DATABASE_URL"] += " late=" + late.URL
	adopt(2, "the plan is for --as copy;", "--why", "x", "--plan", plan, "--force")
	adopt(0, "Adopted 1 of 1 outbox", "--why", "x", "--plan", plan)
	adopt(0, "no longer waits", "--why", "x", "--plan", plan)
	if out := sh.Run(0, "before", "aside", "list", "--database", "staging."+copied.Schema); strings.Contains(out, "after") {
		t.Errorf("work from after the dry run was set aside:\n%s", out)
	}
	sh.Run(0, "The database waits", "adopt", "--database", "late")
	sh.Run(0, "No entry matches", "audit", "--database", "live")
}
