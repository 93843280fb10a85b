package relay

import (
	"bytes"
	"errors"
	"slices"
	"time"

	relaystore "github.com/postroom/postroom/internal/store/relay"

	"github.com/postroom/postroom/internal/transport"
)

// A lane is the rows on their way to one partition. One batch of them is in flight at a time.
type lane struct {
	topic        *topic
	partition    int
	rows         []*row
	batch        []*transport.Message // reused
	listed, busy bool
	listedAt     int64 // in core.admitted

	// problem is the last failure, unless a success followed. Its since is when the first
	// failed request was made, and noticedAt is when that was known to have failed.
	problem            problem
	noticedAt, retryAt time.Time
	pause              time.Duration
}

func (l *lane) leader() string {
	if leaders := l.topic.route.Leaders; l.partition < len(leaders) {
		return leaders[l.partition]
	}
	return ""
}

// A channel is a leader's share of requests. Failing lanes have their own, since a broker answers
// for all the partitions of a request together.
type channel struct {
	leader  string
	failing bool
}

const (
	// perChannel bounds a channel's requests in flight. Lanes that must wait gather larger batches.
	perChannel = 2
	// maxBatch bounds the rows offered at once; the publisher takes what fits.
	maxBatch = 8192
	// A request with this many lanes and rows is full, so that the next can be under way beside it.
	fullLanes, fullRows = 16, 4096
)

// A request is one call of Send.
type request struct {
	channel
	lanes   []*lane
	batches []transport.Batch
	rows    int
	start   time.Time
}

var errNoLeader = errors.New("the partition has no leader")

// requests returns what is to be sent now.
func (c *core) requests(now time.Time) (list []*request) {
	due := c.admitted
	if c.backlog && !c.draining && c.hasRoom() {
		due -= int64(c.gather())
	}
	for _, l := range c.ready {
		if l.busy || len(l.rows) == 0 || l.listedAt > due || now.Before(l.retryAt) {
			continue
		}
		ch := channel{l.leader(), l.problem.err != nil}
		if ch.leader == "" {
			err := l.topic.problem.err
			if err == nil {
				err = errNoLeader
			}
			c.fail(l, err, now, now)
			continue
		}
		i := slices.IndexFunc(list, func(r *request) bool {
			return r.channel == ch && (len(r.lanes) < fullLanes || r.rows < fullRows)
		})
		if i < 0 {
			if c.sending[ch] >= perChannel {
				continue
			}
			c.sending[ch]++
			i, list = len(list), append(list, &request{channel: ch, start: now})
		}
		l.busy, l.listed = true, false
		rows := l.rows[:min(len(l.rows), maxBatch)]
		l.batch = slices.Grow(l.batch, len(rows))
		for _, r := range rows {
			l.batch = append(l.batch, &r.Message)
		}
		list[i].rows += len(rows)
		list[i].lanes = append(list[i].lanes, l)
		list[i].batches = append(list[i].batches, transport.Batch{Topic: l.topic.name, Partition: l.partition, Messages: l.batch})
	}
	c.ready = slices.DeleteFunc(c.ready, func(l *lane) bool {
		l.listed = l.listed && len(l.rows) > 0
		return !l.listed
	})
	for _, req := range list { // to the back, so that full requests take the lanes in turn
		for _, l := range req.lanes {
			l.listed, c.ready = true, append(c.ready, l)
		}
	}
	return list
}

// answered takes the results of a request.
func (c *core) answered(req *request, now time.Time) {
	if c.sending[req.channel]--; c.sending[req.channel] == 0 {
		delete(c.sending, req.channel)
	}
	for i, l := range req.lanes {
		b := &req.batches[i]
		l.busy, l.batch = false, shortened(l.batch, len(l.batch))
		switch reason := reasonOf(b.Err); {
		case b.Err == nil:
			c.acknowledged(l, b.Sent, b.Offset)
		case reason == TooLarge || reason == Invalid:
			c.refuse(l, reason, b.Err)
		default:
			c.fail(l, b.Err, req.start, now)
		}
	}
}

// shortened drops the first n items. It lets a large array go, since there may be thousands of lanes.
func shortened[T any](s []*T, n int) []*T {
	if n == len(s) && cap(s) > 4*n+64 {
		return nil
	}
	return slices.Delete(s, 0, n)
}

func reasonOf(err error) Reason {
	if e, ok := errors.AsType[*transport.HoldError](err); ok && e.Reason != "" {
		return Reason(e.Reason)
	}
	return Unavailable
}

// Invariant AtLeastOnce: only this function has a row deleted.
func (c *core) acknowledged(l *lane, n int, offset int64) {
	if n == 0 {
		return
	}
	for _, r := range l.rows[:n] {
		receipt := relaystore.Receipt{Seq: r.seq, Partition: l.partition, Offset: offset}
		if offset >= 0 {
			offset++
		}
		if r.from == nil {
			c.work.delete(receipt)
		} else {
			c.work.sentHeld = append(c.work.sentHeld, receipt)
		}
		c.free(r)
	}
	l.rows = shortened(l.rows, n)
	l.heal()
}

func (l *lane) heal() { l.problem, l.retryAt, l.pause = problem{}, time.Time{}, 0 }

// refuse holds a lane's first row for a person, and its key's later rows behind it.
func (c *core) refuse(l *lane, reason Reason, err error) {
	head := l.rows[0]
	q := head.from
	if q == nil || q.Gate != relaystore.KeyGate {
		q = c.queue(l.topic, relaystore.KeyGate, slotOf(head))
	}
	q.block(true)
	c.work.refuse(head, q, reason, err)
	c.store(head, q)
	l.rows = slices.DeleteFunc(l.rows, func(r *row) bool {
		if r == head {
			return true
		}
		same := head.Key != nil && r.Key != nil && bytes.Equal(r.Key, head.Key)
		if same {
			c.hold(r, q, Behind)
		}
		return same
	})
}

func (c *core) fail(l *lane, err error, start, now time.Time) {
	if l.problem.err == nil {
		l.problem.since, l.noticedAt = start, now
	}
	l.problem.reason, l.problem.err = reasonOf(err), err
	// After a timeout the pause is long enough for a lookup, which may let the lane make way.
	l.pause = min(max(2*l.pause, c.holdAfter/200, now.Sub(start)/4), c.holdAfter/4)
	l.retryAt, c.doubt = now.Add(l.pause), true
	c.makeWay(l, now)
}

// makeWay moves a failing lane's rows to the table, if they may be keeping others back.
// While the whole cluster is away there are no others, and the rows stay in the outbox.
func (c *core) makeWay(l *lane, now time.Time) {
	patience := c.holdAfter
	if !c.hasRoom() {
		patience /= 8
	}
	if l.busy || len(l.rows) == 0 || l.problem.err == nil || c.reachedAt.Before(l.noticedAt) || now.Sub(l.problem.since) < patience {
		return
	}
	if c.fetch != nil && c.fetch.queue.topic == l.topic {
		c.spoil() // its tail must not be stored at an earlier gate than later rows
	}
	for _, r := range l.rows {
		q := r.from
		if q == nil || q.Gate != relaystore.KeyGate {
			q = c.queue(l.topic, relaystore.PartitionGate, int64(l.partition))
		}
		q.notBefore, q.probing = now.Add(c.retryHeld), true
		c.hold(r, q, l.problem.reason)
	}
	l.rows = nil
}

// failing reports whether rows in memory wait to be tried again.
func (c *core) failing() bool {
	return slices.ContainsFunc(c.ready, func(l *lane) bool { return l.problem.err != nil && len(l.rows) > 0 })
}
