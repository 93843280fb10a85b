package relay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/pgio"
)

// An Outbox is an entry of a [Fleet]'s list: one outbox, or with a pattern all that it finds.
type Outbox struct {
	// Name is unique in the list, and may be empty only in a list of one. A schema that a pattern finds is named Name.SCHEMA.
	Name string
	// Schema holds Postroom's tables. With a *, which matches any text, it is a pattern, and is searched again every few seconds.
	// A schema that two entries reach belongs to the one that names it, or else to the first. Empty means [Config.Schema].
	Schema string
	// DB is the database. Entries with the same URL share connections, which the first of their connectors makes.
	DB *pgio.Connector
	// Direct is as [Config.Direct], but takes one connection for the whole database.
	Direct *pgio.Connector
}

// An address is the way to one database.
type address struct{ connector, direct *pgio.Connector }

func (a address) same(b address) bool {
	return a.connector.Same(b.connector) && a.direct.Same(b.direct)
}

// An entry has a schema, or else a pattern.
type entry struct {
	name, pattern string
	schema        pgschema.Name
}

// A group is the entries of one database.
type group struct {
	address
	entries []entry
}

// groupByDatabase checks a list.
func groupByDatabase(outboxes []Outbox, cfg Config) ([]group, error) {
	var groups []group
	names := map[string]entry{}
	for i, o := range outboxes {
		e, err := o.checked(cfg)
		if _, taken := names[o.Name]; err == nil && taken {
			err = errors.New("an earlier entry has the same name")
		} else if err == nil && o.Name == "" && len(outboxes) > 1 {
			err = errors.New("it needs a name, since the list has several")
		}
		if err != nil {
			return nil, fmt.Errorf("entry %d of the list, %q: %w", i+1, o.Name, err)
		}
		names[o.Name] = e
		a := address{o.DB, o.Direct}
		at := slices.IndexFunc(groups, func(g group) bool { return g.same(a) })
		if at < 0 {
			at, groups = len(groups), append(groups, group{address: a})
		}
		for _, other := range groups[at].entries {
			if other.pattern == e.pattern && other.schema == e.schema {
				return nil, fmt.Errorf("the entries %q and %q have the same database and schema; drop one of them", other.name, e.name)
			}
		}
		groups[at].entries = append(groups[at].entries, e)
	}
	for _, o := range outboxes {
		if i := strings.LastIndex(o.Name, "."); i > 0 && pgschema.Match(names[o.Name[:i]].pattern, o.Name[i+1:]) {
			return nil, fmt.Errorf("the entry %q has a name that the pattern of %q may give to a schema; rename it", o.Name, o.Name[:i])
		}
	}
	return groups, nil
}

func (o Outbox) checked(cfg Config) (e entry, err error) {
	switch {
	case text.Storable(o.Name, wire.MaxName) != o.Name:
		return e, fmt.Errorf("the name must be at most %d bytes of UTF-8 without NUL", wire.MaxName)
	case o.DB == nil:
		return e, errors.New("it needs a connector")
	case o.Direct != nil && cfg.NoDoorbell:
		return e, errDirectWithoutDoorbell
	}
	e.name = o.Name
	if schema := cmp.Or(o.Schema, cfg.Schema); pgschema.IsPattern(schema) {
		e.pattern, err = schema, pgschema.CheckPattern(schema)
	} else {
		e.schema, err = pgschema.Parse(schema)
	}
	return e, err
}
