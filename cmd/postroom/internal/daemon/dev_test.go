package daemon

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestDevRefusesBeforeItStarts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "main.go"), nil, 0o600))
	s := newShell(t)
	s.Run(1, "holds other files", "dev", "--dir", dir)
	for args, want := range map[string]string{
		"--database-url postgres://u:hunter2@localhost/x": "takes no --database-url",
		"--service Orders":            "small letters",
		"--service a-b --service a_b": "repeats",
		"--service a,a:postroom":      "repeats",
		"--service database":          "reserved",
		"--topic orders:0":            "1 to 100",
		"--topic ../orders":           "--topic",
		"--kafka-port 70000":          "out of range",
	} {
		s.Run(2, want, append([]string{"dev", "--dir", dir}, strings.Fields(args)...)...)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestDevFindsTheProjectsContracts(t *testing.T) {
	t.Parallel()
	contract := func(topic string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(`{"events":[{"topic":"` + topic + `"}]}`)}
	}
	got := contractTopics(fstest.MapFS{
		"a/outbox_contract.json":        {Data: []byte("<<<<<<< HEAD")},
		"b/c/outbox_contract.json":      contract("invoices"),
		"outbox_contract.json":          contract("orders"),
		"vendor/x/outbox_contract.json": contract("theirs"),
	}, testenv.Logger(t))
	if want := []string{"invoices", "orders"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
