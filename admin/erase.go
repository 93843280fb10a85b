package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	oncestore "github.com/postroom/postroom/internal/store/once"
	relaystore "github.com/postroom/postroom/internal/store/relay"
)

// A Subject says whose content to erase. Exactly one of ID and Key must be set.
type Subject struct {
	// ID is a message id, and Key a message's key. Either also matches an operation's key, and takes
	// in the operations that the messages asked for.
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
}

const (
	unfinishedMessage = "it has not finished; settle it first, or ask to discard it"
	unpublished       = "it is in the outbox; wait for the relay to publish it, or pause its topic so that it is held"
)

func refuseErase(kind Kind, r request, f facts) string {
	switch {
	case kind == KindParked && f.State != "applied" && f.State != "discarded" && !r.discard:
		return unfinishedMessage
	case kind == KindOperation && !oncestore.State(f.State).Final():
		return "the operation is " + f.State + " and needs its input; resolve it first"
	case f.has(flagHookDue):
		return "the application has yet to hear the operation's result; let a worker run its hook, or dismiss it"
	}
	return ""
}

// Erase removes stored content: keys, headers, payloads and their originals, inputs, results, responses
// and the text of errors. It keeps what deduplication needs, and the audit log. It does not touch Kafka.
//
// If any of the content is still needed, it erases nothing, and [Outcome.Skipped] says why: a message's key
// is what leads to its operations, so a part that was left could not be found again.
func (a *Admin) Erase(ctx context.Context, sub Subject, in Intent) (Erasure, error) {
	e := Erasure{a.outcome(actionErase, in), []Case{}}
	if (sub.ID == "") == (sub.Key == nil) {
		return e, invalidf("give either an id or a key to erase")
	}
	if err := errors.Join(requireText(sub.ID, sub.Topic), in.validate()); err != nil {
		return e, err
	}
	b := bulk{request{action: actionErase, discard: sub.Discard}, in, func(s *session, cases []Case) ([]record, error) {
		if cases[0].Kind == KindParked {
			erased, err := s.inbox().Erase(s.ctx, s.tx, numbers(cases)...)
			return recordsOf(cases, erased, nil), err
		}
		return eachOperation(s, in, cases, func(store *oncestore.Store, _ Case, d oncestore.Decision) (map[string]string, error) {
			return nil, store.Erase(s.ctx, s.tx, d)
		})
	}}
	operations, parked := sub.operations(), sub.parked()
	err := a.read(ctx, "erase", func(s *session) error {
		e.At, b.Seen = s.now, s.now
		return e.preview(s, sub, b, operations, parked)
	})
	if len(e.Skipped) > 0 {
		e.Changed, e.Sample = 0, []Case{}
	}
	if err != nil || in.DryRun || e.Changed == 0 {
		return e, err
	}
	// Operations go first, so that whatever stops this leaves the keys by which a repeat finds the rest.
	total := e.Matched
	if e.Outcome, err = a.carryOut(ctx, []*selection{operations}, b, e.Outcome); err == nil && len(e.Skipped) == 0 {
		if err = a.changeAll(ctx, parked, b, total, &e.Outcome); err == nil {
			err = a.eraseUnpublished(ctx, sub, in, total, &e.Outcome)
		}
		err = described(fmt.Sprintf("erase, after erasing %d of %d", e.Changed, total), err)
	}
	e.Redact()
	return e, err
}

// match is the condition for the subject's messages in t, or in the outbox or the schedule if t is heldTable.
func (sub Subject) match(q *selection, t *table) string {
	var condition string
	if sub.Key != nil {
		condition = fmt.Sprintf(t.keyIs, q.arg(sub.Key)+"::bytea")
	} else {
		condition = "c.message_id = " + q.arg(sub.ID)
	}
	if sub.Topic != "" {
		condition += " AND c.topic = " + q.arg(sub.Topic)
	}
	return condition
}

func (sub Subject) parked() *selection {
	q := &selection{table: parkedTable, few: true}
	q.conditions = []string{sub.match(q, parkedTable), "c.erased_at IS NULL"}
	return q
}

func (sub Subject) operations() *selection {
	q := &selection{table: operationTable, few: true}
	word := sub.ID
	if isText(string(sub.Key)) {
		word += string(sub.Key)
	}
	wordArg := q.arg(word) + "::text"
	sources := []string{"SELECT " + wordArg}
	if sub.Key != nil {
		sources = []string{
			"SELECT c.message_id FROM postroom.parked c WHERE " + sub.match(q, parkedTable),
			"SELECT c.message_id FROM postroom.held_original c WHERE " + sub.match(q, heldTable),
			fmt.Sprintf("SELECT type || ':' || %[1]s FROM postroom.inbox_scope WHERE %[1]s <> '' AND %[2]s IN ('', topic)", wordArg, q.arg(sub.Topic)+"::text"),
		}
	}
	byKey := "false"
	if sub.Topic == "" {
		byKey = "key = " + wordArg
	}
	// A conflict's input is erased with the operation that it came to, and may have become one of its own.
	// Content can also arrive after an erasure: a conflict, or a webhook's response.
	q.conditions = []string{fmt.Sprintf(`(c.name, c.key) IN (
    WITH sources AS MATERIALIZED (SELECT ARRAY(%s) AS ids), found AS MATERIALIZED (
        SELECT name, key FROM postroom.operation WHERE %s
        UNION SELECT name, key FROM postroom.operation WHERE source = ANY ((SELECT ids FROM sources)::text[]) AND source <> ''
        UNION SELECT name, key FROM postroom.operation_conflict WHERE source = ANY ((SELECT ids FROM sources)::text[]) AND source <> '')
    SELECT name, key FROM found
    UNION SELECT f.name, x.new_key FROM found f, LATERAL (
        SELECT new_key FROM postroom.operation_conflict x WHERE x.name = f.name AND x.key = f.key OFFSET 0) x)`, strings.Join(sources, " UNION "), byKey),
		`(c.erased_at IS NULL OR c.response <> '' OR c.result IS NOT NULL
    OR EXISTS (SELECT FROM postroom.operation_conflict x WHERE x.name = c.name AND x.key = c.key AND x.erased_at IS NULL OFFSET 0)
    OR EXISTS (SELECT FROM postroom.operation_event x WHERE x.name = c.name AND x.key = c.key AND (x.response <> '' OR x.result IS NOT NULL) OFFSET 0))`}
	return q
}

// relaySide selects the subject's messages that the relay's tables have content of, and whether each is still to be published.
func (sub Subject) relaySide() (query string, args []any) {
	var q selection
	return fmt.Sprintf(`SELECT topic, message_id AS id, bool_or(open) AS open FROM (
    SELECT topic, message_id, true AS open FROM postroom.held c WHERE %[1]s
    UNION ALL SELECT topic, message_id, true FROM postroom.scheduled c WHERE %[1]s
    UNION ALL SELECT topic, message_id, false FROM postroom.held_original c WHERE NOT erased AND %[1]s) m
GROUP BY 1, 2`, sub.match(&q, heldTable)), q.args
}

func (e *Erasure) preview(s *session, sub Subject, b bulk, selections ...*selection) error {
	if err := b.preview(s, selections, &e.Outcome); err != nil {
		return err
	}
	var n struct{ Stored, Open, Enqueued int64 }
	query, args := sub.relaySide()
	err := s.get(&n, `SELECT count(*) AS stored, count(*) FILTER (WHERE open) AS open,
    (SELECT count(*) FROM postroom.outbox c WHERE `+sub.match(&selection{}, heldTable)+`) AS enqueued FROM (`+query+`) m`, args...)
	if err != nil {
		return err
	}
	e.Matched, e.Changed = e.Matched+n.Stored+n.Enqueued, e.Changed+n.Stored
	if e.skip(unpublished, n.Enqueued); !sub.Discard {
		e.skip(unfinishedMessage, n.Open)
	}
	if len(e.Skipped) == 0 {
		return nil
	}
	for _, q := range selections {
		rows, err := q.rows(s, 1000, b.Seen)
		if err != nil {
			return err
		}
		for _, r := range rows {
			if q.obstacle(b.request, r.facts()) != "" && len(e.Unfinished) < maxListed {
				e.Unfinished = append(e.Unfinished, q.finish(r))
			}
		}
	}
	if sub.Discard {
		return nil
	}
	held := &selection{table: heldTable, few: true}
	held.conditions = []string{sub.match(held, heldTable)}
	cases, err := held.cases(s, maxListed)
	e.Unfinished = append(e.Unfinished, cases...)
	return err
}

func (a *Admin) eraseUnpublished(ctx context.Context, sub Subject, in Intent, total int64, out *Outcome) error {
	query, args := sub.relaySide()
	for {
		var (
			records []record
			entry   int64
		)
		err := a.write(ctx, func(s *session) error {
			messages, err := all[struct {
				Topic, ID string
				Open      bool
			}](s, fmt.Sprintf("%s LIMIT %d", query, batchSize), args...)
			if err != nil {
				return err
			}
			records = nil
			for _, m := range messages {
				erased, err := relaystore.Erase(s.ctx, s.tx, s.schema, relaystore.Subject{Topic: m.Topic, MessageID: m.ID, Key: sub.Key})
				discarded := erased.Held+erased.Scheduled > 0
				if err != nil {
					return err
				} else if discarded && !sub.Discard {
					return fmt.Errorf("message %q has just been held or scheduled; settle it, or ask to discard it", m.ID)
				}
				records = append(records, record{kind: "topic", name: m.Topic, subject: m.ID, detail: map[string]string{"discarded": fmt.Sprint(discarded)}})
			}
			entry, err = audit(s, actionErase, in, out.Entry, records...)
			return err
		})
		if err != nil {
			return err
		}
		n := int64(len(records))
		if out.Matched, out.Changed, out.Entry = out.Matched+n, out.Changed+n, entry; in.Progress != nil {
			in.Progress(out.Matched, max(total, out.Matched))
		}
		if n < batchSize {
			return nil
		}
	}
}
