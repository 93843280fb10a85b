package telemetry_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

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

// The reasons are taken from where they are defined, so a new one fails here until it has a series and an entry.
func TestEveryReasonHasASeriesAndARunbookEntry(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	r.Inbox("n")
	r.Once("n")
	parked := matches(t, `(?s)CHECK \(reason IN \((.*?)\)`, read(t, "migrations/sql/0003_inbox.up.sql"))[0][1]
	sections := strings.Split(read(t, runbookFile), "\n### ")
	for _, c := range []struct {
		section, kind string
		reasons       [][]string
	}{
		{"parked", "consumer", matches(t, `'(\w+)'`, parked)},
		{"operation", "operation", matches(t, `Attention = "(\w+)"`, read(t, "internal/store/once/transitions.go"))},
		{"held", "", [][]string{{1: "too_large"}, {1: "invalid"}}},
		{"conflict", "", nil}, {"flood", "", nil}, {"gap", "", nil},
	} {
		i := slices.IndexFunc(sections, func(s string) bool { return strings.HasPrefix(s, c.section+"\n") })
		if i < 0 {
			t.Fatalf("the runbook has no entry for %s", c.section)
		}
		for _, m := range c.reasons {
			if !strings.Contains(sections[i], "| `"+m[1]+"` |") {
				t.Errorf("the runbook's entry for %s lacks %s", c.section, m[1])
			}
			if c.kind != "" {
				r.expect(`dead_letters_total{kind="` + c.kind + `",name="n",reason="` + m[1] + `"} 0`)
			}
		}
	}
}
