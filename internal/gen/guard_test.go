package gen

import (
	"maps"
	"strings"
	"testing"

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
