package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
)

// serveProbes serves the probes and the metrics until stop is called, which is after the drain.
func (a *app) serveProbes(ctx context.Context, addr string, chosen bool, handler http.Handler) (stop func(), err error) {
	if addr == "off" {
		return func() {}, nil
	}
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return nil, cli.Usagef("--listen is %q; use host:port, :port or off", addr)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil && !chosen {
		// A second relay on one machine should start without a flag.
		a.Log.Warn("the default address is taken, so the probes are on a free port; choose one with --listen", "error", err)
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, fmt.Errorf("serve the probes (choose another address with --listen): %w", err)
	}
	a.Log.Info("listening", "address", listener.Addr().String())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: time.Minute}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.Log.Error("the probes are no longer served", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}, nil
}
