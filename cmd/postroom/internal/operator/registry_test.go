package operator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestEncodedPayloadIsShownAndCorrectedAsJSON(t *testing.T) {
	t.Parallel()
	db, fake := testenv.DB(t), srfake.New()
	defer fake.Close()
	fake.SeedSchema("orders-value", 1, 1, sr.Schema{Schema: `{"type": "record", "name": "Paid", "fields": [{"name": "cents", "type": "int"}]}`})
	fake.SeedSchema("orders-key", 1, 2, sr.Schema{Schema: `"string"`})
	const prefix = "\x00\x00\x00\x00\x01"
	in, err := inbox.New(db.DB, "billing", inbox.Config{Schema: db.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{}, func(context.Context, *sqlx.Tx, inbox.Message) error { return retry.Permanent(errors.New("no")) })
	it := inboxtest.New(t, in)
	it.Deliver(outbox.Message{Topic: "orders", ID: "m1", Key: []byte("\x00\x00\x00\x00\x02\x04k1"), Payload: []byte(prefix + "\x09"),
		Headers: map[string]string{"span": "\x00\xff\x1b[2J"}})
	it.Deliver(outbox.Message{Topic: "orders", ID: "header", Payload: []byte("\x09"), Headers: map[string]string{"__value_schema_id": prefix}})
	it.Deliver(outbox.Message{Topic: "orders", ID: "plain", Payload: []byte(`{"cents": -5}`)})

	without := newShell(t).With(map[string]string{"POSTROOM_DATABASE_URL": db.URL, "POSTROOM_SCHEMA": db.Schema})
	sh := without.With(map[string]string{"POSTROOM_DATABASE_URL": db.URL, "POSTROOM_SCHEMA": db.Schema, "POSTROOM_REGISTRY_URL": fake.URL()})
	shown := sh.Run(0, `"cents": -5`, "show", "m1")
	if !strings.Contains(shown, `"k1"`) || !strings.Contains(shown, `\x00\xff\x1b[2J`) || !utf8.ValidString(shown) || strings.ContainsAny(shown, "\x00\x1b") {
		t.Errorf("show gave:\n%q", shown)
	}
	sh.Run(0, `{"cents":-5}`, "show", "header", "--payload", "--decoded")
	sh.Run(1, "wire format", "show", "plain", "--payload", "--decoded")
	sh.Run(2, "goes with --payload", "show", "m1", "--decoded")

	file := filepath.Join(t.TempDir(), "corrected.json")
	correct := func(code int, says, id, content string) (stored string) {
		t.Helper()
		testenv.Must(t, os.WriteFile(file, []byte(content), 0o600))
		sh.Run(code, says, "redrive", id, "--payload-file", file, "--why", "a test")
		it.Retry()
		return without.Run(0, "", "show", id, "--payload")
	}
	for _, c := range []struct {
		code                    int
		says, id, content, want string
	}{
		{2, "schema", "m1", `{"cents": "five"}`, prefix + "\x09"},
		{2, "schema", "m1", `{"cents": 5`, prefix + "\x09"},
		{2, "schema", "m1", `{"cents": 5, "sents": 5}`, prefix + "\x09"},
		{2, "not UTF-8", "m1", "{\"cents\": \"\xf3\"}", prefix + "\x09"},
		{0, "corrected", "m1", "\ufeff{\"cents\": 5}\r\n", prefix + "\x0a"},
		{0, "corrected", "m1", prefix + "\x0c", prefix + "\x0c"},
		{0, "corrected", "header", `{"cents": 5}`, "\x0a"},
		{0, "corrected", "header", `"`, `"`},
		{0, "corrected", "plain", `{"cents": 5}`, `{"cents": 5}`},
	} {
		if got := correct(c.code, c.says, c.id, c.content); got != c.want {
			t.Errorf("%q for %s is stored as %q, want %q", c.content, c.id, got, c.want)
		}
	}
	sh.Run(0, `{"cents":-5}`, "show", "m1", "--original", "--decoded")

	fake.Close()
	sh.Run(0, "could not be decoded: the schema registry is unavailable", "show", "m1")
	if got := correct(1, "try again later", "m1", `{"cents": 7}`); got != prefix+"\x0c" {
		t.Errorf("with the registry down, the payload became %q", got)
	}
}
