package pgschema

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// MaxFound is the most schemas that a pattern may match in one database.
const MaxFound = 10_000

var validPattern = regexp.MustCompile(`^[A-Za-z_*][A-Za-z0-9_*-]{0,62}$`)

// IsPattern reports whether s stands for several schemas. A * in it matches any text, or none.
func IsPattern(s string) bool { return strings.Contains(s, "*") }

// CheckPattern refuses a pattern that no valid name can match.
func CheckPattern(s string) error {
	if !validPattern.MatchString(s) || strings.HasPrefix(s, "pg_") {
		return fmt.Errorf("schema pattern %q: use 1 to 63 letters, digits, _, - or *, starting with a letter, _ or *, and not with pg_", s)
	}
	return nil
}

// Match reports whether [Find] would return a schema of this name.
func Match(pattern, schema string) bool {
	matches, _ := path.Match(pattern, schema) // a malformed pattern matches nothing
	_, err := Parse(schema)
	return matches && err == nil && schema != "" && schema != "public" && schema != "information_schema"
}

// Under returns the name of this schema's outbox, if the pattern of the list's entry found it.
func (n Name) Under(entry string) string {
	if entry == "" {
		return n.String()
	}
	return entry + "." + n.String()
}

// The pattern is spliced in, which its alphabet makes safe, so that the query needs no transaction.
const findSQL = `SELECT coalesce(pg_catalog.string_agg(name, ' ' ORDER BY name COLLATE "C"), '') FROM (
	SELECT nspname::text AS name FROM pg_catalog.pg_namespace
	WHERE nspname LIKE '%s' ESCAPE '!' AND nspname ~ '^[A-Za-z_][A-Za-z0-9_-]*$'
		AND nspname !~ '^pg_' AND nspname NOT IN ('public', 'information_schema') LIMIT %d) found`

var toLike = strings.NewReplacer("_", "!_", "*", "%")

// Find returns the schemas that match pattern, migrated or not, sorted. It passes over those that PostgreSQL
// makes, public among them, and those whose names [Parse] refuses. More than [MaxFound] is an error.
func Find(ctx context.Context, q Querier, pattern string) ([]Name, error) {
	return FindBy(scanOn(ctx, q), pattern)
}

// FindBy is [Find] for any driver.
func FindBy(scan Scan, pattern string) ([]Name, error) {
	if err := CheckPattern(pattern); err != nil {
		return nil, err
	}
	var list string
	if err := scan(fmt.Sprintf(findSQL, toLike.Replace(pattern), MaxFound+1), &list); err != nil {
		return nil, fmt.Errorf("find the schemas %s: %w", pattern, err)
	}
	var found []Name
	for word := range strings.FieldsSeq(list) {
		name, err := Parse(word)
		if err != nil {
			return nil, err
		}
		found = append(found, name)
	}
	if len(found) > MaxFound {
		return nil, fmt.Errorf("over %d schemas match %s; split them between several entries", MaxFound, pattern)
	}
	return found, nil
}
