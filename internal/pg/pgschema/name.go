// Package pgschema points SQL at the configured schema and checks that schema's version.
package pgschema

import (
	"fmt"
	"regexp"
	"strings"
)

// Default is the schema's name unless the user chose another.
const Default = "postroom"

// Name is a validated schema name. The zero value is [Default].
type Name struct{ name string }

// The alphabet is narrow so that a name is safe inside identifiers, string literals and function bodies alike.
var validName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,62}$`)

// Parse validates a schema name. The empty string means [Default].
func Parse(name string) (Name, error) {
	if name == "" || name == Default {
		return Name{}, nil
	}
	if !validName.MatchString(name) || strings.HasPrefix(name, "pg_") {
		return Name{}, fmt.Errorf("schema name %q: use 1 to 63 letters, digits, _ or -, starting with a letter or _, and not with pg_", name)
	}
	return Name{name}, nil
}

// String returns the name as the catalog spells it.
func (n Name) String() string {
	if n.name == "" {
		return Default
	}
	return n.name
}

// Quoted returns the name as an SQL identifier.
func (n Name) Quoted() string { return `"` + n.String() + `"` }

// SQL rewrites every "postroom." qualifier in stmt to this schema.
func (n Name) SQL(stmt string) string {
	if n.name == "" {
		return stmt
	}
	return strings.ReplaceAll(stmt, Default+".", n.Quoted()+".")
}
