package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/bench/internal/pipeline"
	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/run/wait"
)

// steadyRate is messages a second that two cores carry with room to spare, even if each is read alone.
const steadyRate = 500

// A served is what was measured of one relay.
type served struct {
	slow, steady delays
	// steadyCPU and steadyPostgresCPU are µs for each message at the steady rate. The second includes the writers'.
	steadyCPU, steadyPostgresCPU float64
	drained
}

func fleetSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	var undo closers
	defer undo.close()
	shards, err := r.startShards(ctx, &undo)
	if err != nil {
		return err
	}
	lone, err := r.measureLone(ctx, shards.server)
	if err != nil {
		return err
	}
	p, err := r.startFleet(ctx, shards, &undo)
	if err != nil {
		return err
	}
	if err := r.measureFleet(ctx, s, shards, p, lone); err != nil {
		return fmt.Errorf("%w\n%s", err, p.log())
	}
	successor, err := r.startFleet(ctx, shards, &undo)
	if err != nil {
		return err
	}
	if err := r.measureTakeover(ctx, s, shards, p, successor); err != nil {
		return fmt.Errorf("%w\n%s", err, successor.log())
	}
	return nil
}

// measureLone runs a relay of one outbox on the shards' server.
func (r *rig) measureLone(ctx context.Context, server *database) (got served, err error) {
	defer func(usual *database) { r.pg = usual }(r.pg)
	r.pg = server
	if got.drained, err = r.drain(ctx, drainTask{relay: postroom, shape: standard, backlog: r.backlog}); err != nil {
		return got, err
	}
	err = r.withRelay(ctx, postroom, direct, standard, func(p *relayProcess, _ *load) error {
		t, err := newTenant(p.db, p.schema)
		if err != nil {
			return err
		}
		return r.serve(ctx, p, []tenant{t}, &got)
	})
	return got, err
}

func (r *rig) startFleet(ctx context.Context, s *shards, undo *closers) (*relayProcess, error) {
	p := &relayProcess{name: postroom, db: s.tenants[0].db, schema: s.tenants[0].schema}
	dir, err := r.programs(ctx, postroom)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(dir, "postroom"), "relay", "--listen", "127.0.0.1:0", "--database-file", s.list, "--brokers", r.broker())
	if r.profiles != "" {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		cmd = exec.Command(self, childCommand, fleetChild, s.list, r.broker(), "", r.profilePath("fleet"))
	}
	undo.add(p.undo.close)
	return p, r.launch(p, cmd)
}

func (r *rig) measureFleet(ctx context.Context, s *report.Sheet, shards *shards, p *relayProcess, lone served) error {
	var got served
	if err := r.serve(ctx, p, shards.tenants, &got); err != nil {
		return err
	}
	idle, err := r.measureIdle(ctx, shards, p)
	if err != nil {
		return err
	}
	l, err := r.newLoad(ctx, standard)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	// A freeze for the whole fill would end the leases, and the drain would include starting every outbox again.
	var undo closers
	defer undo.close()
	commit, err := r.stageBacklog(ctx, shards, l, &undo)
	if err != nil {
		return err
	}
	p.fill = func(context.Context, *load, int, int) error { return commit() }
	busy, err := r.connectionsDuring(ctx, shards, p, func() (err error) {
		got.drained, err = r.drainOn(ctx, p, l, r.backlog, 0)
		return err
	})
	if err != nil {
		return err
	}
	lone.record(s, report.LoneRelay)
	got.record(s, report.Fleet)
	s.Note(report.Outboxes, float64(len(shards.tenants)))
	s.Note(report.Databases, float64(len(shards.databases)))
	s.Note(report.IdlePostgres, idle.postgresPercent)
	s.Note(report.IdleCommits, idle.commits)
	s.Note(report.IdleWAL, idle.walBytes/1000)
	s.Note(report.BusyConnections, float64(busy.database))
	s.Note("Connections to Kafka, idle", float64(idle.broker))
	s.Note(report.BusyKafka, float64(busy.broker))
	s.AtMost(report.PeakMemory, got.peakMiB, 150)
	s.AtMost("Idle relay, % of a core", idle.relayPercent, 5)
	s.AtMost("Connections to an idle database", float64(idle.database), 2)
	s.AtMost("Median at 10/s ÷ the lone relay's", got.slow.median/lone.slow.median, 2)
	s.AtMost("p99 at 10/s ÷ the lone relay's", got.slow.p99/lone.slow.p99, 2)
	s.AtLeast(fmt.Sprintf("Drain of %d outboxes ÷ the lone relay's", r.flooded), got.rate/lone.rate, 0.7)
	return nil
}

func (v served) record(s *report.Sheet, row string) {
	s.Add(row, report.MedianSlow, v.slow.median)
	s.Add(row, "p99, ms", v.slow.p99)
	s.Add(row, report.MedianOffered, v.steady.median)
	s.Add(row, report.SteadyRelayCPU, v.steadyCPU)
	s.Add(row, report.SteadyPostgresCPU, v.steadyPostgresCPU)
	s.Add(row, report.Drain, v.rate)
	s.Add(row, report.RelayCPU, v.relayCPU)
	s.Add(row, report.PeakMemory, v.peakMiB)
}

// serve sends a message through each outbox, and then measures messages to random ones: at the steady rate, and at 10 a second.
func (r *rig) serve(ctx context.Context, p *relayProcess, tenants []tenant, got *served) error {
	l, err := r.newLoad(ctx, standard)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	count := func(rate float64, d time.Duration) int { return int(rate * d.Seconds()) }
	steadyFrom := len(tenants) + count(steadyRate, r.jitSpan/2)
	steadyEnd := steadyFrom + count(steadyRate, r.fastLatency/2)
	slowFrom := steadyEnd + 3
	total := slowFrom + count(10, r.slowLatency)
	to, rng := make([]tenant, total), rand.New(rand.NewPCG(1, 1))
	for n := copy(to, tenants); n < total; n++ {
		to[n] = tenants[rng.IntN(len(tenants))]
	}

	took := make([]float64, total)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return r.read(ctx, l.checker(total, false), total, func(record *kgo.Record) {
			took[numberOf(record.Value)] = float64(time.Now().UnixMicro()-sentAt(record.Value)) / 1000
		})
	})
	send := func(rate float64, first, end int) error {
		err := pipeline.Paced(ctx, rate, first, end, func(ctx context.Context, n int) error { return to[n].enqueue(ctx, l.message(n)) })
		if err == nil {
			_, _, err = r.awaitPublished(ctx, p, l, end, 0, func(float64) {})
		}
		return err
	}
	group.Go(func() error {
		if err := errors.Join(send(steadyRate, 0, len(tenants)), send(steadyRate, len(tenants), steadyFrom)); err != nil {
			return err
		}
		r.awaitCalm(ctx, r.leadIn)
		before, err := p.usage()
		if err = errors.Join(err, r.sampled("steady", func() error { return send(steadyRate, steadyFrom, steadyEnd) })); err != nil {
			return err
		}
		after, err := p.usage()
		used, n := after.since(before), float64(steadyEnd-steadyFrom)
		got.steadyCPU, got.steadyPostgresCPU = float64(used.process.Microseconds())/n, float64(used.postgres.Microseconds())/n
		return errors.Join(err, send(10, steadyEnd, total))
	})
	if err := group.Wait(); err != nil {
		return err
	}
	got.steady, got.slow = summarize(took[steadyFrom:steadyEnd]), summarize(took[slowFrom:])
	return nil
}

// connections are the most that a relay had to one database, and to the broker.
type connections struct{ database, broker int }

func (r *rig) connectionsDuring(ctx context.Context, s *shards, p *relayProcess, do func() error) (most connections, _ error) {
	var sampling errgroup.Group
	doing, done := context.WithCancel(ctx)
	sampling.Go(func() error {
		for more := true; more; {
			more = wait.Sleep(doing, 250*time.Millisecond)
			database, err := s.connections(ctx)
			broker, errBroker := socketsTo(p.process.Pid(), r.broker())
			if err = errors.Join(err, errBroker); err != nil {
				return err
			}
			most = connections{max(most.database, database), max(most.broker, broker)}
		}
		return nil
	})
	err := do()
	done()
	err = errors.Join(err, sampling.Wait())
	return most, err
}

// idleness is what a fleet costs without messages. commits and walBytes are for each second.
type idleness struct {
	relayPercent, postgresPercent, commits, walBytes float64
	connections
}

// measureIdle counts the connections last, since those from the traffic before take some seconds to close.
func (r *rig) measureIdle(ctx context.Context, s *shards, p *relayProcess) (got idleness, _ error) {
	type reading struct {
		usage
		commits, wal int
		at           time.Time
	}
	read := func() (reading, error) {
		used, err := p.usage()
		commits, errCommits := s.server.number(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint`)
		wal, errWAL := s.server.number(ctx, walSQL)
		return reading{used, commits, wal, time.Now()}, errors.Join(err, errCommits, errWAL)
	}
	wait.Sleep(ctx, r.idle*3/4) // the counts of the traffic before are still being stored
	before, errBefore := read()
	err := r.sampled("idle", func() error {
		wait.Sleep(ctx, r.idle)
		return ctx.Err()
	})
	after, errAfter := read()
	if err = errors.Join(errBefore, err, errAfter); err != nil {
		return got, err
	}
	used, seconds := after.since(before.usage), after.at.Sub(before.at).Seconds()
	got.relayPercent, got.postgresPercent = 100*used.process.Seconds()/seconds, 100*used.postgres.Seconds()/seconds
	got.commits, got.walBytes = float64(after.commits-before.commits)/seconds, float64(after.wal-before.wal)/seconds
	got.connections, err = r.connectionsDuring(ctx, s, p, func() error {
		wait.Sleep(ctx, r.idle/4)
		return ctx.Err()
	})
	return got, err
}

// measureTakeover kills p once the successor has taken a share, and times a message through every outbox from then.
func (r *rig) measureTakeover(ctx context.Context, s *report.Sheet, shards *shards, p, successor *relayProcess) error {
	l, err := r.newLoad(ctx, standard)
	if err != nil {
		return err
	}
	defer r.dropLoad(ctx, l)
	all := len(shards.tenants)
	// Each outbox goes to either at random, so a share is half of them to within five standard deviations.
	share := all/2 - int(math.Ceil(2.5*math.Sqrt(float64(all))))
	err = until(ctx, "a second relay to take its share of the outboxes", func() (bool, error) {
		wait.Sleep(ctx, 500*time.Millisecond) // counting is no small query
		seen, held, err := shards.count(ctx, successor)
		return seen == all && held >= share, err
	})
	if err != nil {
		return err
	}
	_, orphans, err := shards.count(ctx, p)
	if err != nil {
		return err
	}
	killed := time.Now()
	p.process.Kill()
	var last time.Time
	err = r.sampled("takeover", func() error {
		if err := inParallel(ctx, all, func(ctx context.Context, n int) error { return shards.tenants[n].enqueue(ctx, l.message(n)) }); err != nil {
			return err
		}
		return r.read(ctx, l.checker(all, false), all, func(*kgo.Record) { last = time.Now() })
	})
	if err != nil {
		return err
	}
	s.Note("Outboxes of the relay that was killed", float64(orphans))
	s.AtMost("From SIGKILL until every outbox has published, s", last.Sub(killed).Seconds(), 10)
	return nil
}
