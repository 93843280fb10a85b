package relay

import (
	"sync/atomic"

	"github.com/postroom/postroom/relay/internal/plan"
)

// A budget is the memory that a fleet's terms share for their pages.
type budget struct {
	bytes int
	// held counts the pages in memory and those being read, and behind the terms that have a backlog.
	held, behind atomic.Int64
}

// An account is one term's part of a budget. A nil one is a lone relay's, which shares nothing.
type account struct {
	budget *budget
	// held is guarded by the dispatcher's lock.
	held   int
	behind atomic.Bool
}

// settle notes what p holds, and gives it its share.
func (a *account) settle(p *plan.Planner) {
	if a == nil {
		return
	}
	a.set(p.Usage())
	b := a.budget
	p.SetShare(plan.Share(b.bytes, int(b.held.Load())-a.held, int(b.behind.Load())))
}

func (a *account) set(held int, behind bool) {
	if held != a.held {
		a.budget.held.Add(int64(held - a.held))
		a.held = held
	}
	if was := a.behind.Swap(behind); behind && !was {
		a.budget.behind.Add(1)
	} else if was && !behind {
		a.budget.behind.Add(-1)
	}
}

// reserve counts a read that is under way, so that reads which begin together do not all take the same room.
func (a *account) reserve(bytes int) {
	if a != nil {
		a.budget.held.Add(int64(bytes))
	}
}
