package console

import (
	"testing"

	"github.com/postroom/postroom/internal/compat"
)

func TestReleasedAddressesAndRequests(t *testing.T) {
	t.Parallel()
	lines := compat.JSONFields(t, map[string]any{"change": changeJSON{}, "error": apiError{}})
	for name := range apiRoutes {
		lines = append(lines, "/api/"+name)
	}
	// The pages that people and alerts link to.
	for _, name := range []string{"", "queue", "list", "item", "message", "operation", "search", "audit", "checks"} {
		if _, ok := pageRoutes[name]; ok {
			lines = append(lines, "/"+name)
		}
	}
	compat.Keep(t, "console.txt", lines)
}
