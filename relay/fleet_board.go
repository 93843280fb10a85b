package relay

import (
	"cmp"
	"slices"
	"sync"
)

// A board has a fleet's statuses by name, and tells the observer of them.
type board struct {
	observer Observer
	// telling keeps the observer's calls in order.
	telling sync.Mutex

	mu sync.Mutex
	// A name has several sources while an entry that was changed still drains. The last counts.
	sources map[string][]source
}

// A source is an outbox or a pattern.
type source interface{ status() Status }

func newBoard(observer Observer) *board {
	return &board{observer: observer, sources: map[string][]source{}}
}

func (b *board) add(name string, s source) {
	b.mu.Lock()
	b.sources[name] = append(b.sources[name], s)
	b.mu.Unlock()
	b.changed(name, s)
}

func (b *board) current(name string) source {
	b.mu.Lock()
	defer b.mu.Unlock()
	if list := b.sources[name]; len(list) > 0 {
		return list[len(list)-1]
	}
	return nil
}

func (b *board) changed(name string, s source) {
	if b.observer == nil {
		return
	}
	b.telling.Lock()
	defer b.telling.Unlock()
	if b.current(name) == s {
		b.observer.StatusChanged(s.status())
	}
}

func (b *board) remove(name string, s source) {
	b.telling.Lock()
	defer b.telling.Unlock()
	shown := b.current(name) == s
	b.mu.Lock()
	if b.sources[name] = slices.DeleteFunc(b.sources[name], func(other source) bool { return other == s }); len(b.sources[name]) == 0 {
		delete(b.sources, name)
	}
	b.mu.Unlock()
	if !shown || b.observer == nil {
		return
	}
	if earlier := b.current(name); earlier != nil {
		b.observer.StatusChanged(earlier.status())
		return
	}
	last := s.status()
	b.observer.StatusChanged(Status{Outbox: last.Outbox, Entry: last.Entry, Database: last.Database, Removed: true})
}

func (b *board) all() []Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	statuses := make([]Status, 0, len(b.sources))
	for _, list := range b.sources {
		statuses = append(statuses, list[len(list)-1].status())
	}
	slices.SortFunc(statuses, func(a, b Status) int { return cmp.Compare(a.Outbox, b.Outbox) })
	return statuses
}

// A memberObserver names the outbox in what it passes on.
type memberObserver struct {
	Observer
	member *member
}

func (o memberObserver) Published(p Published) {
	p.Outbox, p.Entry = o.member.name, o.member.entry
	o.Observer.Published(p)
}

func (o memberObserver) StatusChanged(Status) {
	o.member.db.fleet.board.changed(o.member.name, o.member)
}
