package compat_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func dependencies(t *testing.T, format string, pkgs ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps", "-f", format}, pkgs...)...).Output()
	if err != nil {
		t.Fatalf("go list %s: %v", pkgs, err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}

// An application pays only for what it imports.
func TestApplicationsLinkLittle(t *testing.T) {
	t.Parallel()
	for pkg, want := range map[string][]string{
		"../../outbox":            {"github.com/google/uuid"},
		"../gen/golden/shop":      {"github.com/google/uuid", "github.com/jmoiron/sqlx"},
		"./testdata/generated/v1": {"github.com/google/uuid", "github.com/jmoiron/sqlx"},
	} {
		if got := dependencies(t, "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", pkg); !slices.Equal(got, want) {
			t.Errorf("%s links %q, want %q", pkg, got, want)
		}
	}
}

func TestServicesLinkOnlyWhatTheyUse(t *testing.T) {
	t.Parallel()
	const (
		module = "github.com/postroom/postroom/"
		either = "internal/gen/golden/shop outbox/outboxtest inbox/inboxtest once/oncehttp kafkaio telemetry migrations "
	)
	for _, c := range []struct{ service, imports, unwanted string }{
		{"on pgx", either + "outbox/pgxoutbox inbox/pgxinbox once/pgxonce pgxio", "github.com/lib/pq"},
		{"on sqlx", either + "pgio relay admin console", "github.com/jackc/"},
		{"of any kind", either + "inbox/pgxinbox once/pgxonce pgxio pgio relay admin console", module + "internal/devserver"},
		{"that only publishes", "internal/gen/golden/shop outbox/outboxtest migrations outbox/pgxoutbox pgio pgxio once/oncehttp relay kafkaio telemetry", module + "inbox"},
	} {
		var pkgs []string
		for pkg := range strings.FieldsSeq(c.imports) {
			pkgs = append(pkgs, module+pkg)
		}
		for _, pkg := range dependencies(t, "{{.ImportPath}}", pkgs...) {
			if strings.HasPrefix(pkg, c.unwanted) {
				t.Errorf("a service %s links %s", c.service, pkg)
			}
		}
	}
}
