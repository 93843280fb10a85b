package compat_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// An application pays only for what it imports. A generated package has handlers too, and so links the inbox.
func TestApplicationsLinkLittle(t *testing.T) {
	t.Parallel()
	for pkg, want := range map[string][]string{
		"../../outbox":            {"github.com/google/uuid"},
		"./testdata/generated/v1": {"github.com/google/uuid", "github.com/jmoiron/sqlx", "github.com/lib/pq"},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", pkg).Output()
		if got := slices.Compact(slices.Sorted(strings.FieldsSeq(string(out)))); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s links %q, want %q (%v)", pkg, got, want, err)
		}
	}
}
