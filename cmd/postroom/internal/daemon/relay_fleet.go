package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/relay"
	"github.com/postroom/postroom/telemetry"
)

// newRelayFleet reads no gauges from the databases, which would take a connection more for each, and queries for each outbox.
func (a *app) newRelayFleet(ctx context.Context, list *cli.List, publisher relay.Publisher, f *relayFlags, t *telemetry.Telemetry) (_ runningRelay, stop func(), _ error) {
	fleet, err := relay.NewFleet(outboxesOf(list.Entries), publisher, relay.FleetConfig{Config: f.relay, MaxConnections: f.maxConnections})
	if err != nil {
		return nil, nil, err
	}
	refused := a.fileVerdicts(t)
	return fleet, cli.InBackground(ctx, a.limitFleetMemory, func(ctx context.Context) {
		list.Follow(ctx, func(entries []cli.Entry) error { return fleet.Set(outboxesOf(entries)) }, refused)
	}), nil
}

func outboxesOf(entries []cli.Entry) []relay.Outbox {
	outboxes := make([]relay.Outbox, len(entries))
	for i, e := range entries {
		if e.Name == "" && !pgschema.IsPattern(e.Schema) {
			e.Name = "default" // as the other commands name it
		}
		outboxes[i] = relay.Outbox{Name: e.Name, Schema: e.Schema, DB: e.DB, Direct: e.Direct}
	}
	return outboxes
}

// fleetMemory is the least soft limit of a fleet.
const fleetMemory = 114 << 20

// limitFleetMemory keeps the soft limit a quarter above what the fleet holds. A fixed one would have
// the collector run without pause once patterns had found enough outboxes.
func (a *app) limitFleetMemory(ctx context.Context) {
	if a.Getenv("GOMEMLIMIT") != "" {
		return
	}
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(fleetMemory))
	held := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for wait.Sleep(ctx, time.Second) {
		metrics.Read(held)
		debug.SetMemoryLimit(max(fleetMemory, int64(held[0].Value.Uint64()+held[1].Value.Uint64())*5/4+16<<20))
	}
}
