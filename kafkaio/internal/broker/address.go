package broker

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode"
)

// Addresses is a parsed list of brokers.
type Addresses struct {
	Addrs []string
	// TLS and SASL are set if an address has a scheme that asks for them.
	TLS, SASL bool
}

// ParseAddresses accepts the forms in which consoles and configuration files give a bootstrap list.
// Its errors quote nothing, because what was pasted may hold a password.
func ParseAddresses(entries []string) (Addresses, error) {
	var list Addresses
	plain := false
	joined := strings.TrimSpace(strings.Join(entries, ","))
	joined = strings.TrimPrefix(joined, "bootstrap.servers=")
	if strings.Contains(joined, "@") {
		return list, errors.New("a broker address holds credentials; give host:port alone, and the login in the SASL settings")
	}
	fields := strings.FieldsFunc(joined, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r)
	})
	for _, field := range fields {
		if field == "[" || field == "]" { // around a JSON or YAML list of quoted addresses
			continue
		}
		n := len(list.Addrs) + 1
		if scheme, rest, ok := strings.Cut(field, "://"); ok {
			switch strings.ToLower(scheme) {
			case "kafka", "tcp":
			case "plaintext":
				plain = true
			case "sasl_plaintext":
				plain, list.SASL = true, true
			case "ssl", "tls", "kafka+ssl", "kafkas":
				list.TLS = true
			case "sasl_ssl":
				list.TLS, list.SASL = true, true
			default:
				return list, fmt.Errorf("broker address %d has an unknown scheme; give host:port, alone or after PLAINTEXT://, SSL://, SASL_PLAINTEXT:// or SASL_SSL://", n)
			}
			field = rest
		}
		addr, ok := hostPort(strings.TrimSuffix(field, "/"))
		if !ok {
			return list, fmt.Errorf("broker address %d is not host:port with a port from 1 to 65535", n)
		}
		list.Addrs = append(list.Addrs, addr)
	}
	if len(list.Addrs) == 0 {
		return list, errors.New("no brokers are set; give at least one as host:port")
	}
	if plain && list.TLS {
		return list, errors.New("the broker addresses mix TLS and plain-text schemes; list the addresses of one listener")
	}
	return list, nil
}

func hostPort(s string) (string, bool) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = s, "9092"
		if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
			host = s[1 : len(s)-1]
		}
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
		return "", false
	}
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}
	ip, zone, _ := strings.Cut(host, "%")
	if strings.ContainsFunc(host, odd) && (net.ParseIP(ip) == nil || strings.ContainsFunc(zone, odd)) {
		return "", false
	}
	return net.JoinHostPort(host, port), true
}
