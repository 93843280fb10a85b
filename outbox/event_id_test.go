package outbox

import (
	"math"
	"strings"
	"testing"

	"github.com/google/uuid"
)

// These are stored in inboxes and decide partitions, so they must never change.
func TestEventID_HasAFixedForm(t *testing.T) {
	id := uuid.MustParse("0190f0aa-0000-7000-8000-00000000002a")
	for want, values := range map[string][]any{
		"e:ORD-1042:2":                         {"ORD-1042", 2},
		"e:0:-128:18446744073709551615":        {0, int8(-128), uint64(math.MaxUint64)},
		"e:a%3Ab:50%25:%0A%00%C2%85%FF:é 注�":   {"a:b", "50%", "\n\x00\u0085\xff", "é 注\uFFFD"},
		"e:" + id.String() + ":" + id.String(): {&id, [16]byte(id)},
		"e:" + strings.Repeat("x", 253):        {strings.Repeat("x", 253)},
		"e:%sha256-953f1e58d32de0273dbe8e2b048629a0dec5c8f1640d0bca2487372dd0cf730d": {strings.Repeat("x", 254)},
	} {
		var fields []Field
		for _, v := range values {
			fields = append(fields, Field{"F", v})
		}
		if got, err := makeID("e", fields, false); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestEventID_RefusesEmptyFields(t *testing.T) {
	for _, v := range []any{nil, "", new(""), (*int)(nil), uuid.Nil, new(uuid.UUID), [16]byte{}} {
		if _, err := makeID("e", []Field{{"A", "a"}, {"B", v}}, false); err == nil || err.Error() != "field B is empty" {
			t.Errorf("%#v: got %v", v, err)
		}
	}
}

func FuzzEventID_DifferentFieldsNeverShareOne(f *testing.F) {
	long := strings.Repeat("x", 300)
	f.Add("a:b", "c", false, "a", "b:c", false)
	f.Add("a%3Ab", "c", false, "a:b", "c", false)
	f.Add("\xff", "c", false, "\uFFFD", "c", false)
	f.Add("\xfe", "c", false, "\xff", "c", false)
	f.Add("a", "b", true, "a", "b:%tombstone", false)
	f.Add("a", "b", true, "a", "b", false)
	f.Add(long, "a", false, long, "b", false)
	f.Add(long, "a", true, long, "a", false)
	f.Fuzz(func(t *testing.T, a1, a2 string, aTombstone bool, b1, b2 string, bTombstone bool) {
		a, errA := makeID("e", []Field{{"1", a1}, {"2", a2}}, aTombstone)
		b, errB := makeID("e", []Field{{"1", b1}, {"2", b2}}, bTombstone)
		if (errA != nil) != (a1 == "" || a2 == "") {
			t.Fatalf("got %v", errA)
		}
		if errA != nil || errB != nil {
			return
		}
		if reason := checkName(a); reason != "" {
			t.Fatalf("%q %s", a, reason)
		}
		if same := a1 == b1 && a2 == b2 && aTombstone == bTombstone; same != (a == b) {
			t.Fatalf("got %q and %q", a, b)
		}
	})
}
