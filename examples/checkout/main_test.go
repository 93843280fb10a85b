package main

import (
	"log/slog"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// databaseURL starts a PostgreSQL. In a module of your own, return os.Getenv("POSTROOM_DATABASE_URL").
func databaseURL(t *testing.T) string { return testenv.DirectURL(t) }
