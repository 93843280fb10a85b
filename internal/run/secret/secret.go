// Package secret reads passwords and tokens afresh on each use, so that they can be rotated.
package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"runtime"
	"time"

	"github.com/postroom/postroom/internal/wire/textfile"
)

const (
	maxBytes       = 64 << 10
	commandTimeout = 30 * time.Second
)

// File returns a function that reads the secret from path, less a byte order mark, the line ending and blank lines after it.
func File(path string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		b, err := textfile.Read(path, maxBytes)
		if err != nil {
			return "", fmt.Errorf("read secret: %w", err)
		}
		return clean(b, "file "+path)
	}
}

// Command returns a function that runs line in the shell and takes its output as the secret.
// Errors quote neither the line nor its output, as both may hold secrets.
func Command(line string) func(context.Context) (string, error) {
	shell, flag := "/bin/sh", "-c"
	if runtime.GOOS == "windows" {
		shell, flag = "cmd", "/C"
	}
	return func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		var out limited
		cmd := exec.CommandContext(ctx, shell, flag, line)
		cmd.Stdout, cmd.WaitDelay = &out, time.Second
		if err := cmd.Run(); err != nil && out.b.Len() <= maxBytes {
			return "", fmt.Errorf("the secret's command failed (run it by hand to see why): %w", errors.Join(ctx.Err(), err))
		}
		if out.b.Len() > maxBytes {
			return "", fmt.Errorf("read secret: the command's output is over %d bytes", maxBytes)
		}
		b, err := textfile.Decode(out.b.Bytes())
		if err != nil {
			return "", fmt.Errorf("read secret: the command's output: %w", err)
		}
		return clean(b, "the command's output")
	}
}

type limited struct{ b bytes.Buffer }

func (l *limited) Write(p []byte) (int, error) {
	if l.b.Len() > maxBytes {
		return 0, io.ErrShortWrite
	}
	return l.b.Write(p)
}

// Spaces on the secret's own line may be part of it.
var blankLines = regexp.MustCompile(`[\r\n]\s*$`)

func clean(b []byte, from string) (string, error) {
	s := blankLines.ReplaceAllString(string(b), "")
	if s == "" {
		return "", fmt.Errorf("read secret: %s is empty", from)
	}
	return s, nil
}
