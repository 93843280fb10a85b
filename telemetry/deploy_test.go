package telemetry_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
	"github.com/postroom/postroom/telemetry"
)

const (
	rulesFile     = "deploy/prometheus-rules.yml"
	ruleTestsFile = "deploy/prometheus-rules.test.yml"
	dashboardFile = "deploy/grafana-dashboard.json"
	manualFile    = "docs/telemetry.md"
	runbookFile   = "docs/runbook.md"
)

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile("../" + path)
	testenv.Must(t, err)
	return string(b)
}

// matches returns each match's groups, and fails the test if there are none.
func matches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func withEveryMetric(t *testing.T) *rig {
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "psp"})
	testenv.Must(t, err)
	r := newRig(t, telemetry.Config{Budgets: []*retry.Budget{budget}})
	r.Outbox("orders")
	r.Relay("orders")
	r.Inbox("billing")
	r.Once("charge")
	r.fillFleet()
	r.watchFilled()
	return r
}

func TestEveryMetricNamedExistsAndEveryMetricIsDocumented(t *testing.T) {
	r := withEveryMetric(t)
	if problems, err := testutil.GatherAndLint(r.registry); err != nil || len(problems) > 0 {
		t.Errorf("the metrics break Prometheus's conventions: %v %v", problems, err)
	}
	scrape, labels := r.scrape(), map[string]string{}
	for _, m := range matches(t, `(?m)^(postroom_\w+)(\{.*\})? `, scrape) {
		labels[m[1]] += m[2]
	}
	for _, m := range matches(t, `# TYPE (\w+)`, scrape) {
		labels[m[1]] += ""
		if !strings.Contains(read(t, manualFile), "| `"+m[1]+"` |") {
			t.Errorf("%s lacks a row for %s", manualFile, m[1])
		}
	}
	for _, m := range matches(t, `record: (\S+)`, read(t, rulesFile)) {
		labels[m[1]] = ""
	}
	for _, file := range []string{rulesFile, dashboardFile, manualFile, runbookFile} {
		for _, m := range matches(t, `\b(postroom(?:_\w+|:\w+:\w+))(\{[^}]*\})?`, strings.ReplaceAll(read(t, file), `\"`, `"`)) {
			have, ok := labels[m[1]]
			if !ok {
				t.Errorf("%s names %s, which does not exist", file, m[1])
			}
			for _, selector := range regexp.MustCompile(`\w+="\w+"`).FindAllString(m[2], -1) {
				if !strings.Contains(have, selector) {
					t.Errorf("%s asks for %s{%s}, which does not exist", file, m[1], selector)
				}
			}
		}
	}
	if !json.Valid([]byte(read(t, dashboardFile))) {
		t.Error("the dashboard is not JSON")
	}
}

func TestEveryAlertHasARunbookEntryAndATest(t *testing.T) {
	t.Parallel()
	runbook := read(t, runbookFile)
	for _, rule := range strings.Split(read(t, rulesFile), "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		if !strings.Contains(rule, "/"+runbookFile+"#"+strings.ToLower(name)+"\n") || !strings.Contains(runbook, "\n### "+name+"\n") {
			t.Errorf("%s has no runbook entry, or does not link to it", name)
		}
		if !strings.Contains(read(t, ruleTestsFile), "alertname: "+name+"\n") {
			t.Errorf("no test makes %s fire", name)
		}
	}
}

func TestEveryReasonHasASeries(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	r.Inbox("n")
	r.Once("n")
	r.Relay("n")
	for kind, series := range map[state.Kind]string{
		state.KindParked:    `dead_letters_total{kind="consumer",name="n",reason="%s"} 0`,
		state.KindOperation: `dead_letters_total{kind="operation",name="n",reason="%s"} 0`,
		state.KindConflict:  `dead_letters_total{kind="operation",name="n",reason="%s"} 0`,
		state.KindHeld:      `relay_held_messages_total{reason="%s",topic="n"} 0`,
	} {
		for _, reason := range kind.ReasonCodes() {
			r.expect(fmt.Sprintf(series, reason))
		}
	}
}
