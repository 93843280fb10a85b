package testenv

import (
	"bytes"
	"context"
	"net/url"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postroom/postroom/internal/devserver"
)

// OwnDB returns a migrated schema in a database of its own, for tests that dump, restore or copy it.
func OwnDB(t testing.TB) *Database {
	t.Helper()
	server, err := servers.Servers.DatabaseURL(context.Background())
	Must(t, err)
	return DBAt(t, NewDatabase(t, server, "template0"))
}

// NewDatabase creates a database from a template, in the server that a URL names, and returns its URL.
func NewDatabase(t testing.TB, server, template string) string {
	t.Helper()
	name := Name("test")
	Must(t, devserver.ExecSQL(context.Background(), WithDatabase(t, server, "postgres"), "CREATE DATABASE "+name+" TEMPLATE "+template))
	t.Cleanup(func() { // the server may be gone
		_ = devserver.ExecSQL(context.Background(), WithDatabase(t, server, "postgres"), "DROP DATABASE "+name+" WITH (FORCE)")
	})
	return WithDatabase(t, server, name)
}

// WithDatabase returns a URL for another database of the same server.
func WithDatabase(t testing.TB, server, database string) string {
	t.Helper()
	u, err := url.Parse(server)
	Must(t, err)
	u.Path = "/" + database
	return u.String()
}

// A Dump is what pg_dump made of one schema.
type Dump struct {
	of      *Database
	archive []byte
}

// Dump runs pg_dump on the schema, with any further arguments.
func (d *Database) Dump(args ...string) Dump {
	d.t.Helper()
	return Dump{d, d.tool("pg_dump", nil, append(args, "-Fc", "-Z0", "-n", d.Name.Quoted(), "-d", d.URL)...)}
}

// Restore restores the dump into a new database of the same server.
func (d Dump) Restore() *Database {
	d.of.t.Helper()
	return d.RestoreAt(NewDatabase(d.of.t, d.of.URL, "template0"))
}

// RestoreAt restores the dump into a database that lacks the schema.
func (d Dump) RestoreAt(url string) *Database {
	d.of.t.Helper()
	d.of.tool("pg_restore", d.archive, "--single-transaction", "-d", url)
	return Open(d.of.t, url, d.of.Schema)
}

// RestoreInPlace replaces the schema by the dump, with pg_restore --clean. The schema must come from [OwnDB] or [DBAt].
func (d Dump) RestoreInPlace() {
	d.of.t.Helper()
	d.of.tool("pg_restore", d.archive, "--single-transaction", "--clean", "--if-exists", "-d", d.of.URL)
}

func (d *Database) tool(name string, stdin []byte, args ...string) []byte {
	d.t.Helper()
	bin, err := devserver.PostgresBin(context.Background())
	Must(d.t, err)
	var stderr bytes.Buffer
	for i, arg := range args {
		args[i] = servers.Direct(arg) // the tools keep settings in their session
	}
	cmd := exec.Command(filepath.Join(bin, name), args...)
	// In a deadlock with a running process, that one gives way.
	cmd.Env = append(cmd.Environ(), "PGOPTIONS=-c deadlock_timeout=1min")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s: %v\n%s", name, err, &stderr)
	}
	return out
}
