package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
)

type process struct {
	Memory
	role     Role
	lastCall time.Time
}

type call struct {
	by string
	at time.Time
}

// data is what a backup holds.
type data struct {
	Database
	calls []call
}

func (d data) copied() data {
	d.Pulses, d.Losses, d.calls = slices.Clone(d.Pulses), slices.Clone(d.Losses), slices.Clone(d.calls)
	return d
}

// A model is one database, its processes, and the truth about what it has lost.
type model struct {
	*testing.T
	data
	running  []*process
	ids      int
	timeline int64
	// lost has the calls that the last failover or restore took back, and that the rules promise to cover.
	lost     []call
	wentBack bool
}

func newModel(t *testing.T) *model {
	m := &model{T: t, timeline: 1}
	m.Here = Here{Now: time.Unix(1e9, 0), LastPulse: time.Unix(1e9, 0), SchemaID: "schema", Timeline: 1}
	return m
}

func (m *model) id() string { m.ids++; return fmt.Sprint(m.ids) }

func (m *model) pass(d time.Duration) { m.Here.Now = m.Here.Now.Add(d) }

func (m *model) start(role Role) *process {
	p := &process{Memory: Memory{Process: m.id()}, role: role}
	m.running = append(m.running, p)
	m.check(p, false)
	return p
}

// check does what a Watcher does.
func (m *model) check(p *process, stop bool) state.Unadopted {
	m.pass(time.Millisecond)
	p.WorkMissing = !p.lastCall.IsZero() && !slices.Contains(m.calls, call{p.Process, p.lastCall})
	if why := m.Check(p.Memory, m.id()); why != "" {
		return why
	}
	if p.WorkMissing {
		p.lastCall = time.Time{}
	}
	p.SchemaID, p.Incarnation, p.SeenAt = m.Here.SchemaID, m.Incarnation, later(m.Here.Now, m.Since)
	m.Pulses = append(slices.DeleteFunc(m.Pulses, func(q Pulse) bool { return q.Process == p.Process }), Pulse{p.Process, p.role, p.SeenAt, stop})
	m.Here.LastPulse, m.Here.Upgraded = p.SeenAt, false
	return ""
}

func (m *model) call(p *process) {
	if p.role == Worker && m.check(p, false) == "" && !m.Undecided() {
		m.pass(time.Millisecond)
		p.lastCall = m.Here.Now
		m.calls = append(m.calls, call{p.Process, p.lastCall})
	}
}

// goBack replaces the data, by a promotion or by a dump.
func (m *model) goBack(to data, dump bool) {
	m.wentBack = m.wentBack || !to.Here.LastPulse.Equal(m.Here.LastPulse) || !slices.Equal(to.calls, m.calls)
	m.lost = slices.DeleteFunc(slices.Clone(m.calls), func(c call) bool {
		// A failover can wait only for the workers that its data knows of.
		known := slices.ContainsFunc(to.Pulses, func(p Pulse) bool {
			return p.Process == c.by && p.SeenAt.After(to.Here.LastPulse.Add(-aliveFor))
		})
		return slices.Contains(to.calls, c) || !dump && !known
	})
	now := m.Here.Now
	m.data = to.copied()
	m.timeline++
	m.Here.Now, m.Here.Timeline, m.Here.Elsewhere, m.Incarnation = now, m.timeline, dump || to.Here.Elsewhere, ""
}

func (m *model) verify() {
	m.Helper()
	if m.Here.Elsewhere && m.Incarnation != "" {
		m.Fatal("work goes on in another place without an adoption")
	}
	for _, c := range m.lost {
		covered := slices.ContainsFunc(m.Losses, func(l Loss) bool { return !l.RestorePoint.After(c.at) && !l.DetectedAt.Before(c.at) })
		if m.Incarnation != "" && !m.Undecided() && !covered {
			m.Fatalf("the call %v was lost, and may be repeated: %+v", c, m.Database)
		}
	}
	if !m.wentBack && slices.ContainsFunc(m.Losses, func(l Loss) bool { return l.Evidence == state.WriteMissing }) {
		m.Fatalf("a write is said to be missing, and none is: %+v", m.Database)
	}
}

func TestNoBlindRetry_EveryLostCallIsInALossBeforeWorkGoesOn(t *testing.T) {
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for range 2000 {
		m := newModel(t)
		m.start(Worker)
		backup := m.copied()
		for range 80 {
			if len(m.running) == 0 {
				m.start(Worker)
			}
			i := random.IntN(len(m.running))
			switch p, n := m.running[i], random.IntN(100); {
			case n < 35:
				m.check(p, false)
			case n < 60:
				m.call(p)
			case n < 66:
				m.start([]Role{Relay, Consumer, Worker}[random.IntN(3)])
			case n < 71:
				if n < 68 {
					m.check(p, true)
				}
				m.running = slices.Delete(m.running, i, i+1)
			case n < 80:
				m.pass([]time.Duration{time.Second, 5 * time.Second, 2 * time.Minute, 10 * time.Minute}[random.IntN(4)])
			case n < 86:
				backup = m.copied()
			case n < 90:
				m.Incarnation = "" // a crash
			case n < 93:
				m.goBack(m.copied(), false)
			case n < 98:
				m.goBack(backup, n == 97)
			case m.Unadopted(Memory{}) != "":
				m.Adopt(state.AsRestored, m.id())
			}
			m.verify()
		}
	}
}

func TestWhatFollowsAChange(t *testing.T) {
	failover := func(m *model) { m.goBack(m.copied(), false) }
	for name, c := range map[string]struct {
		story func(m *model, a, b *process)
		want  string
	}{
		"every worker vouches after a long outage": {func(m *model, a, b *process) {
			failover(m)
			m.pass(20 * time.Minute)
			m.check(a, false)
			m.check(b, false)
		}, "[]"},
		"nobody vouches after a long outage":  {func(m *model, _, _ *process) { failover(m); m.pass(20 * time.Minute) }, "stale[]"},
		"a worker has yet to vouch":           {func(m *model, a, _ *process) { failover(m); m.check(a, false) }, "undecided[]"},
		"a worker stays away":                 {func(m *model, a, _ *process) { failover(m); m.check(a, false); m.pass(VouchWait) }, "[unvouched]"},
		"a worker had stopped":                {func(m *model, a, b *process) { m.check(b, true); failover(m); m.check(a, false) }, "[]"},
		"failovers are declared lossless":     {func(m *model, _, _ *process) { m.Lossless = true; failover(m) }, "[]"},
		"the previous release had a worker":   {func(m *model, _, _ *process) { failover(m); m.Here.OldWorkers = true }, "[unvouched]"},
		"a restart that nobody lives through": {func(m *model, _, _ *process) { m.start(Consumer); m.Incarnation = "" }, "undecided[]"},
		"the consumers have had their time": {func(m *model, _, _ *process) {
			m.start(Consumer)
			m.Incarnation = ""
			m.start(Worker)
			m.pass(ConsumerWait)
		}, "[]"},
		"a worker vouches late": {func(m *model, a, b *process) {
			failover(m)
			m.check(a, false)
			m.pass(VouchWait)
			m.check(a, false)
			m.check(b, false)
		}, "[]"},
		"an idle worker follows a move": {func(m *model, a, _ *process) {
			green := m.copied()
			m.check(a, false)
			m.goBack(green, true)
			m.Adopt(state.AsMoved, m.id())
			m.check(a, false)
		}, "[]"},
		"a move lacks a lease": {func(m *model, a, _ *process) {
			green := m.copied()
			m.call(a)
			m.goBack(green, true)
			m.Adopt(state.AsMoved, m.id())
			m.check(a, false)
		}, "[write_missing]"},
		"an upgraded clone finds offsets ahead": {func(m *model, a, _ *process) {
			m.Here.Upgraded, m.Incarnation = true, ""
			m.check(a, false)
			m.Lose(state.OffsetAhead, time.Time{})
		}, "clone[]"},
	} {
		m := newModel(t)
		c.story(m, m.start(Worker), m.start(Worker))
		got := string(m.check(&process{Memory: Memory{Process: "new"}, role: Relay}, false))
		if m.Undecided() {
			got += "undecided"
		}
		var evidence []state.Evidence
		for _, l := range m.Losses {
			evidence = append(evidence, l.Evidence)
		}
		if got += fmt.Sprint(evidence); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
