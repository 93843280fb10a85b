package console

import (
	"net"
	"net/http"
	"net/netip"
)

// A Role is what a user may do.
type Role int

const (
	// Viewer reads every page and changes nothing.
	Viewer Role = iota
	// Operator may also redrive, discard, resolve, pause and so on.
	Operator
)

// A User is whoever made a request. The zero value is a nameless viewer.
type User struct {
	// Name goes into the audit log. Empty means the console's database role.
	Name string
	Role Role
	// HidePayloads is [Config.HidePayloads] for this user alone.
	HidePayloads bool
}

// An Auth says who made a request. It is called for each one, from many goroutines.
//
// To refuse, return false. The console then answers 401 with any headers that were set on w,
// unless the function has answered by itself, say with a redirect to a login page.
type Auth func(w http.ResponseWriter, r *http.Request) (User, bool)

// Loopback is the choice of no authentication: whoever connects from this machine is user, and
// all others are refused. So is a request that a proxy says it has forwarded, but a proxy that
// does not say so cannot be told from a local browser: put none in front of it.
func Loopback(user User) Auth {
	return func(w http.ResponseWriter, r *http.Request) (User, bool) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		addr, err := netip.ParseAddr(host)
		if err != nil || !addr.Unmap().IsLoopback() || forwarded(r) {
			http.Error(w, "This console has no authentication, so it answers only its own machine, and no proxy. "+
				"Use an SSH tunnel, or set up authentication.", http.StatusForbidden)
			return User{}, false
		}
		return user, true
	}
}

func forwarded(r *http.Request) bool {
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Via"} {
		if len(r.Header.Values(name)) > 0 {
			return true
		}
	}
	return false
}

// A watchedWriter notes whether an Auth answered by itself.
type watchedWriter struct {
	http.ResponseWriter
	answered bool
}

func (w *watchedWriter) WriteHeader(status int) {
	w.answered = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.answered = true
	return w.ResponseWriter.Write(p)
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
