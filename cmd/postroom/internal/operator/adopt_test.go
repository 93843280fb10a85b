package operator

import (
	"regexp"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestTheCommandsThatARestoredDatabasePrintsWork(t *testing.T) {
	original := testenv.OwnDB(t)
	_, err := history.NewWatcher(pgtx.FromSQL(original.DB), history.Config{Schema: original.Name, Role: history.Relay}).Check(t.Context())
	testenv.Must(t, err)
	original.Do(`SELECT postroom.enqueue('orders', '', message_id => 'reminder', deliver_at => now() + interval '1 day')`)
	db := original.Dump().Restore()
	sh := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": db.URL})
	printed := func(out, pattern string) []string {
		t.Helper()
		found := regexp.MustCompile(pattern).FindStringSubmatch(out)
		if found == nil {
			t.Fatalf("no %s in:\n%s", pattern, out)
		}
		return strings.Fields(found[1])
	}
	out := sh.Run(0, "not adopted", "status", "--schema", db.Schema)
	out = sh.Run(0, "The database waits", printed(out, "`postroom (adopt.*?)`")...)
	preview := printed(out, `postroom (adopt.* restored) --dry-run`)
	sh.Run(2, "--why", preview...)
	sh.Run(0, "Add --hold", append(preview, "--dry-run")...)
	out = sh.Run(0, "reminder", append(preview, "--hold", "--dry-run")...)
	sh.Run(0, "No such message", printed(out, `postroom (aside.*)`)...)
	sh.Run(0, "Adopted as restored", append(append(preview, "--hold"), printed(out, `(--seen .*)`)...)...)
	sh.Run(0, "already", append(preview, "--why", "again")...)

	out = sh.Run(0, "may be lost", "status", "--schema", db.Schema)
	sh.Run(0, "reminder", printed(out, "`postroom (aside.*?)`")...)
	sh = sh.On(db)
	sh.Run(2, "all", "aside", "release", "--why", "x")
	sh.Run(0, "1 message released", "aside", "release", "--all", "--why", "x")
	sh.Run(2, "moved, restored or copy", "adopt", "--as", "new", "--why", "x")
	sh.Run(0, `"as": "copy"`, "adopt", "--as", "copy", "--why", "x", "--json")
	sh.Run(0, "Done", "failovers", "lossless", "--why", "x")
	sh.Run(0, "adopt", "audit")
}
