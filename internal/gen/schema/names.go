package schema

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
)

var (
	notInWord  = regexp.MustCompile(`[^A-Za-z0-9]+`)
	notInName  = regexp.MustCompile(`[^A-Za-z0-9_]`)
	typeSyntax = strings.NewReplacer("[]", " List ", "map[", " Map ", "[", " Of ", ",", " And ")
)

// camel makes a name for a type. Its first letter is a capital, which keeps it apart from Avro's own types.
func camel(text string) string {
	var b strings.Builder
	for _, word := range notInWord.Split(text, -1) {
		if word != "" {
			b.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	if !shape.AvroName.MatchString(b.String()) {
		return "Type" + b.String()
	}
	return b.String()
}

// identifier makes a name for a field or a part of a namespace.
func identifier(text string) string {
	if text = notInName.ReplaceAllString(text, "_"); !shape.AvroName.MatchString(text) {
		return "_" + text
	}
	return text
}

// namespace is by default made of the topic, which an event keeps for good. Its Go package may move.
func namespace(pkg *model.Package, e *model.Event) string {
	parts := strings.Split(e.Topic, ".")
	for i, part := range parts {
		parts[i] = identifier(part)
	}
	return cmp.Or(pkg.Namespace, strings.Join(parts, "."))
}

// recordName comes from the event's name, so that its Go type may be renamed. Each version has a name of its own,
// and thus a subject of its own where subjects are named after records.
func recordName(pkg *model.Package, e *model.Event) string {
	name := e.Schema.Record
	if name == "" {
		if name = camel(e.Name); e.Version > 1 {
			name += "V" + strconv.Itoa(e.Version)
		}
	}
	if strings.Contains(name, ".") {
		return name
	}
	return namespace(pkg, e) + "." + name
}

// split returns the parts of a full name.
func split(full string) (namespace, name string) {
	i := strings.LastIndexByte(full, '.')
	return full[:max(i, 0)], full[i+1:]
}
