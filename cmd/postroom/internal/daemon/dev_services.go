package daemon

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// A service is one schema that dev migrates and relays.
type service struct{ database, schema string }

var defaultServices = []service{{"app", pgschema.Default}}

// name is what the console and the commands call it.
func (s service) name() string {
	if s.schema == pgschema.Default {
		return s.database
	}
	return s.database + "." + s.schema
}

// variable holds the URL of its database.
func (s service) variable() string {
	return strings.ToUpper(strings.ReplaceAll(s.database, "-", "_")) + "_URL"
}

// maxServices leaves most of the server's connections to the services themselves.
const maxServices = 20

var serviceForm = regexp.MustCompile(`^([a-z][a-z0-9_-]{0,62})(?::([\w-]+))?$`)

func parseServices(values []string) (services []service, err error) {
	if len(values) == 0 {
		return defaultServices, nil
	}
	if len(values) > maxServices {
		return nil, fmt.Errorf("dev serves at most %d services", maxServices)
	}
	for _, value := range values {
		m := serviceForm.FindStringSubmatch(value)
		if m == nil {
			return nil, fmt.Errorf("--service is %q; use DATABASE or DATABASE:SCHEMA, in up to 63 small letters, digits, _ and -, with a letter first", value)
		}
		s := service{m[1], cmp.Or(m[2], pgschema.Default)}
		if _, err := pgschema.Parse(s.schema); err != nil {
			return nil, fmt.Errorf("--service %s: %w", value, err)
		}
		if slices.Contains([]string{"TEMPLATE0_URL", "TEMPLATE1_URL", "DATABASE_URL", "POSTROOM_DATABASE_URL"}, s.variable()) {
			return nil, fmt.Errorf("--service %s: that name is reserved", value)
		}
		if slices.ContainsFunc(services, func(o service) bool { return o == s || o.database != s.database && o.variable() == s.variable() }) {
			return nil, fmt.Errorf("--service %s repeats an earlier one", value)
		}
		services = append(services, s)
	}
	return services, nil
}

// exports returns shell lines that point the commands and the services at the servers.
func exports(services []service, url func(database string) string, brokers string) string {
	export := func(name, value string) string { return "export " + name + "=" + shellWord(value) + "\n" }
	all, schema := url(services[0].database), services[0].schema
	var named, each []string
	for _, s := range services {
		named = append(named, s.name()+":"+s.schema+"="+url(s.database))
		if line := export(s.variable(), url(s.database)); !slices.Contains(each, line) {
			each = append(each, line)
		}
	}
	if slices.Equal(services, defaultServices) {
		each = nil // nobody chose the name, and APP_URL may mean something else
	}
	if len(services) > 1 {
		all, schema = strings.Join(named, " "), pgschema.Default
	}
	return export("POSTROOM_DATABASE_URL", all) + export("POSTROOM_SCHEMA", schema) + export("POSTROOM_BROKERS", brokers) + strings.Join(each, "")
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
