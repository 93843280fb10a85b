package plan

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
)

// A failure is why a topic or a partition takes no messages.
type failure struct {
	reason state.Reason
	err    error
	since  time.Time
}

func reasonOf(err error) state.Reason {
	if e, ok := errors.AsType[*transport.HoldError](err); ok && e.Reason != "" {
		return e.Reason
	}
	return state.HeldUnavailable
}

// Answered takes a request whose batches have their results.
func (p *Planner) Answered(req *Request, now time.Time) {
	if p.inFlight[req.group]--; p.inFlight[req.group] == 0 {
		delete(p.inFlight, req.group)
	}
	for i, part := range req.partitions {
		b := &req.Batches[i]
		part.inFlight, part.batch = false, dropFirst(part.batch, len(part.batch))
		quota, overQuota := errors.AsType[*transport.QuotaError](b.Err)
		switch reason := reasonOf(b.Err); {
		case b.Err == nil:
			p.acknowledged(part, b, req.Start)
		case overQuota:
			p.waitForQuota(part, quota, now)
		case reason == state.HeldTooLarge || reason == state.HeldInvalid:
			p.refused(part, reason, b.Err)
		default:
			p.failed(part, b.Err, req.Start, now)
		}
	}
}

// dropFirst removes the first n items. It frees a large array, since there may be thousands of partitions.
func dropFirst[T any](s []*T, n int) []*T {
	if n == len(s) && cap(s) > 4*n+64 {
		return nil
	}
	return slices.Delete(s, 0, n)
}

// acknowledged has the rows that b sent deleted. Invariant AtLeastOnce: nothing else deletes a row.
func (p *Planner) acknowledged(part *partition, b *transport.Batch, start time.Time) {
	n, offset := b.Sent, b.Offset
	if n == 0 {
		return
	}
	p.write.record(part, b, start)
	for _, r := range part.rows[:n] {
		receipt := relaydata.Receipt{Seq: r.Seq, Partition: part.number, Offset: offset}
		if offset >= 0 {
			offset++
		}
		if r.from == nil {
			p.write.delete(receipt)
		} else {
			p.write.SentHeld = append(p.write.SentHeld, receipt)
		}
		p.free(r)
	}
	part.rows = dropFirst(part.rows, n)
	part.clearFailure()
}

func (part *partition) clearFailure() {
	part.failure, part.retryAt, part.backoff = failure{}, time.Time{}, 0
}

// refused holds a partition's first row for a person, and the later rows of its key behind it.
func (p *Planner) refused(part *partition, reason state.Reason, err error) {
	head := part.rows[0]
	q := head.from
	if q == nil || q.Level != relaydata.KeyLevel {
		q = p.queue(part.topic, relaydata.KeyLevel, keySlot(head))
	}
	q.setBlocked(true)
	p.write.refuse(head, q, reason, err)
	p.markStored(head, q)
	part.rows = slices.DeleteFunc(part.rows, func(r *Row) bool {
		if r == head {
			return true
		}
		same := head.Key != nil && r.Key != nil && bytes.Equal(r.Key, head.Key)
		if same {
			p.hold(r, q, state.HeldBehind)
		}
		return same
	})
}

// failed schedules another try for a partition whose request, made at start, has failed.
func (p *Planner) failed(part *partition, err error, start, now time.Time) {
	if part.failure.err == nil {
		part.failure.since, part.noticedAt = start, now
	}
	part.failure.reason, part.failure.err = reasonOf(err), err
	// After a timeout the backoff is long enough for a lookup, which holdIfStuck needs.
	part.backoff = min(max(2*part.backoff, p.limits.HoldAfter/200, now.Sub(start)/4), p.limits.HoldAfter/4)
	part.retryAt, p.staleRoutes = now.Add(part.backoff), true
	p.holdIfStuck(part, now)
}

// waitForQuota delays a partition. That is no failure, so its rows are not held, and reading stops when memory is full.
func (p *Planner) waitForQuota(part *partition, err *transport.QuotaError, now time.Time) {
	t := part.topic
	if !p.overQuota(t, now) {
		t.quota.since = now
	}
	part.retryAt = now.Add(err.Wait)
	if t.quota.reason, t.quota.err = state.HeldQuota, err; part.retryAt.After(t.quotaUntil) {
		t.quotaUntil = part.retryAt
	}
	if part.retryAt.After(p.quotaUntil) {
		p.quotaUntil = part.retryAt
	}
}

// overQuota outlasts a wait by a little, so that a run of short waits is reported as one.
func (p *Planner) overQuota(t *topic, now time.Time) bool {
	return now.Before(t.quotaUntil.Add(2 * p.limits.HoldAfter))
}

// holdIfStuck holds all the rows of a failing partition, if they may be delaying others.
// While the whole cluster is out of reach nothing could be sent anyway, so the rows stay in the outbox.
func (p *Planner) holdIfStuck(part *partition, now time.Time) {
	after := p.limits.HoldAfter
	if !p.HasRoom() {
		after /= 8
	}
	if part.inFlight || len(part.rows) == 0 || part.failure.err == nil || p.reachedAt.Before(part.noticedAt) || now.Sub(part.failure.since) < after {
		return
	}
	if p.fetch != nil && p.fetch.queue.topic == part.topic {
		p.invalidateFetch() // the rows that wait for it must reach the table before the later rows of their keys
	}
	for _, r := range part.rows {
		q := r.from
		if q == nil || q.Level != relaydata.KeyLevel {
			q = p.queue(part.topic, relaydata.PartitionLevel, int64(part.number))
		}
		q.notBefore, q.probing = now.Add(p.limits.RetryHeld), true
		p.hold(r, q, part.failure.reason)
	}
	part.rows = nil
}

// Failing reports whether rows in memory wait to be tried again.
func (p *Planner) Failing() bool {
	return slices.ContainsFunc(p.ready, func(part *partition) bool { return !part.retryAt.IsZero() && len(part.rows) > 0 })
}
