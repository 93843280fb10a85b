package render

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/wire/text"
)

// Payload writes all of a payload, in a form that a terminal can show.
func (p *Page) Payload(content []byte) { p.block("", readable(content)) }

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

// content writes a part of content that begins at start.
func (p *Page) content(title string, content []byte, start int, absent string) {
	p.Gap()
	if content == nil {
		p.Line("%s: %s", title, absent)
		return
	}
	p.Line("%s (%s):", title, Count(len(content), "byte"))
	if content = content[start:]; start > 0 {
		p.Line("  … after %s that both have", Count(start, "byte"))
	}
	shown := len(content)
	if shown > maxShown {
		for shown = maxShown; shown > maxShown-utf8.UTFMax && !utf8.RuneStart(content[shown]); {
			shown--
		}
	}
	if p.block("  ", readable(content[:shown])); shown < len(content) {
		p.Line("  … --payload or --json gives all of it")
	}
}

// payload is content for a message's payload, which a schema registry may have decoded.
func (p *Page) payload(title string, content []byte, decoded *admin.Decoding, absent string) {
	if decoded != nil && decoded.Error == "" {
		title, content = title+", decoded to JSON", []byte(decoded.JSON)
	}
	if p.content(title, content, 0, absent); decoded != nil && decoded.Error != "" {
		p.Line("  It could not be decoded: %s", decoded.Error)
	}
}

// Detail writes all about one case, and the commands that apply to it.
func (p *Page) Detail(d admin.Detail) {
	rows := [][]string{
		{"Case", p.ref(d.Ref)},
		{state.Sentence(state.Kind(d.Kind).Info().NamedBy), d.Name},
		{"State", d.State + When(d.NeedsPerson, ", and needs a person") + ", since " + Stamp(d.Since)},
		{"Reason", d.Reason}, {"Group", p.ref(d.Group)}, {"Owner", d.Owner},
		{"Attempts", When(d.Attempts > 0, Number(d.Attempts))}, {"Trace", d.TraceID},
	}
	if m := d.Message; m != nil {
		rows = append(rows, []string{"Message id", d.ID}, []string{"Type", d.Type}, []string{"Key", Clip(string(m.Key), 200)},
			[]string{"Decoded key", decodedKey(d.Decoded.Key)},
			[]string{"Record", When(d.Kind == admin.KindParked, d.Topic+When(m.Partition >= 0, fmt.Sprintf(", partition %d, offset %d", m.Partition, m.Offset)))},
			[]string{"Enqueued", optionalStamp(m.Time)}, []string{"Next try", optionalStamp(m.NextAt)})
	}
	if o := d.Operation; o != nil {
		rows = append(rows, []string{"Key", d.ID}, []string{"Cause", d.Cause}, []string{"Reference", d.Reference},
			[]string{"Asked for by", d.Source + When(o.Consumer != "", " in consumer "+o.Consumer)},
			[]string{"In flight until", optionalStamp(o.InFlightUntil)}, []string{"Deduplicated until", optionalStamp(o.DedupUntil)},
			[]string{"Deadline", optionalStamp(o.Deadline)}, []string{"Next look", optionalStamp(o.NextAt)})
	}
	p.table("", slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
	if d.Error != "" {
		p.Gap()
		p.Line("Last %s:", map[bool]string{true: "response", false: "error"}[d.Operation != nil])
		p.block("  ", d.Error)
	}
	p.contents(d)
	p.timeline(d.Timeline, false)
	for _, list := range []struct {
		title string
		cases []admin.Case
	}{{"It waits for:", d.WaitsFor}, {"Behind it: " + Count(d.BehindCount, "message"), d.Behind}, {"Related:", d.Related}} {
		if len(list.cases) > 0 {
			p.Gap()
			p.Line("%s", list.title)
			p.Cases(list.cases, d.At)
		}
	}
	p.Gap()
	p.Line("%s", d.Advice)
	if d.Operation != nil && d.Operation.InFlightUntil != nil {
		p.Line("Until %s a request may still take effect, so it can be neither resent nor resolved as failed.", Stamp(*d.Operation.InFlightUntil))
	}
	p.Findings(d.Delays)
	for _, action := range d.Actions {
		commands := map[admin.Action][]string{
			admin.Correct: {"redrive %s --payload-file FILE"}, admin.Resolve: {"resolve %s --as succeeded", "resolve %s --as failed"},
			admin.Run: {"decide run %s"}, admin.Refuse: {"decide refuse %s"}, admin.Apply: {"decide apply %s"}, admin.Skip: {"decide skip %s"},
		}[action]
		if action == admin.Resolve && d.Operation.InFlightUntil != nil {
			commands = commands[:1]
		} else if commands == nil {
			commands = []string{string(action) + " %s"}
		}
		for _, command := range commands {
			p.Line("  postroom "+command+"%s --why REASON", p.ref(d.Ref), Flags("", p.Schema))
		}
	}
}

func decodedKey(key *admin.Decoding) string {
	if key == nil {
		return ""
	}
	return cmp.Or(Clip(key.JSON, 200), "not decoded: "+key.Error)
}

func (p *Page) conflict(c *admin.Conflict, decoded admin.Decoded, gone string) {
	p.Gap()
	if c.Differs == "unknown" {
		p.Line("It is not known any more how the two differ.")
	} else {
		p.Line("The two differ in their %s.%s", c.Differs, When(c.NewKey != "", " The second runs under the key "+c.NewKey+"."))
	}
	if m := c.FirstMessage; m != nil {
		key := When(m.KeyKnown, "the key "+Clip(string(m.Key), 200))
		p.Line("The first had the topic %s, %s and %s. %s", m.Topic, cmp.Or(When(m.Type != "", "the type "+m.Type), "no known type"),
			cmp.Or(key, When(m.KeyDiffers, "another key"), "a key that is not kept"),
			When(m.Ref != "", "It is "+p.ref(m.Ref)+". ")+When(m.Partition >= 0, fmt.Sprintf("It came from partition %d, offset %d.", m.Partition, m.Offset))+
				When(m.Unread != "", "Its offset is not kept. "+m.Unread))
	}
	first, second := "First"+When(c.FirstAt != nil, ", of "+optionalStamp(c.FirstAt)), "Second, of "+Stamp(c.SecondAt)
	if decoded.First != nil || decoded.Second != nil {
		p.payload(first, c.First, decoded.First, gone)
		p.payload(second, c.Second, decoded.Second, gone)
		return
	}
	start := 0
	if max(len(c.First), len(c.Second)) > maxShown {
		start = text.SharedStart(c.First, c.Second)
	}
	p.content(first, c.First, start, gone)
	p.content(second, c.Second, start, gone)
}

func (p *Page) contents(d admin.Detail) {
	gone := map[bool]string{true: "erased", false: "not kept"}[d.Erased]
	if d.Conflict != nil {
		p.conflict(d.Conflict, d.Decoded, gone)
	}
	if m := d.Message; m != nil {
		var rows [][]string
		for _, h := range m.Headers {
			rows = append(rows, []string{Clip(string(h.Name), 60), Clip(string(h.Value), 200)})
		}
		p.table("HEADER,VALUE", rows)
		absent := map[bool]string{true: "none, as it is a tombstone", false: gone}
		if d.Conflict == nil || m.Corrected {
			p.payload("Payload"+When(m.Corrected, ", as corrected"), m.Payload, d.Decoded.Payload, absent[m.PayloadKept])
		}
		if m.Corrected {
			p.payload("Original payload", m.Original, d.Decoded.Original, absent[!d.Erased])
		}
	}
	if o := d.Operation; o != nil && d.Conflict == nil {
		if p.content("Input", o.Input, 0, gone); o.Result != nil {
			p.content("Result", o.Result, 0, gone)
		}
	}
}
