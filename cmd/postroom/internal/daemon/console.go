package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/daemon/consoleauth"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/run/secret"
)

type consoleFlags struct {
	console           console.Config
	kafka             cli.KafkaFlags
	proxy             consoleauth.ProxyConfig
	listen, usersFile string
	certFile, keyFile string
	readOnly          bool
}

func (f *consoleFlags) register(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("console", pflag.ContinueOnError)
	own.StringVar(&f.listen, "listen", "127.0.0.1:8081", "`host:port` to serve on; beyond loopback it needs authentication")
	own.StringSliceVar(&f.console.Hosts, "host", nil, "`names` by which browsers reach it, besides localhost and IP addresses")
	own.StringVar(&f.usersFile, "users-file", "", "basic authentication: a `file` of lines from 'postroom console user'")
	own.StringVar(&f.proxy.UserHeader, "auth-header", "", "proxy authentication: the `header` that names the user")
	own.StringVar(&f.proxy.GroupsHeader, "auth-groups-header", "", "the `header` with the user's groups, separated by commas")
	own.StringSliceVar(&f.proxy.Trusted, "trusted-proxy", nil, "`addresses` or networks of the proxy; all others are refused")
	own.StringSliceVar(&f.proxy.Operators, "operator", nil, "the proxy's `users` who may make changes, or * for all")
	own.StringSliceVar(&f.proxy.OperatorGroups, "operator-group", nil, "the proxy's `groups` whose members may make changes")
	own.BoolVar(&f.readOnly, "read-only", false, "allow no changes, whatever a user's role")
	own.BoolVar(&f.console.HidePayloads, "hide-payloads", false, "show no payloads, keys, headers, responses or error text")
	own.StringVar(&f.certFile, "tls-cert", "", "PEM `file` with the certificate to serve, read for each new connection")
	own.StringVar(&f.keyFile, "tls-key", "", "PEM `file` with that certificate's key")
	own.VisitAll(func(flag *pflag.Flag) { cli.FromEnv(own, flag.Name) })
	flags.AddFlagSet(own)
	f.kafka.Register(flags)
}

func (a *app) consoleCommand() *cobra.Command {
	var f consoleFlags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the operator's pages and JSON API until stopped",
		Long: `Serve the operator's pages and JSON API until stopped.

Without authentication it serves only this machine, and the audit log names the database role.
To serve others, give --users-file, or --auth-header with --trusted-proxy.`,
		Example: `  postroom console --database-url postgres://localhost/shop
  postroom console --database-url orders=postgres://db1/orders --database-url billing=postgres://db2/billing
  postroom console --listen :8443 --host ops.example.com --users-file users --tls-cert ops.pem --tls-key ops.key
  postroom console --listen :8081 --host ops.example.com --auth-header X-Forwarded-Email --trusted-proxy 10.0.4.7 --operator oncall@example.com`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runConsole(cmd.Context(), &f) },
	}
	f.register(cmd.Flags())
	a.RegistryFlag(cmd.Flags())
	cmd.AddCommand(a.consoleUserCommand())
	return cmd
}

func (a *app) runConsole(ctx context.Context, f *consoleFlags) error {
	host, _, err := net.SplitHostPort(f.listen)
	if err != nil {
		return cli.Usagef("--listen is %q; use host:port or :port", f.listen)
	}
	addr, _ := netip.ParseAddr(host) // a name leaves the zero address, which is not loopback
	local := addr.IsLoopback() || strings.EqualFold(host, "localhost")
	if f.console.Auth, err = f.auth(local, a.Log); err != nil {
		return cli.Usage(err)
	}
	secure, err := f.tls()
	if err != nil {
		return cli.Usage(err)
	}
	kafka, err := f.kafka.OptionalClient()
	if err != nil {
		return err
	}
	list, err := a.List()
	if err != nil {
		return err
	}
	fleet, err := list.OpenFleet(kafka)
	if err != nil {
		return err
	}
	defer fleet.Close()
	defer fleet.Follow(ctx, nil)()
	if host != "" {
		f.console.Hosts = append(f.console.Hosts, host)
	}
	f.console.Logger = a.Log
	handler, err := console.NewFleet(f.console, fleet.Fleet)
	if err != nil {
		return cli.Usage(err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("serve the console (choose another address with --listen): %w", err)
	}
	scheme := "http"
	if secure != nil {
		scheme, listener = "https", tls.NewListener(listener, secure)
	} else if f.usersFile != "" && !local {
		a.Log.Warn("passwords cross the network in the clear unless something in front adds TLS; see --tls-cert")
	}
	fmt.Fprintf(a.Stdout, "The console is at %s://%s/\n", scheme, listener.Addr())
	return a.serveConsole(ctx, listener, handler)
}

func (f *consoleFlags) auth(local bool, log *slog.Logger) (auth console.Auth, err error) {
	switch p := f.proxy; {
	case p.UserHeader != "" && f.usersFile != "":
		err = errors.New("give --users-file or --auth-header, not both")
	case p.UserHeader != "":
		auth, err = consoleauth.Proxy(p)
	case p.GroupsHeader != "" || len(p.Trusted)+len(p.Operators)+len(p.OperatorGroups) > 0:
		err = errors.New("--trusted-proxy, --operator, --operator-group and --auth-groups-header need --auth-header")
	case f.usersFile != "":
		auth, err = consoleauth.UsersFile(f.usersFile, log)
	case local:
		auth = console.Loopback(console.User{Role: console.Operator})
	default:
		err = fmt.Errorf("%s is beyond loopback, where the console needs authentication: give --users-file, "+
			"or --auth-header with --trusted-proxy, or else --listen 127.0.0.1:8081", f.listen)
	}
	if err == nil && f.readOnly {
		auth = viewersOnly(auth)
	}
	return auth, err
}

func viewersOnly(auth console.Auth) console.Auth {
	return func(w http.ResponseWriter, r *http.Request) (console.User, bool) {
		user, ok := auth(w, r)
		user.Role = console.Viewer
		return user, ok
	}
}

// tls returns nil for plain HTTP.
func (f *consoleFlags) tls() (*tls.Config, error) {
	if (f.certFile == "") != (f.keyFile == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	if f.certFile == "" {
		return nil, nil
	}
	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := secret.KeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("read --tls-cert and --tls-key: %w", err)
		}
		return &cert, nil
	}
	_, err := load(nil)
	return &tls.Config{GetCertificate: load, MinVersion: tls.VersionTLS12}, err
}

// consoleDrain is how long a stop waits for requests. A bulk change that it cuts off keeps what it has done.
const consoleDrain = 20 * time.Second

func (a *app) serveConsole(ctx context.Context, listener net.Listener, pages http.Handler) error {
	mux := http.NewServeMux()
	mux.Handle("/", pages)
	// It is ready with a database away, since saying so is its job.
	for _, probe := range []string{"GET /healthz", "GET /readyz"} {
		mux.HandleFunc(probe, alwaysReady)
	}
	server := &http.Server{
		Handler: mux, ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn), MaxHeaderBytes: 256 << 10,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the console: %w", err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), consoleDrain)
	defer cancel()
	if server.Shutdown(drain) != nil {
		a.Log.Warn("stopping with requests still running; the audit log shows how far a change got")
		_ = server.Close()
	}
	<-failed
	return nil
}
