// Package importer turns another team's AsyncAPI document, JSON Schema or Avro schema into a Go file of consumed events.
// The generator then gives those their handlers, as it would hand-written ones.
//
// Package document reads the files. asyncapi.go finds the messages in them, and events.go settles each one's topic and type.
// The schema files and avro.go make Go types of the payloads, names.go names those, and render.go writes them.
package importer

import (
	"fmt"
	"go/token"
	"path/filepath"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
)

// Options are the user's choices, and what the file lacks.
type Options struct {
	// Messages and Channels choose what to import. Empty means all.
	Messages, Channels []string
	// Topics is by channel. Types, Names and IDs are by message. The key "" stands for all.
	Topics, Types, Names, IDs map[string]string
	// Params has the values of the parameters in addresses.
	Params map[string]string
	// TypeHeader or TypeField says where records have their type.
	TypeHeader, TypeField string
	// Any imports what Go cannot express as any.
	Any bool
}

// A Target is the package that an import writes into.
type Target struct {
	Package string
	// Stem starts the names of the files.
	Stem string
	// Source is the imported file's path as the output shows it.
	Source string
	// Declared has the names that the package's other files declare.
	Declared map[string]bool
	// Upgraded has the types that its upgrade functions take.
	Upgraded map[string]bool
}

// A Result is what an import would write.
type Result struct {
	Code []byte
	// Schemas are the files that Code names, by name.
	Schemas map[string][]byte
	Events  []Event
}

// An Event is one that Code declares.
type Event struct {
	GoName, Type, Topic string
	// Pos is where the file describes it.
	Pos token.Position
	// Takes says which of the topic's records reach it.
	Takes string
	// HasID is set if it has an id for records that bring none, and NeedsCodec if its payload is not plain JSON.
	HasID, NeedsCodec bool
}

type importer struct {
	Options
	*schemaReader
	target Target
	root   *node
	// avroTypes has the types of the Avro schemas so far, to be shared where they are the same. Both maps are by full name.
	avroTypes    map[string][]*goType
	avroDeclared map[string]avroDeclaration
}

// otherLanguages are known by their extensions, since their text would only be reported as broken JSON or YAML.
var otherLanguages = map[string]string{
	".avdl":  "Avro IDL; make .avsc files of it with avro-tools idl2schemata, and import one",
	".proto": "Protobuf; compile it with protoc, and declare an alias of the message with the words consumed schema=protobuf",
}

// Import reads the file at path, which is absolute. It returns nil if it has reported a problem that fails the run.
func Import(path string, opts Options, target Target, problems *diag.List) (*Result, error) {
	if advice, ok := otherLanguages[strings.ToLower(filepath.Ext(path))]; ok {
		return nil, fmt.Errorf("%s is %s", target.Source, advice)
	}
	before := problems.Errors()
	files := document.NewSet(problems)
	root, err := files.Load(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", target.Source, err)
	}
	if root == nil {
		return nil, nil
	}
	im := &importer{Options: opts, target: target, root: root, avroTypes: map[string][]*goType{}, avroDeclared: map[string]avroDeclaration{}}
	im.schemaReader = &schemaReader{
		files: files, problems: problems, useAny: opts.Any, made: map[string]*goType{}, open: map[*goType]bool{}, ids: map[*node]int{},
	}
	events := im.events(im.messages())
	types := im.nameTypes(events)
	for _, e := range events {
		im.findID(e)
	}
	if problems.Errors() > before {
		return nil, nil
	}
	return im.render(events, types)
}

// setAside keeps problems out of the run's, since they may concern a message that is not chosen. done returns them.
func (im *importer) setAside() (done func() []diag.Problem) {
	kept, stopped := *im.problems, im.stopped
	*im.problems = diag.List{}
	return func() []diag.Problem {
		aside := im.problems.Sorted()
		*im.problems = kept
		if im.stopped && !stopped { // nothing is read after that
			for _, p := range aside {
				im.problems.Errorf(p.Pos, "%s", p.Text)
			}
		}
		return aside
	}
}

// messages returns all that the file describes, chosen or not.
func (im *importer) messages() []*message {
	root := im.root
	switch {
	case root.Get("asyncapi") != nil:
		return im.asyncAPI()
	case root.Get("openapi") != nil || root.Get("swagger") != nil:
		im.problems.Errorf(root.Pos, "this is an OpenAPI document, which has no events; import a file with only {\"$ref\": \"THIS-FILE#/components/schemas/NAME\"}")
	case root.Get("protocol") != nil && root.Get("types") != nil:
		im.problems.Errorf(root.Pos, "this is an Avro protocol; import the schema (.avsc) of one record")
	case root.Get("schema").Is(document.String):
		im.problems.Errorf(root.Get("schema").Pos, "this is a registry's answer, with the schema in a string; save the schema alone, as /subjects/SUBJECT/versions/latest/schema gives it")
	case isAvro(root):
		return im.avroMessages()
	case isJSONSchema(root):
		return []*message{{at: root, payload: root, channel: &channel{at: root}}}
	case firstOf([]*node{root}, "definitions", "$defs") != nil:
		return im.definitions()
	default:
		im.problems.Errorf(root.Pos, "this is not an AsyncAPI document, a JSON Schema or an Avro schema: it has no \"asyncapi\", \"type\" or \"properties\"; "+
			"for a sample of a message, declare the event by hand")
	}
	return nil
}

// isJSONSchema does not go by the keywords that a sample of a message may well have as fields.
func isJSONSchema(root *node) bool {
	has := func(keywords ...string) bool { return firstOf([]*node{root}, keywords...) != nil }
	return has("type", "properties", "$ref", "allOf", "oneOf", "anyOf", "additionalProperties", "patternProperties", "prefixItems") ||
		has("$schema", "$id") && has("enum", "items", "required")
}

func isAvro(root *node) bool {
	kind := root.Get("type").Scalar()
	return root.Is(document.List) || root.Get("fields").Is(document.List) || kind == "record" || kind == "enum" || kind == "fixed" || kind == "map" ||
		strings.HasSuffix(strings.ToLower(root.Pos.Filename), ".avsc")
}

// definitions offers the schemas of a file that is no schema itself.
func (im *importer) definitions() []*message {
	var all []*message
	var names []string
	ch := &channel{at: im.root}
	for name, n := range firstOf([]*node{im.root}, "definitions", "$defs").Members() {
		all, names = append(all, &message{at: n, payload: n, channel: ch, names: []string{name}}), append(names, name)
	}
	if len(all) != 1 && len(im.Messages) == 0 {
		im.problems.Errorf(im.root.Pos, "this file has only definitions; say which are events with --message%s", diag.Hint("", names))
		return nil
	}
	// The others are its parts, and not on the topic.
	for _, m := range all {
		m.part = len(im.Messages) > 0 && !m.isOneOf(im.Messages)
	}
	return all
}
