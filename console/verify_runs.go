package console

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/run/guard"
)

const (
	// maxVerifying bounds the verifications that run at once, and maxVerified those that are remembered.
	maxVerifying, maxVerified = 2, 20
	// A verification ends after verifyLimit, or once nobody has asked about it for verifyUnwatched.
	verifyLimit, verifyUnwatched = 10 * time.Minute, time.Minute
)

var (
	errVerifyLimit     = refusef(http.StatusUnprocessableEntity, "The verification was stopped after %s, with no verdict. Take a shorter time, or use the command.", span(verifyLimit))
	errVerifyUnwatched = refusef(http.StatusGone, "The verification was stopped, with no verdict, because nobody was watching. Start it again.")
)

// A verifyQuery is a request as it was typed.
type verifyQuery struct{ Topic, From, To, Consumer string }

// A verifyRun is a verification, which outlasts the request that started it.
type verifyRun struct {
	id          string
	query       verifyQuery
	read, total atomic.Int64
	unwatched   *time.Timer

	// done is closed once result or err is set.
	done   chan struct{}
	result admin.Verification
	err    error
}

type verifyRuns struct {
	mu   sync.Mutex
	runs []*verifyRun // the oldest first
}

func (run *verifyRun) running() bool {
	select {
	case <-run.done:
		return false
	default:
		return true
	}
}

// start begins a verification, or joins the same one if that is running.
func (all *verifyRuns) start(query verifyQuery, request admin.VerifyRequest, fleet scope) (*verifyRun, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	running := slices.DeleteFunc(slices.Clone(all.runs), func(run *verifyRun) bool { return !run.running() })
	if i := slices.IndexFunc(running, func(run *verifyRun) bool { return run.query == query }); i >= 0 {
		return running[i], nil
	}
	if len(running) >= maxVerifying {
		return nil, refusef(http.StatusTooManyRequests, "This console is running %d verifications already. Try again soon, or use the command.", maxVerifying)
	}
	if len(all.runs) >= maxVerified {
		i := slices.IndexFunc(all.runs, func(run *verifyRun) bool { return !run.running() })
		all.runs = slices.Delete(all.runs, i, i+1)
	}
	ctx, stop := context.WithCancelCause(context.Background())
	run := &verifyRun{id: rand.Text(), query: query, done: make(chan struct{})}
	run.unwatched = time.AfterFunc(verifyUnwatched, func() { stop(errVerifyUnwatched) })
	request.Progress = func(read, total int64) {
		run.read.Store(read)
		run.total.Store(total)
	}
	go func() {
		defer close(run.done)
		defer stop(nil)
		defer time.AfterFunc(verifyLimit, func() { stop(errVerifyLimit) }).Stop()
		result, err := guard.Value("verifying", func() (admin.Verification, error) { return verifyAll(ctx, request, fleet) })
		if run.result, run.err = result, guard.Redact(err); errors.Is(err, context.Canceled) {
			run.err = context.Cause(ctx)
		}
	}()
	all.runs = append(all.runs, run)
	return run, nil
}

// verifyAll does not pass a topic while some outboxes are not known.
func verifyAll(ctx context.Context, request admin.VerifyRequest, fleet scope) (admin.Verification, error) {
	if len(fleet.members) == 0 {
		return admin.Verification{}, fleet.whyEmpty()
	}
	v, err := admin.Verify(ctx, request, fleet.members...)
	for _, f := range fleet.unsearched {
		v.Unchecked = append(v.Unchecked, admin.Finding{Check: "database", Level: admin.Skipped, Name: f.Name,
			Text: "The outboxes of " + f.Name + " are not known: " + f.Err.Error(), Fix: f.Finding.Fix})
		if v.Verdict == admin.Accounted {
			v.Verdict, v.Summary = admin.Incomplete, "Nothing was found missing, but not everything could be checked."
		}
	}
	return v, err
}

func (all *verifyRuns) find(id string) (*verifyRun, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.IndexFunc(all.runs, func(run *verifyRun) bool { return run.id == id }); i >= 0 {
		return all.runs[i], nil
	}
	return nil, refusef(http.StatusNotFound, "This console does not have that verification: it keeps its last %d, until it restarts. Start it again.", maxVerified)
}

// await waits for up to patience, and reports whether the run has ended.
func (run *verifyRun) await(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if run.running() {
		run.unwatched.Reset(verifyUnwatched)
	}
	select {
	case <-run.done:
	case <-ctx.Done():
	}
	return !run.running()
}
