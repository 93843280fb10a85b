package source

import (
	"fmt"
	"regexp"
	"slices"
)

var (
	schemaFile = regexp.MustCompile(`^outbox_[A-Za-z0-9._-]+\.v[0-9]+(\.key)?\.(avsc|schema\.json)$`)
	// notInFile matches what only a consumed event's name may have, such as a slash.
	notInFile = regexp.MustCompile(`[^A-Za-z0-9._-]`)
)

// SchemaFile returns the name of the file that holds the derived schema of an event's payload or key.
func SchemaFile(event string, version int, isKey, isAvro bool) string {
	name := fmt.Sprintf("outbox_%s.v%d", notInFile.ReplaceAllString(event, "_"), version)
	if isKey {
		name += ".key"
	}
	if isAvro {
		return name + ".avsc"
	}
	return name + ".schema.json"
}

// IsSchemaFile reports whether [SchemaFile] may have made name.
func IsSchemaFile(name string) bool { return schemaFile.MatchString(name) }

// SchemaFiles returns the names of such files in the package's folder.
func (p *Package) SchemaFiles() ([]string, error) {
	names, err := p.fileNames()
	return slices.DeleteFunc(names, func(name string) bool { return !IsSchemaFile(name) }), err
}
