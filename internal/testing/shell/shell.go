// Package shell runs the postroom command inside a test, with an environment of its own.
package shell

import (
	"context"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// A Program runs a command line and returns its exit code.
type Program func(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int

// A Shell runs one program.
type Shell struct {
	T       *testing.T
	Env     map[string]string
	program Program
}

// New returns a Shell whose environment is empty.
func New(t *testing.T, program Program) Shell { return Shell{t, map[string]string{}, program} }

// With adds env to the environment.
func (s Shell) With(env map[string]string) Shell {
	maps.Copy(s.Env, env)
	return s
}

// On points the environment at db.
func (s Shell) On(db *testenv.Database) Shell {
	return s.With(map[string]string{"POSTROOM_DATABASE_URL": db.URL, "POSTROOM_SCHEMA": db.Schema})
}

// Exec returns the exit code.
func (s Shell) Exec(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return s.program(ctx, args, func(name string) string { return s.Env[name] }, stdout, stderr)
}

// Run fails the test unless the command exits with code, and its output contains want and not the
// tests' password, hunter2. It returns stdout.
func (s Shell) Run(code int, want string, args ...string) string {
	s.T.Helper()
	var stdout, stderr strings.Builder
	ctx, cancel := context.WithTimeout(testenv.Context(s.T), testenv.Patience)
	defer cancel()
	got := s.Exec(ctx, args, &stdout, &stderr)
	if all := stdout.String() + stderr.String(); got != code || !strings.Contains(all, want) || strings.Contains(all, "hunter2") {
		s.T.Errorf("postroom %q: exit %d, want %d with %q and no password:\n%s", args, got, code, want, all)
	}
	return stdout.String()
}
