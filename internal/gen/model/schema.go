package model

import (
	"go/types"
	"mime"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/directive"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/gen/source"
	"github.com/postroom/postroom/internal/wire"
)

// The formats of schemas.
const (
	Avro       = "avro"
	JSONSchema = "json"
	Protobuf   = "protobuf"
)

// contentTypes holds the default of each format. A registry's prefix makes JSON something else, so its type must not say JSON.
var contentTypes = map[string]string{Avro: "application/avro", JSONSchema: "application/x-registry-json", Protobuf: "application/protobuf"}

// A Schema is what an event declares for a schema registry. The zero value is nothing.
type Schema struct {
	Format string
	// Value and Key describe the payload and the key. A Protobuf event has no Value, and its Key.Text names a message.
	Value, Key *SchemaText
	// Record is the full name of the payload's record.
	Record string
}

// A SchemaText is one schema.
type SchemaText struct {
	// File is the user's file in the package's folder. If it is empty, the schema is derived.
	File string
	// Text is compact JSON. Package schema sets it, and Record, unless it reports a problem.
	Text string
}

// KeyText returns the key's schema, or "".
func (s Schema) KeyText() string {
	if s.Key == nil {
		return ""
	}
	return s.Key.Text
}

// IsProtobuf reports whether the payload is a Protobuf message in its own encoding.
func (e *Event) IsProtobuf() bool { return !e.IsJSON() && isMessage(e.Type.Type()) }

func isMessage(t types.Type) bool {
	method, _, _ := types.LookupFieldOrMethod(t, true, nil, "ProtoReflect")
	return method != nil
}

// readSchema reads the options schema, key-schema and record of an event that has a type.
func (b *builder) readSchema(e *Event) {
	options, s := e.Directive.Options, &e.Schema
	if v, ok := options["schema"]; ok {
		if s.Format, s.Value = b.schemaOption(v); s.Format == "" {
			return
		}
		media, _, _ := mime.ParseMediaType(e.ContentType) // a faulty one is reported already
		switch _, given := options["content-type"]; {
		case s.Format == Protobuf && !isMessage(e.Type.Type()):
			b.problems.Errorf(v.Pos, "%s is not a Protobuf message; use schema=avro or schema=json, or put the directive on the message", e.Type.Name())
		case !given:
			e.ContentType = contentTypes[s.Format]
		case s.Format != JSONSchema && wire.IsJSON(e.ContentType) && media != "":
			b.problems.Errorf(e.OptionPos("content-type"), "the payload is not JSON; remove content-type, for %s", contentTypes[s.Format])
		}
	} else if _, ok := options["key-schema"]; ok && e.IsProtobuf() {
		s.Format = Protobuf
	}
	if v, ok := options["record"]; ok {
		if s.Record = v.Text; s.Value == nil || s.Value.File != "" {
			b.problems.Errorf(v.Pos, "record names a schema that outboxgen derives; use it with schema=avro or schema=json")
		}
		b.checkFullName(v)
	}
	v, ok := options["key-schema"]
	_, keyed := options["key"]
	switch {
	case !ok:
	case s.Format == "":
		b.problems.Errorf(v.Pos, "key-schema needs a schema for the payload too; add schema=avro or schema=json")
	case !keyed:
		b.problems.Errorf(v.Pos, "the event has no key; add key=FIELDS, or remove key-schema")
	case s.Format == Protobuf && (contentTypes[strings.ToLower(v.Text)] != "" || !isFullName(v.Text)):
		b.problems.Errorf(v.Pos, "for a Protobuf event, key-schema is the full name of a message with the key's fields, such as shop.OrderKey")
	case s.Format == Protobuf:
		s.Key = &SchemaText{Text: v.Text}
	default:
		var format string
		if format, s.Key = b.schemaOption(v); format != "" && format != s.Format {
			b.problems.Errorf(v.Pos, "the key has the payload's format; write key-schema=%s, or name a file in that format", s.Format)
		}
	}
}

// schemaOption reads a format or a file's name. The format is empty if it has reported a problem.
func (b *builder) schemaOption(v directive.Value) (format string, text *SchemaText) {
	switch word := strings.ToLower(v.Text); word {
	case Avro, JSONSchema:
		return word, &SchemaText{}
	case Protobuf:
		return word, nil
	}
	name := strings.TrimPrefix(v.Text, "./")
	format = map[string]string{".avsc": Avro, ".json": JSONSchema}[strings.ToLower(filepath.Ext(name))]
	switch {
	case format == "":
		b.problems.Errorf(v.Pos, "unknown schema %q%s", v.Text, diag.Hint(v.Text, []string{Avro, JSONSchema, Protobuf, "FILE.avsc", "FILE.json"}))
	case !filepath.IsLocal(name) || strings.Contains(name, `\`):
		b.problems.Errorf(v.Pos, "%s is not in the package's folder or below it; copy the file there, and write its path with /", name)
	case source.IsSchemaFile(name):
		b.problems.Errorf(v.Pos, "outboxgen writes and removes files with names such as %s; rename yours", name)
	default:
		return format, &SchemaText{File: name}
	}
	return "", nil
}

func isFullName(name string) bool {
	return !slices.ContainsFunc(strings.Split(name, "."), func(part string) bool { return !shape.AvroName.MatchString(part) })
}

func (b *builder) checkFullName(v directive.Value) {
	if !isFullName(v.Text) {
		b.problems.Errorf(v.Pos, "%q cannot be a name in Avro; write parts of a-z, A-Z, 0-9 and '_', with dots between them and no digit first", v.Text)
	}
}

func (b *builder) format(site directive.Site) {
	f, err := shape.ParseFormat(site.Arg.Text)
	if err != nil {
		b.problems.Errorf(site.Arg.Pos, "%v", err)
		return
	}
	b.shapes.DeclareFormat(site.Type.Name.Pos(), f, site.Pos)
}
