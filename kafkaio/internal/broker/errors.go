package broker

import (
	"context"
	"errors"
	"slices"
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

// RetryWhileMoving repeats do, for at most the pool's timeout, while its error is [Moving] or one of also.
func (p *Pool) RetryWhileMoving(ctx context.Context, do func() error, also ...kafka.Error) error {
	deadline := time.Now().Add(p.cfg.Timeout)
	for backoff := NewBackoff(); ; {
		err := do()
		code, _ := errors.AsType[kafka.Error](err)
		if !Moving(err) && !slices.Contains(also, code) || time.Now().After(deadline) || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// NewBackoff returns the pace at which requests to brokers are repeated.
func NewBackoff() *wait.Backoff { return &wait.Backoff{Min: 25 * time.Millisecond, Max: time.Second} }
