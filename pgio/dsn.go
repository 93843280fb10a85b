package pgio

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// settings are libpq's connection parameters. No error in this file quotes its input,
// since any part of a malformed URL may be a piece of the password.
type settings map[string]string

var (
	urlScheme = regexp.MustCompile(`^(?i:(jdbc:)?postgres(ql)?(\+\w+)?)://`)
	anyScheme = regexp.MustCompile(`^[\w+:.-]+://`)
	keyValue  = regexp.MustCompile(`(?s)^([\w.-]+)\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*|$)(?:\s+|$)`)
	keyName   = regexp.MustCompile(`^[\w.-]+$`)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
)

const encodeHint = "; percent-encode any of @ / ? # % in the password"

func parse(s string) (settings, error) {
	s = strings.TrimSpace(s)
	if len(s) > 1 && (s[0] == '"' || s[0] == '\'') && s[len(s)-1] == s[0] {
		s = s[1 : len(s)-1] // env files keep the quotes that a shell would remove
	}
	switch scheme := urlScheme.FindString(s); {
	case s == "":
		return nil, errors.New("it is empty")
	case scheme != "":
		return parseURL(s[len(scheme):])
	case anyScheme.MatchString(s):
		return nil, errors.New("it must start with postgresql://")
	}
	set := settings{}
	for s != "" {
		m := keyValue.FindStringSubmatch(s)
		if m == nil {
			return nil, errors.New("it is neither postgresql://user:password@host:port/database nor key=value pairs; put 'quotes' around a value with spaces")
		}
		value := m[2]
		if strings.HasPrefix(value, "'") {
			value = value[1 : len(value)-1]
		}
		set[m[1]] = escaped.ReplaceAllString(value, "$1")
		s = s[len(m[0]):]
	}
	return set, nil
}

// parseURL reads libpq's form, whose list of hosts net/url and lib/pq both misread.
func parseURL(s string) (settings, error) {
	s, query, _ := strings.Cut(s, "?")
	authority, database, _ := strings.Cut(s, "/")
	if strings.Contains(database, "@") {
		return nil, errors.New("it has an @ after the host" + encodeHint)
	}
	raw := map[string]string{"dbname": database}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		raw["user"], raw["password"], _ = strings.Cut(authority[:at], ":")
		authority = authority[at+1:]
	}
	var hosts, ports []string
	for address := range strings.SplitSeq(authority, ",") {
		host, port := address, ""
		if colon := strings.LastIndexByte(address, ':'); colon > strings.LastIndexByte(address, ']') {
			host, port = address[:colon], address[colon+1:]
			if _, err := strconv.ParseUint(port, 10, 16); err != nil && port != "" {
				return nil, errors.New("a port is not a number from 0 to 65535" + encodeHint)
			}
		}
		hosts, ports = append(hosts, strings.Trim(host, "[]")), append(ports, port)
	}
	raw["host"] = strings.Join(hosts, ",")
	if strings.Join(ports, "") != "" {
		for i := range ports {
			if ports[i] == "" {
				ports[i] = "5432"
			}
		}
		raw["port"] = strings.Join(ports, ",")
	}
	for pair := range strings.SplitSeq(query, "&") {
		key, value, ok := strings.Cut(pair, "=")
		if pair == "" {
			continue
		}
		if !ok || !keyName.MatchString(key) {
			return nil, errors.New("a parameter after ? is not name=value" + encodeHint)
		}
		if key == "options" {
			value = strings.ReplaceAll(value, "+", " ") // as url.Values writes it
		}
		raw[key] = value
	}
	set := settings{}
	for key, value := range raw {
		plain, err := url.PathUnescape(value)
		if err != nil {
			return nil, errors.New("it has a % without two hexadecimal digits" + encodeHint)
		}
		if plain != "" {
			set[key] = plain
		}
	}
	return set, nil
}

// Other clients' own options, which lib/pq would send to the server as settings and be refused.
var foreignOption = regexp.MustCompile(`^(pool_.*|x-.*|keepalives.*|tcp_user_timeout|pgbouncer|schema|supa|connection_limit|` +
	`default_query_exec_mode|statement_cache_\w+|description_cache_capacity|sslcompression|prepareThreshold|uselibpqcompat)$`)

// adapt removes what lib/pq does not know, but never a demand for security that it cannot meet.
func (s settings) adapt() error {
	maps.DeleteFunc(s, func(key, _ string) bool { return foreignOption.MatchString(key) })
	if s["ssl"] == "true" && s["sslmode"] == "" {
		s["sslmode"] = "require"
	}
	if s["channel_binding"] == "require" && s["sslmode"] != "verify-full" {
		return errors.New("channel_binding=require is not supported; set sslmode=verify-full, which also defeats a man in the middle")
	}
	if s["gssencmode"] == "require" {
		return errors.New("gssencmode=require is not supported; use sslmode=verify-full")
	}
	for _, key := range []string{"ssl", "channel_binding", "gssencmode"} {
		delete(s, key)
	}
	for _, value := range s {
		if strings.ContainsRune(value, 0) {
			return errors.New("it contains a NUL byte")
		}
	}
	return nil
}

// dsn returns the key=value form, password included.
func (s settings) dsn() string {
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&b, "%s='%s' ", key, quote.Replace(s[key]))
	}
	return b.String()
}
