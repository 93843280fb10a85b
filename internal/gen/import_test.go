package gen

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/postroom/postroom/internal/gen/source"
)

// in returns the module as seen from one of its folders.
func (m module) in(folder string) module {
	m.must(os.MkdirAll(m.path(folder), 0o777))
	return module{m.TB, m.path(folder)}
}

func (m module) unchangedBy(status int, args ...string) string {
	m.Helper()
	before := m.files()
	out := m.outboxgen(status, args...)
	if !maps.Equal(before, m.files()) {
		m.Errorf("outboxgen %s changed files", strings.Join(args, " "))
	}
	return out
}

func TestImport_LeavesAPackageThatCompilesAndCanBeImportedAgain(t *testing.T) {
	t.Parallel()
	root := newModule(t)
	const avro = `{"type": "record", "name": "Paid", "fields": [{"name": "id", "type": "string"}, {"name": "at", "type": "double"}]}`
	root.write("a/paid.avsc", avro)
	m := root.in("their-events")
	first := []string{"import", "../a/paid.avsc", "--topic", "paid", "--id", "id"}
	m.contains(m.unchangedBy(1, first[:2]...), "../a/paid.avsc:1:1: the file names no topic; give it with --topic TOPIC")
	// The generator finds this one, in code that is never written.
	m.contains(m.unchangedBy(1, append(first[:4:4], "--id", "at")...), "../a/paid.avsc:1:1: id: At is a float")
	m.outboxgen(0, first...)
	if got, want := slices.Sorted(maps.Keys(m.files())), []string{source.ContractFile, source.CodeFile, "paid_imported.avsc", "paid_imported.go"}; !slices.Equal(got, want) {
		t.Errorf("it wrote %v, want %v", got, want)
	}
	if code := m.read(source.CodeFile); strings.Contains(code, "Publisher") || !strings.Contains(code, "package theirevents") {
		t.Error(code)
	}
	m.unchangedBy(0, first...)
	m.contains(m.unchangedBy(1, first[:4]...), "ID_CHANGED")

	// Another team's file has the same name, and its event has too.
	root.write("b/paid.json", `{"title": "Paid", "properties": {"at": {"type": "string", "format": "date-time"}}}`)
	m.write("own.go", "package theirevents\n\nvar time, _ = 1, OnPaid[int]\n"+strings.TrimPrefix(placed, "package events"))
	second := []string{"import", "../b/paid.json", "--topic", "other"}
	m.contains(m.unchangedBy(1, second...), `paid_imported.go:1:1: this file was imported from "../a/paid.avsc"; keep both with --as NAME`)
	m.write("b_imported.go", "package theirevents\n")
	m.contains(m.unchangedBy(1, append(second, "--as", "b")...), "b_imported.go:1:1: outboxgen did not write this file")
	m.contains(m.outboxgen(0, append(second, "--as", "bank")...), "so this event is called BankPaid")
	if document := m.read(source.AsyncAPIFile); strings.Contains(document, "Paid") || !strings.Contains(document, "order.placed") {
		t.Errorf("the document must have the package's own events alone:\n%s", document)
	}

	// Their changes are not ours to refuse, and a schema that is no longer needed goes.
	root.write("a/paid.avsc", strings.Replace(avro, `"double"`, `"long"`, 1))
	m.outboxgen(0, first...)
	m.contains(m.read(source.CodeFile), `"long"`)
	root.write("a/paid.json", `{"title": "Paid", "required": ["id"], "properties": {"id": {"type": "string"}}}`)
	m.outboxgen(0, append([]string{"import", "../a/paid.json", "--as", "paid"}, first[2:]...)...)
	if _, left := m.files()["paid_imported.avsc"]; left {
		t.Error("the old schema was left")
	}
	if out := root.build("./..."); out != "" {
		t.Error(out)
	}
}

func TestImport_ReadsOurOwnDocumentAndItsOlderVersions(t *testing.T) {
	t.Parallel()
	m := newModule(t).in("events")
	m.write("../ours/events.go", placed+"\n//outbox:event order.placed topic=orders key=ID id=ID version=2\ntype New struct{ ID string }\n\n"+
		"//outbox:upgrade\nfunc up(OrderPlaced) New { return New{} }\n")
	m.outboxgen(0, "../ours")
	args := []string{"import", "../ours/" + source.AsyncAPIFile, "--as", "shop"}
	m.contains(m.outboxgen(0, args...), "write `func(old OrderPlacedV1) (OrderPlaced, error)` under //outbox:upgrade")
	m.write("up.go", "package events\n\n//outbox:upgrade\nfunc up(old OrderPlacedV1) OrderPlaced { return OrderPlaced{ID: old.OrderID} }\n")
	m.outboxgen(0, args...)
	m.contains(m.read("shop_imported.go"), "order.placed topic=orders consumed\n", "order.placed topic=orders consumed version=2\n")
	m.contains(m.read(source.CodeFile), "outbox.Upgrade(&outboxOrderPlacedV1")
}

func TestImport_TheImportersCasesCompile(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	for name, flags := range map[string]string{"schemas": "--topic shapes", "avro_flaws": "--topic flaws", "avro_list": "--topic list --id meta.id", "asyncapi2": "--param site=eu --id switched=lamp.id"} {
		a, err := txtar.ParseFile(filepath.Join("importer", "testdata", name+".txtar"))
		m.must(err)
		for _, f := range a.Files {
			m.write("events/"+f.Name, string(f.Data))
		}
		m.in("events").outboxgen(0, append([]string{"import", a.Files[0].Name}, strings.Fields(flags)...)...)
	}
	if out := m.build("./..."); out != "" {
		t.Error(out)
	}
}

func TestImport_CommittedOutputIsWhatItsDirectivesGive(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("golden/imported")
	committed, m := module{t, dir}, newModule(t).in("imported")
	m.must(err)
	for name, content := range committed.files() {
		if name == "doc.go" || strings.HasPrefix(name, "theirs/") {
			m.write(name, content)
		}
	}
	for line := range strings.Lines(m.read("doc.go")) {
		if args, ok := strings.CutPrefix(line, "//go:generate go tool outboxgen "); ok {
			m.outboxgen(0, strings.Fields(args)...)
		}
	}
	if !maps.Equal(m.files(), committed.files()) {
		t.Error("run go generate in golden/imported")
	}
}

func TestConsumed_IsHeldOnlyToWhatAReaderNeeds(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	const reads = "\ntype Cents int64\n\nfunc (c *Cents) UnmarshalJSON([]byte) error { return nil }\n"
	m.write("ok/events.go", "package ok\n\n//outbox:event a topic=t consumed\ntype A struct{ C Cents }\n"+reads)
	m.write("was/events.go", placed)
	m.outboxgen(0, "./...")
	m.write("ok/events.go", "package ok\n\n//outbox:event a topic=u consumed\ntype A struct{ Other bool }\n")
	m.outboxgen(0, "./ok")

	m.write("was/events.go", strings.Replace(placed, "topic=orders", "topic=orders consumed", 1))
	m.write("bad/events.go", "package bad\n\n//outbox:event a topic=t consumed\ntype A struct{ C chan int }\n\n"+
		"//outbox:event b topic=t type-header=h\ntype B struct{}\n\n//outbox:event c topic=t consumd\ntype C struct{}\n")
	m.contains(m.unchangedBy(1, "./..."), "EVENT_REMOVED: order.placed v1 was this package's own", "C holds a chan int",
		"type-header is for another team's event", "did you mean consumed?")
}
