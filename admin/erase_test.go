package admin_test

import (
	"encoding/base64"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
)

// The tables of a partitioned one, the migration tool's and the rig's own are left out.
const columnsSQL = `
SELECT c.relname || '.' || a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_type t ON t.oid = a.atttypid
WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
    AND c.relname <> 'effect' AND a.attnum > 0 AND NOT a.attisdropped AND t.typcategory NOT IN ('N', 'B', 'D', 'T') AND t.typname NOT IN ('uuid', '_oid')
ORDER BY 1`

// documented returns the columns in the tables under a heading of docs/stored-content.md.
func documented(t *testing.T, heading string) (columns []string) {
	page, err := os.ReadFile("../docs/stored-content.md")
	testenv.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|([^|]*)\\|").FindAllStringSubmatch(section, -1) {
		for _, column := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(row[2], -1) {
			columns = append(columns, row[1]+"."+column[1])
		}
	}
	slices.Sort(columns)
	return columns
}

// A new column must be declared as content or not. If it is content, the next test must fill it and see it erased.
func TestErase_EveryColumnIsDocumented(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	listed := slices.Concat(documented(t, "Content"), documented(t, "What stays"))
	stored := testenv.All[string](db, columnsSQL, db.Schema)
	for _, column := range stored {
		if !slices.Contains(listed, column) {
			t.Errorf("docs/stored-content.md does not say whether %s holds content", column)
		}
	}
	for _, column := range listed {
		if !slices.Contains(stored, column) {
			t.Errorf("docs/stored-content.md lists %s, which does not exist", column)
		}
	}
}

func TestErase_StatisticsSampleNoContent(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	content := documented(t, "Content")
	sampled := testenv.All[string](db, `SELECT c.relname || '.' || a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
		WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND a.attstattarget IS DISTINCT FROM 0`, db.Schema)
	content = slices.DeleteFunc(content, func(column string) bool { return !slices.Contains(sampled, column) })
	equal(t, "the content that ANALYZE samples", content, nil)
}

const secret = "hushhush"

// holding returns the columns in which the secret is stored, as text, bytes or a header's base64.
func (d desk) holding() (columns []string) {
	var searches []string
	for _, column := range testenv.All[string](d.Database, columnsSQL, d.Schema) {
		table, name, _ := strings.Cut(column, ".")
		searches = append(searches, `SELECT '`+column+`' WHERE EXISTS (SELECT FROM postroom.`+table+` WHERE "`+name+`"::text ~ $1)`)
	}
	pattern := secret + "|" + "6875736868757368|" + base64.StdEncoding.EncodeToString([]byte(secret))[:8]
	return slices.Sorted(slices.Values(testenv.All[string](d.Database, strings.Join(searches, " UNION ALL "), pattern)))
}

func TestErase_LeavesNoContentAndKeepsDeduplication(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	ctx, key := t.Context(), "customer-"+secret
	send := func(id, payload string, at time.Time) {
		m := d.Message(id, key, payload)
		m.Headers, m.DeliverAt = map[string]string{"email": secret}, at
		d.Enqueue(m)
	}
	everHeld := map[string]bool{}
	look := func() {
		for _, column := range d.holding() {
			everHeld[column] = true
		}
	}
	erase := func(discard bool) admin.Erasure {
		return must(d.operator.Erase(ctx, admin.Subject{Key: []byte(key), Discard: discard}, because))(t)
	}

	send("m1", "poison "+secret, time.Time{})
	look()
	equal(t, "erasing what is in the outbox", []int64{erase(true).Changed, erase(true).Skipped[0].Count}, []int64{0, 1})
	d.Start()
	d.Send("bystander", "other", "poison kept")
	must(d.operator.Correct(ctx, d.await(1, admin.Filter{ID: "m1"})[0].Ref, []byte("good "+secret), because))(t)
	d.AwaitEffects("good " + secret)
	send("m2", "pay order:1 lost "+secret, time.Time{})
	op := d.await(1, admin.Filter{Kind: admin.KindOperation})[0]
	d.await(1, admin.Filter{ID: "m2", State: "waiting"})
	blocked := erase(true)
	equal(t, "erasing beside an unknown operation", []any{blocked.Changed, blocked.Unfinished[0].Ref}, []any{0, op.Ref})
	if _, err := d.Charge.Do(ctx, "order:1", "other "+secret); !errors.Is(err, once.ErrConflict) {
		t.Fatal(err)
	}
	look()
	must(d.operator.Resolve(ctx, refs(op.Ref), admin.Resolution{Succeeded: true, Result: []byte(`"` + secret + `"`), Response: secret}, because))(t)
	d.Await(2, "effect")
	send("m3", "poison "+secret, time.Time{})
	d.await(1, admin.Filter{ID: "m3"})
	send("m4", rig.TooLarge(secret), time.Time{})
	d.await(1, admin.Filter{ID: "m4"})
	d.Do(`UPDATE postroom.held SET error = $1`, secret) // a broker could quote the record
	d.act(1, admin.Discard, admin.Filter{ID: "m4"})
	send("m5", rig.TooLarge(secret), time.Time{})
	d.await(1, admin.Filter{ID: "m5"})
	send("m6", secret, time.Now().Add(time.Hour))
	for _, table := range []string{"operation", "operation_conflict"} { // as with Propagate
		d.Do(`UPDATE postroom.`+table+` SET baggage = $1`, []byte(`{"headers":{"email":"`+secret+`"}}`))
	}
	// These come only from a broker, a late worker and an unquoted word in an error.
	d.Do(`UPDATE postroom.held SET error = $1`, secret)
	d.Do(`UPDATE postroom.operation_event SET result = $1`, []byte(secret))
	d.Do(`UPDATE postroom.parked SET cause = $1 WHERE message_id = 'm3'`, secret)
	look()
	for _, column := range documented(t, "Content") {
		if !everHeld[column] {
			t.Errorf("this test never put content into %s", column)
		}
	}

	for _, c := range must(d.reader.Cases(ctx, admin.Filter{State: "any"}, admin.Page{}))(t).Cases {
		detail := d.detail(c.Ref)
		s, _ := d.trace(c.ID)
		detail.Redact()
		if s.Redact(); strings.Contains(asJSON(t, detail)+asJSON(t, s), secret) {
			t.Errorf("%s has content after Redact: %s %s", c.Ref, asJSON(t, detail), asJSON(t, s))
		}
	}

	before := d.holding()
	equal(t, "erasing unfinished messages unasked", erase(false).Changed, 0)
	preview := must(d.reader.Erase(ctx, admin.Subject{Key: []byte(key), Discard: true}, dryRun))(t)
	equal(t, "content so far", d.holding(), before)
	out := erase(true)
	equal(t, "erased", []any{preview.Changed, out.Changed, out.Skipped, strings.Contains(asJSON(t, out), secret)}, []any{7, 7, "[]", false})
	equal(t, "content left", d.holding(), nil)
	equal(t, "a repeat", erase(true).Matched, 0)
	equal(t, "audit entries", d.Int(`SELECT count(*) FROM postroom.audit WHERE action = 'erase'`), 7)
	equal(t, "another key's payload", string(d.detail(d.await(1, admin.Filter{ID: "bystander"})[0].Ref).Message.Payload), "poison kept")

	d.Fixed.Store(true)
	send("m1", "poison "+secret, time.Time{})
	send("m3", "poison "+secret, time.Time{})
	send("m7", "end", time.Time{})
	d.AwaitEffects("good "+secret, "paid order:1 "+secret, "end")
	_, err := d.Charge.Do(ctx, "order:1", "lost "+secret)
	equal(t, "the operation again", []any{errors.Is(err, once.ErrErased), d.Calls.Load()}, []any{true, 1})
}

func TestErase_FindsTheOperationOfAMessageThatWentThrough(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Start()
	d.Enqueue(d.Message("m1", "a", "pay order:1 5"), d.Message(rig.Type+":b", "b", "pay order:2 5"), d.Message("m3", "c", "pay order:3 5"))
	d.Await(3, "effect")
	d.Await(0, "outbox") // the relay may delete a row after its consumer has it
	for want, subjects := range [][]admin.Subject{
		{{Key: []byte("b"), Topic: "another"}, {Key: []byte{}}, {Key: []byte("\xff")}},
		{{ID: "m1"}, {Key: []byte("b"), Topic: d.Topic}},
	} {
		for _, sub := range subjects {
			equal(t, asJSON(t, sub), must(d.operator.Erase(t.Context(), sub, because))(t).Changed, int64(want))
		}
	}
	equal(t, "inputs left", testenv.All[string](d.Database, `SELECT key FROM postroom.operation WHERE input IS NOT NULL`), []string{"order:3"})
}
