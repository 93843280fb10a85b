package render

import (
	"cmp"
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
