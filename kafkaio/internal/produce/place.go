package produce

import (
	"context"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A place is a session's turn at a broker, which it can give up and wait for again.
type place struct {
	pool   *broker.Pool
	leader string
	class  broker.Class
	turn   broker.Turn
	held   bool
}

// take reports whether the place is held. If not, it has failed the attempts, of which nothing was sent.
func (p *place) take(ctx context.Context, attempts []attempt) bool {
	if p.held {
		return true
	}
	err := p.checkQuota()
	if err == nil {
		p.turn, err = p.pool.AwaitTurn(ctx, p.leader, p.class)
	}
	if err == nil {
		err = p.checkQuota()
	}
	if p.held = err == nil; !p.held {
		for _, a := range attempts {
			a.Err = err
		}
	}
	return p.held
}

// checkQuota lets a small request wait out a short throttle in the pool. It then goes the moment that the throttle
// ends, before another session's backlog has earned the next one.
func (p *place) checkQuota() error {
	if left := p.pool.Throttled(p.leader, protocol.Produce); left > 0 && (p.class == broker.LargeWrites || left > p.pool.Timeout()/2) {
		return &transport.QuotaError{Broker: p.leader, Wait: left}
	}
	return nil
}

func (p *place) leave() {
	p.turn.End()
	p.held = false
}
