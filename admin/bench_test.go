package admin_test

import (
	"context"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func filled(t testing.TB, rows int) (*admin.Admin, *testenv.Database) {
	db := testenv.DB(t)
	testenv.Must(t, filler.Fill(context.Background(), db.DB, db.Name, rows))
	a, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
	testenv.Must(t, err)
	return a, db
}

type namedRead struct {
	name string
	do   func() (any, error)
}

// reads are what the console's pages ask.
func reads(t testing.TB, a *admin.Admin) []namedRead {
	ctx, first, preview := context.Background(), admin.Page{}, admin.Intent{DryRun: true}
	groups, err := a.Groups(ctx, admin.Filter{Name: "shipping"}, first)
	testenv.Must(t, err)
	group := admin.Filter{Group: groups.Groups[len(groups.Groups)-1].ID}
	cases := func(f admin.Filter, p admin.Page) func() (any, error) {
		return func() (any, error) { return a.Cases(ctx, f, p) }
	}
	detail := func(ref string) func() (any, error) { return func() (any, error) { return a.Case(ctx, ref) } }
	trace := func(text string) func() (any, error) {
		return func() (any, error) { return a.Trace(ctx, admin.Search{Text: text}) }
	}
	audit := func(f admin.AuditFilter) func() (any, error) {
		return func() (any, error) { return a.Audit(ctx, f, first) }
	}
	return []namedRead{
		{"status", func() (any, error) { return a.Status(ctx) }},
		{"flow", func() (any, error) { return a.Flow(ctx) }},
		{"counts_hour", func() (any, error) { return a.Counts(ctx, admin.Period{}) }},
		{"counts_week", func() (any, error) { return a.Counts(ctx, admin.Period{Last: 7 * 24 * time.Hour}) }},
		{"groups", func() (any, error) { return a.Groups(ctx, admin.Filter{}, first) }},
		{"group", func() (any, error) { return a.Groups(ctx, group, first) }},
		{"cases", cases(admin.Filter{}, first)},
		{"cases_last_dead", cases(admin.Filter{}, admin.Page{After: "parked:99990"})},
		{"cases_of_group", cases(group, first)},
		{"cases_queued", cases(admin.Filter{State: "queued"}, first)},
		{"cases_no_match", cases(admin.Filter{Type: "absent"}, first)},
		{"cases_by_error", cases(admin.Filter{Error: "absent"}, first)},
		{"cases_by_id", cases(admin.Filter{ID: filler.DeadID, State: "any"}, first)},
		{"dead_letter", detail(filler.DeadRef)},
		{"held", detail(filler.HeldRef)},
		{"operation", detail(filler.OperationRef)},
		{"conflict", detail(filler.ConflictRef)},
		{"trace_id", trace(filler.DeadID)},
		{"trace_key", trace(filler.DeadKey)},
		{"trace_absent", trace("absent")},
		{"audit", audit(admin.AuditFilter{})},
		{"audit_of_change", audit(admin.AuditFilter{PartOf: 1})},
		{"audit_of_subject", audit(admin.AuditFilter{Subject: filler.DeadID})},
		{"replays", func() (any, error) { return a.Replays(ctx, first) }},
		{"preview_group", func() (any, error) { return a.Act(ctx, admin.Redrive, group, preview) }},
		{"preview_all", func() (any, error) { return a.Act(ctx, admin.Redrive, admin.Filter{All: true}, preview) }},
	}
}

// BenchmarkReads times each read, first with no statistics and no visibility map, and then with both.
// POSTROOM_BENCH_ROWS=10000000 is the full size.
func BenchmarkReads(b *testing.B) {
	rows, err := filler.Rows()
	testenv.Must(b, err)
	a, db := filled(b, rows)
	for _, phase := range []string{"fresh", "vacuumed"} {
		for _, read := range reads(b, a) {
			b.Run(phase+"/"+read.name, func(b *testing.B) {
				var worst time.Duration
				for b.Loop() {
					start := time.Now()
					_, err := read.do()
					testenv.Must(b, err)
					worst = max(worst, time.Since(start))
				}
				b.ReportMetric(worst.Seconds()*1000, "worst-ms")
			})
		}
		for _, table := range testenv.All[string](db, `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname = $1`, db.Schema) {
			_, err := db.Exec("VACUUM ANALYZE " + table)
			testenv.Must(b, err)
		}
	}
}

// BenchmarkRedrive reports how many dead letters a bulk redrive takes in a second.
func BenchmarkRedrive(b *testing.B) {
	rows, err := filler.Rows()
	testenv.Must(b, err)
	for b.Loop() {
		b.StopTimer()
		a, _ := filled(b, rows)
		b.StartTimer()
		start := time.Now()
		out, err := a.Act(b.Context(), admin.Redrive, admin.Filter{Kind: admin.KindParked, All: true}, admin.Intent{Why: "benchmark"})
		testenv.Must(b, err)
		b.ReportMetric(float64(out.Changed)/time.Since(start).Seconds(), "messages/s")
	}
}
