package schedule

const (
	// MaxTracked stops fetching when so many messages have followed one that is not done.
	MaxTracked = 200_000
	// MaxFetching is how many partitions fetch at once. Each may pass the budget by one of Kafka's batches.
	MaxFetching = 3
	// maxFetchBytes is the most that a partition asks for at a time.
	maxFetchBytes = 256 << 10
)

// charge adds to what p holds, and to how much of that is in blocked keys. Those take at most half of
// any limit but p's own, since the partition that they wait for must be able to fetch.
func (s *Scheduler[M]) charge(p *Partition[M], bytes, blocked int) {
	p.bytes += bytes
	p.blockedBytes += blocked
	p.topic.bytes += bytes - blocked
	s.bytes += bytes - blocked
	p.topic.blockedBytes += blocked
	s.blockedBytes += blocked
}

// MayBlock reports whether p may keep its last fetch, although that has messages which wait for something outside.
func (s *Scheduler[M]) MayBlock(p *Partition[M]) bool {
	return p.topic.blockedBytes+p.fetchedBytes <= s.topicShare()/2
}

// Outage notes that messages of p have begun to wait for an outage, or with -1 that it is over.
func (s *Scheduler[M]) Outage(p *Partition[M], n int) { p.topic.outages += n }

// SetUnread says how many bytes of fetched records an outage keeps p from reading.
func (s *Scheduler[M]) SetUnread(p *Partition[M], bytes int) {
	s.Outage(p, min(bytes, 1)-min(p.unreadBytes, 1))
	s.charge(p, bytes-p.unreadBytes, bytes-p.unreadBytes)
	p.unreadBytes = bytes
}

// fullOfWaiting bounds what an outage blocks, as that is not known before a fetch. The partitions that have met it
// stop at half of their topic's share, which leaves the rest for finding out about the others.
func (s *Scheduler[M]) fullOfWaiting(p *Partition[M]) bool {
	t := p.topic
	return t.outages > 0 && (t.blockedBytes >= s.topicShare() || p.blockedBytes > 0 && 2*t.blockedBytes >= s.topicShare())
}

func full(bytes, blocked, limit int) bool { return bytes+min(blocked, limit/2) >= limit }

// Topics have equal shares of the budget, and a topic's partitions equal shares of that.
func (s *Scheduler[M]) topicShare() int { return max(s.limits.MaxBufferedBytes/s.fetchedTopics, 1) }

func (s *Scheduler[M]) share(p *Partition[M]) int {
	return max(s.topicShare()/len(p.topic.partitions), 1)
}

// A lack is the limit that keeps a partition from fetching. A batch can be larger than a share, so any of them can.
type lack int

const (
	hasRoom lack = iota
	partitionFull
	topicFull
	budgetFull
)

// lack also returns how many bytes are held under that limit.
func (s *Scheduler[M]) lack(p *Partition[M]) (_ lack, held int) {
	topic, budget := full(p.topic.bytes, p.topic.blockedBytes, s.topicShare()), full(s.bytes, s.blockedBytes, s.limits.MaxBufferedBytes)
	switch {
	case p.bytes >= s.share(p), p.offsets.tracked >= MaxTracked, s.fullOfWaiting(p),
		(topic || budget) && 2*(p.bytes-p.blockedBytes) >= s.share(p): // so its own backlog moves aside before another's
		return partitionFull, p.bytes
	case topic:
		return topicFull, p.topic.bytes
	case budget:
		return budgetFull, s.bytes
	}
	return hasRoom, 0
}

// Want asks for [Scheduler.NextFetch] to return p once it has room. With reserve, p is then one of the
// MaxFetching until [Scheduler.Fetched].
func (s *Scheduler[M]) Want(p *Partition[M], reserve bool) {
	p.reserves, s.wanting = reserve, append(s.wanting, p)
}

// Withdraw undoes [Scheduler.Want]. It reports false if NextFetch has returned p already.
func (s *Scheduler[M]) Withdraw(p *Partition[M]) bool {
	before := len(s.wanting)
	s.wanting = without(s.wanting, p)
	return len(s.wanting) < before
}

// NextFetch returns a partition that wanted room and has it, and how many bytes it should ask for.
// Call it after each change, until it returns nil.
func (s *Scheduler[M]) NextFetch() (_ *Partition[M], limit int) {
	if s.bytes >= s.limits.MaxBufferedBytes {
		return nil, 0
	}
	for _, p := range s.wanting {
		if lack, _ := s.lack(p); lack != hasRoom || p.reserves && s.fetching == MaxFetching {
			continue
		}
		if s.Withdraw(p); p.reserves {
			s.fetching++
		}
		return p, min(s.share(p)-p.bytes, maxFetchBytes)
	}
	return nil, 0
}

// Fetched ends a reserved fetch. Its bytes count until its messages are added.
func (s *Scheduler[M]) Fetched(p *Partition[M], bytes int) {
	s.fetching--
	p.fetchedBytes += bytes
	s.charge(p, bytes, 0)
}

// MayGather reports whether p's Park turn can afford to wait for more messages: it has room, and no other waits to park.
func (s *Scheduler[M]) MayGather(p *Partition[M]) bool {
	lack, _ := s.lack(p)
	return lack == hasRoom && s.load.parking < MaxParking(s.limits.Workers)
}
