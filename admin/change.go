package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
)

// An Intent goes with every change.
type Intent struct {
	// Who is the person, as authenticated by the caller. Empty means the database role.
	Who string
	// Why is required, except in a dry run. It is kept for ever and cannot be erased.
	Why string
	// DryRun counts what would change, and changes nothing.
	DryRun bool
	// Seen is the At of the [Detail] or the dry run that the person decided on. Cases that arose or changed
	// after it are skipped, so a form sent twice cannot resend a payment twice. Zero means now.
	Seen time.Time
	// Progress, if set, is called after each batch with how many cases have been looked at.
	Progress func(done, total int64)
}

func (in Intent) validate() error {
	switch {
	case strings.TrimSpace(in.Why) == "" && !in.DryRun:
		return invalidf("say why, for the audit log")
	case len(in.Why) > 2000 || len(in.Who) > 255:
		return invalidf("who and why may have at most 255 and 2,000 bytes")
	}
	return requireText(in.Who, in.Why)
}

// An Outcome says what a change did or, in a dry run, would do.
type Outcome struct {
	Database string `json:"database"`
	Action   Action `json:"action"`
	DryRun   bool   `json:"dry_run"`
	// At is the database's time at the start. Give a dry run's as the real run's [Intent.Seen].
	At time.Time `json:"at"`
	// Matched counts what the filter picked, and Changed those of them that changed.
	Matched int64 `json:"matched"`
	Changed int64 `json:"changed"`
	// Skipped says why the others did not.
	Skipped []Obstacle `json:"skipped"`
	// Sample has up to 10 of the cases that changed, as they were before.
	Sample []Case `json:"sample"`
	// Entry is the id of the change's first entry in the audit log, or 0.
	Entry int64 `json:"entry"`
}

// An Obstacle is one reason why some cases were left alone.
type Obstacle struct {
	Why   string `json:"why"`
	Count int64  `json:"count"`
}

// Redact clears users' content from the sample.
func (o *Outcome) Redact() { redact(nil, o.Sample) }

func (a *Admin) outcome(action Action, in Intent) Outcome {
	return Outcome{Database: a.name, Action: action, DryRun: in.DryRun, Skipped: []Obstacle{}, Sample: []Case{}}
}

func (o *Outcome) skip(why string, n int64) {
	if i := slices.IndexFunc(o.Skipped, func(s Obstacle) bool { return s.Why == why }); i >= 0 {
		o.Skipped[i].Count += n
	} else if n > 0 {
		o.Skipped = append(o.Skipped, Obstacle{why, n})
	}
}

const (
	maxSample = 10
	// A batch holds its locks until it commits, and consumers wait for those.
	batchSize = 200
	overtaken = "it changed while this ran, or a handler was running it"
)

func (o *Outcome) sample(cases ...Case) {
	o.Sample = append(o.Sample, cases[:min(len(cases), maxSample-len(o.Sample))]...)
}

// write calls fn in a transaction, again if it lost a race for locks. So fn must leave its results
// where the next call overwrites them.
func (a *Admin) write(ctx context.Context, fn func(*session) error) error {
	pause := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for try := 1; ; try++ {
		err := a.checked(ctx, changing, fn)
		switch state := sqlstate.Of(err); {
		case state == "55P03" && try >= 3:
			return fmt.Errorf("%w (a running handler or an open transaction holds the row; try again)", err)
		case state != "40P01" && state != "40001" && state != "55P03", try == 5, !pause.Sleep(ctx):
			return err
		}
	}
}

// A bulk is a change of the cases that a filter picks.
type bulk struct {
	request
	Intent
	// apply changes cases of one kind that allow the request, and returns the records of those that it did change.
	apply func(s *session, cases []Case) ([]record, error)
}

func (a *Admin) change(ctx context.Context, f Filter, b bulk) (Outcome, error) {
	out := a.outcome(b.action, b.Intent)
	if !f.narrows() && !f.All {
		return out, invalidf("the filter is empty, which never means all; name some cases, or ask for all outright")
	}
	if err := b.validate(); err != nil {
		return out, err
	}
	var selections []*selection
	err := a.read(ctx, string(b.action), func(s *session) (err error) {
		out.At, b.Seen = s.now, cmp.Or(b.Seen, s.now).UTC()
		if selections, err = f.selections(s); err != nil {
			return err
		}
		if len(f.Refs) == 0 && f.Group == "" && f.Kind == "" {
			selections = slices.DeleteFunc(selections, func(q *selection) bool { return !slices.Contains(q.actions, b.action) })
		}
		return b.preview(s, selections, &out)
	})
	if err != nil || b.DryRun || out.Changed == 0 {
		return out, err
	}
	return a.carryOut(ctx, selections, b, out)
}

func (a *Admin) carryOut(ctx context.Context, selections []*selection, b bulk, preview Outcome) (Outcome, error) {
	out := a.outcome(b.action, b.Intent)
	out.At = preview.At
	for _, q := range selections {
		if err := a.changeAll(ctx, q, b, preview.Matched, &out); err != nil {
			return out, fmt.Errorf("%s, after changing %d of %d: %w", b.action, out.Changed, preview.Matched, err)
		}
	}
	return out, nil
}

// preview counts by the facts that decide what is allowed, so it costs one pass however many cases there are.
func (b bulk) preview(s *session, selections []*selection, out *Outcome) error {
	for _, q := range selections {
		counting := q.clone()
		flags := q.flagsSQL(counting.arg(b.Seen))
		rows, err := all[struct {
			State, Reason string
			Flags         int
			Count         int64
		}](s, fmt.Sprintf("SELECT %s AS state, %s AS reason, %s AS flags, count(*) AS count%s GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3",
			q.state, orEmpty(q.reason), flags, q.sql()), counting.args...)
		if err != nil {
			return err
		}
		before := out.Changed
		for _, r := range rows {
			out.Matched += r.Count
			if why := q.obstacle(b.request, facts{r.State, r.Reason, r.Flags}); why != "" {
				out.skip(why, r.Count)
			} else {
				out.Changed += r.Count
			}
		}
		if b.DryRun && out.Changed > before && len(out.Sample) < maxSample {
			first, err := q.rows(s, batchSize, b.Seen)
			if err != nil {
				return err
			}
			out.sample(b.sift(q, first, &Outcome{})...)
		}
	}
	return nil
}

// sift returns the cases that allow the request, and counts the others in out.
func (b bulk) sift(q *selection, rows []caseRow, out *Outcome) (allowed []Case) {
	for _, r := range rows {
		if why := q.obstacle(b.request, r.facts()); why != "" {
			out.skip(why, 1)
		} else {
			allowed = append(allowed, q.finish(r))
		}
	}
	return allowed
}

// changeAll goes through q once, in order, so a message that fails again at once is not taken twice.
func (a *Admin) changeAll(ctx context.Context, q *selection, b bulk, total int64, out *Outcome) error {
	for rest := q; ; {
		var (
			rows  []caseRow
			batch Outcome
		)
		err := a.write(ctx, func(s *session) (err error) {
			batch = Outcome{Entry: out.Entry}
			if rows, err = rest.rows(s, batchSize, b.Seen); err != nil || len(rows) == 0 {
				return err
			}
			return q.withLocks(s, rows, b.Seen, func(locked []caseRow) error {
				batch.skip(overtaken, int64(len(rows)-len(locked)))
				return b.changeBatch(s, b.sift(q, locked, &batch), &batch)
			})
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		out.Matched, out.Changed, out.Entry = out.Matched+int64(len(rows)), out.Changed+batch.Changed, batch.Entry
		out.sample(batch.Sample...)
		for _, o := range batch.Skipped {
			out.skip(o.Why, o.Count)
		}
		if b.Progress != nil {
			b.Progress(out.Matched, max(total, out.Matched))
		}
		if len(rows) < batchSize {
			return nil
		}
		rest = q.after(mustRef(rows[len(rows)-1].Ref))
	}
}

func (b bulk) changeBatch(s *session, cases []Case, batch *Outcome) error {
	if len(cases) == 0 {
		return nil
	}
	records, err := b.apply(s, cases)
	if err != nil {
		return err
	}
	batch.Changed = int64(len(records))
	batch.skip(overtaken, int64(len(cases)-len(records)))
	batch.sample(slices.DeleteFunc(cases, func(c Case) bool {
		return !slices.ContainsFunc(records, func(r record) bool { return r.ref == c.Ref })
	})...)
	batch.Entry, err = audit(s, b.action, b.Intent, batch.Entry, records...)
	return err
}

// withLocks takes the locks that the rows' store asks for, and calls fn with those that q still picks.
// So two people who make one decision at once make it once.
func (q *selection) withLocks(s *session, rows []caseRow, seen time.Time, fn func([]caseRow) error) error {
	refs := make([]ref, len(rows))
	for i, r := range rows {
		refs[i] = mustRef(r.Ref)
	}
	only, again := &selection{table: q.table}, q.clone()
	only.byRefs(refs)
	again.byRefs(refs)
	again.few = true

	var (
		lanes pq.StringArray
		err   error
	)
	switch q.table {
	case parkedTable:
		lanes, err = all[string](s, `SELECT l.lane::text FROM (SELECT DISTINCT c.lane, c.consumer, c.topic`+only.sql()+` ORDER BY 1) l,
    LATERAL postroom.inbox_lock(l.lane, l.consumer, l.topic)`, only.args...)
	case formerlyHeldTable: // allows nothing
	case conflictTable:
		err = s.exec(`SELECT FROM postroom.operation WHERE (name, key) IN (SELECT c.name, c.key`+only.sql()+`) ORDER BY name, key FOR NO KEY UPDATE`, only.args...)
	default:
		err = s.exec(`SELECT`+only.sql()+` ORDER BY `+q.order()+` FOR NO KEY UPDATE`, only.args...)
	}
	if err == nil {
		rows, err = again.rows(s, len(rows), seen)
	}
	if err == nil {
		err = fn(rows)
	}
	if err == nil && len(lanes) > 0 {
		err = s.exec(`SELECT postroom.inbox_advance(lane) FROM unnest($1::uuid[]) lane`, lanes)
	}
	return err
}
