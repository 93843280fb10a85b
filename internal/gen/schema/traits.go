package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/model"
)

// Traits holds the type that a schema gives each value, by its path in the payload. A contract keeps them,
// since a shape does not show a decimal's scale, a timestamp's unit or a record's name. A registry takes
// a change of the first two for compatible, though every reader would then be wrong by a power of ten.
type Traits map[string]Trait

// A Trait is one value's type.
type Trait struct {
	Type    string   `json:"type"`
	Symbols []string `json:"symbols,omitempty"`
}

// walk visits each value for as long as visit returns true. The event has no problems.
func walk(e *model.Event, visit func(path string, o *outline, t Trait) bool) {
	if e.Schema.Value == nil {
		return
	}
	root, err := parse(e.Schema.Format, e.Schema.Value.Text, true) // its names were checked when it was read
	if err != nil {
		return // Build has parsed it
	}
	var enter func(path string, o *outline, t Trait)
	enter = func(path string, o *outline, t Trait) {
		if !visit(path, o, t) {
			return
		}
		if o.elem != nil {
			enter(path+"[]", o.elem.outline, Trait{o.elem.name, o.elem.symbols})
		}
		for _, m := range o.members {
			enter(path+"."+pathEscapes.Replace(m.key), m.outline, Trait{m.name, m.symbols})
		}
	}
	enter("", root, Trait{Type: strings.TrimSpace(e.Schema.Format + " " + root.record)})
}

// pathEscapes keeps two values from having one path.
var pathEscapes = strings.NewReplacer(`\`, `\\`, ".", `\.`, "[", `\[`)

// TraitsOf returns nil for an event that has neither an Avro schema nor a JSON Schema. It has each type's contents once.
func TraitsOf(e *model.Event) Traits {
	var traits Traits
	seen := map[*outline]bool{}
	walk(e, func(path string, o *outline, t Trait) bool {
		if traits == nil {
			traits = Traits{}
		}
		first := !seen[o]
		traits[path], seen[o] = t, true
		return first
	})
	return traits
}

// A Change is one that a registry would refuse, or that would mislead a reader.
type Change struct{ What, WayOut string }

// Changes compares the traits that an event had with its schema now.
func (old Traits) Changes(e *model.Event) (changes []Change) {
	label := fmt.Sprintf("%s v%d", e.Name, e.Version)
	switch had, has := old != nil, e.Schema.Value != nil; {
	case had && !has:
		return []Change{{label + " has lost its schema", "restore it"}}
	case has && !had:
		return []Change{{label + " had no schema", "remove it"}}
	}
	walk(e, func(path string, _ *outline, now Trait) bool {
		was, known := old[path]
		subject := fmt.Sprintf("%q of %s", strings.TrimPrefix(path, "."), label)
		sort, name, _ := strings.Cut(was.Type, " ")
		lost := slices.DeleteFunc(slices.Clone(was.Symbols), func(s string) bool { return now.Symbols == nil || slices.Contains(now.Symbols, s) })
		switch {
		case !known:
		case was.Symbols == nil && now.Symbols != nil:
			changes = append(changes, Change{subject + " was any " + was.Type + " and is an enum", "put //outbox:format open on its type"})
		case was.Type != now.Type && path == "":
			changes = append(changes, Change{fmt.Sprintf("the schema of %s was %s and is %s", label, was.Type, now.Type), "restore its format and its name, which record= sets"})
		case was.Type != now.Type:
			wayOut := "restore it"
			if (sort == "record" || sort == "enum") && strings.HasPrefix(now.Type, sort) {
				wayOut = "put //outbox:format name=" + name + " on its type"
			}
			changes = append(changes, Change{fmt.Sprintf("%s was %s and is %s", subject, was.Type, now.Type), wayOut})
		case len(lost) > 0:
			changes = append(changes, Change{fmt.Sprintf("%s lost the values %q, which old messages may hold", subject, lost), "restore the constants"})
		}
		return known
	})
	return changes
}
