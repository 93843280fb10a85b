package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// releasedCommit is the release that the whole path is compared with.
const releasedCommit = "aa33c6e"

func repository(ctx context.Context) (string, error) {
	dir, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return "", fmt.Errorf("find the repository (start the benchmark with go run -C bench .): %w", err)
	}
	return dir, nil
}

// programs returns the folder with the command postroom, of this build or the released one, and builds it on first use.
// The released build's folder also has the program released.
func (r *rig) programs(ctx context.Context, build string) (string, error) {
	dir := filepath.Join(r.dir, build)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	source, err := repository(ctx)
	args := []string{"build", "-buildvcs=false", "-o", dir + "/", "./cmd/postroom"}
	if err == nil && build == released {
		source, err = r.checkOutRelease(ctx, source)
		args = append(args, "./bench/internal/pipeline/released")
	}
	if err != nil {
		return "", err
	}
	compile := exec.CommandContext(ctx, "go", args...)
	compile.Dir = source
	_, err = output(compile)
	return dir, err
}

// checkOutRelease copies the release, with package pipeline in place of its benchmark.
// The copy always has the same path, so that Go's build cache knows it.
func (r *rig) checkOutRelease(ctx context.Context, repository string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir, archive := filepath.Join(cache, "postroom", "release-"+releasedCommit), filepath.Join(r.dir, "release.tar")
	if _, err := output(exec.CommandContext(ctx, "git", "-C", repository, "archive", "-o", archive, releasedCommit)); err != nil {
		return "", fmt.Errorf("read the released build (a shallow clone needs git fetch --unshallow): %w", err)
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	if _, err := output(exec.CommandContext(ctx, "tar", "-xf", archive, "-C", dir, "--anchored", "--exclude=bench")); err != nil {
		return "", err
	}
	const pipeline = "bench/internal/pipeline"
	return dir, os.CopyFS(filepath.Join(dir, pipeline), os.DirFS(filepath.Join(repository, pipeline)))
}
