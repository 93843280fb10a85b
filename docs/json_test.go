package docs

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
)

// An object maps each JSON field to its type, as json.md writes it. An embedded struct has the type "embedded".
type object map[string]string

// objects holds each object under the name of its Go type.
type objects map[string]object

// add records the structs that t contains, and returns the name that json.md gives to t.
func (o objects) add(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[time.Time]():
		return "time"
	case reflect.TypeFor[admin.Bytes]():
		return "bytes"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return o.add(t.Elem()) + "?"
	case reflect.Slice:
		return "[]" + o.add(t.Elem())
	case reflect.Map:
		return "object"
	case reflect.Struct:
		fields := object{}
		for f := range t.Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if f.Anonymous {
				fields[o.add(f.Type)] = "embedded"
			} else if f.IsExported() && name != "-" {
				fields[name] = o.add(f.Type)
			}
		}
		o[t.Name()] = fields
		return t.Name()
	default:
		return strings.TrimRight(t.Kind().String(), "0123456789")
	}
}

var (
	typedFields = regexp.MustCompile("((?:`\\w+`, )*`\\w+`) \\(([\\w\\[\\]?]+)\\)")
	embedded    = regexp.MustCompile("has the fields of `(\\w+)`")
)

// documentedObjects reads the third-level sections of json.md.
func documentedObjects(page string) objects {
	found := objects{}
	for _, section := range strings.Split(page, "\n### ")[1:] {
		name, body, _ := strings.Cut(section, "\n")
		found[name] = object{}
		for _, m := range embedded.FindAllStringSubmatch(body, -1) {
			found[name][m[1]] = "embedded"
		}
		for _, m := range typedFields.FindAllStringSubmatch(body, -1) {
			for field := range strings.SplitSeq(m[1], ", ") {
				found[name][strings.Trim(field, "`")] = m[2]
			}
		}
	}
	return found
}

func TestJSONReferenceMatchesAdmin(t *testing.T) {
	want := objects{}
	for _, root := range []any{
		admin.Status{}, admin.Report{}, admin.CaseList{}, admin.GroupList{}, admin.Detail{}, admin.Trace{}, admin.AuditList{},
		admin.ReplayList{}, admin.ReplayOutcome{}, admin.Erasure{}, admin.AdoptOutcome{}, admin.AsideList{}, admin.Outcome{}, admin.Count{}, admin.Alert{},
		admin.Verification{},
	} {
		want.add(reflect.TypeOf(root))
	}
	got := documentedObjects(read(t, "json.md"))
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if !maps.Equal(got[name], want[name]) {
			t.Errorf("json.md gives %s as\n%v\nbut it is\n%v", name, got[name], want[name])
		}
	}
	for name := range got {
		if want[name] == nil {
			t.Errorf("json.md describes %s, which nothing returns", name)
		}
	}
}
