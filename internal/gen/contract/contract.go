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
	"github.com/postroom/postroom/internal/gen/schema"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// format changes only if an older generator would misread the file.
const format = 1

// A Snapshot is the content of the contract file.
type Snapshot struct {
	Format  int            `json:"format"`
	Events  []Event        `json:"events"`
	Types   shape.Defs     `json:"types"`
	Removed []RemovedEvent `json:"removed"`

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
	// Consumed is set for another team's event. Only its id is ours to keep, so its payload is not recorded.
	Consumed bool `json:"consumed,omitempty"`
	// KeySchema is kept whole, since any change to it changes the bytes of every key.
	KeySchema string        `json:"key_schema,omitempty"`
	Schema    schema.Traits `json:"schema,omitempty"`
}

func eventOf(e *model.Event) Event {
	out := Event{Name: e.Name, Version: e.Version, Topic: e.Topic, Key: partsOf(e.Key), ID: partsOf(e.ID), ContentType: e.ContentType, Payload: e.Payload}
	if e.Consumed {
		out.Consumed, out.Key, out.Payload = true, nil, &shape.Shape{Kind: shape.Any}
	} else {
		out.KeySchema, out.Schema = e.Schema.KeyText(), schema.TraitsOf(e)
	}
	return out
}

// A RemovedEvent is gone from the code. If it is declared again, it is compared with what it was.
type RemovedEvent struct {
	Event
	Types shape.Defs `json:"types,omitempty"`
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
// old is the snapshot that pkg was compared with, or nil.
func Render(pkg *model.Package, old *Snapshot) ([]byte, error) {
	var failed error
	compact := func(v any) string {
		b, err := json.Marshal(v)
		failed = errors.Join(failed, err)
		return string(b)
	}
	var events, types []string
	for _, e := range pkg.Events {
		event := eventOf(e)
		var traits []string
		for _, path := range slices.Sorted(maps.Keys(event.Schema)) {
			traits = append(traits, compact(path)+": "+compact(event.Schema[path]))
		}
		event.Schema = nil
		text := compact(event)
		if traits != nil {
			text = strings.TrimSuffix(text, "}") + `,"schema":{` + lines(traits, "    ") + "}}"
		}
		events = append(events, text)
	}
	for _, name := range slices.Sorted(maps.Keys(pkg.Published().Defs)) {
		def := pkg.Defs[name]
		text := compact(def)
		if len(def.Fields)+len(def.Removed) > 0 {
			var fields, removed []string
			for _, f := range def.Fields {
				fields = append(fields, compact(f))
			}
			for _, f := range def.Removed {
				removed = append(removed, compact(f))
			}
			text = `{"kind":"object","fields":[` + lines(fields, "    ") + "]"
			if removed != nil {
				text += `,"removed":[` + lines(removed, "    ") + "]"
			}
			text += "}"
		}
		types = append(types, compact(name)+": "+text)
	}
	var removed []string
	for _, e := range old.without(pkg) {
		removed = append(removed, compact(e))
	}
	tail := ""
	if removed != nil {
		tail = ",\n  \"removed\": [" + lines(removed, "  ") + "]"
	}
	return fmt.Appendf(nil, "{\n  \"format\": %d,\n  \"events\": [%s],\n  \"types\": {%s}%s\n}\n",
		format, lines(events, "  "), lines(types, "  "), tail), failed
}

// without returns the events that s has or remembers, and that pkg lacks.
func (s *Snapshot) without(pkg *model.Package) []RemovedEvent {
	if s == nil {
		return nil
	}
	declared := map[versioned]bool{}
	for _, e := range pkg.Published().Events {
		declared[versioned{e.Name, e.Version}] = true
	}
	all := slices.Clone(s.Removed)
	for _, e := range s.Events {
		all = append(all, RemovedEvent{e, s.Types.Reachable(e.Payload)})
	}
	return slices.DeleteFunc(all, func(e RemovedEvent) bool { return e.Consumed || declared[versioned{e.Name, e.Version}] })
}

func lines(items []string, indent string) string {
	if len(items) == 0 {
		return ""
	}
	return "\n  " + indent + strings.Join(items, ",\n  "+indent) + "\n" + indent
}

// Parse reads a contract file, and makes sure that it is whole.
func Parse(saved []byte) (*Snapshot, error) {
	text, err := textfile.Decode(saved)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{text: text}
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
		if !whole(e.Payload, s.Types) {
			return nil, fmt.Errorf("the payload of %q is incomplete", e.Name)
		}
	}
	if name, found := incomplete(s.Types); found {
		return nil, fmt.Errorf("type %q is incomplete", name)
	}
	for _, e := range s.Removed {
		if _, found := incomplete(e.Types); found || !whole(e.Payload, e.Types) {
			return nil, fmt.Errorf("the payload of the removed %q is incomplete", e.Name)
		}
	}
	return s, nil
}

func incomplete(defs shape.Defs) (name string, found bool) {
	for _, name := range slices.Sorted(maps.Keys(defs)) {
		if def := defs[name]; !whole(def, defs) || def.Kind == shape.Ref {
			return name, true
		}
	}
	return "", false
}

func whole(t *shape.Shape, defs shape.Defs) bool {
	if t == nil {
		return false
	}
	needsElem := t.Kind == shape.List || t.Kind == shape.Array || t.Kind == shape.Map
	if t.Kind == shape.Ref && defs[t.Name] == nil || (needsElem || t.Elem != nil) && !whole(t.Elem, defs) {
		return false
	}
	for _, gone := range t.Removed {
		if _, found := incomplete(gone.Types); found || !whole(gone.Type, gone.Types) {
			return false
		}
	}
	return !slices.ContainsFunc(t.Fields, func(f shape.Field) bool { return !whole(f.Type, defs) })
}

// line returns where e is in the file, or 1 if the file was reformatted.
func (s *Snapshot) line(e Event) int {
	at := bytes.Index(s.text, fmt.Appendf(nil, `{"name":%q,"version":%d,`, e.Name, e.Version))
	return 1 + bytes.Count(s.text[:max(at, 0)], []byte("\n"))
}
