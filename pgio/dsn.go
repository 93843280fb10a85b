package pgio

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lib/pq"
)

// No error in this file quotes its input, since any part of a malformed URL may be a piece of the password.
const (
	formsHint  = "write postgresql://user:password@host:port/database?sslmode=verify-full, or lower-case key=value pairs with spaces between them and 'quotes' around a value with spaces"
	encodeHint = "; percent-encode any of @ / ? # % in the password"
)

var (
	urlScheme = regexp.MustCompile(`^(?i:(jdbc:)?postgres(ql)?(\+\w+)?)://`)
	keyName   = regexp.MustCompile(`^[\w.-]+$`)
	// lib/pq's errors quote the input. Only what follows "wrong value for" is a name of its own.
	quotedInput = regexp.MustCompile(`(wrong value for "\w+")|"(?:[^"\\]|\\.)*"`)
)

// parse returns the settings of s, the environment and the service file, with this package's defaults.
func parse(s string) (cfg pq.Config, err error) {
	s = strings.TrimSpace(s)
	if len(s) > 1 && (s[0] == '"' || s[0] == '\'') && s[len(s)-1] == s[0] {
		s = s[1 : len(s)-1] // env files keep the quotes that a shell would remove
	}
	dsn := s
	if scheme := urlScheme.FindString(s); s == "" {
		return cfg, errors.New("it is empty")
	} else if scheme != "" {
		if dsn, err = urlToPairs(s[len(scheme):]); err != nil {
			return cfg, err
		}
	}
	if !utf8.ValidString(dsn) || strings.ContainsRune(dsn, 0) {
		return cfg, errors.New("it has a NUL byte, or is not UTF-8")
	}
	if v := os.Getenv("PGSSLMINPROTOCOLVERSION"); v != "" { // lib/pq looks for it under another name
		dsn = pairs(map[string]string{"ssl_min_protocol_version": v}) + dsn
	}
	if cfg, err = pq.NewConfig(dsn); err != nil {
		return cfg, fmt.Errorf("%s; %s", quotedInput.ReplaceAllString(err.Error(), "$1"), formsHint)
	}
	if cfg.Service != "" { // lib/pq lets the service file overrule the URL
		if own, err := pq.NewConfig(dsn + " service=''"); err == nil && strength(own.SSLMode) > strength(cfg.SSLMode) {
			cfg.SSLMode = own.SSLMode
		}
	}
	if err := adapt(&cfg, s); err != nil {
		return pq.Config{}, err
	}
	// lib/pq takes no sslmode for require, which is right if another setting speaks of TLS.
	if cfg.SSLMode == "" && cfg.SSLRootCert+cfg.SSLCert == "" && cfg.SSLMinProtocolVersion == "" && cfg.SSLNegotiation != pq.SSLNegotiationDirect {
		cfg.SSLMode = pq.SSLModePrefer
	}
	if cfg.TargetSessionAttrs == "" && len(cfg.Multi) > 0 {
		cfg.TargetSessionAttrs = pq.TargetSessionAttrsReadWrite
	}
	if cfg.ConnectTimeout <= 0 {
		cfg.ConnectTimeout = 5 * time.Second
	}
	return cfg, nil
}

// urlToPairs splits libpq's form of URL. lib/pq's own conversion misreads a list of hosts, ends the
// URL at a #, and drops a malformed parameter without a word.
func urlToPairs(s string) (string, error) {
	s, query, _ := strings.Cut(s, "?")
	authority, database, _ := strings.Cut(s, "/")
	if strings.Contains(database, "@") {
		return "", errors.New("it has an @ after the host" + encodeHint)
	}
	set := map[string]string{"dbname": database}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		set["user"], set["password"], _ = strings.Cut(authority[:at], ":")
		authority = authority[at+1:]
	}
	var hosts, ports []string
	for address := range strings.SplitSeq(authority, ",") {
		host, port := address, ""
		if colon := strings.LastIndexByte(address, ':'); colon > strings.LastIndexByte(address, ']') {
			host, port = address[:colon], address[colon+1:]
			if _, err := strconv.ParseUint(port, 10, 16); err != nil && port != "" {
				return "", errors.New("a port is not a number from 0 to 65535" + encodeHint)
			}
		}
		hosts, ports = append(hosts, strings.Trim(host, "[]")), append(ports, port)
	}
	set["host"] = strings.Join(hosts, ",")
	if strings.Join(ports, "") != "" {
		ports[0] = cmp.Or(ports[0], "5432") // lib/pq fills in the others
		set["port"] = strings.Join(ports, ",")
	}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || !keyName.MatchString(key) {
			return "", errors.New("a parameter after ? is not name=value" + encodeHint)
		}
		if key == "options" {
			value = strings.ReplaceAll(value, "+", " ") // as url.Values writes it
		}
		if earlier, twice := set[key]; twice && earlier != value && securityName.MatchString(key) {
			return "", fmt.Errorf("it gives %s twice; keep one", key)
		}
		set[key] = value
	}
	for key, value := range set {
		var err error
		if set[key], err = url.PathUnescape(value); err != nil {
			return "", errors.New("it has a % without two hexadecimal digits" + encodeHint)
		}
		if value == "" && key != "ssl" && key != "sslmode" {
			delete(set, key)
		}
	}
	return pairs(set), nil
}

// pairs returns the key=value form, password included.
func pairs(set map[string]string) string {
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(set)) {
		fmt.Fprintf(&b, "%s='%s' ", key, quote.Replace(set[key]))
	}
	return b.String()
}

// format writes cfg out again for lib/pq's listener, which takes no Config.
func format(cfg pq.Config) string {
	set := maps.Clone(cfg.Runtime)
	for field, value := range reflect.ValueOf(cfg).Fields() {
		// lib/pq refuses the zero value of its own types.
		if key := field.Tag.Get("postgres"); key != "" && key != "-" && (!value.IsZero() || field.Type.PkgPath() == "") {
			set[key] = fmt.Sprint(value)
		}
	}
	set["service"], set["connect_timeout"] = "", fmt.Sprint(int64(cfg.ConnectTimeout/time.Second))
	for _, next := range cfg.Multi {
		set["host"] += "," + next.Host
		set["port"] += fmt.Sprint(",", next.Port)
		if cfg.Hostaddr.IsValid() {
			address, _ := next.Hostaddr.MarshalText() // empty if there is none
			set["hostaddr"] += "," + string(address)
		}
	}
	return pairs(set)
}
