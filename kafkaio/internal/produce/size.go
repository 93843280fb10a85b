package produce

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/transport"
)

// A broker gives no error for a request over its size limit: it closes the connection. So does a broken network.
// The size is blamed only when that happens several times in a row, and each time the broker then answers a small request.
// A link that fails under load looks the same, so no message is blamed for a size that is usual or has been answered.
const (
	// MinRequestBytes is the least limit that can be set or learnt.
	MinRequestBytes = 16 << 10
	// usualRequestBytes is what brokers and hosted services take by default.
	usualRequestBytes = 1_000_000
	// shrinkAfter hang-ups halve the requests. refuseAfter hang-ups on a single message hold it for a person.
	shrinkAfter, refuseAfter = 3, 5
	// shrinkFor is how long requests stay smaller.
	shrinkFor = time.Hour
)

// requestSizes has the limits on a request's bytes.
type requestSizes struct {
	// max is configured, and header is what a request takes without batches.
	max, header int

	mu       sync.Mutex
	learnt   int
	learntAt time.Time
	// taken is the largest request that brokers are known to take.
	taken int
}

// answered notes that a broker has read a request of that size.
func (s *requestSizes) answered(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = max(s.taken, size)
}

func (s *requestSizes) mayBeTooLarge(size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return size > s.taken
}

// limit returns the size to fill a request to. A single message may exceed it, up to max.
func (s *requestSizes) limit(now time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.learntAt) < shrinkFor {
		return min(s.max, s.learnt)
	}
	return s.max
}

func (s *requestSizes) shrinkBelow(size int, now time.Time) {
	limit := min(s.limit(now), max(size/2, MinRequestBytes))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learnt, s.learntAt = limit, now
}

func (s *requestSizes) of(attempts ...attempt) int {
	size := s.header
	for _, a := range attempts {
		size += batchHeader(a.Topic) + a.encoded.Size()
	}
	return size
}

// refuse returns an error if a's message fits in no request.
func (s *requestSizes) refuse(a attempt) error {
	if size := s.of(a); size > s.max {
		return &transport.HoldError{Reason: state.HeldTooLarge, Err: fmt.Errorf(
			"the message needs a request of %d bytes, and the relay's --max-request-bytes is %d", size, s.max)}
	}
	return nil
}

// hangUps counts a partition's requests in a row that seem to have been closed for their size.
type hangUps struct {
	count int
	// alone means that each had one message.
	alone bool
}

// suspectSize takes a request on which the broker closed the connection.
func (s *session) suspectSize(ctx context.Context, leader string, attempts []attempt) {
	size := s.sizes.of(attempts...)
	suspect := size > MinRequestBytes && s.pool.Ping(ctx, leader) == nil
	alone := len(attempts) == 1 && attempts[0].encoded.Count == 1
	for _, a := range attempts {
		h := &a.state.hangUps
		if !suspect || h.alone != alone {
			*h = hangUps{alone: alone}
		}
		if !suspect {
			continue
		}
		switch h.count++; {
		case alone && h.count >= refuseAfter && !s.sizes.mayBeTooLarge(size):
			a.Err = fmt.Errorf("%w; small requests are answered, so check the network, or set --max-request-bytes if the broker's limit is under %d", a.Err, size)
		case alone && h.count >= refuseAfter:
			*h = hangUps{}
			a.refused(state.HeldTooLarge, fmt.Errorf("the broker closed the connection %d times on this message's request of %d bytes, "+
				"and answered small ones; see its limit on requests, such as socket.request.max.bytes", refuseAfter, size))
		case !alone && h.count >= shrinkAfter:
			s.sizes.shrinkBelow(size, time.Now())
			a.Err = fmt.Errorf("%w; trying requests under %d bytes (set --max-request-bytes to the broker's limit)", a.Err, size)
		}
	}
}
