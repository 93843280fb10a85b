package operator

import (
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMigrateCommands(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	sh := newShell(t).On(db)
	sh.Env["POSTROOM_FORCE"] = "true"
	db.Do(`SELECT postroom.enqueue('t', 'p')`)
	sh.Run(1, "--force", "migrate", "down")
	sh.Run(0, "up to date", "migrate", "down", "--force", "--dry-run")
	sh.Run(0, "not installed", "migrate", "down", "--force")
	sh.Run(0, `"usable": false`, "migrate", "status", "--json")
	sh.Run(0, "up to date", "migrate", "up")
	sh.Run(0, "Schema other is not installed", "migrate", "status", "--schema", "other")
	sh.Run(0, `CREATE TABLE "`+db.Schema+`".outbox`, "migrate", "print")

	sh.Env["DATABASE_URL"], sh.Env["POSTROOM_DATABASE_URL"] = db.URL, ""
	sh.Run(0, "up to date", "migrate", "status")
	unreachable, proxy := db.Proxied()
	proxy.Down()
	sh.Run(1, "connect to "+proxy.Addr(), "migrate", "status", "--database-url", unreachable.URL, "--database-password-command", "echo hunter2")
}
