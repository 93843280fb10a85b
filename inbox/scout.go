package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/transport"
)

// A scout reads ahead of partitions that a backlog has filled, and keeps nothing. It lets the scheduler see
// whether moving that backlog into the database would help any message.
type scout struct {
	// source is nil if it cannot read ahead.
	source transport.Replayer
	// reading keeps one read in memory at a time.
	reading wait.Slots
}

// A lookahead is how far the scout has got in a partition.
type lookahead struct {
	// next is the first offset that it has not seen, and end the partition's last known end.
	next, end int64
	// due is when to ask the scheduler again, and readAt when to read again.
	due, readAt time.Time
}

const (
	lookEvery = 200 * time.Millisecond
	// lookAtEndEvery is for a partition that has been read to its end, or could not be read.
	lookAtEndEvery = time.Second
)

// makeRoom takes one step towards moving aside what keeps p from fetching. It returns when to take the next.
func (p *partition) makeRoom() time.Duration {
	if len(p.room) == 0 && !time.Now().Before(p.ahead.due) {
		p.ahead.due = time.Now().Add(p.lookAhead())
	}
	return max(time.Until(p.ahead.due), time.Millisecond)
}

func (p *partition) lookAhead() (pause time.Duration) {
	x, scout, now := p.all.dispatcher, p.all.scout, time.Now()
	pause = min(lookEvery, p.all.cfg.PollInterval)
	if p.all.faults.halted() { // in an outage every handler looks slow
		return pause
	}
	var read bool
	x.change(func(s *scheduler) {
		if read = s.MakeRoom(p.queue, now); p.queue.Moving(now) {
			pause = min(pause, parkPause)
		}
	})
	if !read || now.Before(p.ahead.readAt) || !scout.reading.Take(p.job.stop) {
		return pause
	}
	defer scout.reading.Release()
	got, err := p.readAhead(scout.source)
	if err != nil {
		p.log.Debug("could not read ahead", "error", err)
		x.change(func(s *scheduler) { s.MakeRoomUnseen(p.queue, now) })
	}
	if err != nil || got.Next <= p.ahead.next {
		p.ahead.readAt = time.Now().Add(lookAtEndEvery)
		return pause
	}
	ctx, cancel := context.WithTimeout(p.job.stop, p.all.cfg.DatabaseTimeout)
	defer cancel()
	ds, unread, _ := p.read(ctx, got.Records) // the partition reports an outage when it gets there
	ds = slices.DeleteFunc(ds, (*delivery).elsewhere)
	for _, d := range ds {
		d.entry.Park = d.parking != nil
	}
	x.change(func(s *scheduler) { s.Saw(p.queue, ds) })
	if len(unread) > 0 {
		p.ahead.next, p.ahead.readAt = unread[0].Offset, time.Now().Add(lookAtEndEvery)
		return pause
	}
	p.ahead.next = got.Next
	return 0
}

// readAhead returns the next records that neither p nor the scout has dealt with.
func (p *partition) readAhead(source transport.Replayer) (transport.Fetched, error) {
	if source == nil || p.fetched < 0 {
		return transport.Fetched{}, errors.New("it is not known where the partition goes on")
	}
	ctx, cancel := context.WithTimeout(p.job.stop, p.all.cfg.DatabaseTimeout)
	defer cancel()
	a := &p.ahead
	a.next, a.end = max(a.next, p.fetched), max(a.end, p.end.Load())
	if r, ok := p.source.(*replayed); ok {
		a.end = r.end
	} else if a.next >= a.end {
		spans, err := source.Bounds(ctx, p.source.Topic(), time.Time{}, time.Time{})
		if err != nil {
			return transport.Fetched{}, err
		}
		for _, s := range spans {
			if s.Partition == p.source.Number() {
				a.end = s.To
			}
		}
	}
	if a.next >= a.end {
		return transport.Fetched{}, nil
	}
	return source.Read(ctx, transport.Span{Topic: p.source.Topic(), Partition: p.source.Number(), From: a.next, To: a.end})
}
