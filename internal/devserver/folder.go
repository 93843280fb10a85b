package devserver

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
)

// A Folder keeps servers' data and addresses from one run to the next. One process has it at a time.
type Folder struct {
	path string
	lock *os.File
	log  *slog.Logger
	kept settings
}

type settings struct {
	// Password is the superuser's. Without one, any user of the machine could run programs as this one.
	Password string         `json:"password"`
	Ports    map[string]int `json:"ports"`
	Services []string       `json:"services"`
}

const (
	lockFile     = "postroom-dev.lock" // it also marks the folder as ours
	settingsFile = "settings.json"
)

// OpenFolder makes the folder if need be, and locks it. It refuses one that holds something else.
func OpenFolder(path string, log *slog.Logger) (_ *Folder, err error) {
	if runtime.GOOS == "windows" {
		return nil, errors.New("the development servers need Linux or macOS; on Windows, run them in WSL")
	}
	f := &Folder{log: log, kept: settings{Password: rand.Text()}}
	if f.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(f.path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(f.Path(lockFile)); err != nil && len(entries) > 0 {
		return nil, fmt.Errorf("%s holds other files; choose a new or empty folder with --dir", f.path)
	} else if err == nil && !isOurs(info) {
		return nil, fmt.Errorf("%s belongs to another user; run as that user, or choose another folder with --dir", f.path)
	}
	if f.lock, err = os.OpenFile(f.Path(lockFile), os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return nil, err
	}
	if err := f.load(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Folder) load() error {
	if locked, err := tryLock(f.lock); err != nil {
		return fmt.Errorf("lock %s (choose a folder on a local disk with --dir): %w", f.path, err)
	} else if !locked {
		return fmt.Errorf("another postroom dev is running in %s; use it, stop it, or choose another folder with --dir", f.path)
	}
	if err := f.Write(".gitignore", "*\n"); err != nil {
		return err
	}
	text, err := os.ReadFile(f.Path(settingsFile))
	if err == nil {
		err = json.Unmarshal(text, &f.kept)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s (delete its folder to start over): %w", f.Path(settingsFile), err)
	}
	if f.kept.Ports == nil {
		f.kept.Ports = map[string]int{}
	}
	return f.save()
}

func (f *Folder) save() error {
	text, err := json.MarshalIndent(f.kept, "", "  ")
	if err != nil {
		return err
	}
	return f.Write(settingsFile, string(text)+"\n")
}

// Path returns the path of a file in the folder.
func (f *Folder) Path(name string) string { return filepath.Join(f.path, name) }

// Write replaces a file in the folder, whole or not at all.
func (f *Folder) Write(name, text string) error {
	draft, err := os.OpenFile(f.Path(name+".new"), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.WriteString(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), f.Path(name))
}

// Services keeps the names given. Given none, it returns those of the last run.
func (f *Folder) Services(given []string) ([]string, error) {
	if len(given) == 0 {
		return f.kept.Services, nil
	}
	f.kept.Services = given
	return given, f.save()
}

// Port returns a free port for a server: the one wanted, else the last run's, else a new one.
func (f *Folder) Port(server string, wanted int) (port int, err error) {
	switch last := f.kept.Ports[server]; {
	case wanted != 0:
		if err := tryPort(wanted); err != nil {
			return 0, fmt.Errorf("choose another --%s-port: %w", server, err)
		}
		port = wanted
	case last != 0 && tryPort(last) == nil:
		return last, nil
	default:
		if port, err = FreePort(); err != nil {
			return 0, err
		}
		if last != 0 {
			f.log.Warn("the last run's port is in use, so the address has changed; set the variables again", "server", server, "was", last, "port", port)
		}
	}
	f.kept.Ports[server] = port
	return port, f.save()
}

// Close unlocks the folder. Stop its servers first.
func (f *Folder) Close() { _ = f.lock.Close() }
