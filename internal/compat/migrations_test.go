package compat_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/postroom/postroom/internal/compat"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A database that has run a migration never runs it again, so an edit would reach only new databases.
func TestReleasedMigrationsNeverChange(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("../../migrations/sql/*.sql")
	testenv.Must(t, err)
	var lines []string
	for _, file := range files {
		body, err := os.ReadFile(file)
		testenv.Must(t, err)
		lines = append(lines, fmt.Sprintf("%s sha256:%x", filepath.Base(file), sha256.Sum256(body)))
	}
	compat.Keep(t, "migrations.txt", lines)
}
