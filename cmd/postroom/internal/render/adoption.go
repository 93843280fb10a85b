package render

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/state"
)

// Flags returns what a printed command needs to reach a database's schema. database may be empty.
func Flags(database, schema string) string {
	return When(database != "", " --database "+Quote(database)) + When(schema != "" && schema != pgschema.Default, " --schema "+schema)
}

// AdoptionChoices writes whether a database waits, and the command for each answer. only is the --database given, if any.
func (p *Page) AdoptionChoices(s admin.Status, only string) {
	h := s.History
	if h.Unadopted == "" {
		p.Line("The database does not wait. Adopt it all the same if it came from a disk snapshot, a recent base backup or an earlier release's dump.")
	} else {
		p.Line("The database waits: %s.", state.Unadopted(h.Unadopted).Text())
	}
	p.Line("Its last sign of work is from %s. It has %s pending, and %d scheduled.",
		h.LastPulse.Format(time.RFC3339), Count(s.Outbox.Backlog+s.Outbox.Held, "message"), s.Outbox.Scheduled)
	flags := Flags(cmp.Or(p.Database, only), h.Schema)
	for _, as := range state.Adoptions {
		p.Gap()
		p.Line("%s", as.Text())
		p.Line("  postroom adopt%s --as %s --dry-run", flags, as)
	}
}

// Adoption writes what an adoption did, or would do. flags are from [Flags].
func (p *Page) Adoption(out admin.AdoptOutcome, flags string) {
	switch {
	case out.Changed == 0:
		p.ChangeOf("the database", out.Outcome)
		return
	case out.DryRun:
		p.Line("Dry run: the database would be adopted as %s.", out.As)
	default:
		p.Line("Adopted as %s. Running processes go on by themselves.%s", out.As, entryNote(out.Outcome))
	}
	if out.RestorePoint != nil {
		p.Line("Commits after %s count as lost.", out.RestorePoint.Format(time.RFC3339))
	}
	if len(out.Sequences) > 0 {
		p.Line("The sequences of these tables %s moved ahead: %s.", cmp.Or(When(out.DryRun, "would be"), "were"), strings.Join(out.Sequences, ", "))
	}
	var rows [][]string
	row := func(what string, found, stopped int64, command string) {
		if found+stopped > 0 {
			rows = append(rows, []string{what, Number(found), Number(stopped), When(stopped > 0, "postroom "+command+flags)})
		}
	}
	const aside, copied = "aside list", "list --reason copied"
	row("Pending messages", out.Found.Pending, out.Stopped.Pending, cmp.Or(When(out.As == admin.AsCopy, aside), "list --reason restored"))
	row("Scheduled messages", out.Found.Scheduled, out.Stopped.Scheduled, aside)
	row("Parked messages", out.Found.Parked, out.Stopped.Parked, copied)
	row("Operations", out.Found.Operations, out.Stopped.Operations, copied)
	row("Replays", out.Found.Replays, out.Stopped.Replays, "replay list")
	p.table("WORK,FOUND,STOPPED,LISTED BY", rows)
	if !out.DryRun {
		return
	}
	p.pending(out.Messages)
	p.Gap()
	if out.As == admin.AsRestored && out.Found.Pending+out.Found.Scheduled > out.Stopped.Pending+out.Stopped.Scheduled {
		p.Line("These messages will be published, even any that were cancelled after the backup. Add --hold to have them wait for you.")
	}
	p.seenHint(out.Outcome)
}

func (p *Page) pending(messages []admin.PendingMessage) {
	var rows [][]string
	for _, m := range messages {
		rows = append(rows, []string{m.ID, m.Topic, m.Type, m.DueAt.Format(time.RFC3339)})
	}
	p.table("MESSAGE,TOPIC,TYPE,DUE", rows)
}

// Aside writes a page of the messages that are set aside.
func (p *Page) Aside(list admin.AsideList) {
	if p.pending(list.Messages); len(list.Messages) == 0 {
		p.Line("No such message is set aside.")
	}
	p.More(list.Next)
}

// AsideOutcome writes what became of messages that were set aside.
func (p *Page) AsideOutcome(out admin.Outcome) {
	if out.DryRun && out.Changed > 0 {
		p.Line("Dry run: %s would be %s.", Count(out.Changed, "message"), done(out.Action))
		p.seenHint(out)
	} else {
		p.Line("%s %s.%s", Count(out.Changed, "message"), done(out.Action), entryNote(out))
	}
}

// AdoptionsAwaited summarises which of many outboxes wait.
func (p *Page) AdoptionsAwaited(rows []Row[admin.Status]) {
	waiting := slices.DeleteFunc(slices.Clone(rows), func(r Row[admin.Status]) bool { return r.Value.History.Unadopted == "" })
	if len(waiting) == 0 {
		p.Line("None of %s waits. Adopt those that came from a disk snapshot, a recent base backup or an earlier release's dump all the same, with --database and --all.", Outboxes(len(rows)))
		return
	}
	for _, g := range Grouped(waiting, func(r Row[admin.Status]) string { return r.Value.History.Unadopted }) {
		p.Line("Waiting, in %s (%s): %s.", Outboxes(len(g)), Names(g), state.Unadopted(g[0].Value.History.Unadopted).Text())
	}
	for _, as := range state.Adoptions {
		p.Gap()
		p.Line("%s", as.Text())
		p.Line("  postroom adopt%s --as %s --dry-run --plan adoption.json", Flags(p.Only, p.Schema), as)
	}
}

// DoesNotWait is why a dry run over a list leaves an outbox alone.
const DoesNotWait = "it does not wait; --all takes it all the same"

// Adoptions writes what became, or would become, of a list's outboxes. plan is the --plan given, and each lists them all.
func (p *Page) Adoptions(rows []Row[admin.AdoptOutcome], as admin.As, dryRun bool, plan string, each bool) {
	adopted := slices.DeleteFunc(slices.Clone(rows), func(r Row[admin.AdoptOutcome]) bool { return r.Value.Changed == 0 })
	if dryRun {
		p.Line("Dry run: %d of %s would be adopted as %s.", len(adopted), Outboxes(len(rows)), as)
	} else {
		p.Line("Adopted %d of %s as %s. Running processes go on by themselves.", len(adopted), Outboxes(len(rows)), as)
	}
	left := slices.DeleteFunc(slices.Clone(rows), func(r Row[admin.AdoptOutcome]) bool { return r.Value.Changed > 0 })
	for _, g := range Grouped(left, func(r Row[admin.AdoptOutcome]) string { return r.Value.Skipped[0].Why }) {
		p.Line("  %d left alone (%s): %s.", len(g), Names(g), g[0].Value.Skipped[0].Why)
	}
	total := func(w admin.Work) int64 { return w.Pending + w.Scheduled + w.Parked + w.Operations + w.Replays }
	slices.SortStableFunc(adopted, func(a, b Row[admin.AdoptOutcome]) int { return cmp.Compare(total(b.Value.Found), total(a.Value.Found)) })
	var (
		table                     [][]string
		found, stopped, published int64
	)
	for i, r := range adopted {
		out := r.Value
		found, stopped = found+total(out.Found), stopped+total(out.Stopped)
		published += out.Found.Pending + out.Found.Scheduled - out.Stopped.Pending - out.Stopped.Scheduled
		if each || i < Few {
			table = append(table, []string{r.Name, Number(total(out.Found)), Number(total(out.Stopped)), optionalStamp(out.RestorePoint)})
		}
	}
	if len(adopted) > len(table) {
		table = append(table, []string{"All " + Number(len(adopted)), Number(found), Number(stopped), ""})
	}
	p.table("OUTBOX,WORK FOUND,STOPPED,COMMITS LOST AFTER", table)
	if p.Gap(); dryRun && as == admin.AsRestored && published > 0 {
		p.Line("%s will be published, even any that were cancelled after the backup. Add --hold to have them wait for you.", Count(published, "message"))
	}
	switch {
	case len(adopted) == 0:
	case dryRun && plan == "":
		p.Line("To adopt just these, repeat this with --plan FILE, and then replace --dry-run with --why REASON.")
	case dryRun:
		p.Line("To adopt just these, as %s now lists them, replace --dry-run with: --why REASON", Quote(plan))
	case stopped > 0:
		p.Step("`postroom aside list` and `postroom list` show what was stopped.")
	}
	if len(adopted) > Few && !each {
		p.SeeMore()
	}
}
