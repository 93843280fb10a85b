package plan

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// A broker's work is mostly by the batch, so a backlog over many partitions must not go in tiny batches.
func TestBacklogOverManyPartitionsGoesInLargeBatches(t *testing.T) {
	t.Parallel()
	const partitions, pages, pageRows = 1200, 40, 3400
	now, c := time.Unix(1e9, 0), New(DefaultLimits(), Held{})
	c.topic("a").usedAt = now
	c.Routed(c.StartLookup(now), []transport.Route{{
		Leaders:   slices.Repeat([]string{"broker"}, partitions),
		Partition: func(key []byte, _ int) int { return int(key[0])<<8 | int(key[1]) },
	}}, now, now)
	var (
		inFlight                  []*Request
		read, sent, batches, runs int
	)
	for sent < pages*pageRows {
		switch {
		case read < pages*pageRows && c.HasRoom():
			p := &Page{Bytes: c.limits.PageBytes, End: relaydata.AtLimit}
			for ; len(p.Rows) < pageRows; read++ {
				key := []byte{byte(read % partitions >> 8), byte(read % partitions)}
				p.Rows = append(p.Rows, Row{Seq: int64(read), Message: transport.Message{Topic: "a", Key: key}})
			}
			if read == pages*pageRows {
				p.End = relaydata.AtEnd
			}
			if c.Admit(p, now); c.bytes > c.limits.MaxWindow+c.limits.PageBytes {
				t.Fatalf("%d bytes are in memory", c.bytes)
			}
		case len(inFlight) == 0:
			t.Fatalf("NoStall: nothing happens after %d messages", sent)
		default:
			req := inFlight[0]
			for i := range req.Batches {
				req.Batches[i].Sent = len(req.Batches[i].Messages)
			}
			inFlight, sent, batches = inFlight[1:], sent+req.rows, batches+len(req.Batches)
			c.Answered(req, now)
			w, _ := c.TakeWrite(now)
			runs += len(w.SentSpans())
			c.Written(&w)
		}
		inFlight = append(inFlight, c.Requests(now)...)
	}
	if sent/batches < 20 || sent/runs < 20 || c.unwrittenRows > 0 {
		t.Errorf("on average a batch has %d messages and a deleted run %d; %d stay", sent/batches, sent/runs, c.unwrittenRows)
	}
}

// A fleet's outboxes take turns at their server, so each page of a backlog would otherwise have a write of its own.
func TestABacklogsDeletesAreCollectedWhileItIsRead(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ pages, rows, bytes, writes int }{
		"a short backlog": {pages: 4, rows: 2000, bytes: 1 << 20, writes: 1},
		"many messages":   {pages: 10, rows: 2048, bytes: 1 << 20, writes: 3},
		"large messages":  {pages: 20, rows: 2, bytes: 2 << 20, writes: 3},
	} {
		now, p, writes := time.Unix(1e9, 0), New(DefaultLimits(), Held{}), 0
		p.topic("a").usedAt = now
		p.Routed(p.StartLookup(now), []transport.Route{{Leaders: []string{"broker"}}}, now, now)
		layout, _ := p.TakeWrite(now)
		p.Written(&layout)
		for n := range c.pages {
			page := &Page{Bytes: c.bytes, End: relaydata.AtLimit}
			if n == c.pages-1 {
				page.End = relaydata.AtEnd
			}
			for i := range c.rows {
				page.Rows = append(page.Rows, Row{Seq: int64(n*c.rows + i), Message: transport.Message{Topic: "a"}})
			}
			p.Admit(page, now)
			for _, req := range p.Requests(now) {
				req.Batches[0].Sent = len(req.Batches[0].Messages)
				p.Answered(req, now)
			}
			if p.Due(now).Write {
				w, _ := p.TakeWrite(now)
				p.Written(&w)
				writes++
			}
		}
		if writes != c.writes || p.unwrittenRows > 0 {
			t.Errorf("%s: %d writes, want %d; %d rows stay", name, writes, c.writes, p.unwrittenRows)
		}
	}
}

// Until that write, a person cannot discard the queue's messages.
func TestAReleasedQueueIsWrittenWhileABacklogIsRead(t *testing.T) {
	t.Parallel()
	now, p := time.Unix(1e9, 0), New(DefaultLimits(), Held{Queues: []relaydata.Queue{{Topic: "a", Level: relaydata.TopicLevel}}})
	p.topic("a").usedAt = now
	p.Routed(p.StartLookup(now), []transport.Route{{Leaders: []string{"broker"}}}, now, now)
	p.Admit(&Page{End: relaydata.AtLimit}, now)
	layout, fetch := p.TakeWrite(now)
	if p.Written(&layout); fetch == nil {
		t.Fatal("the queue is not fetched")
	}
	p.Fetched(&Page{Rows: []Row{{Seq: 1, Message: transport.Message{Topic: "a"}}}, Bytes: 100}, now)
	p.Admit(&Page{Bytes: 1 << 20, End: relaydata.AtLimit}, now) // enough is read ahead
	for _, req := range p.Requests(now) {
		req.Batches[0].Sent = len(req.Batches[0].Messages)
		p.Answered(req, now)
	}
	if len(p.write.SentHeld) != 1 || !p.Due(now).Write {
		t.Errorf("%d held messages were sent, and %+v is due", len(p.write.SentHeld), p.Due(now))
	}
}

// Holding frees a page at once. Were reading not to wait, one write would have gigabytes to move.
func TestNoStall_LargeMessagesAreHeldInBoundedWrites(t *testing.T) {
	t.Parallel()
	now, c := time.Unix(1e9, 0), New(DefaultLimits(), Held{})
	c.topic("a").usedAt = now
	c.Routed(c.StartLookup(now), []transport.Route{{Err: errors.New("missing")}}, now, now)
	var megabytes int64
	for ; c.HasRoom(); megabytes++ {
		p := &Page{Bytes: 1 << 20, End: relaydata.AtLimit}
		p.Rows = []Row{{Seq: megabytes, Message: transport.Message{Topic: "a"}}}
		c.Admit(p, now)
	}
	w, _ := c.TakeWrite(now)
	if c.Written(&w); megabytes > 100 || !c.HasRoom() {
		t.Errorf("one write moves %d MB, and then there is room: %t", megabytes, c.HasRoom())
	}
}

func TestKeylessPagesReadBeforeTheFirstLookupSpread(t *testing.T) {
	t.Parallel()
	const partitions, pageRows = 3, 5
	now, c := time.Unix(1e9, 0), New(DefaultLimits(), Held{})
	for n := range partitions {
		p := &Page{Bytes: 1, End: relaydata.AtEnd}
		for i := range pageRows {
			p.Rows = append(p.Rows, Row{Seq: int64(n*pageRows + i), Message: transport.Message{Topic: "a"}})
		}
		c.Admit(p, now)
	}
	c.Routed(c.StartLookup(now), []transport.Route{{Leaders: slices.Repeat([]string{"broker"}, partitions)}}, now, now)
	for _, l := range c.topics["a"].partitions {
		if len(l.rows) != pageRows {
			t.Errorf("partition %d got %d messages, want one page of %d", l.number, len(l.rows), pageRows)
		}
	}
}
