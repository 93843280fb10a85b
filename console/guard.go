package console

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// Pages use no inline script or style, so nothing that got past escaping could run.
const contentSecurityPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func setSecurityHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Referrer-Policy", "same-origin") // under no-referrer, our own forms would send "Origin: null"
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// A hostSet holds the names by which the console may be reached. Checking them stops DNS
// rebinding, in which a stranger's page points its own name at the console's address.
type hostSet map[string]bool

func newHostSet(names []string) (hostSet, error) {
	set := hostSet{"localhost": true}
	for _, name := range names {
		host := hostName(name)
		if host == "" || strings.ContainsAny(name, "/@, ") || host != "*" && strings.Contains(host, "*") {
			return nil, fmt.Errorf("console: host %q is not a name such as ops.example.com", name)
		}
		set[host] = true
	}
	return set, nil
}

func (s hostSet) allows(header string) bool {
	host := hostName(header)
	if _, err := netip.ParseAddr(host); err == nil {
		return true // an address cannot be rebound
	}
	return s[host] || s["*"]
}

// hostName drops the port, and spells a name in one way.
func hostName(hostport string) string {
	host, _, err := net.SplitHostPort(hostport)
	if err != nil {
		host = hostport
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
