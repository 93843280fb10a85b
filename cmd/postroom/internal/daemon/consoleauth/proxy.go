package consoleauth

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/postroom/postroom/console"
)

// ProxyConfig describes a proxy that authenticates people and names them in a header.
type ProxyConfig struct {
	// UserHeader carries the name, and GroupsHeader, if set, groups separated by commas.
	UserHeader, GroupsHeader string
	// Trusted holds the proxy's addresses or networks. Anyone can send a header, so all others are refused.
	Trusted []string
	// Operators (names, or "*") and the members of OperatorGroups may make changes. The rest are viewers.
	Operators, OperatorGroups []string
}

// Proxy returns authentication by a proxy's header.
func Proxy(cfg ProxyConfig) (console.Auth, error) {
	for _, header := range []string{cfg.UserHeader, cfg.GroupsHeader} {
		if strings.ContainsAny(header, ": \t") {
			return nil, fmt.Errorf("%q is not a header's name, such as X-Forwarded-Email", header)
		}
	}
	if len(cfg.Trusted) == 0 {
		return nil, errors.New("anyone can send a header: give the proxy's address with --trusted-proxy")
	}
	if (len(cfg.OperatorGroups) > 0) != (cfg.GroupsHeader != "") {
		return nil, errors.New("--operator-group and --auth-groups-header go together")
	}
	var trusted []netip.Prefix
	for _, s := range cfg.Trusted {
		network, err := parseNetwork(strings.TrimSpace(s))
		if err != nil {
			return nil, err
		}
		trusted = append(trusted, network)
	}
	return func(w http.ResponseWriter, r *http.Request) (console.User, bool) {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // no network contains the zero address
		if !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(peer.Addr().Unmap().WithZone("")) }) {
			http.Error(w, "Reach this console through its proxy. If this is the proxy, add its address to --trusted-proxy.", http.StatusForbidden)
			return console.User{}, false
		}
		// Two values mean that the proxy added its own to the client's, instead of replacing it.
		names := r.Header.Values(cfg.UserHeader)
		if len(names) != 1 || !validName(names[0]) {
			http.Error(w, "The proxy must name one user in "+cfg.UserHeader+".", http.StatusUnauthorized)
			return console.User{}, false
		}
		user := console.User{Name: names[0]}
		if cfg.isOperator(user.Name, r.Header.Values(cfg.GroupsHeader)) {
			user.Role = console.Operator
		}
		return user, true
	}, nil
}

func (cfg ProxyConfig) isOperator(name string, groupHeaders []string) bool {
	if slices.Contains(cfg.Operators, name) || slices.Contains(cfg.Operators, "*") {
		return true
	}
	for group := range strings.SplitSeq(strings.Join(groupHeaders, ","), ",") {
		if group = strings.TrimSpace(group); group != "" && slices.Contains(cfg.OperatorGroups, group) {
			return true
		}
	}
	return false
}

func parseNetwork(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), nil
	}
	network, err := netip.ParsePrefix(s)
	if err != nil {
		return network, fmt.Errorf("trusted proxy %q is neither an address nor a network such as 10.0.4.0/24", s)
	}
	if network.Bits() == 0 {
		return network, fmt.Errorf("trusted proxy %s would let anyone be any user; give the proxy's own network", s)
	}
	return network, nil
}
