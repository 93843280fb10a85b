package contract

import (
	"cmp"
	"fmt"
	"go/token"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/gen/shape"
	"github.com/postroom/postroom/internal/gen/source"
)

// The rules. Their names are in the docs and in users' CI logs.
const (
	EventRemoved       = "EVENT_REMOVED"
	TopicChanged       = "TOPIC_CHANGED"
	KeyChanged         = "KEY_CHANGED"
	IDChanged          = "ID_CHANGED"
	ContentTypeChanged = "CONTENT_TYPE_CHANGED"
	SchemaChanged      = "SCHEMA_CHANGED"
	FieldRemoved       = "FIELD_REMOVED"
	FieldRenamed       = "FIELD_RENAMED"
	FieldCollides      = "FIELD_COLLIDES"
	FieldReused        = "FIELD_REUSED"
	FieldRetyped       = "FIELD_RETYPED"
	FieldRequired      = "FIELD_REQUIRED"
	FieldOptional      = "FIELD_OPTIONAL"
)

// A Break is a change that old consumers or old messages may not survive.
type Break struct {
	Pos  token.Position
	Rule string
	// What says what changed, and WayOut how to make the change safely.
	What, WayOut string
}

type versioned struct {
	name    string
	version int
}

type guard struct {
	old    *Snapshot
	pkg    *model.Package
	breaks []Break
}

// Breaks compares pkg with the snapshot. It passes over events whose declarations are faulty.
// It leaves in the shapes of pkg the fields that they have lost, for the next snapshot.
func (s *Snapshot) Breaks(pkg *model.Package) []Break {
	g := &guard{old: s, pkg: pkg}
	now, newest, known := map[versioned]*model.Event{}, map[string]*model.Event{}, map[versioned]bool{}
	for _, e := range pkg.Events {
		if own := newest[e.Name]; !e.Consumed || own == nil || own.Consumed {
			now[versioned{e.Name, e.Version}], newest[e.Name] = e, e
		}
	}
	for _, old := range s.Events {
		if old.Consumed {
			g.consumed(old)
			continue
		}
		known[versioned{old.Name, old.Version}] = true
		switch e := now[versioned{old.Name, old.Version}]; {
		case e == nil && !pkg.Partial:
			g.removed(old, newest[old.Name])
		case e != nil && !e.Faulty:
			g.event(old, s.Types, e, newest[e.Name].Version+1)
		}
	}
	for _, old := range s.Removed {
		if e := now[versioned{old.Name, old.Version}]; e != nil && !e.Faulty && !e.Consumed {
			from := len(g.breaks)
			g.event(old.Event, old.Types, e, newest[e.Name].Version+1)
			for i := from; i < len(g.breaks); i++ {
				g.breaks[i].What += " (this version was removed once, and old messages may remain)"
			}
		}
	}
	for _, e := range pkg.Events {
		if !known[versioned{e.Name, e.Version}] && e.Previous != nil && !e.Consumed && !e.Faulty && !e.Previous.Faulty {
			g.newVersion(e)
		}
	}
	return g.breaks
}

func (g *guard) add(pos token.Position, rule, wayOut, format string, args ...any) {
	g.breaks = append(g.breaks, Break{pos, rule, fmt.Sprintf(format, args...), wayOut})
}

func (g *guard) removed(old Event, successor *model.Event) {
	pos, wayOut := g.pkg.File(source.ContractFile), "restore it"
	pos.Line = g.old.line(old)
	if successor != nil {
		pos, wayOut = successor.OptionPos("version"), fmt.Sprintf("keep its struct with version=%d and an //outbox:upgrade function", old.Version)
	}
	g.add(pos, EventRemoved, wayOut, "%s v%d is gone, but topics and dead letters may still hold it", old.Name, old.Version)
}

const (
	newEvent  = "restore it, or declare an event with another name"
	keyEffect = "so messages about one thing may fall out of order"
	idEffect  = "so a repeated message may not be known for a duplicate"
)

func (g *guard) event(old Event, oldTypes shape.Defs, e *model.Event, next int) {
	label := fmt.Sprintf("%s v%d", e.Name, e.Version)
	newVersion := fmt.Sprintf("declare version=%d beside it", next)
	if e.Consumed {
		g.add(e.Directive.Pos, EventRemoved, "remove the word consumed", "%s was this package's own, and would lose its publisher and its guard", label)
		return
	}
	if old.Topic != e.Topic {
		g.add(e.OptionPos("topic"), TopicChanged, newEvent, "%s moved from topic %s to %s", label, old.Topic, e.Topic)
	}
	if key := partsOf(e.Key); !slices.Equal(old.Key, key) {
		g.add(e.OptionPos("key"), KeyChanged, newEvent, "the key of %s was %s and is %s, %s", label, describe(old.Key), describe(key), keyEffect)
	} else if now := e.Schema.KeyText(); old.KeySchema != now {
		g.add(e.OptionPos("key-schema"), KeyChanged, newEvent, "the key's schema of %s was %s and is %s, %s", label, cmp.Or(old.KeySchema, "none"), cmp.Or(now, "none"), keyEffect)
	}
	if id := partsOf(e.ID); !slices.Equal(old.ID, id) {
		g.add(e.OptionPos("id"), IDChanged, newEvent, "the id of %s was %s and is %s, %s", label, describe(old.ID), describe(id), idEffect)
	}
	if old.ContentType != e.ContentType {
		g.add(e.OptionPos("content-type"), ContentTypeChanged, "restore it, or "+newVersion, "%s was %s and is %s", label, old.ContentType, e.ContentType)
		return
	}
	c := &comparison{guard: g, oldTypes: oldTypes, isJSON: e.IsJSON(), label: label, newVersion: newVersion, seen: map[pair]bool{}}
	before := len(g.breaks)
	if c.shapes(old.Payload, e.Payload, "", g.pkg.Position(e.Type.Pos())); len(g.breaks) > before {
		return // a derived schema would tell of the same changes again
	}
	for _, change := range old.Schema.Changes(e) {
		g.add(e.OptionPos("schema"), SchemaChanged, change.WayOut+", or "+newVersion, "%s", change.What)
	}
}

// consumed lets another team's event change or go, but keeps the ids that the inbox has recorded for it.
func (g *guard) consumed(old Event) {
	for _, e := range g.pkg.Events {
		same := e.Name == old.Name && e.Version == old.Version && e.Topic == old.Topic
		if same && !e.Faulty && old.ID != nil && !slices.Equal(old.ID, partsOf(e.ID)) {
			g.add(e.OptionPos("id"), IDChanged, "restore it", "the id of %s v%d was %s and is %s, %s",
				e.Name, e.Version, describe(old.ID), describe(partsOf(e.ID)), idEffect)
		}
	}
}

// newVersion lets a new version rename the fields of its key and id, but not change their number or form.
func (g *guard) newVersion(e *model.Event) {
	const wayOut = "use the same values, or declare an event with another name"
	sameForm := func(a, b model.Part) bool { return a.Form == b.Form }
	if old := e.Previous; !slices.EqualFunc(old.Key, e.Key, sameForm) {
		g.add(e.OptionPos("key"), KeyChanged, wayOut, "the key of %s is %s in v%d and %s in v%d, %s",
			e.Name, describe(partsOf(old.Key)), old.Version, describe(partsOf(e.Key)), e.Version, keyEffect)
	}
	if old := e.Previous; !slices.EqualFunc(old.ID, e.ID, sameForm) {
		g.add(e.OptionPos("id"), IDChanged, wayOut, "the id of %s is %s in v%d and %s in v%d, %s",
			e.Name, describe(partsOf(old.ID)), old.Version, describe(partsOf(e.ID)), e.Version, idEffect)
	}
}

func describe(parts []Part) string {
	if len(parts) == 0 {
		return "not declared"
	}
	var texts []string
	for _, p := range parts {
		texts = append(texts, p.Field+" ("+p.Form+")")
	}
	return strings.Join(texts, " + ")
}
