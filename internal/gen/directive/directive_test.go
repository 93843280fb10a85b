package directive

import (
	"go/token"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/gen/diag"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"outbox:event order.placed topic=orders key=OrderID id=OrderID,Attempt version=1",
		" outbox: event 'a' topic = \"t\", id=A , B // remark\r",
		"outbox:event a topic=“t", "outbox:event = = , ,", "outbox:upgrade", `outbox:schema {"type": "string"}`,
		"outbox:api title='My events'", "outbx:evnet a topic=t", "outbox: prose", "\xff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		var problems diag.List
		d := Parse(line, token.Position{Line: 1, Column: 1}, &problems)
		if heard := d != nil || problems.Errors() > 0; heard != Is(line) || !heard && strings.HasPrefix(line, "outbox:event") {
			t.Fatal("a directive was ignored")
		}
		if d != nil && d.Faulty != (problems.Errors() > 0) {
			t.Fatalf("Faulty is %v after %v", d.Faulty, problems.Sorted())
		}
		for _, p := range problems.Sorted() {
			if p.Pos.Column < 1 || p.Pos.Column > len(line)+1 {
				t.Fatalf("%v is outside the line", p)
			}
		}
	})
}
