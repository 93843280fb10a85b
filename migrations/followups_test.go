package migrations_test

import (
	"os"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/migrations"
)

// A backup from before the upgrade is migrated again after it is restored.
func TestEffectOnce_DerivedIDsOutlastASecondUpgrade(t *testing.T) {
	db, cfg := absent(t)
	testenv.Must(t, migrations.Up(t.Context(), db.DB.DB, cfg))
	derive := func() string {
		return testenv.One[string](db, `SELECT postroom.enqueue('t', '') FROM set_config('postroom_outbox.seed', repeat('0', 44), true)`)
	}
	migrateAgain := func() {
		for _, file := range []string{"sql/0013_growth.down.sql", "sql/0013_growth.up.sql"} {
			script, err := os.ReadFile(file)
			testenv.Must(t, err)
			db.Do(string(script))
		}
	}
	first := derive()
	if migrateAgain(); derive() != first {
		t.Error("the id has changed")
	}
	// Kafka's users can learn the schema's id, so that alone must not give the ids.
	db.Do(`UPDATE postroom.migration SET applied_at = applied_at + interval '1 microsecond' WHERE version = 1`)
	if migrateAgain(); derive() == first {
		t.Error("the id follows from the schema's id alone")
	}
}
