package devserver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// emptyCluster returns a data folder fresh from initdb, to be copied. It is kept between runs,
// since tests start dozens of servers and initdb takes a second.
func emptyCluster(ctx context.Context, bin string) (string, error) {
	program, err := os.Stat(filepath.Join(bin, "postgres"))
	if err != nil {
		return "", err
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	kept := filepath.Join(cache, fmt.Sprintf("empty-%.8x", sha256.Sum256(fmt.Append(nil, bin, program.Size(), program.ModTime().Unix()))))
	if _, err := os.Stat(filepath.Join(kept, "data", "PG_VERSION")); err == nil {
		return filepath.Join(kept, "data"), nil
	}
	scratch, err := ServerDir(cache, "initdb-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	err = runTool(ctx, scratch, filepath.Join(bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
	if err != nil {
		return "", err
	}
	_ = os.Rename(scratch, kept) // fails if another process has just made the same
	return filepath.Join(kept, "data"), nil
}
