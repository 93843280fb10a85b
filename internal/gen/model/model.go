// Package model checks a package's directives against its types, and gives the events that they declare.
package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/gen/source"
)

// A Package is everything that one Go package declares.
type Package struct {
	*source.Package
	// Title and Version are the AsyncAPI document's.
	Title, Version string
	// Namespace is that of derived schemas, if the package gives one.
	Namespace string
	// Events are sorted by name, then version.
	Events []*Event
	Defs   shape.Defs
	// Partial is set if a declaration was too faulty to tell which event it is.
	Partial bool
}

// An Event is one version of an event.
type Event struct {
	Name, Topic string
	Version     int
	ContentType string
	Key, ID     []Part
	Type        *types.TypeName
	Doc         string
	Payload     *shape.Shape
	// Consumed is set for another team's event, which has handlers and no publisher.
	Consumed bool
	// TypeHeader or TypeField says where a consumed event's records have their type.
	TypeHeader, TypeField string
	// DeadLetterUnhandled is set if other types on a consumed event's topic must not be ignored.
	DeadLetterUnhandled bool
	Schema              Schema
	// NoCopy is set if the type holds a lock, as Protobuf's do, and so is passed by pointer.
	NoCopy bool
	// Previous and Next are the neighbouring versions, and Upgrade leads here from Previous.
	Previous, Next *Event
	Upgrade        *Upgrade
	Directive      *directive.Directive
	// Faulty is set if a problem was reported, so that parts may be missing.
	Faulty bool
}

// OptionPos returns where an option is given, or else where the directive is.
func (e *Event) OptionPos(name string) token.Position {
	if v, ok := e.Directive.Options[name]; ok {
		return v.Pos
	}
	return e.Directive.Pos
}

// Topics returns the events' topics, sorted.
func (p *Package) Topics() []string {
	var topics []string
	for _, e := range p.Events {
		topics = append(topics, e.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

type builder struct {
	*Package
	problems *diag.List
	shapes   *shape.Builder
	checker  *shape.Checker
}

// Build reads the directives of src, which must have been type-checked.
func Build(src *source.Package, problems *diag.List) *Package {
	b := &builder{&Package{Package: src, Title: src.Path, Version: "1.0.0", Partial: src.Partial}, problems, shape.NewBuilder(src, problems), shape.NewChecker(src, problems)}
	var api *directive.Directive
	declared := map[*ast.TypeSpec]bool{}
	for _, site := range src.Sites {
		switch site.Verb {
		case directive.Schema:
			b.schema(site)
		case directive.Format:
			b.format(site)
		case directive.RoundTrip:
			for _, pos := range b.subjects(site) {
				b.checker.Vouch(pos)
			}
		case directive.API:
			if api != nil {
				problems.Errorf(site.Pos, "a second outbox:api in this package; keep one")
			}
			api = site.Directive
			b.Title, b.Version = cmp.Or(api.Options["title"].Text, b.Title), cmp.Or(api.Options["version"].Text, b.Version)
			if v, ok := api.Options["namespace"]; ok {
				b.Namespace = v.Text
				b.checkFullName(v)
			}
		case directive.Event:
			if declared[site.Type] {
				problems.Errorf(site.Pos, "%s is already an event; give each event and version a type of its own, as in `type Other %[1]s`", site.Type.Name.Name)
				b.Partial = true
				continue
			}
			declared[site.Type] = true
			if e := b.event(site); e != nil {
				b.Events = append(b.Events, e)
			} else {
				b.Partial = true
			}
		}
	}
	slices.SortStableFunc(b.Events, func(x, y *Event) int {
		return cmp.Or(strings.Compare(x.Name, y.Name), strings.Compare(x.Scope(), y.Scope()), cmp.Compare(x.Version, y.Version))
	})
	for _, e := range b.Events {
		before := problems.Errors()
		e.Payload = b.shapes.Of(e.Type, e.IsJSON())
		if e.IsJSON() && e.Consumed {
			b.checker.CheckReading(e.Type)
		} else if e.IsJSON() {
			b.checker.Check(e.Type)
		}
		e.Faulty = e.Faulty || problems.Errors() > before
		if e.IsJSON() && !e.Consumed && !e.Faulty && e.Payload.Kind == shape.Custom && e.Payload.Schema == nil {
			problems.Notef(b.Position(e.Type.Pos()), "%s has its own MarshalJSON, so its fields are neither guarded nor published; describe them with //outbox:schema", e.Type.Name())
		}
	}
	b.Defs = b.shapes.Defs
	if !b.Partial {
		b.shapes.ReportUnused()
	}
	b.linkVersions()
	b.checkConsumed()
	return b.Package
}

func (b *builder) schema(site directive.Site) {
	schema, err := checkSchema(site.Arg.Text)
	if err != nil {
		b.problems.Errorf(site.Arg.Pos, `outbox:schema takes one JSON Schema (draft 7) object, such as {"type": "string"}: %s`,
			strings.Join(strings.Fields(err.Error()), " "))
		return
	}
	for _, pos := range b.subjects(site) {
		b.shapes.Declare(pos, schema, site.Pos)
	}
}

// subjects returns where the type or the fields that a directive is on have their names.
func (b *builder) subjects(site directive.Site) []token.Pos {
	if site.Type != nil {
		return []token.Pos{site.Type.Name.Pos()}
	}
	if len(site.Field.Names) == 0 {
		b.problems.Errorf(site.Pos, "outbox:%s has no effect on an embedded field; give the field a name", site.Verb)
	}
	var names []token.Pos
	for _, name := range site.Field.Names {
		names = append(names, name.Pos())
	}
	return names
}

// checkSchema returns the schema with its keys sorted, so that equal schemas are equal bytes.
func checkSchema(text string) (json.RawMessage, error) {
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if _, ok := doc.(map[string]any); !ok {
		return nil, errNotObject
	}
	if refers(doc) {
		return nil, errRef
	}
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft7)
	c.UseLoader(jsonschema.SchemeURLLoader{}) // reads no file and no network
	if err := c.AddResource("urn:schema", doc); err != nil {
		return nil, err
	}
	if _, err := c.Compile("urn:schema"); err != nil {
		return nil, err
	}
	return json.Marshal(doc)
}

var (
	errNotObject = errors.New("this is not an object")
	errRef       = errors.New("$ref would point elsewhere inside the AsyncAPI document, so write the schema out")
)

func refers(doc any) bool {
	switch doc := doc.(type) {
	case []any:
		return slices.ContainsFunc(doc, refers)
	case map[string]any:
		_, found := doc["$ref"].(string)
		return found || slices.ContainsFunc(slices.Collect(maps.Values(doc)), refers)
	}
	return false
}
