package relay

import (
	"context"
	"sync"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/pgio"
)

const (
	// serverTurns is how many heavy calls a fleet makes at once on one server. Without it, twenty databases that
	// all have a backlog would leave their server no time to renew the leases.
	serverTurns = 4
	// longestTurn is when a call stops counting, so that a silent or locked database keeps no other waiting.
	longestTurn = 200 * time.Millisecond
)

// A server paces the heavy calls of the databases at one address.
type server struct{ turns wait.Slots }

// serverOf returns the server that a running database shares with c, or a new one. The caller holds Fleet.mu.
func (r *fleetRun) serverOf(c *pgio.Connector) *server {
	for _, d := range r.databases {
		if d.connector.Server() == c.Server() {
			return d.pool.server
		}
	}
	return &server{wait.NewSlots(serverTurns)}
}

// take waits for a turn.
func (s *server) take(ctx context.Context) (end func(), err error) {
	if !s.turns.Take(ctx) {
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(s.turns.Release)
	timer := time.AfterFunc(longestTurn, release)
	return func() {
		timer.Stop()
		release()
	}, nil
}
