package pgio_test

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/pgio"
)

func TestBoundary_Password(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(){func() { panic("hunter2") }, runtime.Goexit} {
		c, err := pgio.NewConnector(testenv.URL(t), pgio.Config{Password: func(context.Context) (string, error) { fail(); return "", nil }})
		testenv.Must(t, err)
		if _, err = c.Connect(t.Context()); err == nil || !strings.Contains(err.Error(), "Config.Password") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that names the function and not the panic's value", err)
		}
	}
}
