package compat_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
)

const (
	takenAt    = "-- Taken at "
	timeLayout = "2006-01-02 15:04:05.999999-07"
	// downtime outlasts every lease and wait in a dump, and no retention or time limit.
	downtime = 2 * time.Hour
)

var (
	// What only psql understands, what would outlive the transaction, and pg_dump's own comments.
	noise     = regexp.MustCompile(`(?m)^(\\(un)?restrict .*|SET \w+ = .*;|SELECT pg_catalog\.set_config.*|--.*|)\n`)
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?\+00`)
)

// dump writes the schema postroom as statements that any driver can run.
func dump(t *testing.T, url, file string) {
	bin := must(devserver.PostgresBin(t.Context()))(t)
	cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "pg_dump"), "--schema=postroom", "--inserts", "--no-owner", "--no-privileges", "--encoding=UTF8", url)
	cmd.Env, cmd.Stderr = append(os.Environ(), "PGTZ=UTC"), t.Output()
	script := noise.ReplaceAllString(string(must(cmd.Output())(t)), "")
	host := must(os.Hostname())(t)
	script = regexp.MustCompile(`'`+regexp.QuoteMeta(host)+`([':/ ])`).ReplaceAllString(script, "'host$1")
	testenv.Must(t, os.WriteFile(file, []byte(takenAt+time.Now().UTC().Format(timeLayout)+"\n"+script), 0o644))
}

// restore loads a dump into a new schema, with its times moved so that it is always [downtime] old.
func restore(t *testing.T, file string) *testenv.Database {
	first, script, _ := strings.Cut(string(must(os.ReadFile(file))(t)), "\n")
	shift := (time.Since(must(time.Parse(timeLayout, strings.TrimPrefix(first, takenAt)))(t)) - downtime).Round(time.Minute)
	script = timestamp.ReplaceAllStringFunc(script, func(at string) string {
		return must(time.Parse(timeLayout, at))(t).Add(shift).Format(timeLayout)
	})
	db := testenv.Open(t, testenv.URL(t), testenv.Name("test"))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		must(db.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+db.Name.Quoted()+" CASCADE"))(t)
	})
	script = strings.Replace(script, "CREATE SCHEMA postroom;", "CREATE SCHEMA "+db.Name.Quoted()+";", 1)
	db.InTx(func(tx *sqlx.Tx) error {
		return errOf(tx.Exec("SET LOCAL check_function_bodies = off;\n" + db.SQL(script)))
	})
	return db
}

const (
	// The sent log's partitions are left out, and the marks of running handlers, which last for moments.
	tablesSQL = `SELECT relname FROM pg_class WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'p')
		AND NOT relispartition AND relname <> 'inbox_running'`
	statesSQL = `SELECT format('%I WHERE %I = %L', t.relname, a.attname, state[1])
		FROM pg_constraint c JOIN pg_class t ON t.oid = c.conrelid JOIN pg_attribute a ON a.attrelid = t.oid AND ARRAY[a.attnum] = c.conkey,
			regexp_matches(pg_get_constraintdef(c.oid), '''(\w+)''::text', 'g') state
		WHERE c.connamespace = $1::regnamespace AND c.contype = 'c'`
)

// requireEveryState asks the dump's own catalog, so a release with a new table or state cannot be recorded without it.
func requireEveryState(t *testing.T, db *testenv.Database) {
	wanted := append(testenv.All[string](db, tablesSQL, db.Schema), testenv.All[string](db, statesSQL, db.Schema)...)
	if len(wanted) < 60 {
		t.Errorf("only these tables and states were found: %q", wanted)
	}
	for _, rows := range wanted {
		if db.Int(`SELECT count(*) FROM postroom.`+rows) == 0 {
			t.Errorf("the dump has no row in %s; add one in record", rows)
		}
	}
}
