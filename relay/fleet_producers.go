package relay

import (
	"context"
	"fmt"
	"sync"

	"github.com/postroom/postroom/internal/store/history"
)

// producers keeps two of a fleet's outboxes from publishing under one id, where each would fence the other for ever.
type producers struct {
	mu   sync.Mutex
	byID map[string]producer
}

type producer struct {
	name  string
	lease *lease
}

// reserve gives the id to l for as long as that lasts. One table has one valid lease, so another is of a copy.
func (p *producers) reserve(name string, l *lease, s history.State) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch other := p.byID[l.outbox]; {
	case other.lease == l:
		return nil
	case other.lease != nil && other.lease.valid():
		return fmt.Errorf("it has the id of the outbox %q, so one is a copy of the other or both are of one template (on the copy, run `%s`)",
			other.name, s.Command("adopt --as copy --force"))
	case p.byID == nil:
		p.byID = map[string]producer{}
	}
	p.byID[l.outbox] = producer{name, l}
	context.AfterFunc(l.ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.byID[l.outbox].lease == l {
			delete(p.byID, l.outbox)
		}
	})
	return nil
}
