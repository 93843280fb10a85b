package compat

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

var snakeCase = regexp.MustCompile(`^[a-z][a-z0-9]*(_[a-z0-9]+)*$`)

// JSONFields lists the path and the type of each field in the JSON of documents, by their names.
// It fails the test for a field that is not named in snake case.
func JSONFields(t testing.TB, documents map[string]any) (lines []string) {
	t.Helper()
	var walk func(path, null string, typ reflect.Type)
	walk = func(path, null string, typ reflect.Type) {
		switch kind := typ.Kind(); {
		case kind == reflect.Pointer:
			walk(path, " or null", typ.Elem())
		case typ == reflect.TypeFor[json.RawMessage]():
			lines = append(lines, path+": any"+null)
		case typ.Implements(reflect.TypeFor[json.Marshaler]()):
			lines = append(lines, path+": "+strings.ToLower(typ.Name())+null)
		case kind == reflect.Slice:
			walk(path+"[]", "", typ.Elem())
		case kind == reflect.Struct:
			for _, f := range reflect.VisibleFields(typ) {
				if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); f.IsExported() && !f.Anonymous {
					if !snakeCase.MatchString(name) {
						t.Errorf("%s.%s has the JSON name %q", typ, f.Name, name)
					}
					walk(path+"."+name, "", f.Type)
				}
			}
		default:
			lines = append(lines, path+": "+strings.TrimSuffix(kind.String(), "64")+null)
		}
	}
	for name, document := range documents {
		walk(name, "", reflect.TypeOf(document))
	}
	return lines
}
