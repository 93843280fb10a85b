package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/transport"
)

// A partition holds the rows on their way to one partition of a topic. One batch of them is in flight at a time.
type partition struct {
	topic  *topic
	number int
	rows   []*Row
	batch  []*transport.Message // reused
	// listed means that it is in Planner.ready, which it joined when Planner.admitted was listedAt.
	listed   bool
	listedAt int64
	inFlight bool

	// failure is the last one, unless a success followed. Its since is when the first
	// failed request was made, and noticedAt is when that was known to have failed.
	failure            failure
	noticedAt, retryAt time.Time
	backoff            time.Duration
}

func (part *partition) leader() string {
	if leaders := part.topic.route.Leaders; part.number < len(leaders) {
		return leaders[part.number]
	}
	return ""
}

// queue returns the partition's queue of held messages, or nil.
func (part *partition) queue() *queue { return part.topic.partitionQueues[int64(part.number)] }

// A requestGroup is the partitions that may share a request. Failing partitions are kept apart,
// since a broker answers for all the partitions of a request together.
type requestGroup struct {
	leader  string
	failing bool
}

const (
	// maxInFlight bounds a group's requests in flight. Partitions that must wait collect larger batches.
	maxInFlight = 2
	// maxBatch bounds the rows of a partition that are offered at once. The publisher takes what fits.
	maxBatch = 8192
	// A request with this many partitions and rows is full, so that the next can be under way beside it.
	fullPartitions, fullRows = 16, 4096
)

// A Request is one call of [transport.Session.Send].
type Request struct {
	Leader  string
	Batches []transport.Batch
	Start   time.Time

	group      requestGroup
	partitions []*partition
	rows       int
}

func (r *Request) full() bool { return len(r.partitions) >= fullPartitions && r.rows >= fullRows }

func (r *Request) add(part *partition) {
	rows := part.rows[:min(len(part.rows), maxBatch)]
	part.batch = slices.Grow(part.batch, len(rows))
	for _, row := range rows {
		part.batch = append(part.batch, &row.Message)
	}
	r.rows += len(rows)
	r.partitions = append(r.partitions, part)
	r.Batches = append(r.Batches, transport.Batch{Topic: part.topic.name, Partition: part.number, Messages: part.batch})
}

var errNoLeader = errors.New("the partition has no leader")

// Requests returns what is to be sent now. Report each one's results to [Planner.Answered].
func (p *Planner) Requests(now time.Time) (list []*Request) {
	due := p.admitted
	// With a share, a read may wait long for its turn, and many small pages that waited for theirs would use up the budget.
	if p.backlog && !p.draining && p.HasRoom() && (!p.shares || p.bytes > p.wholeLimits.PageBytes/2) {
		due -= int64(p.readAhead())
	}
	for _, part := range p.ready {
		if part.inFlight || len(part.rows) == 0 || part.listedAt > due || now.Before(part.retryAt) {
			continue
		}
		group := requestGroup{part.leader(), part.failure.err != nil}
		if group.leader == "" {
			err := part.topic.failure.err
			if err == nil {
				err = errNoLeader
			}
			p.failed(part, err, now, now)
			continue
		}
		i := slices.IndexFunc(list, func(r *Request) bool { return r.group == group && !r.full() })
		if i < 0 {
			if p.inFlight[group] >= maxInFlight {
				continue
			}
			p.inFlight[group]++
			i, list = len(list), append(list, &Request{Leader: group.leader, Start: now, group: group})
		}
		part.inFlight, part.listed = true, false
		list[i].add(part)
	}
	p.ready = slices.DeleteFunc(p.ready, func(part *partition) bool {
		part.listed = part.listed && len(part.rows) > 0
		return !part.listed
	})
	// These partitions go to the back, so that full requests serve all partitions in rotation.
	for _, req := range list {
		for _, part := range req.partitions {
			part.listed, p.ready = true, append(p.ready, part)
		}
	}
	return list
}
