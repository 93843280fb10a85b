package pgio

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lib/pq"
)

var (
	// Other clients' own options, which change nothing about security.
	foreignOption = regexp.MustCompile(`^(pool_.*|x-.*|keepalives.*|tcp_user_timeout|pgbouncer|schema|supa|connection_limit|` +
		`default_query_exec_mode|statement_cache_\w+|description_cache_capacity|sslcompression|prepareThreshold|uselibpqcompat)$`)
	// The server's settings have an underscore or a dot in their names, but for a few.
	serverSetting = regexp.MustCompile(`^([a-z]\w*[_.][\w.]+|(?i:timezone|intervalstyle|role|jit|xmlbinary|xmloption))$`)
	securityName  = regexp.MustCompile(`(?i)^(use_?|db[_.])?(ssl|tls|gss|krb|require|channel|encrypt|trust|auth|verify)`)
	securityValue = regexp.MustCompile(`(?i)^(required?|verify[-_]?(ca|full|identity))$`)
	// After a wrong separator, a parameter becomes part of the value before it.
	parameterInValue = regexp.MustCompile(`(?i)(^|[?#;&,])\s*(ssl[\w -]*|host|server|port|database|dbname|user(name| id)?|password)=`)
	passwordStart    = regexp.MustCompile(`(?i)password|pwd`)
)

// strength orders the modes by what they demand. A registered tls.Config counts as the most.
func strength(mode pq.SSLMode) int {
	modes := []pq.SSLMode{"", pq.SSLModeDisable, pq.SSLModeAllow, pq.SSLModePrefer, pq.SSLModeRequire, pq.SSLModeVerifyCA, pq.SSLModeVerifyFull}
	if i := slices.Index(modes, mode); i >= 0 {
		return i
	}
	return len(modes)
}

func encrypts(mode pq.SSLMode) bool { return strength(mode) >= strength(pq.SSLModeRequire) }

// adapt deals with the parameters that lib/pq does not know, and would send to the server as settings.
// A demand for security is met or refused here, since the server would see it only after the login.
func adapt(cfg *pq.Config, source string) error {
	values := slices.AppendSeq([]string{cfg.Host, cfg.Database, cfg.User, cfg.Password, cfg.ApplicationName, cfg.Options}, maps.Values(cfg.Runtime))
	if slices.ContainsFunc(values, parameterInValue.MatchString) || strings.ContainsAny(cfg.Host, ";=") || strings.Contains(cfg.Host, "://") {
		return errors.New("its parameters run into each other; " + formsHint)
	}
	if isSocket(cfg.Host) && slices.ContainsFunc(cfg.Multi, func(next pq.ConfigMultihost) bool { return !isSocket(next.Host) }) {
		return errors.New("a socket's folder as the first host turns TLS off for the others; put it last")
	}
	if err := applySSL(cfg); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Runtime)) {
		switch value := cfg.Runtime[key]; {
		case key == "channel_binding" && value == "require" && cfg.SSLMode == pq.SSLModeVerifyFull, // which also defeats a man in the middle
			(key == "channel_binding" || key == "gssencmode") && (value == "prefer" || value == "disable"),
			foreignOption.MatchString(key) && !securityValue.MatchString(value):
			delete(cfg.Runtime, key)
		case securityName.MatchString(key) && keyName.MatchString(key):
			return fmt.Errorf("%s is not supported as it is given; use sslmode=verify-full, with sslrootcert for a private authority", key)
		case !serverSetting.MatchString(key) || securityValue.MatchString(value) || strings.Contains(value, "://"):
			return fmt.Errorf("%s is unknown; %s", parameterName(key, source), formsHint)
		}
	}
	return nil
}

func isSocket(host string) bool { return filepath.IsAbs(host) || strings.HasPrefix(host, "@") }

// applySSL turns other clients' ssl parameter into sslmode.
func applySSL(cfg *pq.Config) error {
	value, given := cfg.Runtime["ssl"]
	delete(cfg.Runtime, "ssl")
	want := pq.SSLMode(strings.ToLower(value))
	switch want {
	case "false", "0", pq.SSLModeDisable, pq.SSLModeAllow, pq.SSLModePrefer:
		return nil
	case "true", "1":
		want = pq.SSLModeVerifyFull // as JDBC and node-postgres take it
	case pq.SSLModeRequire, pq.SSLModeVerifyCA, pq.SSLModeVerifyFull:
	default:
		if given {
			return errors.New("ssl has an unknown value; use sslmode=verify-full")
		}
		return nil
	}
	explicit := cfg.SSLMode != "" && string(cfg.SSLMode) != os.Getenv("PGSSLMODE")
	if explicit && !encrypts(cfg.SSLMode) {
		return fmt.Errorf("ssl asks for TLS, and sslmode is %s; give sslmode alone", cfg.SSLMode)
	}
	// Beside ssl=true, sslmode says how much to verify.
	if named := strings.EqualFold(value, string(want)); (named || !explicit) && strength(want) > strength(cfg.SSLMode) {
		cfg.SSLMode = want
	}
	return nil
}

// parameterName quotes key unless it stands where it could be a piece of the password.
func parameterName(key, source string) string {
	i := strings.LastIndex(source, key)
	if i < 0 || !keyName.MatchString(key) || passwordStart.MatchString(source[:i]) || strings.Contains(source[i:], "@") {
		return "a parameter"
	}
	return "the parameter " + key
}

// checkTLSFiles refuses what lib/pq would pass over: without its sslrootcert, it accepts any certificate.
func checkTLSFiles(cfg pq.Config) error {
	if cfg.SSLInline || cfg.SSLMode != "" && !encrypts(cfg.SSLMode) {
		return nil
	}
	for name, path := range map[string]string{"sslrootcert": cfg.SSLRootCert, "sslcert": cfg.SSLCert} {
		if _, err := os.Stat(path); err != nil && path != "" && path != "system" {
			return fmt.Errorf("the file that %s names: %w", name, errors.Unwrap(err)) // the path may be a pasted key
		}
	}
	return nil
}
