// Package contract keeps a snapshot of what a package's events look like on the wire,
// and names the changes to it that would break a consumer.
package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
)

// format changes only if an older generator would misread the file.
const format = 1

// A Snapshot is the content of the contract file.
type Snapshot struct {
	Format int        `json:"format"`
	Events []Event    `json:"events"`
	Types  shape.Defs `json:"types"`

	text []byte // as read, for positions
}

// An Event is one version of an event.
type Event struct {
	Name        string       `json:"name"`
	Version     int          `json:"version"`
	Topic       string       `json:"topic"`
	Key         []Part       `json:"key,omitempty"`
	ID          []Part       `json:"id,omitempty"`
	ContentType string       `json:"content_type"`
	Payload     *shape.Shape `json:"payload"`
}

// A Part is one field of a key or an id.
type Part struct {
	Field string `json:"field"`
	Form  string `json:"form"`
}

func partsOf(parts []model.Part) []Part {
	var out []Part
	for _, p := range parts {
		out = append(out, Part{p.Wire, p.Form})
	}
	return out
}

// Render returns the contract file for pkg. It has a line for each event and field, for the sake of diffs.
func Render(pkg *model.Package) ([]byte, error) {
	var failed error
	compact := func(v any) string {
		b, err := json.Marshal(v)
		failed = errors.Join(failed, err)
		return string(b)
	}
	var events, types []string
	for _, e := range pkg.Events {
		events = append(events, compact(Event{e.Name, e.Version, e.Topic, partsOf(e.Key), partsOf(e.ID), e.ContentType, e.Payload}))
	}
	for _, name := range slices.Sorted(maps.Keys(pkg.Defs)) {
		def := pkg.Defs[name]
		text := compact(def)
		if len(def.Fields) > 0 {
			var fields []string
			for _, f := range def.Fields {
				fields = append(fields, compact(f))
			}
			text = `{"kind":"object","fields":[` + lines(fields, "    ") + "]}"
		}
		types = append(types, compact(name)+": "+text)
	}
	return fmt.Appendf(nil, "{\n  \"format\": %d,\n  \"events\": [%s],\n  \"types\": {%s}\n}\n",
		format, lines(events, "  "), lines(types, "  ")), failed
}

func lines(items []string, indent string) string {
	if len(items) == 0 {
		return ""
	}
	return "\n  " + indent + strings.Join(items, ",\n  "+indent) + "\n" + indent
}

// Parse reads a contract file, and makes sure that it is whole.
func Parse(text []byte) (*Snapshot, error) {
	s := &Snapshot{text: bytes.TrimPrefix(text, []byte("\uFEFF"))}
	if err := json.Unmarshal(s.text, s); err != nil {
		return nil, err
	}
	if s.Format != format {
		return nil, fmt.Errorf("it has format %d, and this outboxgen reads format %d", s.Format, format)
	}
	if len(s.Events) == 0 {
		return nil, errors.New("it has no events")
	}
	for _, e := range s.Events {
		if !s.whole(e.Payload) {
			return nil, fmt.Errorf("the payload of %q is incomplete", e.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Types)) {
		if def := s.Types[name]; !s.whole(def) || def.Kind == shape.Ref {
			return nil, fmt.Errorf("type %q is incomplete", name)
		}
	}
	return s, nil
}

func (s *Snapshot) whole(t *shape.Shape) bool {
	if t == nil {
		return false
	}
	switch t.Kind {
	case shape.Ref:
		return s.Types[t.Name] != nil
	case shape.List, shape.Array, shape.Map:
		return s.whole(t.Elem)
	}
	return !slices.ContainsFunc(t.Fields, func(f shape.Field) bool { return !s.whole(f.Type) })
}

// line returns where e is in the file, or 1 if the file was reformatted.
func (s *Snapshot) line(e Event) int {
	at := bytes.Index(s.text, fmt.Appendf(nil, `{"name":%q,"version":%d,`, e.Name, e.Version))
	return 1 + bytes.Count(s.text[:max(at, 0)], []byte("\n"))
}
