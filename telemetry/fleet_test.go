package telemetry_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/state/gauge"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/relay/observe"
	"github.com/postroom/postroom/telemetry"
)

type gaugesFunc func(report func(database, metric string, value float64, labels ...string))

func (f gaugesFunc) Gauges(report func(database, metric string, value float64, labels ...string)) {
	f(report)
}

// fillFleet gives each metric of a fleet a series.
func (r *rig) fillFleet() {
	o := r.Relay()
	o.StatusChanged(observe.Status{Outbox: "eu.t1", Database: "eu", Fault: errors.New("away"), DatabaseDown: true})
	o.Published(observe.Published{Outbox: "eu.t1", Topic: "orders", End: time.Now(), Messages: []*observe.Message{{}}})
	r.DatabaseFile()
	testenv.Must(r.t, r.WatchFleet(gaugesFunc(func(report func(string, string, float64, ...string)) {
		report("eu", gauge.Trouble, 1, "eu.t1", "faults")
	})))
}

func TestNoSilence_ALargeFleetsTroubleIsNamedInFewSeries(t *testing.T) {
	r := newRig(t, telemetry.Config{MaxNames: 10})
	o, now := r.Relay(), time.Now()
	status := func(d, i int) observe.Status {
		return observe.Status{Outbox: fmt.Sprintf("d%d.t%d", d, i), Database: fmt.Sprint("d", d)}
	}
	for d := range 20 {
		for i := range 500 {
			s := status(d, i)
			switch {
			case d == 0:
				s.Fault, s.DatabaseDown = errors.New("away"), true
			case d == 1, d == 2 && i == 7:
				s.Fault = pgschema.ErrOld
			default:
				s.Active = true
			}
			o.StatusChanged(s)
			o.Published(observe.Published{Outbox: s.Outbox, Topic: s.Outbox, End: now, Messages: []*observe.Message{{Time: now}}})
		}
	}
	old := &observe.Message{Time: now.Add(-90 * time.Second)}
	o.Published(observe.Published{Outbox: "d9.t499", Topic: "orders", End: now, Messages: []*observe.Message{old, old}})
	testenv.Must(t, r.WatchFleet(gaugesFunc(func(report func(string, string, float64, ...string)) {
		report("d3", gauge.Up, 1)
		for i := range 5000 {
			report("d3", gauge.Held, float64(i), fmt.Sprint(i), "waiting")
		}
	})))
	r.expect(`
		relay_outboxes 10000
		relay_active 8999
		relay_fault 1001
		relay_outbox_faults{cause="down",database="d0",outbox=""} 500
		relay_outbox_faults{cause="schema",database="d1",outbox="(other)"} 495
		relay_outbox_faults{cause="schema",database="d2",outbox="d2.t7"} 1
		held_messages{database="d3",state="waiting",topic="4999"} 4999
		database_omitted_series{database="d3"} 4840`)
	if time.Since(now) < 20*time.Second { // after that, a stalled machine may have forgotten them
		r.expect(`
			relay_outbox_delay_seconds{database="d9",outbox="d9.t499"} 90
			relay_outbox_recent_messages{database="d9",outbox="d9.t499"} 3`)
	}
	if n := strings.Count(r.scrape(), "\npostroom_"); n > 700 {
		t.Errorf("there are %d series", n)
	}
	for i := range 500 {
		s := status(0, i)
		s.Fault, s.Removed = errors.New("away"), true
		o.StatusChanged(s)
	}
	if r.expect("relay_outboxes 9500\nrelay_fault 501"); strings.Contains(r.scrape(), `"down"`) {
		t.Error("a database that has left the list is still down")
	}
}
