package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/postroom/postroom/admin"
)

// Status writes the state of one database.
func (p *Page) Status(s admin.Status) {
	o := s.Outbox
	relays := []string{"none is active"}
	for i, r := range s.Relays {
		if i == 0 && r.State == "active" {
			relays = nil
		}
		relays = append(relays, r.Name+" is "+r.State+When(r.Fault != "" && r.State != "silent", ", but cannot work"))
	}
	p.totals(o, strings.Join(relays, "; "), s.NeedsPerson)

	var rows [][]string
	for _, t := range s.Topics {
		if t.Paused || t.Held > 0 || t.Reason != "" {
			rows = append(rows, []string{t.Name, cmp.Or(When(t.Paused, "paused"), t.Reason, When(o.ActiveRelay == "", "no relay"),
				When(len(s.Relays) > 0 && s.Relays[0].Fault != "", "waits for the relay"), "flowing"), Number(t.Held), Number(t.Refused)})
		}
	}
	p.table("TOPIC,STATE,HELD,REFUSED", rows)

	rows = nil
	for _, c := range s.Consumers {
		lag := "?"
		if c.Lag != nil {
			lag = Number(*c.Lag)
		}
		activity := cmp.Or(When(c.Paused, "paused"), When(c.Running > 0, Number(c.Running)+" running"), "not running")
		rows = append(rows, []string{c.Name, activity, lag, Number(c.DeadLetters), Number(c.BlockedKeys), Number(c.Retrying), Number(c.Waiting), Number(c.Queued)})
	}
	p.table("CONSUMER,STATE,LAG,DEAD LETTERS,BLOCKED KEYS,RETRYING,WAITING,QUEUED", rows)

	rows = nil
	for _, c := range s.Consumers {
		for _, t := range c.Ignored {
			rows = append(rows, []string{c.Name, t.Topic, cmp.Or(t.Type, "(none)"), Number(t.Count)})
		}
	}
	p.table("CONSUMER,TOPIC,IGNORED TYPE,MESSAGES", rows)

	rows = nil
	for _, o := range s.Operations {
		rows = append(rows, []string{o.Name, Number(o.Running), Number(o.Unknown), Number(o.NeedsPerson + o.Conflicts),
			Number(o.Received), Number(o.Processing), Number(o.RetryableFailed)})
	}
	p.table("OPERATION,WORKERS,UNKNOWN,FOR A PERSON,RECEIVED,PROCESSING,RETRYABLE", rows)

	rows = nil
	for _, b := range s.Budgets {
		rows = append(rows, []string{b.Name, fmt.Sprintf("%d of %d", int64(b.Remaining), b.Burst)})
	}
	p.table("RETRY BUDGET,LEFT", rows)
	p.Replays(s.Replays)

	p.Gap()
	if s.Capped {
		p.Line("Counting stops at %d, so some of these numbers are too low.", s.CountLimit)
	}
	if p.Findings(s.Problems); len(s.Problems) == 0 {
		p.Line("Nothing is stuck.")
	}
}

func (p *Page) totals(o admin.OutboxStatus, relays string, needsPerson int64) {
	backlog := When(o.Estimated, "about ") + Count(o.Backlog, "message") + When(o.Backlog > 0, ", the oldest for "+spanOf(o.OldestAgeSeconds))
	rows := [][]string{{"Backlog", backlog}, {"Relay", relays}}
	if o.Scheduled > 0 {
		rows = append(rows, []string{"Scheduled", Count(o.Scheduled, "message")})
	}
	if o.Held > 0 {
		rows = append(rows, []string{"Held", fmt.Sprintf("%s, %d of them refused by Kafka", Count(o.Held, "message"), o.Refused)})
	}
	p.table("", append(rows, []string{"For a person", Count(needsPerson, "case")}))
}

// Findings writes each finding with its fix.
func (p *Page) Findings(findings []admin.Finding) {
	for _, f := range findings {
		level := string(f.Level)
		if f.Level == admin.Fault {
			level = "FAULT"
		}
		if p.Line("%-8s %s", level, f.Text); f.Fix != "" {
			p.block("           ", p.addressed(f.Fix))
		}
		if f.Detail != "" {
			p.block("           - ", f.Detail)
		}
	}
}
