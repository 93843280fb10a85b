package admin_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	because = admin.Intent{Who: "oncall", Why: "a test"}
	dryRun  = admin.Intent{DryRun: true}
)

// A desk changes things as an operator, and reads as a role that can only read.
type desk struct {
	*rig.Rig
	t                *testing.T
	operator, reader *admin.Admin
}

func newDesk(t *testing.T) desk { return deskAt(t, rig.New(t, time.Millisecond)) }

func deskAt(t *testing.T, r *rig.Rig) desk {
	d := desk{Rig: r, t: t}
	var err error
	d.operator, err = admin.New(r.As("operator"), admin.Config{Schema: r.Schema, Kafka: r.Kafka})
	testenv.Must(t, err)
	d.reader, err = admin.New(r.As("reader"), admin.Config{Schema: r.Schema})
	testenv.Must(t, err)
	return d
}

// must fails the test on an error, and on JSON that has null for a list.
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testenv.Must(t, err)
		checkNoNilLists(t, v)
		return v
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Errorf("%s: got %s, want %s", what, g, w)
	}
}

func asJSON(t testing.TB, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	testenv.Must(t, err)
	return string(data)
}

func refs(refs ...string) admin.Filter { return admin.Filter{Refs: refs} }

// await returns the n cases that f comes to pick.
func (d desk) await(n int, f admin.Filter) (cases []admin.Case) {
	d.t.Helper()
	testenv.Eventually(d.t, fmt.Sprintf("%d cases for %+v", n, f), func() bool {
		cases = must(d.reader.Cases(d.t.Context(), f, admin.Page{Limit: 1000}))(d.t).Cases
		return len(cases) == n
	})
	return cases
}

func (d desk) detail(ref string) admin.Detail {
	d.t.Helper()
	return must(d.reader.Case(d.t.Context(), ref))(d.t)
}

func (d desk) awaitAction(ref string, action admin.Action) {
	d.t.Helper()
	testenv.Eventually(d.t, ref+" allows "+string(action), func() bool {
		return must(d.reader.Act(d.t.Context(), action, refs(ref), dryRun))(d.t).Changed == 1
	})
}

// act fails the test unless the reader's dry run and the operator's real one both change n cases.
func (d desk) act(n int64, action admin.Action, f admin.Filter) admin.Outcome {
	d.t.Helper()
	preview := must(d.reader.Act(d.t.Context(), action, f, dryRun))(d.t)
	out := must(d.operator.Act(d.t.Context(), action, f, because))(d.t)
	if preview.Changed != n || out.Changed != n || preview.Matched != out.Matched {
		d.t.Fatalf("%s: want %d changed, got the dry run %+v and then %+v", action, n, preview, out)
	}
	return out
}

// audited returns the log as "action subject" lines, the oldest first.
func (d desk) audited() (lines []string) {
	d.t.Helper()
	return testenv.All[string](d.Database, `SELECT trim(action || ' ' || subject) FROM postroom.audit ORDER BY id`)
}

func (d desk) status() admin.Status {
	d.t.Helper()
	return must(d.reader.Status(d.t.Context()))(d.t)
}

func (d desk) awaitProblem(level admin.Level, text string) {
	d.t.Helper()
	testenv.Eventually(d.t, "the status says "+text, func() bool { return find(d.status().Problems, level, text) != nil })
}

func find(findings []admin.Finding, level admin.Level, text string) *admin.Finding {
	for _, f := range findings {
		if f.Level == level && strings.Contains(f.Text, text) && (f.Fix != "" || level == admin.OK) {
			return &f
		}
	}
	return nil
}

func story(events []admin.Event) string {
	var steps []string
	for _, e := range events {
		steps = append(steps, e.What)
	}
	return strings.Join(steps, " ")
}
