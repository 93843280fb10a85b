package inbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/run/wait"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/retry"
)

// A job is the terms on which messages are settled.
type job struct {
	// Nothing new starts after stop ends. Running handlers are cancelled when work ends.
	stop, work context.Context
	// impatient returns a holdup as an error, instead of waiting it out.
	impatient bool
	// watch says when to look out for crashes. Nil is never.
	watch  *watch
	replay inboxstore.Replay
	// settled, if set, hears of each outcome.
	settled func(Outcome)
	// These are for inboxtest: beforeCommit can fail a transaction whose handlers succeeded, and untimed lifts deadlines.
	beforeCommit func() error
	untimed      bool
}

// A holdup keeps messages from being settled, through no fault of theirs.
type holdup struct {
	kind, text string
	// lasts, if set, is a cheaper way than another try to learn that it is not over.
	lasts func(context.Context, *sqlx.Tx) (bool, error)
}

func (h *holdup) Error() string { return h.text }

func holdupOf(err error) *holdup {
	if h, ok := errors.AsType[*holdup](err); ok {
		return h
	}
	text := "the inbox's own statements fail: " + err.Error()
	if sqlstate.Unmigrated(err) {
		text += " (run `postroom migrate up`)"
	}
	return &holdup{kind: "a statement", text: text}
}

// persist calls step until it succeeds or j stops.
func (in *Inbox) persist(j *job, step func() error) error {
	backoff := wait.Backoff{Min: min(in.cfg.PollInterval, 50*time.Millisecond), Max: min(8*in.cfg.PollInterval, 2*time.Second)}
	release := func() {}
	defer func() { release() }()
	for contended := 0; ; {
		if err := j.stop.Err(); err != nil {
			return err
		}
		err := step()
		if err == nil {
			return nil
		}
		if j.stop.Err() != nil {
			return j.stop.Err()
		}
		if contended++; contended < maxContention && retry.SQL(err).Class == retry.ClassContention {
			continue
		}
		in.numbers.Store(nil) // the database may come back as another
		if j.impatient {
			return err
		}
		h, before := holdupOf(err), release
		release = in.holdFault(h.kind, h.text)
		before()
		for backoff.Sleep(j.stop) && h.lasts != nil {
			if lasts, err := askAt(j.stop, in, in.gate.brief, h.lasts); err == nil && !lasts {
				break
			}
		}
	}
}

// settle returns nil once each of ds is applied, a duplicate or parked. They are of one partition, in order.
func (in *Inbox) settle(j *job, ds []*delivery) error {
	unmark, err := in.mark(j, ds, j.replay.Again)
	if err != nil {
		return err
	}
	defer unmark()
	return in.drive(j, ds)
}

// Invariant KeyOrder: a message's claim commits with or after that of its key's previous message.
func (in *Inbox) drive(j *job, ds []*delivery) error {
	for {
		if ds = unfinished(ds); len(ds) == 0 {
			return nil
		}
		var parts [][]*delivery
		err := in.persist(j, func() (err error) {
			if run := in.runnable(ds); len(run) > 0 {
				parts, err = in.apply(j, narrowed(run))
				return err
			}
			return in.park(j, unfinished(ds))
		})
		if err != nil {
			return err
		}
		for _, part := range parts {
			if err := in.drive(j, part); err != nil {
				return err
			}
		}
	}
}

func unfinished(ds []*delivery) []*delivery {
	done := func(d *delivery) bool { return d.done }
	if !slices.ContainsFunc(ds, done) {
		return ds
	}
	return slices.DeleteFunc(slices.Clone(ds), done)
}

// runnable picks the messages of the next transaction: those that may share one, have distinct ids,
// and come after nothing of their keys that is left out. If there are none, each key's first must be parked.
func (in *Inbox) runnable(ds []*delivery) (run []*delivery) {
	var (
		now     = time.Now()
		stopped = map[uuid.UUID]bool{}
		taken   = make(map[string]*delivery, len(ds))
	)
	for _, d := range ds {
		if d.done || stopped[d.claim.Lane] {
			continue
		}
		if d.setback == nil {
			d.setback = d.overdue(now)
		}
		twin := taken[d.ID]
		switch {
		case twin != nil && twin.claim.Digest == d.claim.Digest && twin.claim.Fingerprint == d.claim.Fingerprint && twin.claim.Lane == d.claim.Lane:
			// A copy holds nothing up. The next transaction finds it a duplicate.
		case twin != nil, d.setback != nil, d.doubtful, in.held.has(d.claim.Lane),
			len(run) > 0 && (!in.shares(run[0].route, d.route) || len(run) >= run[0].route.BatchSize || run[0].suspect || d.suspect):
			stopped[d.claim.Lane] = true
		default:
			run, taken[d.ID] = append(run, d), d
		}
	}
	return run
}

// narrowed returns one key's first message in place of a batch that met a fault of the deployment, until its
// handler has applied something. Invariant NoStall: otherwise nothing would show that one message is to blame.
func narrowed(run []*delivery) []*delivery {
	d := run[rand.IntN(len(run))]
	if d.stalledAt == nil || d.route.applied.Load() > *d.stalledAt {
		return run
	}
	first := slices.IndexFunc(run, func(e *delivery) bool { return e.claim.Lane == d.claim.Lane })
	return run[first : first+1]
}

// apply claims ds and runs their handlers. If a batch fails, it returns the parts to try instead, in order.
func (in *Inbox) apply(j *job, ds []*delivery) (parts [][]*delivery, err error) {
	breaker := in.breaker(ds[0].Topic)
	if err := in.pass(j, breaker); err != nil {
		return nil, err
	}
	consumer, err := in.resolve(j.stop, ds)
	if err != nil {
		return nil, err
	}
	finish := in.contentsAfter(ds)
	ran, f, err := in.try(j, ds, protocol{
		places: in.gate.fresh,
		fold:   len(ds) == 1 && finish == nil,
		close:  finish,
		open: func(ctx context.Context, tx *sqlx.Tx, seal *inboxstore.Seal) ([]*delivery, error) {
			return in.claim(ctx, tx, j, inboxstore.Batch{Consumer: consumer, Replay: j.replay, Seal: seal, Inline: in.inline}, unfinished(ds))
		},
	})
	switch left := unfinished(ds); {
	case stalled(err) && overtaken(left):
		// Invariant NoStall: it waits in the database, still at no cost, and not in its partition's way.
		if len(left) > 1 {
			return [][]*delivery{left[:len(left)/2], left[len(left)/2:]}, nil
		}
		left[0].setback = &inboxstore.Setback{Error: err.Error()}
	case err != nil || len(ran) == 0:
		return nil, err
	case f == nil:
		in.settledAll(j, ran, Applied)
		breaker.succeeded(len(ran))
	case len(ran) == 1 || f.leaked: // after a leak, running the others again could repeat their writes
		for _, d := range ran {
			d.setback = in.judge(d, f, nil)
		}
	case f.culprit >= 0: // it runs once more, alone, in case it failed only for its company
		parts = [][]*delivery{ran[:f.culprit], ran[f.culprit : f.culprit+1], ran[f.culprit+1:]}
	default:
		parts = [][]*delivery{ran[:len(ran)/2], ran[len(ran)/2:]}
	}
	return parts, nil
}

// claim returns the messages to run, or none if any has something in its way.
func (in *Inbox) claim(ctx context.Context, tx *sqlx.Tx, j *job, batch inboxstore.Batch, ds []*delivery) ([]*delivery, error) {
	if len(ds) == 0 {
		return nil, nil
	}
	batch.Claims = make([]*inboxstore.Claim, len(ds))
	for i, d := range ds {
		batch.Claims[i] = &d.claim
	}
	statuses, err := in.store.Claim(ctx, tx, batch)
	if err != nil {
		return nil, err
	}
	run, clear := make([]*delivery, 0, len(ds)), true
	var duplicates []*delivery
	defer func() { in.settledAll(j, duplicates, Duplicate) }()
	for i, d := range ds {
		switch s := statuses[i]; {
		case s == inboxstore.Paused:
			return nil, in.paused()
		case s == inboxstore.Fresh, s == inboxstore.Old && (d.allowed || j.replay.Again):
			run = append(run, d)
		case s == inboxstore.Duplicate, s == inboxstore.Conflict && in.cfg.IgnoreConflicts:
			duplicates = append(duplicates, d)
		default:
			d.doubtful, clear = s != inboxstore.Purged, false
		}
	}
	if !clear {
		return nil, nil
	}
	return run, nil
}

func (in *Inbox) paused() *holdup {
	return &holdup{kind: "a pause", text: "a person paused the consumer; resume it with `postroom resume`",
		lasts: func(ctx context.Context, tx *sqlx.Tx) (bool, error) { return in.store.Paused(ctx, tx, in.name) }}
}

// pass waits until the breaker lets a transaction through.
func (in *Inbox) pass(j *job, b *breaker) error {
	for {
		ok, delay, mended := b.admit(time.Now())
		if ok {
			return nil
		}
		if j.impatient {
			return errors.New("nearly every message is failing, so only probes are let through")
		}
		timer := time.NewTimer(delay)
		select {
		case <-timer.C:
		case <-mended:
		case <-j.stop.Done():
			return j.stop.Err()
		}
		timer.Stop()
	}
}
