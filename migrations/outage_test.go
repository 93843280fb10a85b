package migrations_test

import (
	"os"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestRolesOfThePreviousReleaseReachTheOutageTable(t *testing.T) {
	db, _ := migrated(t)
	run := func(file string) {
		body, err := os.ReadFile("sql/0009_outages." + file + ".sql")
		testenv.Must(t, err)
		db.Do(string(body))
	}
	run("down")
	roles := map[string]string{}
	for want, grant := range map[string]string{
		"DELETE INSERT SELECT UPDATE": "SELECT, INSERT, UPDATE, DELETE ON postroom.operation, postroom.operation_worker",
		"SELECT":                      "SELECT, INSERT, UPDATE ON postroom.operation",
		"":                            "SELECT (name, key, state) ON postroom.operation",
	} {
		role := testenv.Name("Role")
		roles[role] = want
		db.Do(`CREATE ROLE "` + role + `"; GRANT ` + grant + ` TO "` + role + `"`)
		t.Cleanup(func() { _, _ = db.Exec(`DROP OWNED BY "` + role + `"; DROP ROLE "` + role + `"`) })
	}
	run("up")
	for role, want := range roles {
		got := testenv.One[string](db, `SELECT coalesce(string_agg(p, ' ' ORDER BY p), '') FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
			WHERE has_table_privilege($1, 'postroom.operation_outage', p)`, role)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
