package gen

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/gen/code"
	"github.com/postroom/postroom/internal/gen/source"
)

const placed = `package events

//outbox:event order.placed topic=orders key=OrderID id=OrderID
type OrderPlaced struct{ OrderID string }
`

func TestGolden_CommittedOutputIsWhatEveryRunGives(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("golden")
	m := module{t, dir}
	m.must(err)
	for range 2 {
		m.outboxgen(0, "check", "./...")
	}
}

func TestGolden_LinksNoTestPackageKafkaClientOrGenerator(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./golden/shop").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dep := range strings.FieldsSeq(string(out)) {
		if dep == "testing" || strings.Contains(dep, "kafka") || strings.Contains(dep, "jennifer") || strings.Contains(dep, "x/tools") {
			t.Errorf("generated code imports %s", dep)
		}
	}
}

func TestProblems_AllInOneRunAndNothingWritten(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	a := m.archive("problems.txtar")
	for _, f := range a.Files {
		m.write(f.Name, string(f.Data))
	}
	before := m.files()
	m.expect(a, m.outboxgen(1, "./..."))
	if !maps.Equal(before, m.files()) {
		t.Error("a failed run changed files")
	}
}

func TestDirectives_AsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	const (
		options = "order.placed topic=orders key=A id=A,B version=2"
		body    = "E struct{ A, B string }"
		plain   = "package events\n\n//outbox:event " + options + "\ntype " + body + "\n"
	)
	above := func(comment string) string { return "package events\n\n" + comment + "\ntype " + body + "\n" }
	forms := map[string]string{
		"space":       above("// outbox:event " + options),
		"tabs":        above("//\toutbox:event\t" + strings.ReplaceAll(options, " ", "\t") + "\t"),
		"nbsp":        above("//\u00a0outbox:event\u00a0" + strings.ReplaceAll(options, " ", "\u00a0")),
		"colon":       above("// outbox: event " + options),
		"capitals":    above("//Outbox:Event order.placed Topic=orders KEY=A ID=A,B version=V2"),
		"slashes":     above("/// outbox:event " + options),
		"annotation":  above("// @outbox:event " + options),
		"quotes":      above("//outbox:event \"order.placed\" topic='orders' key=`A` id=\"A, B\" version=“2”"),
		"quotedlist":  above(`//outbox:event order.placed topic=orders key=A id="A","B" version=2`),
		"spaced":      above("//outbox:event  order.placed  topic = orders key =A id= A , B version=2"),
		"commas":      above("//outbox:event order.placed, topic=orders, key=A, id=A, B, version=2"),
		"reordered":   above("//outbox:event order.placed version=2 id=A,B content-type=application/json key=A topic=orders"),
		"remark":      above("//outbox:event " + options + " // was version=1"),
		"block":       above("/* outbox:event " + options + " */"),
		"starred":     above("/*\n * outbox:event " + options + "\n */"),
		"crlf":        strings.ReplaceAll(plain, "\n", "\r\n"),
		"bom":         "\uFEFF" + plain,
		"trailing":    "package events\n\ntype " + body + " //outbox:event " + options + "\n",
		"grouped":     "package events\n\ntype (\n\tOther int\n\t//outbox:event " + options + "\n\t" + body + "\n)\n",
		"groupofone":  "package events\n\n//outbox:event " + options + "\ntype (\n\t" + body + "\n)\n",
		"besideprose": plain + "\n// outbox: event rows are deleted once sent.\n// The outbox event table\n// Outbox events are good\n// //outbox:event commented.out topic=t\n//nolint:all\nvar X int\n",
	}
	m := newModule(t)
	m.write("plain/events.go", plain)
	for name, src := range forms {
		m.write(name+"/events.go", src)
	}
	if out := m.outboxgen(0, "./..."); out != "" {
		t.Error(out)
	}
	for name := range forms {
		for _, file := range []string{source.CodeFile, source.ContractFile} {
			if got := m.read(name + "/" + file); got != m.read("plain/"+file) {
				t.Errorf("%s gives another %s:\n%s", name, file, got)
			}
		}
	}
}

func TestOwnOutput_IsNotNeeded(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	const uses = "package events\n\ntype Service struct{ *Publisher }\n\nvar Default = Service{NewPublisher(nil)}\n\nconst Topic = TopicOrders\n"
	m.write("fresh/events.go", placed)
	m.write("fresh/uses.go", uses)
	m.outboxgen(0, "./fresh")
	stale := m.read("fresh/" + source.CodeFile)

	// The struct is renamed, which is nothing to the contract.
	renamed := strings.ReplaceAll(placed, "OrderPlaced", "OrderConfirmed")
	old := map[string]string{
		"fresh":     stale,
		"empty":     "",
		"cut":       stale[:len(stale)/2],
		"conflict":  "<<<<<<< ours\n" + stale + "=======\n>>>>>>> theirs\n",
		"elsewhere": strings.Replace(stale, "package events", "package other", 1),
		"imports":   code.Header + "\npackage events\nimport \"example.com/app/missing\"\nvar Publisher = missing.X\n",
	}
	for name, output := range old {
		m.write(name+"/z_events.go", renamed)
		m.write(name+"/uses.go", uses)
		m.write(name+"/"+source.CodeFile, output)
		m.write(name+"/"+source.ContractFile, m.read("fresh/"+source.ContractFile))
	}
	m.must(os.Remove(m.path("fresh/events.go")))
	m.outboxgen(0, "./...")
	first := m.files()
	for name := range old {
		if got := first[name+"/"+source.CodeFile]; got != strings.ReplaceAll(strings.ReplaceAll(stale, "OrderPlaced", "OrderConfirmed"), "EventOrderConfirmed", "EventOrderPlaced") {
			t.Errorf("after %s output:\n%s", name, got)
		}
	}
	if out := m.outboxgen(0, "./..."); out != "" || !maps.Equal(first, m.files()) {
		t.Errorf("a second run changed something: %s", out)
	}
	if out := m.build("./fresh"); out != "" {
		t.Error(out)
	}
}

func TestOwnOutput_OfAnImportedPackageIsNotNeeded(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	m.write("a/events.go", placed+"\nvar Default *Publisher\n")
	m.write("b/events.go", "package b\n\nimport \"example.com/app/a\"\n\n//outbox:event wrapped topic=t key=Inner.OrderID\ntype Wrapped struct{ Inner events.OrderPlaced }\n")
	m.outboxgen(0, "./...")
	m.contains(m.read("b/"+source.ContractFile), `"events.OrderPlaced": {`, `"field":"Inner.OrderID"`)
}

func TestCompiler_CatchesMistakes(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	m.write("events/events.go", placed+"\n//outbox:event order.shipped topic=orders\ntype OrderShipped struct{}\n")
	m.outboxgen(0, "./events")
	m.write("skew/events.go", m.read("events/events.go"))
	m.write("skew/"+source.CodeFile, strings.Replace(m.read("events/"+source.CodeFile), "GeneratedCodeVersion2", "GeneratedCodeVersion99", 1))
	m.write("service/service.go", `package service

import (
	"context"
	"database/sql"

	"example.com/app/events"
	"github.com/jmoiron/sqlx"
	"github.com/postroom/postroom/inbox"
)

type billing struct{}

func (billing) HandleOrderPlaced(context.Context, *sqlx.Tx, inbox.Event[events.OrderPlaced]) error { return nil }

func use(ctx context.Context, db *sql.DB, in *inbox.Inbox) error {
	events.RegisterOrdersHandler(in, billing{})
	return events.NewPublisher(nil).OrderPlaced(ctx, db, events.OrderPlaced{})
}
`)
	m.contains(m.build("./..."), "missing method HandleOrderShipped", "missing method Rollback", "undefined: outbox.GeneratedCodeVersion99")
}

func TestCheck_ReportsStaleOutputAndWritesNothing(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	for _, name := range []string{"current", "crlf", "grown", "edited", "lost"} {
		m.write(name+"/events.go", placed)
	}
	m.outboxgen(0, "./...")
	for _, name := range []string{source.CodeFile, source.ContractFile, source.AsyncAPIFile} {
		m.write("crlf/"+name, strings.ReplaceAll(m.read("crlf/"+name), "\n", "\r\n"))
	}
	m.write("grown/events.go", strings.Replace(placed, "string }", "string; Note string `json:\",omitempty\"` }", 1))
	m.write("edited/"+source.CodeFile, m.read("edited/"+source.CodeFile)+"\nvar Mine int\n")
	m.must(os.Remove(m.path("lost/" + source.ContractFile)))
	before := m.files()
	const want = `edited/outbox_gen.go:1:1: STALE: this file is out of date; run outboxgen and commit the result
grown/outbox_asyncapi.json:1:1: STALE: this file is out of date; run outboxgen and commit the result
grown/outbox_contract.json:1:1: STALE: this file is out of date; run outboxgen and commit the result
lost/outbox_contract.json:1:1: STALE: this file is missing, so breaking changes would pass; restore it from version control, or start a new contract with outboxgen --accept-breaking
`
	if got := m.outboxgen(1, "check", "./..."); got != want {
		t.Errorf("check printed:\n%s", got)
	}
	if !maps.Equal(before, m.files()) {
		t.Error("check changed files")
	}
	m.contains(m.outboxgen(1, "./..."), "lost/outbox_contract.json:1:1: STALE: this file is missing")
	m.contains(m.outboxgen(0, "--accept-breaking", "./..."), "lost/outbox_contract.json:1:1: note: starting a new contract")
	m.outboxgen(0, "check", "./...")
}

func TestApply_AFailedRenameRestoresTheOldFiles(t *testing.T) {
	t.Parallel()
	m := module{t, t.TempDir()}
	m.write("changed", "old")
	m.write("removed", "old")
	m.write("blocked/child", "a file cannot replace this folder")
	before := m.files()
	err := apply([]*file{
		{name: "changed", path: m.path("changed"), old: []byte("old"), want: []byte("new")},
		{name: "removed", path: m.path("removed"), old: []byte("old")},
		{name: "added", path: m.path("added"), want: []byte("new")},
		{name: "blocked", path: m.path("blocked"), want: []byte("new")},
	})
	if err == nil || !maps.Equal(before, m.files()) {
		t.Errorf("got %v and %v", err, m.files())
	}
}

func TestCommand_ExitStatus(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	m.write("plain.go", "package app\n")
	m.contains(m.outboxgen(0, "--help"), "Usage:", "--accept-breaking")
	m.contains(m.outboxgen(0, "check", "-h"), "Usage:")
	m.contains(m.outboxgen(2, "--force"), "-force", "--help")
	m.contains(m.outboxgen(2, "chek"), `unknown command "chek"`)
	m.contains(m.outboxgen(2, "plain.go"), "name its package")
	m.contains(m.outboxgen(2, "check", ".", "--accept-breaking"), "writes nothing")
	m.contains(m.outboxgen(1), "no events in .")
	m.contains(m.outboxgen(1, "./nowhere"), "nowhere")
	m.contains(module{t, t.TempDir()}.outboxgen(1), "inside a module")
}

// BenchmarkGenerate500Events times whole runs, with a warm build cache and each file written anew.
func BenchmarkGenerate500Events(b *testing.B) {
	m := newModule(b)
	var src strings.Builder
	src.WriteString("package events\n\nimport (\n\"time\"\n\"github.com/google/uuid\"\n)\n\ntype Line struct{ SKU string; Count int }\n")
	for i := range 500 {
		fmt.Fprintf(&src, `
// Event%[1]d is one of many.
//
//outbox:event event.n%[1]d topic=topic%[2]d key=ID id=ID,Attempt
type Event%[1]d struct {
	ID      uuid.UUID
	Attempt int
	At      time.Time
	Lines   []Line
	Labels  map[string]string
	Note    *string
}
`, i, i%20)
	}
	m.write("events.go", src.String())
	m.outboxgen(0)
	for b.Loop() {
		m.write(source.CodeFile, "")
		m.write(source.AsyncAPIFile, "")
		m.write(source.ContractFile, m.read(source.ContractFile)+"\n")
		m.outboxgen(0)
	}
}
