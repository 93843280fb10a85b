package gen

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/postroom/postroom/internal/gen/source"
)

// evolve generates from the archive's old.go files, and then puts each new.go in their place.
func evolve(m module, a archive) {
	for _, version := range []string{"old.go", "new.go"} {
		for _, f := range a.Files {
			if dir, ok := strings.CutSuffix(f.Name, version); ok {
				m.write(dir+"events.go", string(f.Data))
			}
		}
		if version == "old.go" {
			m.outboxgen(0, "./...")
		}
	}
}

func TestGuard_RefusesBreakingChangesUntilTheyAreAccepted(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	a := m.archive("breaking.txtar")
	evolve(m, a)
	before := m.files()
	refused := m.outboxgen(1, "./...")
	m.expect(a, refused)
	if checked := m.outboxgen(1, "check", "./..."); checked != refused {
		t.Errorf("check printed something else:\n%s", checked)
	}
	if !maps.Equal(before, m.files()) {
		t.Fatal("a refused change was written")
	}

	accepted := m.outboxgen(0, "./...", "--accept-breaking")
	if got, want := strings.Count(accepted, "note: accepted "), strings.Count(refused, "\n"); got != want {
		t.Errorf("%d changes were accepted aloud, of %d:\n%s", got, want, accepted)
	}
	m.outboxgen(0, "check", "./...")
	for name := range m.files() {
		if strings.HasPrefix(name, "emptied/outbox_") {
			t.Errorf("%s outlived the package's last event", name)
		}
	}
}

func TestGuard_PassesCompatibleChangesAndThenGuardsThem(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	a := m.archive("compatible.txtar")
	evolve(m, a)
	if out := m.outboxgen(0, "./..."); out != "" {
		t.Error(out)
	}
	m.write("events/events.go", string(a.Files[0].Data))
	m.expect(a, m.outboxgen(1, "./..."))
}

func TestGuard_ADamagedContractIsNotAnEmptyOne(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	m.write("good/events.go", placed)
	m.outboxgen(0, "./good")
	good := m.read("good/" + source.ContractFile)
	damaged := map[string]string{
		"empty":    "",
		"blank":    `{"format": 1}`,
		"conflict": "<<<<<<< ours\n" + good,
		"newer":    strings.Replace(good, `"format": 1`, `"format": 2`, 1),
		"dangling": strings.Replace(good, `"OrderPlaced": {`, `"Other": {`, 1),
	}
	for name, text := range damaged {
		m.write(name+"/events.go", placed)
		m.write(name+"/"+source.ContractFile, text)
	}
	out := m.outboxgen(1, "./...")
	m.outboxgen(0, "--accept-breaking", "./...")
	for name := range damaged {
		m.contains(out, name+"/outbox_contract.json:1:1: the contract cannot be read")
		if m.read(name+"/"+source.ContractFile) != good {
			t.Errorf("the %s contract was not replaced", name)
		}
	}
}

func TestGuard_RemembersWhatWasRemoved(t *testing.T) {
	t.Parallel()
	const (
		object = "//outbox:event e topic=t\ntype E struct{ ID string; %s }\ntype Line struct{ SKU string }\ntype Item struct{ SKU int }"
		inline = "//outbox:event e topic=t\ntype E struct{ In []struct{ ID string; %s } }"
		proto  = "//outbox:event e topic=t content-type=application/protobuf\ntype E struct{ %s }"
		events = "//outbox:event e topic=t\ntype E struct{}\n%s"
		event  = "//outbox:event gone topic=t\ntype Gone struct{ A %s }"
	)
	optional := func(field string) string { return field + " `json:\",omitzero\"`" }
	numbered := func(field, n string) string { return field + " `protobuf:\"bytes," + n + "\"`" }
	cases := map[string]struct{ in, first, accepted, last, want string }{
		"retyped":    {object, "Note string", "", optional("Note int"), `FIELD_REUSED: "Note" of e v1 has the name of the removed "Note" (string)`},
		"folded":     {object, "Note string", "", optional("NOTE int"), `FIELD_REUSED: "NOTE"`},
		"renamed":    {object, "Note string", "Text string", "Text string; " + optional("Note int"), `FIELD_REUSED: "Note"`},
		"deep":       {object, "Lines []Line", "", optional("Lines []Item"), `FIELD_REUSED: "Lines"`},
		"inline":     {inline, "Note string", "", optional("Note int"), `FIELD_REUSED: "In[].Note"`},
		"number":     {proto, numbered("A string", "1"), "", numbered("B string", "1"), `FIELD_REUSED: "B" of e v1 has the number`},
		"renumbered": {proto, numbered("A string", "1"), numbered("A string", "2"), numbered("A string", "2") + "; " + numbered("B string", "1"), `FIELD_REUSED: "B"`},
		"event":      {events, fmt.Sprintf(event, "string"), "", fmt.Sprintf(event, "int"), `FIELD_RETYPED: "A" of gone v1`},
		"restored":   {object, "Lines []Line", "", optional("Lines []Line"), ""},
		"unrelated":  {object, "Note string", "", optional("Notes int"), ""},
		"newnumber":  {proto, numbered("A string", "1"), "", numbered("A []byte", "2"), ""},
		"sameevent":  {events, fmt.Sprintf(event, "string"), "", fmt.Sprintf(event, "string"), ""},
	}
	m := newModule(t)
	step := func(n int) {
		for name, c := range cases {
			m.write(name+"/events.go", "package events\n\n"+fmt.Sprintf(c.in, []string{c.first, c.accepted, c.last}[n])+"\n")
		}
	}
	step(0)
	m.outboxgen(0, "./...")
	step(1)
	m.outboxgen(0, "--accept-breaking", "./...")
	m.outboxgen(0, "check", "./...")
	step(2)
	out := m.outboxgen(1, "./...")
	for name, c := range cases {
		got := regexp.MustCompile(`(?m)^`+name+`/.*`).FindAllString(out, -1)
		if c.want == "" && got != nil || c.want != "" && (len(got) != 1 || !strings.Contains(got[0], c.want)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	m.outboxgen(0, "--accept-breaking", "./...")
	m.outboxgen(0, "check", "./...")
}

func TestGuard_ReadsTheReleasedSnapshotHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const released = `{
  "format": 1,
  "events": [
    {"name":"paid","version":1,"topic":"t","content_type":"application/json","payload":{"kind":"ref","name":"Paid"}}
  ],
  "types": {
    "Paid": {"kind":"object","fields":[
      {"name":"größe","go":"Size","type":{"kind":"int64"}}
    ]}
  }
}
`
	const src = "package events\n\n//outbox:event paid topic=t\ntype Paid struct {\n\tSize int `json:\"größe\"`\n}\n"
	m := newModule(t)
	saved := func(e encoding.Encoding, text string) string {
		text, err := e.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		m.must(err)
		return text
	}
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	forms := map[string]encoding.Encoding{"crlf": unicode.UTF8, "bom": unicode.UTF8BOM, "le": utf16, "be": unicode.UTF16(unicode.BigEndian, unicode.UseBOM)}
	for name, e := range forms {
		m.write(name+"/events.go", saved(unicode.UTF8BOM, src))
		m.write(name+"/"+source.ContractFile, saved(e, released))
	}
	m.outboxgen(0, "./...")
	for name, e := range forms {
		if m.read(name+"/"+source.ContractFile) != saved(e, released) {
			t.Errorf("the %s snapshot was taken for stale", name)
		}
		m.write(name+"/events.go", strings.Replace(src, "int", "bool", 1))
	}
	m.write("latin/events.go", src)
	m.write("latin/"+source.ContractFile, saved(charmap.Windows1252, released))
	m.write("source/events.go", saved(utf16, src))
	out := m.outboxgen(1, "./...")
	for name := range forms {
		m.contains(out, name+`/events.go:5:2: FIELD_RETYPED: "größe"`)
	}
	m.contains(out, "latin/outbox_contract.json:1:1: the contract cannot be read: line 8 is not UTF-8", "source/events.go:1:1: illegal UTF-8 encoding (got UTF-16)")
}
