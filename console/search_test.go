package console_test

import (
	"strings"
	"testing"

	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/wire/tag"
)

func TestSearchNamesWhatMayBelong(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Do(`INSERT INTO postroom.operation (name, key, state, fingerprint, retention, origin) VALUES ('charge', '<order>', 'succeeded', '', '1 day', '')`)
	db.Do(`INSERT INTO postroom.operation_cause (name, key, conflict, cause, key_hash, depth, sure, topic, message_id)
		VALUES ('charge', '<order>', 0, $1, 0, 0, false, '', '')`, int64(tag.ID("m1")))
	page := open(t, console.Config{Auth: as(console.User{Name: "viewer"})}, database(t, db, "")).get("/search?q=m1").Body.String()
	for _, want := range []string{"May belong", "&lt;order&gt;", "without its causes"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}
}
