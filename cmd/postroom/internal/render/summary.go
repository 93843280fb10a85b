package render

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
)

const (
	// Few is how many outboxes are shown one by one. More get a summary.
	Few = 8
	// MaxGroups is how many different findings or errors a summary has, and maxWorst how many outboxes its table has.
	MaxGroups, maxWorst = 20, 5
)

// A Row is one outbox's answer.
type Row[T any] struct {
	Name, Entry, Schema string
	Value               T
}

// Outboxes writes a number of them.
func Outboxes(n int) string { return Number(n) + " outbox" + When(n != 1, "es") }

// Names returns the names of rows, as [text.Some] lists them.
func Names[T any](rows []Row[T]) string {
	names := make([]string, len(rows))
	for i, r := range rows {
		names[i] = r.Name
	}
	return text.Some(names)
}

// Grouped returns the items that have each key, in the order in which the keys first come.
func Grouped[T any](items []T, key func(T) string) (groups [][]T) {
	places := map[string]int{}
	for _, item := range items {
		k := key(item)
		if _, known := places[k]; !known {
			places[k], groups = len(groups), append(groups, nil)
		}
		groups[places[k]] = append(groups[places[k]], item)
	}
	return groups
}

var (
	word     = regexp.MustCompile(`[\w-]+`)
	quantity = regexp.MustCompile(`\d[\d.hmsµ]*( [a-z]+)?`)
)

// Shape is a text about one outbox without what tells it from another's: the schema's name, and numbers with their nouns' plurals.
func Shape(s, schema string) string {
	s = word.ReplaceAllStringFunc(s, func(w string) string { return When(w != schema, w) })
	return quantity.ReplaceAllStringFunc(s, func(q string) string {
		_, noun, _ := strings.Cut(q, " ")
		return "#" + strings.TrimSuffix(noun, "s")
	})
}

var (
	printedCommand = regexp.MustCompile("`postroom [^`]+`")
	takesList      = regexp.MustCompile("^`postroom (relay|status|doctor|list|audit|aside list|migrate up|migrate status|adopt( --schema \\S+)?`)")
	schemaFlag     = regexp.MustCompile(` --schema [\w-]+`)
)

// ForAll rewrites one outbox's next step for all that are like it. A command that takes no list is addressed to
// that outbox, or to its entry if it takes one of those.
func ForAll(fix, outbox, entry string) string {
	return printedCommand.ReplaceAllStringFunc(fix, func(command string) string {
		if takesList.MatchString(command) {
			return schemaFlag.ReplaceAllString(command, "")
		}
		if entry != "" && strings.HasPrefix(command, "`postroom migrate grants ") {
			return text.WithFlag(schemaFlag.ReplaceAllString(command, ""), "--database", entry)
		}
		return text.WithFlag(command, "--database", outbox)
	})
}

// Section begins the part of a page that is about one of several outboxes.
func (p *Page) Section(name string) {
	if p.Database = name; name != "" {
		p.Gap()
		p.Line("== %s ==", name)
	}
}

// SeeMore ends a summary.
func (p *Page) SeeMore() {
	p.Gap()
	p.Line("Add --database NAME for one outbox or entry, or --each or --json for all.")
}

var levels = []admin.Level{admin.Fault, admin.Warning, admin.Skipped, admin.OK}

// groupedFindings writes each finding once, in the words of the first outbox that has it. The worst and commonest come first.
func (p *Page) groupedFindings(found []Row[admin.Finding]) {
	groups := Grouped(found, func(r Row[admin.Finding]) string {
		return r.Value.Check + " " + string(r.Value.Level) + " " + Shape(r.Value.Text, r.Schema)
	})
	for i, g := range groups {
		groups[i] = slices.CompactFunc(g, func(a, b Row[admin.Finding]) bool { return a.Name == b.Name })
	}
	slices.SortStableFunc(groups, func(a, b []Row[admin.Finding]) int {
		return cmp.Or(slices.Index(levels, a[0].Value.Level)-slices.Index(levels, b[0].Value.Level), len(b)-len(a))
	})
	p.Gap()
	for _, g := range groups[:min(len(groups), MaxGroups)] {
		f := g[0].Value
		if p.Database = g[0].Name; len(g) == 1 || f.Level == admin.OK || f.Level == admin.Skipped {
			f.Text += " (" + cmp.Or(When(len(g) == 1, g[0].Name), Outboxes(len(g))) + ")"
		} else {
			f.Text += " (" + g[0].Name + ")"
			p.Database, f.Fix = "", strings.TrimSpace("So too in "+Outboxes(len(g)-1)+": "+Names(g[1:])+".\n"+ForAll(f.Fix, g[0].Name, g[0].Entry))
		}
		p.Findings([]admin.Finding{f})
	}
	if p.Database = ""; len(groups) > MaxGroups {
		rest := groups[MaxGroups:]
		faults := len(slices.DeleteFunc(slices.Clone(rest), func(g []Row[admin.Finding]) bool { return g[0].Value.Level != admin.Fault }))
		p.Line("and %s, with %s among them.", Count(len(rest), "other finding"), Count(faults, "fault"))
	}
}

func findingsOf[T any](rows []Row[T], of func(T) []admin.Finding) (found []Row[admin.Finding]) {
	for _, r := range rows {
		for _, f := range of(r.Value) {
			found = append(found, Row[admin.Finding]{r.Name, r.Entry, r.Schema, f})
		}
	}
	return found
}

// Reports summarises what doctor found in many outboxes.
func (p *Page) Reports(rows []Row[admin.Report]) {
	faulty := slices.DeleteFunc(slices.Clone(rows), func(r Row[admin.Report]) bool { return r.Value.Healthy })
	p.Line("Faults in %s%s.", Outboxes(len(faulty)), When(len(faulty) > 0, ": "+Names(faulty)))
	p.groupedFindings(findingsOf(rows, func(r admin.Report) []admin.Finding { return r.Findings }))
}

func faultsOf(s admin.Status) (n int) {
	for _, f := range s.Problems {
		if f.Level == admin.Fault {
			n++
		}
	}
	return n
}

// Statuses summarises the state of many outboxes.
func (p *Page) Statuses(rows []Row[admin.Status]) {
	var (
		sum         admin.OutboxStatus
		needsPerson int64
		capped      bool
		served      int
		relays      = map[string]bool{}
	)
	for _, r := range rows {
		o := r.Value.Outbox
		sum.Backlog, sum.Scheduled, sum.Held, sum.Refused = sum.Backlog+o.Backlog, sum.Scheduled+o.Scheduled, sum.Held+o.Held, sum.Refused+o.Refused
		sum.OldestAgeSeconds, sum.Estimated = max(sum.OldestAgeSeconds, o.OldestAgeSeconds), sum.Estimated || o.Estimated
		if needsPerson, capped = needsPerson+r.Value.NeedsPerson, capped || r.Value.Capped; o.ActiveRelay != "" {
			served, relays[o.ActiveRelay] = served+1, true
		}
	}
	p.totals(sum, "active for "+Number(served)+" of "+Outboxes(len(rows))+When(served > 0, ", by "+Count(len(relays), "relay")), needsPerson)

	worst := slices.DeleteFunc(slices.Clone(rows), func(r Row[admin.Status]) bool { return len(r.Value.Problems) == 0 && r.Value.Outbox.Backlog == 0 })
	slices.SortStableFunc(worst, func(x, y Row[admin.Status]) int {
		a, b := x.Value, y.Value
		return cmp.Or(faultsOf(b)-faultsOf(a), cmp.Compare(b.Outbox.Backlog, a.Outbox.Backlog), cmp.Compare(b.NeedsPerson, a.NeedsPerson), len(b.Problems)-len(a.Problems))
	})
	shown := worst[:min(len(worst), maxWorst)]
	// A flood is no fault, and must be named all the same.
	if len(worst) > maxWorst {
		largest := slices.MaxFunc(worst, func(a, b Row[admin.Status]) int { return cmp.Compare(a.Value.Outbox.Backlog, b.Value.Outbox.Backlog) })
		if !slices.ContainsFunc(shown, func(r Row[admin.Status]) bool { return r.Name == largest.Name }) {
			shown = append(slices.Clone(shown), largest)
		}
	}
	var table [][]string
	for _, r := range shown {
		s := r.Value
		table = append(table, []string{r.Name, Number(faultsOf(s)), Number(s.Outbox.Backlog), When(s.Outbox.Backlog > 0, spanOf(s.Outbox.OldestAgeSeconds)),
			Number(s.Outbox.Held), Number(s.NeedsPerson), cmp.Or(s.Outbox.ActiveRelay, "none")})
	}
	p.table("WORST OUTBOXES,FAULTS,BACKLOG,OLDEST,HELD,FOR A PERSON,RELAY", table)
	if p.Gap(); capped {
		p.Line("Counting stops at %d in an outbox, so some of these numbers are too low.", rows[0].Value.CountLimit)
	}
	problems := findingsOf(rows, func(s admin.Status) []admin.Finding { return s.Problems })
	if p.groupedFindings(problems); len(problems) == 0 {
		p.Line("Nothing is stuck in %s.", When(len(rows) != 1, "these ")+Outboxes(len(rows)))
	}
}

// Sparse returns a summary that shows, as usual, up to limit of the outboxes that have something. none says that the others have nothing.
func Sparse[T any](show func(*Page, T), has func(T) bool, limit int, none string) func(*Page, []Row[T]) {
	return func(p *Page, rows []Row[T]) {
		with := slices.DeleteFunc(slices.Clone(rows), func(r Row[T]) bool { return !has(r.Value) })
		for _, r := range with[:min(len(with), limit)] {
			p.Section(r.Name)
			show(p, r.Value)
		}
		p.Section("")
		if p.Gap(); len(with) > limit {
			p.Line("There is more in %s: %s.", Outboxes(len(with)-limit), Names(with[limit:]))
		}
		if len(with) < len(rows) {
			p.Line("%s in %s.", none, When(len(with) > 0, "the other ")+Outboxes(len(rows)-len(with)))
		}
	}
}

// Folded keeps the first few findings of each shape, and counts the rest in the last of those.
func Folded(findings []admin.Finding) (kept []admin.Finding) {
	for _, g := range Grouped(findings, func(f admin.Finding) string {
		return f.Check + Shape(strings.ReplaceAll(f.Text, cmp.Or(f.Name, "\x00"), ""), "")
	}) {
		if len(g) > Few {
			g[0].Text += " (So too for " + Count(len(g)-1, "other") + "; --json has all.)"
			g = g[:1]
		}
		kept = append(kept, g...)
	}
	return kept
}
