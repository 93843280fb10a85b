//go:build faults

package faults

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/postroom/postroom/integration/faults/judge"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// verify runs the command on a topic, with the databases of its publisher and its consumer.
func (w *world) verify(topic string, from, to *testenv.Database) (a judge.Account) {
	cmd := exec.CommandContext(w.t.Context(), filepath.Join(binDir, "postroom"), "verify", "--topic", topic, "--from", "1d", "--json",
		"--brokers", strings.Join(w.direct, ","),
		"--database-url", fmt.Sprintf("from:%s=%s", from.Schema, from.URL), "--database-url", fmt.Sprintf("to:%s=%s", to.Schema, to.URL))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	began := time.Now()
	out, err := cmd.Output()
	if json.Unmarshal(out, &a) != nil || cmd.ProcessState.ExitCode() != map[string]int{"unaccounted": 1, "incomplete": 3}[a.Verdict] {
		w.t.Fatalf("postroom verify: %v\n%s%s", err, out, &stderr)
	}
	w.t.Logf("verify took %v for %d records: %s; %d lost, %d duplicates, %d unrecorded; not checked: %v",
		time.Since(began), a.Kafka.Records, a.Verdict, a.Kafka.Lost, a.Kafka.Duplicates, a.Kafka.Unrecorded, a.Unchecked)
	return a
}

// requireAgreement holds verify to the evidence, in a sound run and in a broken one (Accounted).
func (w *world) requireAgreement(e judge.Evidence, v judge.Verdict) {
	a := w.verify(w.topic, w.source, w.sink)
	if w.flaw == "no-claim" { // its extractor makes up ids, so no effect can be traced to its message
		if len(a.Consumers) != 1 || a.Verdict != "incomplete" || a.Consumers[0].Unknown != a.Kafka.Records-a.Kafka.Duplicates {
			w.t.Errorf("verify claims to know what became of messages that have no claims: %+v", a)
		}
		return
	}
	for _, d := range judge.Disagreements(e, v, a) {
		w.t.Errorf("verify and the judge disagree: %s", d)
	}
	if w.downstream != nil {
		if a := w.verify(posting.Receipts(w.topic), w.sink, w.downstream); a.Verdict == "unaccounted" && len(v["AtLeastOnce"]) == 0 {
			w.t.Errorf("verify and the judge disagree on the follow-ups: %+v", a)
		}
	}
}
