package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
)

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show CASE",
		Short: "Show one case: its content, its history, what waits behind it and what you can do",
		Long: `Show one case: its content, its history, what waits behind it and what you can do.
Name it by its ref from 'postroom list', or by a message id or an operation's key.`,
		Example: `  postroom show parked:12
  postroom show operation:charge@order:1042 --json
  postroom show parked:12 --payload > payload.json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(listRefs("")),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	payload := cmd.Flags().Bool("payload", false, "print only the payload or the input, byte for byte unless to a terminal")
	original := cmd.Flags().Bool("original", false, "like --payload, for the payload before it was corrected")
	cmd.MarkFlagsMutuallyExclusive("json", "payload", "original")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.unqualify(&args[0]); err != nil {
			return err
		}
		return a.withAdmin(nil, func(one *admin.Admin) error {
			ref, err := findRef(cmd.Context(), one, args[0])
			if err != nil {
				return err
			}
			d, err := one.Case(cmd.Context(), ref)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return a.printJSON(d)
			case *payload || *original:
				return a.printContent(d, *original)
			}
			p := page{database: a.database.only}
			p.detail(d)
			return p.writeTo(a.stdout)
		})
	}
	return cmd
}

func (a *app) printContent(d admin.Detail, original bool) error {
	var content []byte
	switch {
	case original && (d.Message == nil || !d.Message.Corrected):
		return errors.New("it has not been corrected")
	case original:
		content = d.Message.Original
	case d.Message != nil:
		content = d.Message.Payload
	case d.Conflict != nil:
		content = d.Conflict.Second
	case d.Operation != nil:
		content = d.Operation.Input
	}
	if content == nil {
		return errors.New("it has no payload: it is a tombstone, or was applied or erased")
	}
	if isTerminal(a.stdout) {
		var p page
		p.block("", readable(content))
		return p.writeTo(a.stdout)
	}
	_, err := a.stdout.Write(content)
	return err
}

// readable returns JSON indented, other text as it is, and anything else as a hex dump.
func readable(content []byte) string {
	var indented bytes.Buffer
	switch {
	case !utf8.Valid(content):
		return strings.TrimSuffix(hex.Dump(content), "\n")
	// Deep nesting would indent to a great size.
	case len(content) <= maxShown && json.Indent(&indented, content, "", "  ") == nil && indented.Len() <= 4*maxShown:
		return strings.TrimSpace(indented.String())
	}
	return string(content)
}

const maxShown = 4096

func (p *page) content(title string, content []byte, absent string) {
	p.gap()
	if content == nil {
		p.line("%s: %s", title, absent)
		return
	}
	p.line("%s (%s):", title, count(len(content), "byte"))
	shown := len(content)
	if shown > maxShown {
		for shown = maxShown; shown > maxShown-utf8.UTFMax && !utf8.RuneStart(content[shown]); {
			shown--
		}
	}
	if p.block("  ", readable(content[:shown])); shown < len(content) {
		p.line("  … --payload or --json gives all of it")
	}
}

func (p *page) detail(d admin.Detail) {
	rows := [][]string{
		{"Case", p.ref(d.Ref)},
		{map[admin.Kind]string{admin.KindHeld: "Topic", admin.KindOperation: "Operation", admin.KindConflict: "Operation"}[d.Kind], d.Name},
		{"State", d.State + when(d.NeedsPerson, ", and needs a person") + ", since " + stamp(d.Since)},
		{"Reason", d.Reason}, {"Group", p.ref(d.Group)}, {"Owner", d.Owner},
		{"Attempts", when(d.Attempts > 0, number(d.Attempts))}, {"Trace", d.TraceID},
	}
	if rows[1][0] == "" {
		rows[1][0] = "Consumer"
	}
	if m := d.Message; m != nil {
		rows = append(rows, []string{"Message id", d.ID}, []string{"Type", d.Type}, []string{"Key", clip(string(m.Key), 200)},
			[]string{"Record", when(d.Kind == admin.KindParked, d.Topic+when(m.Partition >= 0, fmt.Sprintf(", partition %d, offset %d", m.Partition, m.Offset)))},
			[]string{"Enqueued", optionalStamp(m.Time)}, []string{"Next try", optionalStamp(m.NextAt)})
	}
	if o := d.Operation; o != nil {
		rows = append(rows, []string{"Key", d.ID}, []string{"Cause", d.Cause}, []string{"Reference", d.Reference},
			[]string{"Asked for by", d.Source + when(o.Consumer != "", " in consumer "+o.Consumer)},
			[]string{"In flight until", optionalStamp(o.InFlightUntil)}, []string{"Deduplicated until", optionalStamp(o.DedupUntil)},
			[]string{"Deadline", optionalStamp(o.Deadline)}, []string{"Next look", optionalStamp(o.NextAt)})
	}
	p.table("", slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
	if d.Error != "" {
		p.gap()
		p.line("Last %s:", map[bool]string{true: "response", false: "error"}[d.Operation != nil])
		p.block("  ", d.Error)
	}
	p.contents(d)
	p.timeline(d.Timeline, false)
	for _, list := range []struct {
		title string
		cases []admin.Case
	}{{"It waits for:", d.WaitsFor}, {"Behind it: " + count(d.BehindCount, "message"), d.Behind}, {"Related:", d.Related}} {
		if len(list.cases) > 0 {
			p.gap()
			p.line("%s", list.title)
			p.cases(list.cases, d.At)
		}
	}
	p.gap()
	p.line("%s", d.Advice)
	if d.Operation != nil && d.Operation.InFlightUntil != nil {
		p.line("Until %s a request may still take effect, so it can be neither resent nor resolved as failed.", stamp(*d.Operation.InFlightUntil))
	}
	for _, action := range d.Actions {
		command := map[admin.Action]string{
			admin.Correct: "redrive %s --payload-file FILE", admin.Resolve: "resolve %s --as succeeded|failed",
			admin.Run: "decide run %s", admin.Refuse: "decide refuse %s", admin.Apply: "decide apply %s", admin.Skip: "decide skip %s",
		}[action]
		if command == "" {
			command = string(action) + " %s"
		}
		p.line("  postroom "+command+" --why REASON", p.ref(d.Ref))
	}
}

func (p *page) contents(d admin.Detail) {
	gone := map[bool]string{true: "erased", false: "not kept"}[d.Erased]
	if c := d.Conflict; c != nil {
		p.gap()
		p.line("The two differ in their %s.%s", c.Differs, when(c.NewKey != "", " The second runs under the key "+c.NewKey+"."))
		p.content("First"+when(c.FirstAt != nil, ", of "+optionalStamp(c.FirstAt)), c.First, gone)
		p.content("Second, of "+stamp(c.SecondAt), c.Second, gone)
	}
	if m := d.Message; m != nil {
		var rows [][]string
		for _, h := range m.Headers {
			rows = append(rows, []string{clip(string(h.Name), 60), clip(string(h.Value), 200)})
		}
		p.table("HEADER,VALUE", rows)
		absent := map[bool]string{true: "none, as it is a tombstone", false: gone}
		if d.Conflict == nil || m.Corrected {
			p.content("Payload"+when(m.Corrected, ", as corrected"), m.Payload, absent[m.PayloadKept])
		}
		if m.Corrected {
			p.content("Original payload", m.Original, absent[!d.Erased])
		}
	}
	if o := d.Operation; o != nil && d.Conflict == nil {
		if p.content("Input", o.Input, gone); o.Result != nil {
			p.content("Result", o.Result, gone)
		}
	}
}

func (p *page) timeline(events []admin.Event, withPlace bool) {
	several := slices.ContainsFunc(events, func(e admin.Event) bool { return e.ID != events[0].ID })
	rows := make([][]string, len(events))
	for i, e := range events {
		what := e.Summary + when(e.WaitSeconds > 0, ", then a wait of "+spanOf(e.WaitSeconds))
		if note := e.Why + e.Error; note != "" {
			what += ": " + clip(note, 100)
		}
		rows[i] = []string{stamp(e.At), when(withPlace, e.Place+when(e.Place == "person", " on")+" "+e.Name), when(several, clip(e.ID, 40)), what}
	}
	p.table("TIME,WHERE,ID,EVENT", rows)
}
