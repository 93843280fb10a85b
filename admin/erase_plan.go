package admin

import (
	"context"
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// An erasePlan is what one snapshot shows of a subject.
type erasePlan struct {
	plan
	// key is the subject's, or nil.
	key []byte
	// These have what to erase. operations has the conflicts too, and stored the messages in the relay's tables.
	operations []selection
	stored     []relayadmin.Stored
	parked     selection
	// followUps are the messages that belong by their cause, whatever their key.
	followUps map[cases.MessageID]bool
	children  []onceadmin.Child

	unfinished     []Case
	unreached      []Unreached
	unreachedCount int64
}

func (a *Admin) planErasure(ctx context.Context, sub Subject, in Intent) (p erasePlan, err error) {
	stamped := slices.Concat(parked.StampedTables(), relayadmin.StoredStampedTables(), operations.StampedTables(), conflicts.StampedTables())
	if in.Seen, err = a.asOf(ctx, in, stamped); err != nil {
		return p, err
	}
	err = a.db.Read(ctx, func(tx *session.Tx) error {
		p = erasePlan{plan: newPlan(tx, change{Intent: in, action: state.Erase, discard: sub.Discard}), key: sub.Key}
		found := newEffectSearch(tx, nil, maxEffects)
		if err := found.search(sub.searchStart()); err != nil {
			return err
		}
		messages := cases.Messages{Topic: sub.Topic, ID: sub.ID, Key: sub.Key, FollowUps: found.followUps}
		if err := p.choose(tx, found, messages); err != nil {
			return err
		}
		if err := p.countAll(tx); err != nil || len(p.blocked) == 0 {
			return err
		}
		return p.listUnfinished(tx, messages)
	})
	return p, err
}

func (sub Subject) searchStart() searchStart {
	start := searchStart{key: sub.Key, topic: sub.Topic}
	if sub.ID != "" {
		start.ids = []string{sub.ID}
	}
	if word := sub.ID + string(sub.Key); sub.Topic == "" && isText(word) {
		start.operationKey = word
	}
	return start
}

// choose sorts what the search found into what to erase and what to leave for a person.
func (p *erasePlan) choose(tx *session.Tx, found *effectSearch, messages cases.Messages) (err error) {
	p.followUps, p.children = found.seenMessages, found.children
	p.parked = selection{inboxadmin.Erasable(messages), parked}
	for _, q := range onceadmin.Erasable(found.certain) {
		p.operations = append(p.operations, selection{q, kindOf(q.Kind)})
	}
	if p.stored, err = relayadmin.FindStored(tx, messages, maxEffects+1); err != nil {
		return err
	} else if len(p.stored) > maxEffects {
		return errTooManyEffects
	}
	// A follow-up that has the subject's key is the subject's, whatever caused it.
	for _, m := range p.stored {
		delete(found.doubtfulFollowUps, m.MessageID)
	}
	if len(found.doubtfulFollowUps) > 0 {
		own, err := p.parked.First(tx, maxEffects)
		if err != nil {
			return err
		}
		for _, m := range own {
			delete(found.doubtfulFollowUps, cases.MessageID{Topic: m.Topic, ID: m.ID})
		}
	}
	p.unreached, p.unreachedCount, err = found.unreached()
	return err
}

// countAll counts what would be erased, and what is in the way.
func (p *erasePlan) countAll(tx *session.Tx) error {
	for _, q := range append(slices.Clone(p.operations), p.parked) {
		if err := p.add(tx, q); err != nil {
			return err
		}
	}
	for _, m := range p.stored {
		var obstacle string
		switch {
		case m.Enqueued:
			obstacle = unpublished
		case m.Open && !p.discard:
			obstacle = unfinishedMessage
		case m.Revised != nil && m.Revised.After(p.Seen):
			obstacle = changedSince
		}
		p.count(obstacle, 1)
	}
	return nil
}

// listUnfinished names some of the cases that are in the way.
func (p *erasePlan) listUnfinished(tx *session.Tx, messages cases.Messages) error {
	for _, q := range p.selections {
		rows, err := q.FirstSince(tx, onceadmin.MaxSelected, p.Seen)
		if err != nil {
			return err
		}
		for _, r := range rows {
			if p.obstacle(q.Kind, r.Facts) != "" && len(p.unfinished) < maxListed {
				p.unfinished = append(p.unfinished, caseOf(r))
			}
		}
	}
	if p.discard {
		return nil
	}
	rows, err := relayadmin.ErasableHeld(messages).First(tx, maxListed)
	p.unfinished = append(p.unfinished, convert(rows, caseOf)...)
	return err
}
