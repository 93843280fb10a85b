package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// ErrOtherCluster means that a broker was not sent a request, because it is not of the pool's cluster.
var ErrOtherCluster = errors.New("the brokers are of different Kafka clusters")

// ClusterID returns the id of the cluster that the pool talks to. It is empty until a broker has given one, and
// changes only when every configured address leads to one other cluster, as a restart would then find too.
func (p *Pool) ClusterID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cluster
}

// admit refuses a connection to another cluster, which a mistaken list of brokers or a reused address leads to.
func (p *Pool) admit(ctx context.Context, addr string, cn *conn) error {
	ours := p.ClusterID()
	if cn.cluster == ours || cn.cluster == "" {
		return nil
	}
	ids := p.configuredClusters(ctx, addr, cn.cluster, ours == "")
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, id := range ids {
		if id != cn.cluster && id != "" {
			return fmt.Errorf("%w: %s is of %q, and %s of %q; check the list of brokers, and the addresses that they advertise",
				ErrOtherCluster, addr, cn.cluster, p.cfg.Addrs[i], id)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.cluster == cn.cluster:
	case p.cluster != "" && slices.Contains(ids, ""):
		return fmt.Errorf("%w: %s is of %q, and this process has been working with %q; if the move is meant, restart it",
			ErrOtherCluster, addr, cn.cluster, p.cluster)
	default:
		p.cluster, p.leaders, p.known, p.last = cn.cluster, leaderMemory{}, nil, ""
	}
	return nil
}

// configuredClusters returns the cluster at each configured address, or "" where none answers. That of addr is id.
func (p *Pool) configuredClusters(ctx context.Context, addr, id string, briefly bool) []string {
	if briefly {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.hedgeAfter())
		defer cancel()
	}
	ids := make([]string, len(p.cfg.Addrs))
	var asking sync.WaitGroup
	for i, other := range p.cfg.Addrs {
		if other == addr {
			ids[i] = id
			continue
		}
		asking.Go(func() {
			cn, err := p.cfg.connect(ctx, other)
			if p.noteSilence(other, timedOut(err)); err == nil {
				ids[i] = cn.cluster
				p.keep(other, cn)
			}
		})
	}
	asking.Wait()
	return ids
}
