package main

import (
	"context"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A shell runs the command with an environment of its own.
type shell struct {
	t   *testing.T
	env map[string]string
}

func newShell(t *testing.T, db *testenv.Database) shell {
	return shell{t, map[string]string{"POSTROOM_DATABASE_URL": db.URL, "POSTROOM_SCHEMA": db.Schema}}
}

// run fails the test unless the command exits with code and its output contains want. It returns stdout.
func (s shell) run(code int, want string, args ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience)
	defer cancel()
	got := run(ctx, args, func(name string) string { return s.env[name] }, &stdout, &stderr)
	if all := stdout.String() + stderr.String(); got != code || !strings.Contains(all, want) || strings.Contains(all, "hunter2") {
		s.t.Errorf("postroom %q: exit %d, want %d with %q and no password:\n%s", args, got, code, want, all)
	}
	return stdout.String()
}

func TestWrongCallsExitWithTwo(t *testing.T) {
	t.Parallel()
	sh := shell{t, map[string]string{}}
	sh.run(2, "migrate", "migrat")
	sh.run(2, "needs one of: down, grants, print, status, up", "migrate")
	sh.run(2, "unknown command", "migrate", "sideways")
	sh.run(2, "unknown flag", "migrate", "up", "--force")
	sh.run(2, "no database", "migrate", "up")
	sh.run(2, "percent-encode", "migrate", "up", "--database-url", "postgres://u:hunter2/x@127.0.0.1/d")
	sh.run(2, "schema name", "migrate", "print", "--schema", "a;b")
	sh.run(2, "text or json", "version", "--log-format", "xml")
	sh.run(0, `"schema": `, "version", "--json")
}

func TestMigrateCommands(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	sh := newShell(t, db)
	sh.env["POSTROOM_FORCE"] = "true"
	db.Do(`SELECT postroom.enqueue('t', 'p')`)
	sh.run(1, "--force", "migrate", "down")
	sh.run(0, "up to date", "migrate", "down", "--force", "--dry-run")
	sh.run(0, "not installed", "migrate", "down", "--force")
	sh.run(0, `"usable": false`, "migrate", "status", "--json")
	sh.run(0, "up to date", "migrate", "up")
	sh.run(0, "Schema other is not installed", "migrate", "status", "--schema", "other")
	sh.run(0, `CREATE TABLE "`+db.Schema+`".outbox`, "migrate", "print")

	sh.env["DATABASE_URL"], sh.env["POSTROOM_DATABASE_URL"] = db.URL, ""
	sh.run(0, "up to date", "migrate", "status")
	unreachable, proxy := db.Proxied()
	proxy.Down()
	sh.run(1, "connect to "+proxy.Addr(), "migrate", "status", "--database-url", unreachable.URL, "--database-password-command", "echo hunter2")
}
