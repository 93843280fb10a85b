package broker

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/postroom/postroom/internal/run/wait"
)

// CodeError turns an error code from an answer into an error, or nil.
func CodeError(code int16) error {
	if code == 0 {
		return nil
	}
	return kafka.Error(code)
}

// Moving reports whether err only means that a leader or a coordinator is changing, as is routine.
func Moving(err error) bool {
	remedy := RemedyFor(err)
	return remedy == Await || remedy == FindLeader || remedy == FindCoordinator || errors.Is(err, kafka.RebalanceInProgress)
}

// RetryWhileMoving repeats do, for at most the pool's timeout, while its error is [Moving].
func (p *Pool) RetryWhileMoving(ctx context.Context, do func() error) error {
	deadline := time.Now().Add(p.cfg.Timeout)
	for backoff := NewBackoff(); ; {
		err := do()
		if !Moving(err) || time.Now().After(deadline) || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// NewBackoff returns the pace at which requests to brokers are repeated.
func NewBackoff() *wait.Backoff { return &wait.Backoff{Min: 25 * time.Millisecond, Max: time.Second} }
