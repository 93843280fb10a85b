package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/transport"
)

// A gate keeps a restored or copied database from publishing to its original's Kafka until it is adopted.
type gate struct {
	cfg     Config
	history *history.Watcher
	session transport.Session
	monitor *monitor
	// shut, if set, reports whether a term would only fail, for a reason that is reported already.
	shut func() bool
	// reserve, if set, returns an error if another outbox publishes under the lease's id.
	reserve func(*lease, history.State) error
	// permitted is the lease of the last term that asked to begin.
	permitted *lease
}

// run keeps the pulse, and a standby's readiness true. The lease keeper and the terms report a failing database.
func (g *gate) run(ctx context.Context) {
	for ctx.Err() == nil {
		g.check(ctx)
		wait.Sleep(ctx, history.Every)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignWithin)
	defer cancel()
	_ = g.history.Leave(ctx) // or else it counts as having died
}

func (g *gate) check(ctx context.Context) {
	// A term cannot begin during a check, so a silent one must not outlast the lease keeper's.
	bounded, cancel := context.WithTimeout(ctx, g.cfg.renewTimeout())
	s, err := g.history.Check(bounded)
	if cancel(); err == nil {
		g.judge(ctx, s)
	}
}

// judge reports whether the relay may publish.
func (g *gate) judge(ctx context.Context, s history.State) bool {
	fault := s.Err()
	if fault != nil && s.KafkaCluster != "" {
		if cluster, err := g.session.ClusterID(ctx); err == nil && cluster != "" && cluster != s.KafkaCluster {
			fault = nil
		}
	}
	g.monitor.set(historyPart, fault)
	return fault == nil
}

// errClosed means that no term may begin yet, for a reason that is reported already or passes at once.
var errClosed = errors.New("the gate is closed")

// permit returns why a term may begin under l, or [errClosed].
func (g *gate) permit(ctx context.Context, l *lease) (relaystore.Permit, error) {
	if g.shut != nil && g.shut() {
		return relaystore.Permit{}, errClosed
	}
	// A lease's first term goes by the last check, since it fails to begin if that incarnation has ended.
	s := g.history.State()
	if s.Incarnation == "" || g.permitted == l {
		var err error
		if s, err = g.history.Check(ctx); err != nil {
			return relaystore.Permit{}, fmt.Errorf("check the database's history: %w", err)
		}
	}
	g.permitted = l
	// A lease from before the adoption as a copy has the original's id, under which it would fence the original's relay.
	if !g.judge(ctx, s) || s.SchemaID != l.outbox {
		return relaystore.Permit{}, errClosed
	}
	if g.reserve != nil {
		if err := g.reserve(l, s); err != nil {
			return relaystore.Permit{}, err
		}
	}
	if s.Unadopted != "" {
		g.cfg.Logger.Warn("relay: publishing although the database is not adopted, since its original's Kafka is another cluster", "next_step", s.Command("adopt"))
	}
	return relaystore.Permit{Incarnation: s.Incarnation, OtherKafka: s.Unadopted != ""}, nil
}

// noteCluster records where an adopted database publishes, for its future copies to compare.
func (g *gate) noteCluster(ctx context.Context, p relaystore.Permit, noted string) error {
	if p.OtherKafka {
		return nil
	}
	cluster, err := g.session.ClusterID(ctx)
	if err != nil || cluster == noted {
		return err
	}
	return g.history.NoteKafka(ctx, p.Incarnation, cluster)
}
