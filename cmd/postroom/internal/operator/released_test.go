package operator

import (
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/compat"
	"github.com/postroom/postroom/internal/wire/fixture"
	"github.com/postroom/postroom/migrations"
)

// The console's API and the alerts' webhook answer with these types of package admin too.
func TestReleasedJSON(t *testing.T) {
	t.Parallel()
	compat.Keep(t, "json.txt", compat.JSONFields(t, map[string]any{
		"status": answers[admin.Status]{}, "doctor": admin.Report{}, "list": caseList{}, "groups": groupList{}, "show": admin.Detail{},
		"trace": admin.Story{}, "audit": auditList{}, "change": admin.Outcome{}, "erase": admin.Erasure{}, "export": fixture.Fixture{},
		"replay_start": admin.ReplayOutcome{}, "replay_list": replayList{}, "migrate": migrations.State{}, "version": buildVersion{},
		"count": admin.Count{}, "alert": admin.Alert{},
	}))
}
