package plan

// Planners that share a budget of memory never wait for each other. Each works within its share, which makes its pages smaller.

// LeastShare is what a planner may always use, so that it goes on whatever the others hold.
const LeastShare = 96 << 10

// Share returns the bytes that one planner may use, if the others hold some of the budget. It gets half of what is left.
// So planners that are stuck leave the rest, those that wait for the database take nothing, and those that compete come to equal shares.
func Share(budget, others int) int { return max((budget-others)/2, LeastShare) }

// SetShare narrows the limits so that the outbox's pages in memory come to about share bytes at most.
func (p *Planner) SetShare(share int) {
	whole := p.wholeLimits
	p.shares = true
	p.limits.PageBytes = min(whole.PageBytes, share/4*3)
	p.limits.Window = min(whole.Window, share-p.limits.PageBytes)
	p.limits.MaxWindow = min(whole.MaxWindow, share-p.limits.PageBytes)
	p.limits.UnwrittenRows = min(whole.UnwrittenRows, max(share/receiptBytes, 1))
}

// receiptBytes is about what a row costs between its acknowledgement and its delete.
const receiptBytes = 48

// PageBytes returns the bound on the next read.
func (p *Planner) PageBytes() int { return p.limits.PageBytes }

// Usage returns the bytes of the pages in memory, and whether the outbox may have a backlog to read or to delete.
func (p *Planner) Usage() (bytes int, behind bool) {
	return p.bytes, p.backlog || !p.begun || p.unwrittenRows > p.limits.PageRows/4
}

// trim frees the arrays that a backlog has left behind.
func (p *Planner) trim() {
	if p.backlog {
		return
	}
	if p.spareReceipts = nil; len(p.write.Sent) == 0 {
		p.write.Sent = nil
	}
	for _, t := range p.topics {
		for _, part := range t.partitions {
			if len(part.rows) == 0 && !part.inFlight {
				part.rows, part.batch = nil, nil
			}
		}
	}
}
