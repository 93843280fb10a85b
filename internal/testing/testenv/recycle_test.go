package testenv

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/devserver"
)

func TestMain(m *testing.M) { Main(m) }

func TestASchemaIsRecycledOnlyAsItsFixtureLeftIt(t *testing.T) {
	pg := Postgres(t, nil)
	Must(t, devserver.ExecSQL(context.Background(), pg.URL(), recycleSQL))
	d := DBAt(t, pg.URL())
	kept, added := d.Schema+"_kept", d.Schema+"_added"
	d.Do(`CREATE ROLE ` + kept + `; GRANT SELECT ON postroom.outbox TO ` + kept)
	d.Do(`SELECT recycle.remember($1)`, d.Schema)
	emptied := func() (ok bool) {
		d.InTx(func(tx *sqlx.Tx) error { return tx.Get(&ok, `SELECT recycle.empty($1)`, d.Schema) })
		return ok
	}

	d.Do(`CREATE ROLE ` + added + `; GRANT SELECT ON postroom.outbox TO ` + added + `;
		CREATE TABLE postroom.extra (n bigint GENERATED ALWAYS AS IDENTITY);
		CREATE FUNCTION postroom.pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
		CREATE TRIGGER pass BEFORE INSERT ON postroom.outbox FOR EACH ROW EXECUTE FUNCTION postroom.pass();
		SELECT postroom.enqueue(topic => 'orders', payload => 'x'::bytea)`)
	if !emptied() {
		t.Fatal("what a test added was not taken away")
	}
	if n := d.Int(`SELECT count(*) FROM postroom.outbox`); n != 0 {
		t.Errorf("%d messages are left", n)
	}
	if roles := All[string](d, `SELECT rolname FROM pg_roles WHERE starts_with(rolname, $1)`, d.Schema); len(roles) != 1 || roles[0] != kept {
		t.Errorf("the roles are %q, want only %s", roles, kept)
	}

	d.Do(`GRANT DELETE ON postroom.outbox TO ` + kept)
	if emptied() {
		t.Error("the next test would get a role with one privilege more")
	}
}
