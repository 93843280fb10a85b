package once

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire/text"
)

const heartbeatInterval = 5 * time.Second

// A heartbeat tells the status which operations this process works, and what keeps it from that.
type heartbeat struct {
	db     *oncestore.DB
	log    *slog.Logger
	faults *health.Tracker
	// ops returns the declared operations. Local ones can be declared at any time.
	ops func() []*op
}

func (h heartbeat) run(ctx context.Context) {
	began := time.Now()
	_ = h.beat(ctx) // it logs its own failure
	wait.Renew(ctx, began, heartbeatInterval, h.beat)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait.Brief(ctx, 2*time.Second))
	defer cancel()
	_ = h.db.Leave(ctx) // if this fails, the heartbeat lapses by itself
}

func (h heartbeat) beat(ctx context.Context) error {
	var beats []oncestore.Heartbeat
	for _, o := range h.ops() {
		beat := oncestore.Heartbeat{
			Name: o.name, Owner: o.rules.Owner, Local: o.local, HasLookup: o.rules.HasLookup, ManualResend: o.rules.ManualResend,
			Retention: o.retention, DedupWindow: o.rules.DedupWindow,
		}
		var faults []string
		for _, part := range []health.Part{databasePart, o.part(), o.stuckPart(), o.hookPart()} {
			if fault, ok := h.faults.Fault(part); ok {
				faults = append(faults, fault.Err.Error())
			}
		}
		beat.Fault = text.Storable(strings.Join(faults, "; "), oncestore.MaxResponse)
		beats = append(beats, beat)
	}
	err := h.db.Beat(ctx, beats, 4*heartbeatInterval)
	if err != nil && ctx.Err() == nil {
		h.log.WarnContext(ctx, "cannot record the heartbeat of operations", "error", err)
	}
	return err
}
