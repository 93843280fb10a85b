package daemon

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"testing"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/shell"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// beCommand makes the test binary the postroom command, for tests that signal it.
const beCommand = "TEST_BE_POSTROOM"

func TestMain(m *testing.M) {
	if os.Getenv(beCommand) != "" {
		ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
		os.Exit((&cli.App{Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}).Run(ctx, os.Args[1:], Commands))
	}
	testenv.Main(m)
}

func newShell(t *testing.T) shell.Shell {
	return shell.New(t, func(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
		return (&cli.App{Stdout: stdout, Stderr: stderr, Getenv: getenv}).Run(ctx, args, Commands)
	})
}

// serve runs a command that listens, and returns a function that waits until a path's answer contains want.
func serve(s shell.Shell, args ...string) (await func(path, want string), stop func()) {
	port, err := devserver.FreePort()
	testenv.Must(s.T, err)
	stop = testenv.Go(s.T, func(ctx context.Context) error {
		if code := s.Exec(ctx, append(args, "--listen", devserver.Loopback(port)), io.Discard, s.T.Output()); code != 0 {
			return fmt.Errorf("exit %d", code)
		}
		return nil
	})
	return func(path, want string) {
		testenv.Eventually(s.T, path+" has "+want, func() bool {
			req, err := http.NewRequestWithContext(s.T.Context(), http.MethodGet, "http://"+devserver.Loopback(port)+path, nil)
			testenv.Must(s.T, err)
			res, err := http.DefaultClient.Do(req)
			if err != nil {
				return false
			}
			defer res.Body.Close()
			body, _ := io.ReadAll(res.Body)
			return strings.Contains(string(body), want)
		})
	}, stop
}
