package inbox

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/inbox/internal/schedule"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// A batch is the messages of one transaction. It is the only thing that differs between new and parked messages.
type batch interface {
	// begin starts a sealed transaction in which handlers may take so long, and takes the messages in it.
	// It returns those to run. If there are none, it has rolled back.
	begin(ctx context.Context, handlers time.Duration) (*inboxstore.HandlerTx, []*delivery, error)
	// needsFinish reports whether finish must come between the handlers and the commit.
	needsFinish() bool
	finish(ctx context.Context, tx *inboxstore.HandlerTx) error
	// commit is for a batch that needs no finish. It takes the transaction back from the handlers too.
	commit(ctx context.Context, tx *inboxstore.HandlerTx) error
}

// A newBatch takes its messages by claiming their ids.
type newBatch struct {
	store           *inboxstore.Replica
	reporter        *reporter
	runner          *runner
	job             *job
	ds              []*delivery
	ignoreConflicts bool
	// undecoded is whether some claim is stored without its content, which finish then adds.
	undecoded bool
}

// begin runs no message if any has something in its way. It settles the duplicates.
func (b *newBatch) begin(ctx context.Context, handlers time.Duration) (*inboxstore.HandlerTx, []*delivery, error) {
	ds := schedule.Unfinished(b.ds)
	if len(ds) == 0 {
		return nil, nil, nil
	}
	claims := make([]*inboxstore.Claim, len(ds))
	for i, d := range ds {
		claims[i] = &d.claim
	}
	claimed := inboxstore.Batch{Claims: claims, Replay: b.job.replay, Ahead: b.job.turn.takeAhead(), Seed: soleSeed(b.store, ds)}
	tx, statuses, err := b.store.BeginClaimed(ctx, claimed, handlers)
	if err != nil {
		return nil, nil, err
	}
	var duplicates []*delivery
	run, obstructed := make([]*delivery, 0, len(ds)), false
	for i, d := range ds {
		switch s := statuses[i]; {
		case s == inboxstore.Paused:
			err = &fault{part: "a pause", text: "a person paused the consumer; `postroom status` has the command that resumes it", lasts: b.store.Paused}
		case s == inboxstore.Fresh, s == inboxstore.TooOld && (d.allowed || b.job.replay.Again):
			run = append(run, d)
		case s == inboxstore.Duplicate, s == inboxstore.Conflict && b.ignoreConflicts:
			duplicates = append(duplicates, d)
		default:
			d.obstructed, obstructed = s != inboxstore.Purged, true
		}
	}
	b.reporter.settledAll(b.job, duplicates, Duplicate)
	if obstructed || len(run) == 0 {
		_ = tx.Rollback()
		return nil, nil, err
	}
	return tx, run, nil
}

func (b *newBatch) needsFinish() bool { return b.undecoded }

func (b *newBatch) finish(ctx context.Context, tx *inboxstore.HandlerTx) error {
	return storeContents(ctx, b.store, tx, schedule.Unfinished(b.ds), nil)
}

func (b *newBatch) commit(ctx context.Context, tx *inboxstore.HandlerTx) error {
	return b.runner.commit(ctx, b.job, tx)
}

// A parkedBatch is a leased message and some behind it. It takes them by locking their rows.
type parkedBatch struct {
	store *inboxstore.Replica
	chain *chain
	ds    []*delivery
	// copies are further rows that close with the first.
	copies []int64

	// duplicate is set by begin if the first message has proved to be one.
	duplicate bool
	// taken is set by begin if the first message's id has proved to be that of a message with other bytes.
	taken bool
	// tooOld is set by begin if the first message's id may be one that the inbox has forgotten.
	tooOld bool
	// next is set by finish or commit to the key's next message, if that is to run now.
	next *inboxstore.Parked
}

func (b *parkedBatch) rows() []int64 {
	ids := make([]int64, len(b.ds))
	for i, d := range b.ds {
		ids[i] = d.row.ID
	}
	return ids
}

// begin runs no message if a person has changed any, or has paused the consumer.
func (b *parkedBatch) begin(ctx context.Context, handlers time.Duration) (*inboxstore.HandlerTx, []*delivery, error) {
	if ahead := b.chain.takeAhead(); ahead != nil {
		tx, err := b.store.ResumeParked(ctx, ahead, soleSeed(b.store, b.ds), handlers)
		return tx, b.ds, err
	}
	tx, err := b.store.BeginParked(ctx, b.rows(), soleSeed(b.store, b.ds), handlers)
	if tx == nil {
		return nil, nil, err
	}
	if d := b.ds[0]; d.foundID() && !d.onlyCompared {
		if err := b.claimFoundID(ctx, tx, d); err != nil || b.duplicate || b.taken || b.tooOld {
			_ = tx.Rollback()
			return nil, nil, err
		}
	}
	return tx, b.ds, nil
}

// claimFoundID is for a message whose id could not be read when it was parked. Now that it can, it may prove to be a copy.
func (b *parkedBatch) claimFoundID(ctx context.Context, tx *inboxstore.HandlerTx, d *delivery) error {
	allowOld := d.row.Reason == state.DeadTooOld // a person has redriven it knowing that
	status, err := b.store.ClaimBare(ctx, tx, d.Topic, d.Type, d.retention, d.claim, allowOld)
	// Invariant KeyOrder: if a later copy waits behind it, it takes effect here and not in the copy's place.
	if b.copies = nil; err == nil && status == inboxstore.Duplicate {
		b.copies, err = tx.QueuedCopies(ctx, d.row, d.claim)
	}
	b.duplicate = status == inboxstore.Duplicate && len(b.copies) == 0
	b.taken = status == inboxstore.Conflict && d.row.Reason != state.DeadConflict // or a person has chosen to apply both
	b.tooOld = status == inboxstore.TooOld
	return err
}

func (b *parkedBatch) needsFinish() bool { return b.chain.next == nil }

func (b *parkedBatch) commit(ctx context.Context, tx *inboxstore.HandlerTx) error {
	b.next = b.chain.next.row
	return b.chain.pass(ctx, tx, b.ds[0])
}

func (b *parkedBatch) finish(ctx context.Context, tx *inboxstore.HandlerTx) (err error) {
	first, rows := b.ds[0].row, b.rows()
	b.next, err = tx.Finish(ctx, first, slices.Concat(rows, b.copies))
	if err == nil && !first.Undecided && slices.ContainsFunc(b.ds, func(d *delivery) bool { return d.row.Undecoded || d.foundID() }) {
		err = storeContents(ctx, b.store, tx, b.ds, rows)
	}
	return err
}
