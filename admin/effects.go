package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// An operation records hashes of the messages and operations that led to it, and a follow-up message carries them in a
// header, which the schema encrypts as the message is enqueued. The search starts from an id or a key, and goes on from
// each operation and follow-up that it finds. It visits each once. Trace runs the same search.
//
// What may be another's is not erased, but listed as unreached: the work of a batch whose handler named no cause, an
// operation with more causes than it records, and what an earlier release stored without causes, unless the inbox's
// claims settle whose it is.
//
// If anything that was found is still needed, nothing is erased. Otherwise operations go first, then the relay's
// tables, then parked messages, so an erasure that stops halfway leaves the keys and headers by which a repeat finds
// the rest.

// Bounds on one search. Past either, erasing is refused and a trace says that it is cut short.
const (
	maxEffects = 1_000_000
	maxSteps   = 10_000
	// maxUnreached is how many of them are named.
	maxUnreached = 1000
)

var errTooManyEffects = errors.New("it leads to too many operations and messages; erase some of them first, by their own keys or ids")

// A searchStart is where a search for effects starts.
type searchStart struct {
	// ids are message ids, and key, unless nil, a message's key. Both are in topic, unless that is empty.
	ids   []string
	key   []byte
	topic string
	// operationKey, unless empty, is an operation's key.
	operationKey string
}

// An effectSearch follows causes: from messages to their operations and follow-ups, and on from those.
// It visits each once, so a cycle ends.
type effectSearch struct {
	tx *session.Tx
	// rows is how many rows to read of a table that has no index for this, or nil for all.
	rows  *int
	limit int

	// certain has the operations and conflicts that were found, and doubtful those that may belong.
	certain  []onceadmin.ID
	doubtful map[onceadmin.ID]onceadmin.Doubt
	// followUps has the stored follow-up messages.
	followUps         []cases.MessageID
	doubtfulFollowUps map[cases.MessageID]bool
	// sources are the ids of the messages that a key led to.
	sources []string
	// children are the doubts whose evidence erasing destroys.
	children []onceadmin.Child
	// cut is whether a table had more rows than were read.
	cut bool

	seen         map[onceadmin.ID]bool
	seenMessages map[cases.MessageID]bool
	followed     int // of certain
	steps        int
	// untraced is whether any operation lacks its causes, and unnamed whether any follow-up has only a batch for one.
	untraced, unnamed bool
	// wanted has the tags to seek in follow-ups, each with the topic that its message must have had, or "".
	wanted map[tag.Tag]string
}

func newEffectSearch(tx *session.Tx, rows *int, limit int) *effectSearch {
	return &effectSearch{
		tx: tx, rows: rows, limit: limit,
		doubtful: map[onceadmin.ID]onceadmin.Doubt{}, doubtfulFollowUps: map[cases.MessageID]bool{},
		seen: map[onceadmin.ID]bool{}, seenMessages: map[cases.MessageID]bool{}, wanted: map[tag.Tag]string{},
	}
}

func (e *effectSearch) add(ids ...onceadmin.ID) {
	for _, id := range ids {
		if !e.seen[id] {
			e.seen[id], e.certain = true, append(e.certain, id)
			delete(e.doubtful, id)
		}
	}
}

func (e *effectSearch) suspect(id onceadmin.ID, why onceadmin.Doubt) {
	if !e.seen[id] {
		e.doubtful[id] = cmp.Or(e.doubtful[id], why)
	}
}

// search follows causes from start, and from whatever was added before.
func (e *effectSearch) search(start searchStart) (err error) {
	if e.untraced, err = onceadmin.AnyUntraced(e.tx); err != nil {
		return err
	}
	unnamed, err := e.storedFollowUps([]tag.Tag{tag.SomeBatch}, 1)
	if err != nil {
		return err
	}
	e.unnamed = len(unnamed) > 0
	if start.operationKey != "" {
		if err := e.fromOperationKey(start.operationKey); err != nil {
			return err
		}
	}
	if err := e.fromMessages(start); err != nil {
		return err
	}
	for e.followed < len(e.certain) || len(e.wanted) > 0 {
		if e.steps++; e.steps > maxSteps || len(e.certain)+len(e.seenMessages) > e.limit {
			return errTooManyEffects
		}
		// Seeking follow-ups reads whole tables, so it waits until no operation is left to follow.
		if e.followed < len(e.certain) {
			err = e.fromOperations()
		} else {
			err = e.toFollowUps()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fromTags adds the operations and conflicts that name these causes, or causes with these keys.
func (e *effectSearch) fromTags(causes, keys []tag.Tag, topic string) error {
	found, err := onceadmin.Effects(e.tx, causes, keys, topic, 4*e.limit)
	for _, f := range found {
		if f.Doubt != onceadmin.NoDoubt {
			e.suspect(f.ID, f.Doubt)
		} else if e.add(f.ID); f.Source != "" {
			e.sources = append(e.sources, f.Source)
		}
	}
	if len(found) == 4*e.limit {
		return errTooManyEffects
	}
	for _, t := range slices.Concat(causes, keys) {
		if t != tag.Overflow {
			e.wanted[t] = topic
		}
	}
	return err
}

func (e *effectSearch) fromOperationKey(key string) error {
	own, err := onceadmin.WithKey(e.tx, key)
	if err != nil {
		return err
	}
	e.add(own...)
	return e.fromTags(nil, []tag.Tag{tag.OperationKey(key)}, "") // the operation itself may have been purged
}

func (e *effectSearch) fromOperations() error {
	var (
		parents []onceadmin.ID
		tags    []tag.Tag
	)
	for _, id := range e.certain[e.followed:] {
		if id.Conflict == 0 {
			parents, tags = append(parents, id), append(tags, tag.Operation(id.Name, id.Key))
		}
	}
	e.followed = len(e.certain)
	splits, err := onceadmin.Splits(e.tx, parents)
	if err != nil {
		return err
	}
	e.add(splits...)
	if e.untraced {
		children, err := onceadmin.UntracedChildren(e.tx, parents)
		if err != nil {
			return err
		}
		for _, c := range children {
			e.suspect(c.ID, onceadmin.DoubtUntraced)
		}
		e.children = append(e.children, children...)
	}
	return e.fromTags(tags, nil, "")
}

func (e *effectSearch) fromMessages(start searchStart) error {
	var causes, keys []tag.Tag
	if err := e.overflowed(start); err != nil {
		return err
	}
	if start.key != nil {
		keys = []tag.Tag{tag.Key(start.key), tag.Overflow}
		if len(start.key) > 0 && isText(string(start.key)) {
			typed, err := inboxadmin.TypedIDs(e.tx, string(start.key), start.topic)
			if err != nil {
				return err
			}
			start.ids = slices.Concat(start.ids, typed)
		}
	}
	for _, id := range start.ids {
		causes = append(causes, tag.ID(id))
	}
	if err := e.fromTags(causes, keys, start.topic); err != nil {
		return err
	}
	return e.fromClaims(start)
}

// overflowed suspects the operations that had no room for a cause from the topic of one of the ids sought.
func (e *effectSearch) overflowed(start searchStart) error {
	topics, err := inboxadmin.Topics(e.tx, start.ids)
	for _, claimed := range topics {
		if err == nil && (start.topic == "" || start.topic == claimed) {
			err = e.fromTags([]tag.Tag{tag.Overflow}, nil, claimed)
		}
	}
	return err
}

func (e *effectSearch) storedFollowUps(tags []tag.Tag, limit int) ([]tag.FollowUp, error) {
	q := tag.Search{Tags: tags, Rows: e.rows, Limit: limit}
	found, err := relayadmin.FollowUps(e.tx, q)
	if err != nil {
		return nil, err
	}
	inInbox, err := inboxadmin.FollowUps(e.tx, q)
	return slices.DeleteFunc(append(found, inInbox...), func(m tag.FollowUp) bool {
		e.cut = e.cut || m.ID == ""
		return m.ID == ""
	}), err
}

// toFollowUps adds the next generation of follow-ups, and what they asked for.
func (e *effectSearch) toFollowUps() error {
	wanted := e.wanted
	e.wanted = map[tag.Tag]string{}
	found, err := e.storedFollowUps(slices.Collect(maps.Keys(wanted)), e.limit+1)
	if err != nil {
		return err
	}
	if len(found) > e.limit {
		return errTooManyEffects
	}
	byTopic := map[string][]string{}
	for _, f := range found {
		m, tags := cases.MessageID{Topic: f.Topic, ID: f.ID}, tag.Split(f.Cause)
		if !e.seenMessages[m] && slices.ContainsFunc(tags, func(t tag.Tag) bool {
			topic, ok := wanted[t]
			return ok && (topic == "" || slices.Contains(tags, tag.Topic(topic)))
		}) {
			e.seenMessages[m], e.followUps, byTopic[m.Topic] = true, append(e.followUps, m), append(byTopic[m.Topic], m.ID)
		}
	}
	for topic, ids := range byTopic {
		if err := e.fromMessages(searchStart{ids: ids, topic: topic}); err != nil {
			return err
		}
	}
	return nil
}
