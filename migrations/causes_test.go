package migrations_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
)

func TestCausesKeepPrivilegesAndDropSamplesOfContent(t *testing.T) {
	db, cfg := absent(t)
	db.Do("CREATE SCHEMA " + db.Schema)
	files, err := filepath.Glob("sql/000[1-5]_*.up.sql")
	testenv.Must(t, err)
	for _, file := range files {
		script, err := os.ReadFile(file)
		testenv.Must(t, err)
		db.Do(string(script))
	}
	db.Do(`GRANT SELECT, INSERT ON postroom.operation TO PUBLIC;
		INSERT INTO postroom.held (id, slot, enqueued_at, refusals, refused, gate, reason, topic, message_id, key)
		SELECT n, 0, now(), 0, false, 'key', 'behind', 't', n::text, 'ann' FROM generate_series(1, 10) n`)
	samples := func() int {
		db.Do(`ANALYZE postroom.held`)
		return db.Int(`SELECT count(*) FROM pg_stats WHERE schemaname = $1 AND most_common_vals::text LIKE '%616e6e%'`, db.Schema)
	}
	if n := samples(); n != 2 {
		t.Fatalf("%d samples of the key before, want the column's and the index's", n)
	}
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, cfg))
	if n := samples(); n != 0 {
		t.Errorf("%d samples of the key are left", n)
	}
	granted := func(table, right string) bool {
		return db.Int(`SELECT has_table_privilege('public', $1, $2)::int`, db.Schema+"."+table, right) == 1
	}
	if !granted("operation_cause", "INSERT") || !granted("operation_batch", "SELECT") || granted("operation_batch", "DELETE") {
		t.Error("the new tables' privileges are not those on the operations")
	}
}
