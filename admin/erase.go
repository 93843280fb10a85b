package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	relaystore "github.com/postroom/postroom/internal/store/relay"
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

func refuseErase(kind Kind, r request, f facts) string {
	switch {
	case kind == KindParked && f.State != "applied" && f.State != "discarded" && !r.discard:
		return unfinishedMessage
	case kind == KindOperation && !state.State(f.State).Final():
		return "the operation is " + f.State + " and needs its input; resolve it first"
	case f.has(flagHookDue):
		return "the application has yet to hear the operation's result; let a worker run its hook, or dismiss it"
	case r.stale(f):
		return changedSince
	}
	return ""
}

// Erase removes stored content: keys, headers, payloads and their originals, inputs, results, responses
// and the text of errors. It keeps what deduplication needs, and the audit log. It does not touch Kafka.
// It follows causes: from a message to its operations and follow-up messages, and on from those.
//
// If any of the content is still needed, it erases nothing, and [Outcome.Skipped] says why. What may be
// another's is left, and is counted there too. So content remains if and only if Skipped is not empty.
func (a *Admin) Erase(ctx context.Context, sub Subject, in Intent) (Erasure, error) {
	e := Erasure{a.outcome(actionErase, in), []Case{}, []Unreached{}}
	if (sub.ID == "") == (sub.Key == nil) {
		return e, invalidf("give either an id or a key to erase")
	}
	if err := errors.Join(requireText(sub.ID, sub.Topic), in.validate()); err != nil {
		return e, err
	}
	var (
		p       = erasePlan{Subject: sub, bulk: bulk{request: request{action: actionErase, discard: sub.Discard}, Intent: in, apply: eraseCases(in)}}
		preview = e
	)
	var err error
	if p.Seen, err = a.asOf(ctx, in, "parked", "held", "scheduled", "operation", "operation_conflict"); err != nil {
		return e, described("erase", err)
	}
	err = a.read(ctx, "erase", func(s *session) error {
		if preview.At = s.now; in.DryRun {
			preview.At = p.Seen
		}
		if err := p.find(s, &preview); err != nil {
			return err
		}
		return p.count(s, &preview)
	})
	switch {
	case err != nil:
		return e, err
	case len(preview.Skipped) > 0:
		e = preview
		e.Changed, e.Sample = 0, []Case{}
	case in.DryRun || preview.Changed == 0:
		e = preview
	default:
		e.At, e.Unreached = preview.At, preview.Unreached
		err = a.erase(ctx, &p, preview.Matched, &e.Outcome)
		err = described(fmt.Sprintf("erase, after erasing %d of %d", e.Changed, preview.Changed), err)
		e.Redact()
	}
	e.Matched += p.unreached
	e.skip(causeUnknown, p.unreached)
	return e, err
}

// An erasePlan is what one snapshot showed of a subject.
type erasePlan struct {
	Subject
	bulk
	// operations has the conflicts too.
	operations   []*selection
	parked, held *selection
	stored       []relaystore.Stored
	followUps    map[messageID]bool
	children     []oncestore.Child
	unreached    int64
}

func (sub Subject) lead() lead {
	l := lead{key: sub.Key, topic: sub.Topic}
	if sub.ID != "" {
		l.ids = []string{sub.ID}
	}
	if word := sub.ID + string(sub.Key); sub.Topic == "" && isText(word) {
		l.operationKey = word
	}
	return l
}

// messages picks the subject's messages in t, and the follow-ups.
func (sub Subject) messages(t *table, found *effects) *selection {
	q := &selection{table: t, few: true}
	var own string
	if sub.Key != nil {
		own = fmt.Sprintf(t.keyIs, q.arg(sub.Key)+"::bytea")
	} else {
		own = "c.message_id = " + q.arg(sub.ID)
	}
	if sub.Topic != "" {
		own += " AND c.topic = " + q.arg(sub.Topic)
	}
	if topics, ids := found.followUpColumns(); len(ids) > 0 {
		own = fmt.Sprintf("(%s OR c.message_id = ANY (%[3]s::text[]) AND (c.topic, c.message_id) IN (SELECT * FROM unnest(%[2]s::text[], %[3]s::text[])))",
			own, q.arg(topics), q.arg(ids))
	}
	q.conditions = []string{own}
	return q
}

func (p *erasePlan) find(s *session, e *Erasure) (err error) {
	found := newEffects(s, nil, maxEffects)
	if err := found.search(p.lead()); err != nil {
		return err
	}
	p.operations, p.followUps, p.children = withContent(found.certain), found.seenMessages, found.children
	p.held, p.parked = p.messages(heldTable, found), p.messages(parkedTable, found)
	p.parked.conditions = append(p.parked.conditions, "c.erased_at IS NULL")
	topics, ids := found.followUpColumns()
	p.stored, err = relaystore.Find(s.ctx, s.tx, s.schema, relaystore.Subject{Topic: p.Topic, MessageID: p.ID, Key: p.Key}, topics, ids, maxEffects+1)
	if err != nil {
		return err
	} else if len(p.stored) > maxEffects {
		return errTooManyEffects
	}
	// A follow-up that has the subject's key is the subject's, whatever caused it.
	for _, m := range p.stored {
		delete(found.doubtfulFollowUps, messageID{m.Topic, m.ID})
	}
	if len(found.doubtfulFollowUps) > 0 {
		own, err := p.parked.cases(s, maxEffects)
		if err != nil {
			return err
		}
		for _, c := range own {
			delete(found.doubtfulFollowUps, messageID{c.Topic, c.ID})
		}
	}
	e.Unreached, p.unreached, err = found.unreached()
	return err
}

// count fills in what would be erased, and what is in the way.
func (p *erasePlan) count(s *session, e *Erasure) error {
	selections := append(slices.Clone(p.operations), p.parked)
	if err := p.preview(s, selections, &e.Outcome); err != nil {
		return err
	}
	for _, m := range p.stored {
		switch e.Matched++; {
		case m.Enqueued:
			e.skip(unpublished, 1)
		case m.Open && !p.Discard:
			e.skip(unfinishedMessage, 1)
		case m.Revised != nil && m.Revised.After(p.Seen):
			e.skip(changedSince, 1)
		default:
			e.Changed++
		}
	}
	if len(e.Skipped) == 0 {
		return nil
	}
	for _, q := range selections {
		rows, err := q.rows(s, 1000, p.Seen)
		if err != nil {
			return err
		}
		for _, r := range rows {
			if q.obstacle(p.request, r.facts()) != "" && len(e.Unfinished) < maxListed {
				e.Unfinished = append(e.Unfinished, q.finish(r))
			}
		}
	}
	if p.Discard {
		return nil
	}
	cases, err := p.held.cases(s, maxListed)
	e.Unfinished = append(e.Unfinished, cases...)
	return err
}

// erase takes effects before their causes, so that whatever stops it leaves the keys and headers by which a repeat finds the rest.
func (a *Admin) erase(ctx context.Context, p *erasePlan, total int64, out *Outcome) error {
	if len(p.children) > 0 {
		err := a.write(ctx, func(s *session) error { return oncestore.New(s.schema, "").NoteChildren(s.ctx, s.tx, p.children) })
		if err != nil {
			return err
		}
	}
	for _, q := range p.operations {
		if err := a.changeAll(ctx, q, p.bulk, total, out); err != nil || len(out.Skipped) > 0 {
			return err
		}
	}
	for batch := range slices.Chunk(p.stored, batchSize) {
		if err := a.eraseStored(ctx, p, batch, out); err != nil || len(out.Skipped) > 0 {
			return err
		}
		if p.Progress != nil {
			p.Progress(out.Matched, max(total, out.Matched))
		}
	}
	return a.changeAll(ctx, p.parked, p.bulk, total, out)
}

func eraseCases(in Intent) func(*session, []Case) ([]record, error) {
	return func(s *session, cases []Case) ([]record, error) {
		switch cases[0].Kind {
		case KindParked:
			erased, err := s.inbox().Erase(s.ctx, s.tx, numbers(cases)...)
			return recordsOf(cases, erased, nil), err
		case KindConflict:
			erased, err := oncestore.New(s.schema, "").EraseConflicts(s.ctx, s.tx, numbers(cases))
			return recordsOf(cases, erased, nil), err
		}
		return eachOperation(s, in, cases, func(store *oncestore.Store, _ Case, d oncestore.Decision) (map[string]string, error) {
			return nil, store.Erase(s.ctx, s.tx, d)
		})
	}
}

// eraseStored erases messages from the relay's tables, and adds to out only what has committed.
func (a *Admin) eraseStored(ctx context.Context, p *erasePlan, messages []relaystore.Stored, out *Outcome) error {
	var (
		batch Outcome
		held  []int64
	)
	for _, m := range messages {
		held = append(held, m.Held...)
	}
	err := a.write(ctx, func(s *session) error {
		batch = Outcome{}
		taken, err := relaystore.Taken(s.ctx, s.tx, s.schema, held...)
		if err != nil {
			return err
		}
		var records []record
		for _, m := range messages {
			if slices.ContainsFunc(m.Held, func(id int64) bool { return slices.Contains(taken, id) }) {
				batch.skip(publishing, 1)
				continue
			}
			subject := relaystore.Subject{Topic: m.Topic, MessageID: m.ID, Key: p.Key}
			if p.followUps[messageID{m.Topic, m.ID}] {
				subject.Key = nil
			}
			erased, err := relaystore.Erase(s.ctx, s.tx, s.schema, subject)
			discarded := erased.Held+erased.Scheduled > 0
			switch {
			case err != nil:
				return err
			case discarded && !p.Discard:
				return fmt.Errorf("message %q has just been held or scheduled; settle it, or ask to discard it", m.ID)
			case m.Open && !discarded, !discarded && erased.Originals == 0: // it has fallen due, or been released
				batch.skip(overtaken, 1)
			default:
				records = append(records, record{kind: "topic", name: m.Topic, subject: m.ID, detail: map[string]string{"discarded": fmt.Sprint(discarded)}})
			}
		}
		batch.Changed = int64(len(records))
		batch.Entry, err = audit(s, actionErase, p.Intent, out.Entry, records...)
		return err
	})
	if err != nil {
		out.doubt(err, batch.Changed)
		return err
	}
	out.Matched, out.Changed, out.Entry = out.Matched+int64(len(messages)), out.Changed+batch.Changed, batch.Entry
	for _, o := range batch.Skipped {
		out.skip(o.Why, o.Count)
	}
	return nil
}
