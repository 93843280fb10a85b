package devserver

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
)

// A Backup is a base backup. It lasts as long as its server's folder, which also keeps the WAL since.
type Backup struct {
	of  *Postgres
	dir string
}

// Backup takes a base backup.
func (p *Postgres) Backup(ctx context.Context) (*Backup, error) {
	dir, err := ServerDir(p.dir, "backup")
	if err != nil {
		return nil, err
	}
	return &Backup{p, dir}, runTool(ctx, p.dir, filepath.Join(p.bin, "pg_basebackup"),
		"-d", p.URL(), "-c", "fast", "--no-sync", "--create-slot", "--slot", filepath.Base(dir), "-D", dir)
}

// Start starts the backup as it is, on its own timeline, like a disk snapshot that was put back.
func (b *Backup) Start(ctx context.Context) (*Postgres, error) {
	return newPostgres(ctx, b.of.bin, b.of.cfg, "cp", "-Rp", b.dir)
}

// Recover starts a server on a new timeline. It recovers to a name that pg_create_restore_point was given,
// or to the backup's end if that is empty.
func (b *Backup) Recover(ctx context.Context, restorePoint string) (*Postgres, error) {
	cfg := b.of.cfg
	cfg.Settings = map[string]string{
		"restore_command":        "cp " + filepath.Join(b.of.DataDir(), "pg_wal", "%f") + " %p",
		"recovery_target_action": "promote",
		"hot_standby":            "off", // so that it answers only once it is promoted
	}
	if restorePoint == "" {
		cfg.Settings["recovery_target"] = "immediate"
	} else {
		cfg.Settings["recovery_target_name"] = restorePoint
	}
	maps.Copy(cfg.Settings, b.of.cfg.Settings)
	p, err := newPostgres(ctx, b.of.bin, cfg, "sh", "-c", `cp -Rp "$0" "$1" && touch "$1/recovery.signal"`, b.dir)
	if err == nil {
		p.cfg = b.of.cfg
	}
	return p, err
}

// Replace ends old, and restarts p at old's address.
func (p *Postgres) Replace(ctx context.Context, old *Postgres) error {
	old.Crash()
	p.Stop()
	p.port = old.port
	return p.Start(ctx)
}

// Upgrade runs pg_upgrade to the release in the folder bin, and starts that at the same address.
func (p *Postgres) Upgrade(ctx context.Context, bin string) error {
	p.Stop()
	old := filepath.Join(p.dir, "old")
	checksums, err := ServerCommand(ctx, p.dir, filepath.Join(p.bin, "postgres"), "-D", p.DataDir(), "-C", "data_checksums").Output()
	if err != nil {
		return fmt.Errorf("read data_checksums: %w", err)
	}
	empty, err := emptyCluster(ctx, bin)
	if err != nil {
		return err
	}
	if err := os.Rename(p.DataDir(), old); err != nil {
		return err
	}
	if err := runTool(ctx, p.dir, "cp", "-Rp", empty, p.DataDir()); err != nil {
		return err
	}
	if string(checksums) == "off\n" {
		// The default has changed between releases. This fails if they are off already.
		_ = runTool(ctx, p.dir, filepath.Join(bin, "pg_checksums"), "--disable", "--no-sync", p.DataDir())
	}
	port := strconv.Itoa(p.port)
	if err := runTool(ctx, p.dir, filepath.Join(bin, "pg_upgrade"), "-b", p.bin, "-d", old, "-D", p.DataDir(), "-U", "postgres",
		"-p", port, "-P", port, "-o", "-c fsync=off", "-O", "-c fsync=off", "--no-sync"); err != nil {
		return err
	}
	p.bin = bin
	return p.Start(ctx)
}
