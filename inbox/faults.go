package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/health"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/retry"
)

// A fault keeps messages from being handled, through no doing of theirs.
type fault struct {
	part, text string
	// lasts, if set, is a cheaper way than another try to learn that it is not over.
	lasts func(context.Context) (bool, error)
	// shown means that the tracker has it already.
	shown bool
	// outage means that users' code reported ErrUnavailable, or the extractor timed out. With unread, it was the extractor.
	outage, unread bool
}

func (f *fault) Error() string { return f.text }

func (f *fault) Is(target error) bool { return f.outage && target == ErrUnavailable }

// trackedAs makes an outage fail /readyz, although other messages go on.
func (f *fault) trackedAs() health.Part {
	if f.outage {
		return health.Part{Name: f.part, Rank: outageRank}
	}
	return health.Part{Name: f.part, Partial: true}
}

// outageRank puts outages of users' dependencies after the inbox's own faults.
const outageRank = 1

func faultOf(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	text := "the inbox's own statements fail: " + err.Error()
	if sqlstate.Unmigrated(err) {
		text += " (run `postroom migrate up`)"
	}
	return &fault{part: "a statement", text: text}
}

const handlerPart = "a handler"

// deploymentFault describes a failure of d that a person must fix. It keeps the server's words for a missing
// table or privilege, which name objects and not data.
func deploymentFault(f *decide.Failure, d *delivery) *fault {
	cause := publicCause(retry.Classify(f.Err, d.route.Retry.Classifiers...).Code, f.Err.Error(), d)
	if server, ok := errors.AsType[sqlstate.Error](f.Err); ok && (sqlstate.Unmigrated(f.Err) || server.SQLState() == "42501") {
		cause = server.Error()
	}
	return &fault{part: handlerPart, text: "a handler cannot work until the deployment is fixed, as by a migration or a grant: " + cause +
		"; `postroom list` has its messages, so discard any whose own data is the cause"}
}

// faults records what keeps the consumer from working, for the log, the heartbeat and the probes, and waits for it to pass.
type faults struct {
	tracker health.Tracker
	store   *inboxstore.Replica
	poll    time.Duration
	// outages goes up whenever the heartbeat fails.
	outages atomic.Int64

	mu sync.Mutex
	// lapsing has a timer for each fault that ends by itself.
	lapsing map[string]*lapse
}

type lapse struct {
	timer *time.Timer
	at    time.Time
	end   func()
}

// setDatabase records a fault that fails /readyz, or with nil its end.
func (fs *faults) setDatabase(err error) { fs.tracker.Set(health.Part{Name: "database"}, err) }

// setSource is likewise for the source. A partial fault does not fail /readyz.
func (fs *faults) setSource(err error) {
	_, partial := errors.AsType[transport.PartialFault](err)
	fs.tracker.Set(health.Part{Name: "source", Partial: partial}, err)
	fs.tracker.Set(health.Part{Name: "source", Partial: !partial}, nil)
}

// hold shows f until every goroutine that waits for it has called end.
func (fs *faults) hold(f *fault) (end func()) {
	return fs.tracker.Hold(f.trackedAs(), f)
}

// showFor shows f for at least d, unless it is cleared.
func (fs *faults) showFor(f *fault, d time.Duration) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at := time.Now().Add(d)
	if l := fs.lapsing[f.part]; l == nil {
		fs.lapsing[f.part] = &lapse{time.AfterFunc(d, func() { fs.clear(f.part) }), at, fs.hold(f)}
	} else {
		if fs.tracker.Set(f.trackedAs(), f); at.After(l.at) {
			l.at = at
			l.timer.Reset(d)
		}
	}
}

// clear ends a fault that showFor began, or with "" all of them.
func (fs *faults) clear(part string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for name, l := range fs.lapsing {
		if part == "" || part == name {
			l.timer.Stop()
			delete(fs.lapsing, name)
			l.end()
		}
	}
}

// describe joins the present faults. Without partial ones, they are those that fail /readyz.
func (fs *faults) describe(partialToo bool) string {
	var texts []string
	for _, f := range fs.tracker.Faults() {
		if partialToo || !f.Partial {
			texts = append(texts, f.Err.Error())
		}
	}
	return strings.Join(texts, "; ")
}

// halted reports whether a fault keeps all messages waiting.
func (fs *faults) halted() bool {
	return slices.ContainsFunc(fs.tracker.Faults(), func(f health.Fault) bool { return !f.Partial && f.Rank != outageRank })
}

// keepTrying calls step until it succeeds or j stops, and shows its error as a fault meanwhile.
func (fs *faults) keepTrying(j *job, step func() error) error {
	backoff := wait.Backoff{Min: min(fs.poll, 50*time.Millisecond), Max: min(8*fs.poll, 2*time.Second)}
	endFault := func() {}
	defer func() { endFault() }()
	for tries := 1; j.stop.Err() == nil; tries++ {
		err := step()
		if err == nil || j.turn != nil && endsTurn(err) {
			return err
		}
		if j.stop.Err() != nil || tries < decide.MaxContention && retry.SQL(err).Class == retry.ClassContention {
			continue
		}
		if outageIn(err) == nil {
			fs.store.ForgetNumbers()
		}
		if j.failFast {
			return err
		}
		f, endPrevious := faultOf(err), endFault
		if endFault = func() {}; !f.shown {
			endFault = fs.hold(f)
		}
		endPrevious()
		for backoff.Sleep(j.stop) && f.lasts != nil {
			if lasts, err := f.lasts(j.stop); err == nil && !lasts {
				break
			}
		}
	}
	return j.stop.Err()
}

// outlast shows a fault until it has passed or ctx ends.
func (fs *faults) outlast(ctx context.Context, f error) {
	_ = fs.keepTrying(&job{stop: ctx}, func() (err error) {
		err, f = f, nil
		return err
	})
}

// every calls step now and then at intervals. Its error is a fault until it succeeds.
func (fs *faults) every(ctx context.Context, interval time.Duration, what string, step func(context.Context) error) {
	part := health.Part{Name: what, Partial: true}
	for ok := true; ok; ok = wait.Sleep(ctx, interval) {
		if err := step(ctx); err == nil {
			fs.tracker.Set(part, nil)
		} else if ctx.Err() == nil {
			fs.tracker.Set(part, fmt.Errorf("%s fails: %w", what, err))
		}
	}
}
