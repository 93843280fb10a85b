package admin

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// As says what a database is to the one that its data came from.
type As string

// The answers.
const (
	// AsMoved replaces the original, and has all its commits.
	AsMoved = As(state.AsMoved)
	// AsRestored replaces the original, and may lack its last commits. It records a [Loss].
	AsRestored = As(state.AsRestored)
	// AsCopy exists beside the original. It gets a schema id of its own, and the original's pending work is set aside.
	AsCopy = As(state.AsCopy)
)

// An Adoption says what a database is.
type Adoption struct {
	As As
	// Hold, with [AsRestored], makes each pending message a held case, and sets the scheduled ones aside.
	Hold bool
	// Force adopts a database that has been adopted so already, or as a copy while processes are at work in it.
	Force bool
}

// Work counts unfinished work. Pending is the messages in the outbox and those that the relay holds.
type Work struct {
	Pending    int64 `json:"pending"`
	Scheduled  int64 `json:"scheduled"`
	Parked     int64 `json:"parked"`
	Operations int64 `json:"operations"`
	Replays    int64 `json:"replays"`
}

// An AdoptOutcome says what an adoption did or, in a dry run, would do. Its Changed is 1 or 0.
type AdoptOutcome struct {
	Outcome
	As As `json:"as"`
	// Found is the work that came with the data, and Stopped the part of it that waits for a person afterwards.
	Found   Work `json:"found"`
	Stopped Work `json:"stopped"`
	// Messages has the first few of the pending and scheduled messages.
	Messages []PendingMessage `json:"messages"`
	// Sequences names the tables whose sequences lagged, and are moved ahead.
	Sequences []string `json:"sequences"`
	// RestorePoint is that of the loss which [AsRestored] records.
	RestorePoint *time.Time `json:"restore_point"`
}

// maxHold bounds the messages that an adoption holds, since the relay keeps their keys in memory.
const maxHold = 100_000

// Adopt says what a restored, copied or moved database is, so that its relay, consumers and workers go on.
// Whatever the answer, it moves lagging sequences ahead.
func (a *Admin) Adopt(ctx context.Context, how Adoption, in Intent) (AdoptOutcome, error) {
	out := AdoptOutcome{As: how.As, Messages: []PendingMessage{}, Sequences: []string{}}
	var err error
	switch {
	case !slices.Contains(state.Adoptions, state.Adoption(how.As)):
		err = invalidf("adopt the database as moved, restored or copy, and not as %q", how.As)
	case how.Hold && how.As != AsRestored:
		err = invalidf("only a restored database can hold its messages")
	case in.DryRun:
		if in.Seen, err = a.asOf(ctx, in, history.StampedTables); err == nil {
			err = a.db.ReadLatest(ctx, func(tx *session.Tx) error { return history.AwaitEnqueuers(ctx, querier(tx), tx.Schema) })
		}
	}
	if errors.Is(err, history.ErrEnqueuerOpen) {
		err = invalidf("%v", err)
	}
	if err != nil {
		out.Outcome = a.outcome(state.Adopt, in)
		return out, described(string(state.Adopt), err)
	}
	out.Outcome, err = a.changeOne(ctx, state.Adopt, in, func(tx *session.Tx, seen time.Time) (singleResult, error) {
		return out.adopt(tx, how, in, seen)
	})
	if out.Changed == 0 {
		out.Stopped, out.Sequences, out.RestorePoint = Work{}, []string{}, nil
	}
	return out, err
}

func querier(tx *session.Tx) pgtx.Querier { return pgtx.FromSQLTx(tx.SQL) }

func (out *AdoptOutcome) adopt(tx *session.Tx, how Adoption, in Intent, seen time.Time) (singleResult, error) {
	adoption := history.Adoption{As: state.Adoption(how.As), Hold: how.Hold, Force: how.Force, Who: in.Who, Why: in.decision(state.Adopt, 0).Why, Seen: seen}
	got, err := history.Preview(tx.Ctx, querier(tx), tx.Schema, adoption)
	if err != nil {
		return singleResult{}, err
	}
	if how.Hold && got.Pending > maxHold {
		return singleResult{}, invalidf("%d messages are pending, and at most %d can be held; pause their topics instead", got.Pending, maxHold)
	}
	messages, err := relayadmin.FirstPending(tx, seen, maxSample)
	if err != nil {
		return singleResult{}, err
	}
	out.Found, out.Messages = Work(got.Work), convert(messages, pendingOf)
	switch {
	case !in.DryRun:
		adoption.Seen = in.Seen
		got, err = history.Adopt(tx.Ctx, querier(tx), tx.Schema, adoption)
	case how.Hold:
		got.Work = history.Work{Pending: got.Pending, Scheduled: got.Scheduled}
	case how.As != AsCopy:
		got.Work = history.Work{}
	}
	out.Stopped, out.Sequences = Work(got.Work), append([]string{}, got.Sequences...)
	if !got.RestorePoint.IsZero() {
		out.RestorePoint = &got.RestorePoint
	}
	return singleResult{obstacle: string(got.Objection), entry: got.Entry}, err
}

// DeclareFailovers records whether the database's failovers are known to lose no commit, as with synchronous standbys.
// If so, none of them waits for workers or counts as a [Loss] without evidence.
func (a *Admin) DeclareFailovers(ctx context.Context, lossless bool, in Intent) (Outcome, error) {
	return a.changeOne(ctx, state.DeclareFailovers, in, func(tx *session.Tx, _ time.Time) (singleResult, error) {
		s, err := history.Read(ctx, querier(tx), tx.Schema)
		if err != nil || s.Lossless == lossless {
			return singleResult{obstacle: "they are declared so already"}, err
		}
		if !in.DryRun {
			err = history.DeclareLossless(ctx, tx.SQL, tx.Schema, lossless)
		}
		return singleResult{record: audit.Record{Kind: "database", Name: s.Database, Detail: map[string]string{"lossless": strconv.FormatBool(lossless)}}}, err
	})
}
