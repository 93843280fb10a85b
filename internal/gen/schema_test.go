package gen

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"golang.org/x/text/encoding/unicode"

	"github.com/postroom/postroom/internal/gen/source"
)

func TestSchemas_ProblemsHaveTheirPlaceAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	a := m.archive("schema_problems.txtar")
	for _, f := range a.Files {
		m.write(f.Name, string(f.Data))
	}
	m.write("sound/events.go", withOptions("schema=avro"))
	m.write("sound/outbox_gone.v1.avsc", "{}")
	before := m.files()
	m.expect(a, m.outboxgen(1, "./..."))
	if !maps.Equal(before, m.files()) {
		t.Error("a failed run changed files")
	}
}

func withOptions(options string) string {
	return strings.Replace(placed, "topic=orders", "topic=orders "+options, 1)
}

func TestSchemas_TheGuardSeesWhatShapesDoNot(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	a := m.archive("schema_changes.txtar")
	evolve(m, a)
	m.expect(a, m.outboxgen(1, "./..."))

	const value, key = "fine/outbox_a.v1.avsc", "fine/outbox_a.v1.key.avsc"
	old := m.files()
	m.outboxgen(0, "./fine")
	if err := avro.CheckCompatibility(avro.MustParse(old[value]), avro.MustParse(m.read(value))); err != nil || old[value] == m.read(value) {
		t.Errorf("the new schema is the old one, or does not read it: %v", err)
	}
	if old[key] != m.read(key) {
		t.Errorf("the key's schema became %s", m.read(key))
	}
}

func TestSchemas_StaleFilesAreReportedAndThenRemoved(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	const value, key = "outbox_order.placed.v1.avsc", "outbox_order.placed.v1.key.avsc"
	m.write("events.go", withOptions("schema=avro key-schema=avro"))
	m.write("theirs.go", "package events\n\n//outbox:event ../their:event topic=theirs consumed schema=avro\ntype Theirs struct{}\n")
	m.write("mine.v1.avsc", "not outboxgen's")
	m.outboxgen(0)
	m.write(key, "\uFEFF"+strings.ReplaceAll(m.read(key), "\n", "\r\n"))
	clean := m.files()
	m.write("outbox_order.gone.v2.schema.json", "{}")
	m.must(os.Remove(m.path(value)))
	const want = `outbox_order.gone.v2.schema.json:1:1: STALE: this file is no longer needed; run outboxgen and commit the result
outbox_order.placed.v1.avsc:1:1: STALE: this file is missing; run outboxgen and commit the result
`
	if got := m.outboxgen(1, "check"); got != want {
		t.Errorf("check printed:\n%s", got)
	}
	if m.outboxgen(0); !maps.Equal(clean, m.files()) {
		t.Errorf("the files are %q", slices.Sorted(maps.Keys(m.files())))
	}
}

func TestSchemas_AGivenFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	const text = "{\n\t\"type\": \"record\", \"name\": \"Order\", \"doc\": \"`Größe`\",\n\t\"fields\": [{\"name\": \"OrderID\", \"type\": \"string\"}]\n}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	m.must(err)
	forms := map[string]string{"plain": text, "crlf": strings.ReplaceAll(text, "\n", "\r\n"), "bom": "\uFEFF" + text, "utf16": utf16}
	for name, saved := range forms {
		m.write(name+"/events.go", withOptions("schema=./avro/order.avsc"))
		m.write(name+"/avro/order.avsc", saved)
	}
	m.outboxgen(0, "./...")
	for name := range forms {
		if got := m.read(name + "/" + source.CodeFile); got != m.read("plain/"+source.CodeFile) || !strings.Contains(got, "Größe") {
			t.Errorf("%s gives:\n%s", name, got)
		}
	}
}

// The libraries here are stand-ins with the real ones' names and methods, as the generator sees no more of them.
func TestAsyncAPI_KnowsEnumsAndLibrariesWithoutChangingTheContract(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	for dir, library := range map[string]struct{ path, name, form string }{
		"decimal": {"github.com/shopspring/decimal", "Decimal", "JSON"},
		"apd":     {"github.com/cockroachdb/apd/v3", "Decimal", "Text"},
		"civil":   {"github.com/golang-sql/civil", "Date", "Text"},
	} {
		version := "v1.0.0"
		if dir == "apd" {
			version = "v3.0.0"
		}
		m.write("go.mod", m.read("go.mod")+"require "+library.path+" "+version+"\nreplace "+library.path+" => ./"+dir+"\n")
		m.write(dir+"/go.mod", "module "+library.path+"\n")
		m.write(dir+"/type.go", strings.NewReplacer("PKG", dir, "NAME", library.name, "FORM", library.form).Replace(
			"package PKG\ntype NAME struct{ n int }\nfunc (NAME) MarshalFORM() ([]byte, error) { return nil, nil }\nfunc (*NAME) UnmarshalFORM([]byte) error { return nil }\n"))
	}
	m.write("events.go", `package events

import (
	"time"

	"github.com/cockroachdb/apd/v3"
	"github.com/golang-sql/civil"
	"github.com/shopspring/decimal"
)

type Money struct{ decimal.Decimal }

type Status string

const Open, Closed, Shut Status = "open", "closed", Closed

type Code int

const OK, NotFound Code = 200, 404

//outbox:event e topic=t
type E struct {
	Money  *Money
	APD    apd.Decimal
	Date   civil.Date
	Status *Status
	Day    time.Weekday
	Wait   time.Duration
	Code   Code
	Forced Code `+"`outbox:\"enum\"`"+`
}
`)
	// The release before these types were known wrote this.
	const contract = `{
  "format": 1,
  "events": [
    {"name":"e","version":1,"topic":"t","content_type":"application/json","payload":{"kind":"ref","name":"E"}}
  ],
  "types": {
    "E": {"kind":"object","fields":[
      {"name":"Money","go":"Money","type":{"kind":"custom","name":"events.Money","nullable":true}},
      {"name":"APD","go":"APD","type":{"kind":"text"}},
      {"name":"Date","go":"Date","type":{"kind":"text"}},
      {"name":"Status","go":"Status","type":{"kind":"string","nullable":true}},
      {"name":"Day","go":"Day","type":{"kind":"int64"}},
      {"name":"Wait","go":"Wait","type":{"kind":"int64"}},
      {"name":"Code","go":"Code","type":{"kind":"int64"}},
      {"name":"Forced","go":"Forced","type":{"kind":"int64"}}
    ]}
  }
}
`
	m.write(source.ContractFile, contract)
	if m.outboxgen(0); m.read(source.ContractFile) != contract {
		t.Errorf("the contract became:\n%s", m.read(source.ContractFile))
	}
	var doc struct {
		Components struct {
			Schemas map[string]struct{ Properties map[string]json.RawMessage }
		}
	}
	m.must(json.Unmarshal([]byte(m.read(source.AsyncAPIFile)), &doc))
	for field, want := range map[string]string{
		"Money":  `{"type":["string","null"],"format":"decimal","pattern":`,
		"APD":    `{"anyOf":[{"type":"string","format":"decimal",`,
		"Date":   `{"type":"string","format":"date"}`,
		"Status": `{"type":["string","null"],"enum":["open","closed",null]}`,
		"Day":    `{"type":"integer","format":"int64","enum":[0,1,2,3,4,5,6]}`,
		"Wait":   `{"type":"integer","format":"int64"}`,
		"Code":   `{"type":"integer","format":"int64"}`,
		"Forced": `{"type":"integer","format":"int64","enum":[200,404]}`,
	} {
		m.contains(strings.Join(strings.Fields(string(doc.Components.Schemas["E"].Properties[field])), ""), want)
	}
}
