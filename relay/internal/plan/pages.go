package plan

import (
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// A broker's work depends mostly on the number of batches. So under a backlog the relay reads ahead 64 KiB for each
// waiting partition, up to 18 MiB, before it sends. Without a backlog nothing waits.

// A Row is a message in memory.
type Row struct {
	transport.Message
	Seq  int64
	page *Page
	from *queue // nil for the outbox
}

// A Page is the rows of one read. They share memory, which is freed with the last of them.
type Page struct {
	Rows []Row
	// Data is the memory that the rows point into, and Bytes the size of both.
	Data  []byte
	Bytes int
	End   relaydata.End

	left   int // rows that are not yet freed
	number int // in order of reading
}

// HasRoom reports whether another page of the outbox may be read.
func (p *Planner) HasRoom() bool {
	return p.bytes < p.window() && p.unwrittenRows < p.limits.UnwrittenRows && p.unwrittenBytes < p.limits.UnwrittenBytes
}

func (p *Planner) window() int { return max(p.limits.Window, p.readAhead()) }

// readAhead is how much of a backlog is read before a row is sent.
func (p *Planner) readAhead() int { return min(len(p.ready)*p.limits.BatchBytes, p.limits.MaxWindow) }

// Admit takes a page of the outbox.
func (p *Planner) Admit(page *Page, now time.Time) {
	if n := len(page.Rows); page.End == relaydata.AtEnd || n > 0 && page.Rows[n-1].Seq >= p.newestHeld {
		p.newestHeld = 0
	}
	p.begun = true
	if p.backlog = page.End == relaydata.AtLimit; !p.backlog {
		p.sparePages = nil
	}
	p.keep(page)
	p.unwrittenRows += len(page.Rows)
	var t *topic
	for i := range page.Rows {
		r := &page.Rows[i]
		if r.page = page; t == nil || t.name != r.Topic {
			t = p.topic(r.Topic)
			t.usedAt = now
		}
		p.place(t, r)
	}
	p.admitted += int64(page.Bytes)
}

// keep counts a page as being in memory.
func (p *Planner) keep(page *Page) {
	if page.left = len(page.Rows); page.left > 0 {
		p.bytes += page.Bytes
		p.pages++
		page.number = p.pages
	}
}

// maxSparePages is small, since the garbage collector has to scan the rows of spare pages too.
const maxSparePages = 2

// free drops a row from memory. The next write must already say what becomes of it.
func (p *Planner) free(r *Row) {
	if r.from != nil {
		r.from.inMemory--
	}
	if r.page.left--; r.page.left > 0 {
		return
	}
	p.bytes -= r.page.Bytes
	if r.from == nil {
		p.unwrittenBytes += r.page.Bytes
		p.write.bytes += r.page.Bytes
		if p.worthKeeping(r.page) && len(p.sparePages) < maxSparePages {
			p.sparePages = append(p.sparePages, r.page)
		}
	}
}

// worthKeeping reports whether a later read may use a page's memory. With a share, that may be another planner's.
func (p *Planner) worthKeeping(page *Page) bool {
	if p.shares {
		return page.Bytes > p.wholeLimits.PageBytes/2
	}
	return p.backlog && page.End == relaydata.AtLimit
}

// TakeSparePage returns a page whose memory may be used again, or nil.
func (p *Planner) TakeSparePage() *Page {
	n := len(p.sparePages) - 1
	if n < 0 {
		return nil
	}
	page := p.sparePages[n]
	p.sparePages = slices.Delete(p.sparePages, n, n+1)
	return page
}
