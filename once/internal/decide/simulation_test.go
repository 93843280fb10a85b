package decide

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

// A simulation runs the rules for one key against a model of the target, in a random order of events.
// The target keeps its promises, and workers keep their allowance; all else goes wrong.
type simulation struct {
	*rand.Rand
	u       Rules
	r       *row
	reports []oncestore.Event
	// pending is what is on its way: a request, an answer, a lookup or a webhook.
	pending []step
	effects int
	// seen is when the target first acted on the key.
	seen time.Time
	// backup is the database as a restore would leave it.
	backup *backup
}

type backup struct {
	row     row
	reports []oncestore.Event
}

// backUpOrRestore alternates. Whatever is on its way goes on, as after a failover.
func (s *simulation) backUpOrRestore() {
	if s.backup == nil {
		s.backup = &backup{*s.r, slices.Clone(s.reports)}
		s.backup.row.Events = nil
		return
	}
	r, now := s.backup.row, s.r.Now
	r.History = oncestore.History{RestorePoint: Earliest(r.History.RestorePoint, r.Now), DetectedAt: now}
	if r.Now, s.reports = now, slices.Clone(s.backup.reports); s.IntN(2) == 0 {
		s.backup = nil // otherwise it is restored again
	}
	*s.r = r
}

// A step happens no later than by, if that is set.
type step struct {
	by time.Time
	do func()
}

func (s *simulation) later(by time.Time, do func()) { s.pending = append(s.pending, step{by, do}) }

func (s *simulation) success() Reply {
	return Reply{Finding: Happened, Reference: fmt.Sprint("ch_", s.effects)}
}

func (s *simulation) land() {
	if s.effects > 0 && s.r.Now.Before(s.seen.Add(s.u.DedupWindow)) {
		return
	}
	s.effects, s.seen = s.effects+1, s.r.Now
	re := s.success()
	s.later(time.Time{}, func() {
		s.weigh()
		s.u.applyAnswer(s.r, re, re.event(oncestore.Webhook), s.r.Attempts)
	})
}

func (s *simulation) weigh() {
	for _, late := range s.reports {
		s.u.meetLoss(s.r)
		s.u.applyReport(s.r, late)
	}
	s.reports, s.r.Reports = nil, false
}

func (s *simulation) call(token string) {
	attempt, by := s.r.Attempts, s.r.Now.Add(s.u.Timeout+s.u.Allowance)
	re := Reply{Err: errors.New("broken")}
	switch s.IntN(8) {
	case 0:
		s.land()
		re = s.success()
	case 1:
		re.Err = retry.Retryable(re.Err)
	case 2:
		re.Err = retry.Permanent(re.Err)
	case 3:
		re.Finding = NotCalled
	case 4, 5:
		s.later(by, s.land)
	}
	re.Classify(s.u.Policy)
	if s.IntN(4) == 0 {
		return // the worker dies
	}
	s.later(time.Time{}, func() {
		if s.r.Token == token {
			s.weigh()
		}
		if s.r.Token == token && s.r.Calling() {
			s.u.applyCall(s.r, re, token)
			return
		}
		addReport(s.r, re, attempt, token)
		s.reports = append(s.reports, s.r.Events[len(s.r.Events)-1])
	})
}

func (s *simulation) lookUp(token string) {
	began := s.r.Now
	s.later(time.Time{}, func() {
		re := Reply{Err: errors.New("not found"), NotFound: true}
		if s.effects > 0 {
			re = s.success()
		}
		s.later(time.Time{}, func() {
			if !s.r.Reports {
				s.u.applyLookup(s.r, re, token, began)
			}
		})
	})
}

func (s *simulation) next(token string) {
	switch n := s.IntN(10); {
	case n < 3 && len(s.pending) > 0:
		i := s.IntN(len(s.pending))
		do := s.pending[i].do
		s.pending = append(s.pending[:i], s.pending[i+1:]...)
		do()
	case n < 6:
		to := s.r.Now.Add(time.Duration(s.Int64N(int64(time.Minute))))
		for _, p := range s.pending {
			to = Earliest(to, p.by)
			if to.Equal(p.by) {
				to = latest(s.r.Now, to.Add(-time.Millisecond))
			}
		}
		s.r.Now = to
	case s.r.Due():
		s.u.meetLoss(s.r)
		if s.weigh(); !s.r.Due() {
			break
		}
		switch s.u.takeJob(s.r, token) {
		case CallJob:
			s.call(token)
		case LookupJob:
			s.lookUp(token)
		}
	}
	if s.r.Reports && !s.r.Calling() {
		s.r.NextAt = s.r.Now
	}
}

func TestNoBlindRetry_RandomHistories(t *testing.T) { simulate(t, false) }

func TestNoBlindRetry_RandomHistoriesWithRestores(t *testing.T) { simulate(t, true) }

func simulate(t *testing.T, restores bool) {
	seed, ends := testenv.Seed(t), map[state.State]int{}
	for run := range uint64(20_000) {
		now := time.Unix(1e9, 0)
		s := &simulation{Rand: rand.New(rand.NewPCG(seed, run)), r: &row{State: state.Received, Now: now, NextAt: now}}
		s.u = Rules{
			// Waits of a nanosecond leave no room for jitter, which is not seeded.
			Policy:  retry.Policy{MaxAttempts: 1 + s.IntN(6), BaseWait: 1, MaxWait: 1, MaxElapsed: time.Hour},
			Timeout: 30 * time.Second, Allowance: time.Minute, Lease: 20 * time.Second, EscalateAfter: 5 * time.Minute,
			DedupWindow: time.Duration(s.IntN(3)) * 3 * time.Minute, HasLookup: s.IntN(2) == 0, ManualResend: s.IntN(8) == 0,
		}
		for i := range 100 {
			if restores && i < 70 && (i == 0 || s.IntN(15) == 0) {
				s.backUpOrRestore()
			}
			s.next(fmt.Sprint("token", i))
			r, fault := s.r, ""
			switch {
			case r.Err() != nil:
				fault = r.Err().Error()
			case s.effects > 1:
				fault = "the effect was repeated"
			case r.State == state.Succeeded && s.effects == 0:
				fault = "it succeeded without an effect"
			case s.effects > 0 && (r.State == state.PermanentFailed || r.State == state.RetryableFailed && !r.InDoubt && r.History.DetectedAt.IsZero()):
				fault = "it is thought to have had no effect"
			case r.Attention == state.OperationHistoryLost && !r.DoubtedByLoss():
				fault = "clearing the loss would lift another doubt"
			case !r.State.Final() && r.NextAt.IsZero() && r.Attention == "":
				fault = "it is stuck in silence"
			}
			if fault != "" {
				t.Fatalf("run %d: %s\nrules %+v\nrow %+v", run, fault, s.u, *r)
			}
		}
		ends[s.r.State]++
	}
	for _, end := range []state.State{state.Succeeded, state.RetryableFailed, state.PermanentFailed, state.Unknown} {
		if ends[end] < 100 {
			t.Errorf("only %d histories ended as %s", ends[end], end)
		}
	}
}
