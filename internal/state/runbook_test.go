package state_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
)

var tableRow = regexp.MustCompile("(?m)^\\| `(\\w+)` \\|")

// Each kind has a section, with a row for each reason or, if there is only one, a mention of it.
// A reason that passes by itself raises no alert of its own, so its entry may be anywhere.
func TestRunbookHasEveryReason(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("../../docs/runbook.md")
	testenv.Must(t, err)
	runbook := string(data)
	for _, kind := range state.Kinds {
		_, section, found := strings.Cut(runbook, "\n### "+string(kind.Code)+"\n")
		if !found {
			t.Errorf("the runbook has no section for %s", kind.Code)
			continue
		}
		section, _, _ = strings.Cut(section, "\n##")
		for _, reason := range kind.Reasons {
			where, entry := section, "| `"+string(reason.Code)+"` |"
			if reason.Passes {
				where = runbook
			}
			if reason.Passes || len(kind.Reasons) == 1 {
				entry = "`" + string(reason.Code) + "`"
			}
			if !strings.Contains(where, entry) {
				t.Errorf("the runbook has no entry for the reason %s of %s", reason.Code, kind.Code)
			}
		}
		for _, row := range tableRow.FindAllStringSubmatch(section, -1) {
			if !slices.Contains(kind.Code.ReasonCodes(), row[1]) {
				t.Errorf("the runbook has the reason %s of %s, and this package does not", row[1], kind.Code)
			}
		}
	}
}
