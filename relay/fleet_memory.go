package relay

import (
	"sync"
	"sync/atomic"

	"github.com/postroom/postroom/relay/internal/plan"
)

// A budget is the memory that a fleet's terms share for their pages.
type budget struct {
	bytes int
	// held counts the pages in memory and those being read.
	held atomic.Int64
	// spare has the large pages that are done with, until the garbage collector takes them.
	spare sync.Pool
}

// An account is one term's part of a budget. A nil one is a lone relay's, which shares nothing.
type account struct {
	budget *budget
	// held is guarded by the dispatcher's lock.
	held   int
	behind atomic.Bool
}

// settle notes what p holds, takes its spare pages, and gives it its share.
func (a *account) settle(p *plan.Planner) {
	if a == nil {
		return
	}
	a.set(p.Usage())
	b := a.budget
	for page := p.TakeSparePage(); page != nil; page = p.TakeSparePage() {
		b.spare.Put(page)
	}
	p.SetShare(plan.Share(b.bytes, int(b.held.Load())-a.held))
}

func (a *account) set(held int, behind bool) {
	if held != a.held {
		a.budget.held.Add(int64(held - a.held))
		a.held = held
	}
	a.behind.Store(behind)
}

// sparePage returns a page whose memory a large read may use again, or nil.
func (a *account) sparePage(p *plan.Planner) *plan.Page {
	if a == nil {
		return p.TakeSparePage()
	}
	page, _ := a.budget.spare.Get().(*plan.Page)
	return page
}

// reserve counts a read that is under way, so that reads which begin together do not all take the same room.
func (a *account) reserve(bytes int) {
	if a != nil {
		a.budget.held.Add(int64(bytes))
	}
}
