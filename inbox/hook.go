package inbox

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/inboxhook"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

func init() {
	inboxhook.Open = func(v any) any {
		in := v.(*Inbox)
		return inboxhook.Driver[Record, Outcome]{
			Record: recordOf, Retry: in.retryNow,
			Process: func(ctx context.Context, r Record, beforeCommit func() error) (Outcome, error) {
				return in.processNow(ctx, r, &job{beforeCommit: beforeCommit})
			},
			ProcessUntimed: func(ctx context.Context, r Record) (Outcome, error) {
				return in.processNow(ctx, r, &job{untimed: true})
			},
			Parked: func(ctx context.Context) ([]inboxstore.Parked, error) {
				return ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) ([]inboxstore.Parked, error) {
					return in.store.Open(ctx, tx, in.name)
				})
			},
			Decide: func(ctx context.Context, ids []int64, redrive bool) error {
				decide := in.store.Discard
				if redrive {
					decide = in.store.Redrive
				}
				_, err := ask(ctx, in, func(ctx context.Context, tx *sqlx.Tx) (inboxstore.Change, error) { return decide(ctx, tx, ids...) })
				return err
			},
		}
	}
}

func (in *Inbox) processNow(ctx context.Context, r Record, j *job) (outcome Outcome, err error) {
	if err := in.freezeHandlers(); err != nil {
		return outcome, err
	}
	in.breakers.Clear() // a test may fail as many messages as it likes
	j.stop, j.work, j.impatient, j.settled = ctx, ctx, true, func(o Outcome) { outcome = o }
	err = in.process(j, r)
	return outcome, in.wrap(err)
}

func (in *Inbox) retryNow(ctx context.Context) (outcomes []Outcome, err error) {
	if err := in.freezeHandlers(); err != nil {
		return nil, err
	}
	if err := in.inTx(ctx, func(ctx context.Context, tx *sqlx.Tx) error { return in.store.Hurry(ctx, tx, in.name) }); err != nil {
		return nil, in.wrap(err)
	}
	j := &job{stop: ctx, work: ctx, impatient: true, settled: func(o Outcome) { outcomes = append(outcomes, o) }}
	for seen := []int64(nil); ; {
		due, err := in.takeDue(ctx, seen, 1)
		if err != nil || len(due) == 0 {
			return outcomes, in.wrap(err)
		}
		for p := &due[0]; p != nil; {
			seen = append(seen, p.ID)
			next, err := in.rerun(j, p)
			if err != nil {
				in.release(j, p, 0)
				return outcomes, in.wrap(err)
			}
			p = next
		}
	}
}
