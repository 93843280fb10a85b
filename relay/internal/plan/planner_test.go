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
