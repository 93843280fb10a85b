package devserver

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	embedded "github.com/fergusstrange/embedded-postgres"
)

// PostgresBin returns the folder of initdb and postgres: POSTROOM_POSTGRES_BIN, else an installed one,
// else a downloaded one. Setting the variable to "download" passes over what is installed.
func PostgresBin(ctx context.Context) (string, error) {
	switch dir := os.Getenv("POSTROOM_POSTGRES_BIN"); {
	case dir == "download":
		return downloadPostgres()
	case dir != "" && !hasServer(dir):
		return "", fmt.Errorf("POSTROOM_POSTGRES_BIN: %s lacks initdb or postgres", dir)
	case dir != "":
		return dir, nil
	}
	var dirs []string
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if initdb, err = filepath.EvalSymlinks(initdb); err == nil {
			dirs = append(dirs, filepath.Dir(initdb))
		}
	}
	if out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	for _, pattern := range []string{"/usr/lib/postgresql/1[4-9]/bin", "/usr/pgsql-1[4-9]/bin", "/opt/homebrew/opt/postgresql*/bin"} {
		found, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		dirs = append(dirs, found...)
	}
	for _, dir := range dirs {
		if hasServer(dir) {
			return dir, nil
		}
	}
	return downloadPostgres()
}

func hasServer(dir string) bool {
	_, noInitdb := os.Stat(filepath.Join(dir, "initdb"))
	_, noPostgres := os.Stat(filepath.Join(dir, "postgres"))
	return noInitdb == nil && noPostgres == nil
}

// downloadPostgres uses embedded-postgres only to fetch and unpack. That library can neither run
// as root nor tie the server's life to ours, so it is given a locale on which initdb stops.
func downloadPostgres() (string, error) {
	base, err := cacheDir()
	if err != nil {
		return "", err
	}
	home := filepath.Join(base, string(embedded.V18))
	if bin := filepath.Join(home, "bin"); hasServer(bin) {
		return bin, nil
	}
	scratch, err := os.MkdirTemp(base, "unpack-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	port, err := FreePort()
	if err != nil {
		return "", err
	}
	fmt.Fprintln(os.Stderr, "PostgreSQL is not installed; downloading it (15 MB) to", home)
	unpacked := filepath.Join(scratch, "postgres")
	server := embedded.NewDatabase(embedded.DefaultConfig().Version(embedded.V18).Port(uint32(port)).
		CachePath(scratch).BinariesPath(unpacked).RuntimePath(filepath.Join(scratch, "run")).
		Locale("no-such-locale").Logger(io.Discard))
	cause := server.Start()
	if cause == nil {
		cause = server.Stop()
	}
	if !hasServer(filepath.Join(unpacked, "bin")) {
		return "", fmt.Errorf("download PostgreSQL (or install it, or name its folder in POSTROOM_POSTGRES_BIN): %w", cause)
	}
	// Another process may have won the race, with the same files.
	if err := os.Rename(unpacked, home); err != nil && !hasServer(filepath.Join(home, "bin")) {
		return "", err
	}
	return filepath.Join(home, "bin"), nil
}
