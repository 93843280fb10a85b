package relay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/health"
)

// searchTicks is how many ticks lie between two searches for a database's patterns, which go with the heartbeats.
const searchTicks = 3

// A search is what one pattern finds.
type search struct {
	db    *database
	entry entry
	// found stays as it is while the search fails. err is errStarting before the first.
	found  []pgschema.Name
	err    error
	faults health.Tracker
	// shown means that it has a status of its own, and searched that a search has worked.
	shown, searched bool
}

var searchPart = health.Part{Name: "search"}

func (d *database) newSearch(e entry) *search {
	s := &search{db: d, entry: e, err: errStarting, shown: true}
	s.faults.Logger = d.logLimit.loggerFor(e.name).With("component", "relay")
	d.fleet.board.add(e.name, s)
	return s
}

func (s *search) status() Status {
	f, _ := s.faults.Fault(searchPart)
	return s.db.named(Status{Outbox: s.entry.name, Entry: s.entry.name, Fault: fmt.Errorf("%s: %w", databasePart.Name, cmp.Or(f.Err, errStarting))})
}

// report takes the whole database's fault, or nil.
func (s *search) report(down error) {
	err, board := cmp.Or(down, s.err), s.db.fleet.board
	if err == nil {
		s.hide()
	}
	_, failed := s.faults.Fault(searchPart)
	if s.faults.Set(searchPart, err); err != nil && !s.shown {
		s.shown = true
		board.add(s.entry.name, s)
	} else if err != nil && !failed {
		board.changed(s.entry.name, s)
	}
}

func (s *search) hide() {
	if s.shown {
		s.shown = false
		s.db.fleet.board.remove(s.entry.name, s)
	}
}

func (d *database) searchedAll() bool {
	for _, s := range d.searches {
		if s.shown {
			return false
		}
	}
	return len(d.searches) > 0
}

// searchDue is also true when a schema seems to have gone, so that it goes without a fault.
func (d *database) searchDue(r *round) bool {
	due := d.searchedAt.IsZero() || r.beating && r.now.Sub(d.searchedAt) >= searchTicks*d.every
	return len(d.searches) > 0 && (due || slices.ContainsFunc(d.members, (*member).mayHaveGone))
}

// search looks for each pattern's schemas. An error is the whole database's.
func (d *database) search(ctx context.Context) error {
	for e, s := range d.searches {
		s.err = d.call(ctx, func(ctx context.Context, c *connection) error {
			found, err := pgschema.Find(ctx, c, e.pattern)
			if err != nil {
				return err
			}
			if len(found) == 0 && !s.searched {
				d.logger.Warn("relay: the pattern finds no schema yet; check its spelling", "entry", e.name, "pattern", e.pattern)
			}
			s.found, s.searched = found, true
			return nil
		})
		if s.err == nil {
			continue
		}
		if err := d.ping(ctx); err != nil {
			return err
		}
	}
	d.searchedAt = time.Now()
	d.reconcile()
	return nil
}

// follow takes up the database's part of the list, if that has changed.
func (d *database) follow(entries []entry) {
	if slices.Equal(entries, d.applied) {
		return
	}
	d.applied = entries
	if len(entries) > 0 {
		d.faults.Logger = d.logger.With("entry", entries[0].name, "component", "relay")
	}
	if len(entries) > 0 && *d.name.Load() != entries[0].name {
		d.name.Store(&entries[0].name)
		d.tellAll()
	}
	for e, s := range d.searches {
		if !slices.Contains(entries, e) {
			s.hide()
			delete(d.searches, e)
		}
	}
	for _, e := range entries {
		if e.pattern != "" && d.searches[e] == nil {
			d.searches[e], d.searchedAt = d.newSearch(e), time.Time{}
		}
	}
	d.reconcile()
}

// reconcile starts and stops members, so that each schema that an entry reaches has one.
func (d *database) reconcile() {
	wanted := map[pgschema.Name]entry{}
	for _, e := range d.applied {
		if e.pattern == "" {
			wanted[e.schema] = e
			continue
		}
		for _, schema := range d.searches[e].found {
			if _, taken := wanted[schema]; !taken {
				wanted[schema] = e
			}
		}
	}
	for _, m := range d.members {
		e, ok := wanted[m.schema]
		switch {
		case m.leaving:
		case ok && e.name == m.entry && e.outboxName(m.schema) == m.name:
			m.foundBy = e
			delete(wanted, m.schema)
		case !ok && d.searches[m.foundBy] != nil && m.mayHaveGone(): // there is nothing to drain, and nowhere to resign
			m.leaving, m.gone = true, true
		case !ok && d.searchedAt.IsZero() && d.mayFind(m):
		default:
			m.leave()
		}
	}
	for schema, e := range wanted {
		d.members = append(d.members, d.newMember(e, schema))
		d.wake.Wake()
	}
}

// mayFind reports whether a pattern that has not been searched yet would give m's schema the name that it has.
func (d *database) mayFind(m *member) bool {
	return slices.ContainsFunc(d.applied, func(e entry) bool {
		return e.name == m.entry && e.outboxName(m.schema) == m.name && pgschema.Match(e.pattern, m.schema.String())
	})
}

func (e entry) outboxName(schema pgschema.Name) string {
	if e.pattern == "" {
		return e.name
	}
	return schema.Under(e.name)
}
