package admin

import (
	"context"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/state/gauge"
	"github.com/postroom/postroom/internal/store/alert"
	"github.com/postroom/postroom/internal/store/catalog"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// Measure reports [Admin.Status] as gauges, which makes an Admin a telemetry.Database.
// A role that may read only the relay's tables gets only the outbox's gauges.
func (a *Admin) Measure(ctx context.Context, report func(metric string, value float64, labels ...string)) error {
	var (
		r        = statusReader{Status: Status{CountLimit: maxCounted}}
		whole    bool
		alertAge float64
	)
	err := a.read(ctx, "read the gauges", func(tx *session.Tx) (err error) {
		if whole, err = catalog.ReadsAll(tx); err != nil {
			return err
		}
		if err := each(tx, r.readHistory, r.readOutbox, r.readRelays, r.readTopics, r.readVerifications); err != nil || !whole {
			return err
		}
		if alertAge, err = alert.OldestSeconds(tx); err != nil {
			return err
		}
		return each(tx, r.readConsumers, r.readOperations, r.readBudgets)
	})
	if err != nil {
		return err
	}
	m := meter(report)
	m.history(r.History)
	m.outbox(&r.Status)
	m.verifications(r.verifications)
	if !whole {
		return nil
	}
	_ = a.addLag(ctx, r.Consumers) // without Kafka, the replicas' own word stands
	r.diagnose()
	m.consumers(r.Consumers)
	m.operations(r.Operations)
	m.totals(&r)
	m(gauge.AlertAge, alertAge)
	return nil
}

type meter func(metric string, value float64, labels ...string)

func (m meter) count(metric string, n int64, labels ...string) { m(metric, float64(n), labels...) }

func (m meter) flag(metric string, on bool, labels ...string) {
	m(metric, map[bool]float64{true: 1}[on], labels...)
}

func (m meter) history(h HistoryStatus) {
	m.flag(gauge.Unadopted, h.Unadopted != "")
	m.count(gauge.SetAside, h.SetAside)
	var last int64
	for _, l := range h.Losses {
		last = l.DetectedAt.Unix()
	}
	m.count(gauge.LastLoss, last)
}

func (m meter) outbox(s *Status) {
	m.count(gauge.Backlog, s.Outbox.Backlog)
	m(gauge.OldestAge, s.Outbox.OldestAgeSeconds)
	m.count(gauge.Scheduled, s.Outbox.Scheduled)
	m(gauge.ScheduledOverdue, s.Outbox.OverdueSeconds)
	m.count(gauge.NeedsPerson, s.Outbox.Refused, string(KindHeld))
	relays := map[string]int64{relayadmin.Active: 0, relayadmin.Standby: 0, relayadmin.Silent: 0}
	for _, r := range s.Relays {
		relays[r.State]++
	}
	for label, n := range relays {
		m.count(gauge.Relays, n, label)
	}
	for _, t := range s.Topics {
		m.count(gauge.Held, max(t.Held-t.Refused, 0), t.Name, string(state.Waiting))
		m.count(gauge.Held, t.Refused, t.Name, string(state.Refused))
		m.flag(gauge.TopicWaiting, t.relayWaits(), t.Name)
		m.flag(gauge.Paused, t.Paused, "topic", t.Name)
	}
}

func (m meter) consumers(consumers []ConsumerStatus) {
	for _, c := range consumers {
		m.flag(gauge.Paused, c.Paused, "consumer", c.Name)
		m(gauge.Workers, float64(c.Running), "consumer", c.Name)
		m(gauge.Overdue, c.OverdueSeconds, "consumer", c.Name)
		m.count(gauge.BlockedKeys, c.BlockedKeys, c.Name)
		m.count(gauge.Parked, c.DeadLetters, c.Name, string(state.Dead))
		m.count(gauge.Parked, c.Retrying, c.Name, string(state.Retrying))
		m.count(gauge.Parked, c.Waiting, c.Name, string(state.Waiting))
		m.count(gauge.Parked, c.Queued, c.Name, string(state.Queued))
		if c.Lag != nil {
			m.count(gauge.Lag, *c.Lag, c.Name)
		}
	}
}

func (m meter) operations(list []OperationStatus) {
	for _, o := range list {
		m(gauge.Workers, float64(o.Running), "operation", o.Name)
		m(gauge.Overdue, o.OverdueSeconds, "operation", o.Name)
		m.count(gauge.Operations, o.Received, o.Name, string(state.Received))
		m.count(gauge.Operations, o.Processing, o.Name, string(state.Processing))
		m.count(gauge.Operations, o.RetryableFailed, o.Name, string(state.RetryableFailed))
		m.count(gauge.Operations, o.Unknown, o.Name, string(state.Unknown))
		m.flag(gauge.OperationPaused, o.PausedBy != "", o.Name, o.PausedBy)
	}
}

func (m meter) totals(r *statusReader) {
	needing := map[Kind]int64{KindParked: 0, KindOperation: 0, KindConflict: 0, KindFlood: r.floods, KindGap: r.gaps, KindIgnored: r.ignored}
	for _, c := range r.Consumers {
		needing[KindParked] += c.DeadLetters
	}
	for _, o := range r.Operations {
		needing[KindOperation] += o.NeedsPerson
		needing[KindConflict] += o.Conflicts
	}
	for kind, n := range needing {
		m.count(gauge.NeedsPerson, n, string(kind))
	}
	var faults int64
	for _, p := range r.Problems {
		if p.Level == Fault {
			faults++
		}
	}
	m.count(gauge.Faults, faults)
	for _, b := range r.Budgets {
		m(gauge.BudgetRemaining, b.Remaining, b.Name)
		m(gauge.BudgetBurst, float64(b.Burst), b.Name)
	}
}
