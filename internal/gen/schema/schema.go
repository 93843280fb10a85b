// Package schema gives events their schemas for a registry. It derives Avro schemas and JSON Schemas from shapes,
// and checks that a struct fits a schema that the user gives.
package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"strings"

	"github.com/postroom/postroom/internal/gen/avrofault"
	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/importer/document"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/source"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// maxSize is the most that a registry stores, as it keeps a schema in one Kafka record.
const maxSize = 1 << 20

// A builder works on one event.
type builder struct {
	pkg      *model.Package
	event    *model.Event
	problems *diag.List
}

// Build sets the text of each schema that the package's events declare, or marks the event as faulty.
func Build(pkg *model.Package, problems *diag.List) {
	for _, e := range pkg.Events {
		if e.Faulty || e.Schema.Value == nil {
			continue
		}
		b, before := &builder{pkg, e, problems}, problems.Errors()
		if b.value(); e.Schema.Key != nil {
			b.key()
		}
		e.Faulty = problems.Errors() > before
	}
	checkNames(pkg, problems)
	checkKeys(pkg.Published(), problems)
}

func (b *builder) value() {
	e, pos := b.event, b.event.OptionPos("schema")
	if e.Schema.Value.File != "" {
		if root := b.read(e.Schema.Value, pos); root != nil {
			e.Schema.Record = root.record
			b.fit(e.Schema.Value.File, root)
		}
		return
	}
	e.Schema.Record = recordName(b.pkg, e)
	if e.Schema.Format == model.Avro {
		b.set(e.Schema.Value, pos, b.avro)
	} else {
		b.set(e.Schema.Value, pos, b.jsonSchema)
	}
}

// set stores a derived schema, once a library that did not write it has read it.
func (b *builder) set(s *model.SchemaText, pos token.Position, derive func() any) {
	before := b.problems.Errors()
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	err := enc.Encode(derive())
	if b.problems.Errors() > before {
		return
	}
	if s.Text = strings.TrimSpace(out.String()); err == nil {
		_, err = parse(b.event.Schema.Format, s.Text, b.event.Consumed)
	}
	if err != nil {
		b.problems.Errorf(pos, "the schema of %s would not be valid: %v", b.event.Type.Name(), err)
	}
}

// read stores the user's schema, and returns nil if it has reported a problem.
func (b *builder) read(s *model.SchemaText, pos token.Position) *outline {
	text, err := b.pkg.ReadFile(s.File)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		b.problems.Errorf(pos, "cannot read %s in the package's folder: %v", s.File, e.Err)
		return nil
	}
	if err == nil {
		text, err = textfile.Decode(text)
	}
	pos = b.pkg.File(s.File)
	if err == nil {
		err = json.Unmarshal(text, new(json.RawMessage)) // Compact does not say where an error is
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		read := text[:max(e.Offset-1, 0)]
		pos.Line, pos.Column = 1+bytes.Count(read, []byte("\n")), len(read)-bytes.LastIndexByte(read, '\n')
	}
	var compact bytes.Buffer
	if err == nil {
		err = json.Compact(&compact, text)
	}
	var root *outline
	if s.Text = compact.String(); err == nil {
		root, err = parse(b.event.Schema.Format, s.Text, b.event.Consumed)
	}
	if err != nil && s.Text != "" && len(s.Text) <= maxSize {
		if tree, fault := document.Parse(pos.Filename, text); fault == nil {
			if b.event.Schema.Format == model.JSONSchema {
				pos = cmp.Or(blame(tree, err), tree).Pos
			} else if faults := avrofault.Find(tree, avroOptions(b.event.Consumed)...); faults != nil {
				pos, err = faults[0].Pos, faults[0].Err
			}
		}
	}
	if err != nil {
		language := map[string]string{model.Avro: "an Avro schema", model.JSONSchema: "a JSON Schema"}[b.event.Schema.Format]
		b.problems.Errorf(pos, "this is not %s that stands alone: %s", language, strings.Join(strings.Fields(err.Error()), " "))
	}
	return root
}

func parse(format, text string, theirs bool) (*outline, error) {
	switch {
	case len(text) > maxSize:
		return nil, fmt.Errorf("it is over %d bytes", maxSize)
	case format == model.Avro:
		return parseAvro(text, theirs)
	}
	return parseJSONSchema(text)
}

// Files returns the content of each file that holds a derived schema, by name. pkg has no problems.
func Files(pkg *model.Package) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, e := range pkg.Events {
		for isKey, s := range map[bool]*model.SchemaText{false: e.Schema.Value, true: e.Schema.Key} {
			if s == nil || s.File != "" || e.Schema.Format == model.Protobuf {
				continue
			}
			var out bytes.Buffer
			if err := json.Indent(&out, []byte(s.Text+"\n"), "", "  "); err != nil {
				return nil, err
			}
			files[source.SchemaFile(e.Name, e.Version, isKey, e.Schema.Format == model.Avro)] = out.Bytes()
		}
	}
	return files, nil
}

// checkNames finds events that would share a subject, or a file where case does not count.
func checkNames(pkg *model.Package, problems *diag.List) {
	records, files := map[string]*model.Event{}, map[string]*model.Event{}
	for _, e := range pkg.Events {
		if e.Faulty || e.Schema.Value == nil || e.Schema.Value.File != "" {
			continue
		}
		file := strings.ToLower(source.SchemaFile(e.Name, 1, false, true))
		if other := cmp.Or(files[file], e); other.Name != e.Name {
			problems.Errorf(e.Directive.Arg.Pos, "%s and %s differ only in case or punctuation, so their schemas would share a file; rename one", e.Name, other.Name)
		}
		if other := cmp.Or(records[e.Schema.Record], e); other.Name != e.Name {
			problems.Errorf(e.OptionPos("record"), "%s and %s would both be the record %s; name one with record=NAME", e.Name, other.Name, e.Schema.Record)
		}
		records[e.Schema.Record], files[file] = e, e
	}
}
