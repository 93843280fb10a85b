package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A Subject says whose content to erase. Exactly one of ID and Key must be set.
type Subject struct {
	// ID is a message id, and Key a message's key. Either also matches an operation's key, and takes
	// in the operations and follow-up messages that those led to.
	ID  string
	Key []byte
	// Topic, unless empty, leaves out other topics' messages, and operations that match only by their key.
	Topic string
	// Discard also takes messages that have not finished: parked, held or scheduled. They never take effect.
	Discard bool
}

// An Erasure is the outcome of erasing. It counts messages and operations.
type Erasure struct {
	Outcome
	// Unfinished has some of the cases that stand in the way.
	Unfinished []Case `json:"unfinished"`
	// Unreached names up to 1,000 of what was left because it may be another's.
	Unreached []Unreached `json:"unreached"`
}

// Redact clears users' content: keys and the text of errors.
func (e *Erasure) Redact() { redact(nil, e.Sample, e.Unfinished) }

const (
	unfinishedMessage = "it has not finished; settle it first, or ask to discard it"
	causeUnknown      = "its cause is not known, so it may be another's; if it belongs, erase it by its own key or id"
	unpublished       = "it is in the outbox; wait for the relay to publish it, or pause its topic so that it is held"
)

// Erase removes stored content: keys, headers, payloads and their originals, inputs, results, responses
// and the text of errors. It keeps what deduplication needs, and the audit log. It does not touch Kafka.
// It follows causes: from a message to its operations and follow-up messages, and on from those.
//
// If any of the content is still needed, it erases nothing, and [Outcome.Skipped] says why. What may be
// another's is left, and is counted there too. So content remains if and only if Skipped is not empty.
func (a *Admin) Erase(ctx context.Context, sub Subject, in Intent) (Erasure, error) {
	e := Erasure{a.outcome(state.Erase, in), []Case{}, []Unreached{}}
	if (sub.ID == "") == (sub.Key == nil) {
		return e, invalidf("give either an id or a key to erase")
	}
	if err := errors.Join(requireText(sub.ID, sub.Topic), in.validate()); err != nil {
		return e, err
	}
	p, err := a.planErasure(ctx, sub, in)
	if err != nil {
		return e, described("erase", err)
	}
	e.Unfinished, e.Unreached = append(e.Unfinished, p.unfinished...), p.unreached
	switch {
	case len(p.blocked) > 0:
		p.allowed, p.sample = 0, nil
		e.Outcome = p.report(e.Outcome)
	case in.DryRun || p.allowed == 0:
		e.Outcome = p.report(e.Outcome)
	default:
		run := a.newBulkRun(p.plan)
		err = run.erase(ctx, &p)
		e.Outcome = run.out
		err = described(fmt.Sprintf("erase, after erasing %d of %d", e.Changed, p.allowed), err)
		e.Redact()
	}
	e.Matched += p.unreachedCount
	e.skip(causeUnknown, p.unreachedCount)
	return e, err
}

// erase takes effects before their causes, so that whatever stops it leaves the keys and headers by which a repeat finds the rest.
func (r *bulkRun) erase(ctx context.Context, p *erasePlan) error {
	if len(p.children) > 0 {
		if err := r.db.Write(ctx, func(tx *session.Tx) error { return onceadmin.NoteChildren(tx, p.children) }); err != nil {
			return err
		}
	}
	for _, q := range p.operations {
		if err := r.changeAll(ctx, q); err != nil || len(r.out.Skipped) > 0 {
			return err
		}
	}
	for batch := range slices.Chunk(p.stored, batchSize) {
		err := r.commit(ctx, len(batch), func(tx *session.Tx) (batchResult, error) { return p.eraseStored(tx, batch) })
		if err != nil || len(r.out.Skipped) > 0 {
			return err
		}
	}
	return r.changeAll(ctx, p.parked)
}

// eraseStored erases messages from the relay's tables.
func (p *erasePlan) eraseStored(tx *session.Tx, messages []relayadmin.Stored) (b batchResult, err error) {
	var heldIDs []int64
	for _, m := range messages {
		heldIDs = append(heldIDs, m.Held...)
	}
	taken, err := relaystore.Taken(tx.Ctx, tx.SQL, tx.Schema, heldIDs...)
	if err != nil {
		return b, err
	}
	for _, m := range messages {
		if slices.ContainsFunc(m.Held, func(id int64) bool { return slices.Contains(taken, id) }) {
			b.skipped = b.skipped.plus(publishing, 1)
			continue
		}
		subject := relaystore.Subject{Topic: m.Topic, MessageID: m.ID, Key: p.key}
		if p.followUps[m.MessageID] {
			subject.Key = nil
		}
		erased, err := relaystore.Erase(tx.Ctx, tx.SQL, tx.Schema, subject)
		discarded := erased.Held+erased.Scheduled > 0
		switch {
		case err != nil:
			return b, err
		case discarded && !p.discard:
			return b, fmt.Errorf("message %q has just been held or scheduled; settle it, or ask to discard it", m.ID)
		case m.Open && !discarded, !discarded && erased.Originals == 0: // it has fallen due, or been released
			b.skipped = b.skipped.plus(changedMeanwhile, 1)
		default:
			detail := map[string]string{"discarded": strconv.FormatBool(discarded)}
			b.records = append(b.records, audit.Record{Kind: "topic", Name: m.Topic, Subject: m.ID, Detail: detail})
		}
	}
	return b, nil
}
