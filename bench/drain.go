package main

import (
	"context"
	"database/sql"
	"fmt"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/bench/internal/report"
	"github.com/postroom/postroom/internal/run/wait"
)

const memoryLimitMiB = 64

// drained is what one drain measured. Times and sizes are for each message.
type drained struct {
	messages                           int
	rate, peakMiB                      float64
	relayCPU, postgresCPU, kafkaCPU    float64 // µs
	tableBytes, walBytes, recordsBytes float64
}

// awaitPublished waits until Kafka has n records, or until bound has passed if it is not zero.
// It watches offsets, and rarely, because a consumer would take CPU from what is measured.
func (r *rig) awaitPublished(ctx context.Context, p *relayProcess, l *load, n int, bound time.Duration, progress func(share float64)) (int, time.Duration, error) {
	for start := time.Now(); ; {
		got, err := r.published(ctx, l)
		took := time.Since(start)
		if err != nil || got >= n || bound > 0 && took >= bound && got > 0 {
			return got, took, err
		}
		if err := p.alive(); err != nil {
			return 0, 0, err
		}
		if took > patience {
			return 0, 0, fmt.Errorf("only %d of %d messages arrived in %v\n%s", got, n, patience, p.log())
		}
		progress(float64(got) / float64(n))
		pause := 20 * time.Millisecond
		if got > 0 {
			pause = time.Duration(float64(took) * float64(n-got) / float64(got) / 3)
		}
		wait.Sleep(ctx, min(max(pause, 3*time.Millisecond), 200*time.Millisecond))
	}
}

// A drainTask is one drain to measure.
type drainTask struct {
	relay    string
	via      route
	shape    shape
	backlog  int
	snapshot bool // hold one open from before the backlog is written
}

func (r *rig) drain(ctx context.Context, t drainTask) (d drained, err error) {
	if rehearsal := (drainTask{relay: t.relay, shape: t.shape}); !r.short && t.relay != watermill && !r.rehearsed[rehearsal] {
		// Untimed, since the JVMs compile anew for each producer's records and each kind of load.
		r.rehearsed[rehearsal] = true
		rehearsal.backlog = min(t.backlog, r.backlog)
		if _, err := r.drain(ctx, rehearsal); err != nil {
			return d, err
		}
	}
	var bound time.Duration
	switch t.relay {
	case watermill:
		// It could not finish the whole backlog, and a small table is quicker for its query.
		t.backlog, bound = t.backlog/10, r.slowDrain
	case handWritten:
		bound = 2 * r.slowDrain
	}
	err = r.withRelay(ctx, t.relay, t.via, t.shape, func(p *relayProcess, l *load) error {
		if t.snapshot {
			tx, err := p.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if _, err := tx.ExecContext(ctx, `SELECT 1`); err != nil {
				return err
			}
		}
		d, err = r.drainOn(ctx, p, l, t.backlog, bound)
		return err
	})
	return d, err
}

const walSQL = `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`

func (r *rig) drainOn(ctx context.Context, p *relayProcess, l *load, backlog int, bound time.Duration) (d drained, err error) {
	wait.Sleep(ctx, 100*time.Millisecond) // lets the relay finish with its warm-up
	memory, err := newReserve(backlog * (l.bytes + cachedBytes))
	if err != nil {
		return d, err
	}
	defer memory.close()
	// Settling here as well keeps the freeze as short as the backlog allows.
	if err := r.settle(ctx, p.db); err != nil {
		return d, err
	}
	p.process.Signal(syscall.SIGSTOP)
	walBefore, err := p.db.number(ctx, walSQL)
	if err != nil {
		return d, err
	}
	if err := p.fill(ctx, l, 0, backlog); err != nil {
		return d, err
	}
	if p.name != postroom { // ours must not depend on statistics
		if err := p.db.run(ctx, `ANALYZE `+p.schema+`.outbox`); err != nil {
			return d, err
		}
	}
	table, err := p.db.number(ctx, `SELECT pg_total_relation_size('`+p.schema+`.outbox')`)
	if err != nil {
		return d, err
	}
	r.awaitCalm(ctx, time.Second)
	memory.free(0)
	before, err := p.usage()
	if err != nil {
		return d, err
	}
	var (
		n     int
		took  time.Duration
		after usage
	)
	err = r.sampled(p.name, func() (err error) {
		p.process.Signal(syscall.SIGCONT)
		if n, took, err = r.awaitPublished(ctx, p, l, backlog, bound, memory.free); err == nil {
			after, err = p.usage()
		}
		return err
	})
	if err != nil {
		return d, err
	}
	if n < backlog {
		p.process.Signal(syscall.SIGSTOP)
	}
	if d.peakMiB, err = peakMiB(p.process.Pid()); err != nil {
		return d, err
	}
	walAfter, err := p.db.number(ctx, walSQL)
	if err != nil {
		return d, err
	}
	recordBytes := 0
	err = r.read(ctx, l.checker(backlog, true), n, func(record *kgo.Record) {
		recordBytes += len(record.Key) + len(record.Value) + 10 // about what lengths and deltas take
		for _, h := range record.Headers {
			recordBytes += len(h.Key) + len(h.Value) + 2
		}
	})
	used := after.since(before)
	each := func(d time.Duration) float64 { return float64(d.Microseconds()) / float64(n) }
	d.messages, d.rate = n, float64(n)/took.Seconds()
	d.relayCPU, d.postgresCPU, d.kafkaCPU = each(used.process), each(used.postgres), each(used.kafka)
	d.tableBytes, d.walBytes = float64(table)/float64(backlog), float64(walAfter-walBefore)/float64(backlog)
	d.recordsBytes = float64(recordBytes) / float64(n)
	return d, err
}

func (d drained) record(s *report.Sheet, row string) {
	s.Add(row, report.Rate, d.rate)
	s.Add(row, report.RelayCPU, d.relayCPU)
	s.Add(row, report.PostgresCPU, d.postgresCPU)
	s.Add(row, report.KafkaCPU, d.kafkaCPU)
	s.Add(row, report.PeakMemory, d.peakMiB)
	s.Add(row, "Messages", float64(d.messages))
}

func (r *rig) drainAll(ctx context.Context, s *report.Sheet, via route, backlog int) (map[string]drained, error) {
	all := map[string]drained{}
	for _, name := range allRelays {
		d, err := r.drain(ctx, drainTask{relay: name, via: via, shape: standard, backlog: backlog})
		if err != nil {
			return nil, err
		}
		all[name] = d
		d.record(s, name)
	}
	return all, nil
}

func drainSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	all, err := r.drainAll(ctx, s, direct, r.backlog)
	if err != nil {
		return err
	}
	ours := all[postroom]
	s.Note(report.TableBytes, ours.tableBytes)
	s.Note(report.WALBytes, ours.walBytes)
	s.Note(report.RecordBytes, ours.recordsBytes)
	s.AtLeast("Drain ÷ Debezium's", ours.rate/all[debezium].rate, 5)
	s.AtLeast("Drain ÷ the hand-written relay's", ours.rate/all[handWritten].rate, 3.5)
	s.AtMost(report.PeakMemory, ours.peakMiB, memoryLimitMiB)
	return nil
}

func delaySuite(ctx context.Context, r *rig, s *report.Sheet) error {
	all, err := r.drainAll(ctx, s, delayed, r.backlog/2)
	if err != nil {
		return err
	}
	s.AtLeast("Drain ÷ the best peer's", all[postroom].rate/max(all[debezium].rate, all[handWritten].rate, all[watermill].rate), 1)
	return nil
}

// besideUsual measures our usual drain, and then a harder one. where ends the name of both rows.
func (r *rig) besideUsual(ctx context.Context, s *report.Sheet, row, where string, harden func(*drainTask)) (usual, hard drained, err error) {
	task := drainTask{relay: postroom, shape: standard, backlog: r.backlog}
	if usual, err = r.drain(ctx, task); err != nil {
		return usual, hard, err
	}
	usual.record(s, "Usual backlog"+where)
	harden(&task)
	if hard, err = r.drain(ctx, task); err == nil {
		hard.record(s, row+where)
	}
	return usual, hard, err
}

func (r *rig) keepsItsRate(ctx context.Context, s *report.Sheet, row string, harden func(*drainTask)) error {
	usual, hard, err := r.besideUsual(ctx, s, row, "", harden)
	if err == nil {
		s.AtLeast("Drain ÷ the usual drain", hard.rate/usual.rate, 0.9)
		s.AtMost(report.PeakMemory, hard.peakMiB, memoryLimitMiB)
	}
	return err
}

func backlogSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	const row = "Ten times the backlog"
	tenfold := func(t *drainTask) { t.backlog *= 10 }
	if err := r.keepsItsRate(ctx, s, row, tenfold); err != nil {
		return err
	}
	// No target: this tells the relay's share of a slowdown from that of a table that outgrows the buffers.
	ample, err := r.startDatabase(ctx, "replica", ampleBuffers)
	if err != nil {
		return err
	}
	defer ample.close()
	defer func(usual *database) { r.pg = usual }(r.pg)
	r.pg = ample
	_, _, err = r.besideUsual(ctx, s, row, ", with 3 GB of buffers", tenfold)
	return err
}

func snapshotSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	return r.keepsItsRate(ctx, s, "Snapshot held open", func(t *drainTask) { t.snapshot = true })
}

func shapesSuite(ctx context.Context, r *rig, s *report.Sheet) error {
	for _, c := range []struct {
		row     string
		shape   shape
		backlog int
	}{
		{"Usual", standard, r.backlog / 2},
		{"100-byte payloads", shape{100, 1000, 1, 6}, r.backlog / 2},
		{"100 kB payloads", shape{100_000, 1000, 1, 6}, r.backlog / 200},
		{"One hot key", shape{256, 1, 1, 6}, r.backlog / 2},
		{"200 topics of one partition", shape{256, 1000, 200, 1}, r.backlog / 2},
	} {
		d, err := r.drain(ctx, drainTask{relay: postroom, shape: c.shape, backlog: c.backlog})
		if err != nil {
			return fmt.Errorf("%s: %w", c.row, err)
		}
		d.record(s, c.row)
		s.Add(c.row, "Payloads, MB/s", d.rate*float64(c.shape.bytes)/1e6)
	}
	return nil
}
