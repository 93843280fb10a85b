package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/lib/pq"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	oncestore "github.com/postroom/postroom/internal/store/once"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/wire/tag"
)

// An Unreached is an operation, a conflict or a follow-up message that may belong to what was erased or
// traced, and may be another's. A person who finds that it belongs erases it by its ID.
type Unreached struct {
	// Kind is operation, conflict or message.
	Kind string `json:"kind"`
	// Name is the operation's name, or the message's topic.
	Name string `json:"name"`
	// ID is the operation's key, or the message's id.
	ID  string `json:"id"`
	Why string `json:"why"`
}

var doubtTexts = map[oncestore.Doubt]string{
	oncestore.DoubtBatch:    "a batch handler asked for it and named no cause (see inbox.WithCause)",
	oncestore.DoubtOverflow: "more messages asked for it than it records",
	oncestore.DoubtUntraced: "an earlier release stored it without its causes",
}

// Bounds on one search. Past either, erasing is refused and a trace says that it is cut short.
const (
	maxEffects = 1_000_000
	maxSteps   = 10_000
	// maxUnreached is how many of them are named.
	maxUnreached = 1000
)

var errTooManyEffects = errors.New("it leads to too many operations and messages; erase some of them first, by their own keys or ids")

// A lead is where a search for effects starts.
type lead struct {
	// ids are message ids, and key, unless nil, a message's key. Both are in topic, unless that is empty.
	ids   []string
	key   []byte
	topic string
	// operationKey, unless empty, is an operation's key.
	operationKey string
}

type messageID struct{ topic, id string }

// effects follows causes: from messages to their operations and follow-ups, and on from those.
// It visits each once, so a cycle ends.
type effects struct {
	*session
	once *oncestore.Store
	// rows is how many rows to read of a table that has no index for this, or nil for all.
	rows  *int
	limit int

	// certain has the operations and conflicts that were found, and doubtful those that may belong.
	certain  []oncestore.ID
	doubtful map[oncestore.ID]oncestore.Doubt
	// followUps has the stored follow-up messages.
	followUps         []messageID
	doubtfulFollowUps map[messageID]bool
	// sources are the ids of the messages that a key led to.
	sources []string
	// children are the doubts whose evidence erasing destroys.
	children []oncestore.Child
	// cut is whether a table had more rows than were read.
	cut bool

	seen         map[oncestore.ID]bool
	seenMessages map[messageID]bool
	followed     int // of certain
	steps        int
	// untraced is whether any operation lacks its causes, and unnamed whether any follow-up has only a batch for one.
	untraced, unnamed bool
	// wanted has the tags to seek in follow-ups, each with the topic that its message must have had, or "".
	wanted map[tag.Tag]string
}

func newEffects(s *session, rows *int, limit int) *effects {
	return &effects{
		session: s, once: oncestore.New(s.schema, ""), rows: rows, limit: limit,
		doubtful: map[oncestore.ID]oncestore.Doubt{}, doubtfulFollowUps: map[messageID]bool{},
		seen: map[oncestore.ID]bool{}, seenMessages: map[messageID]bool{}, wanted: map[tag.Tag]string{},
	}
}

func (e *effects) add(ids ...oncestore.ID) {
	for _, id := range ids {
		if !e.seen[id] {
			e.seen[id], e.certain = true, append(e.certain, id)
			delete(e.doubtful, id)
		}
	}
}

func (e *effects) suspect(id oncestore.ID, why oncestore.Doubt) {
	if !e.seen[id] {
		e.doubtful[id] = cmp.Or(e.doubtful[id], why)
	}
}

// search finds all that l leads to, and all that what has been added leads to.
func (e *effects) search(l lead) (err error) {
	if e.untraced, err = e.once.AnyUntraced(e.ctx, e.tx); err != nil {
		return err
	}
	unnamed, err := e.storedFollowUps([]tag.Tag{tag.SomeBatch}, 1)
	if err != nil {
		return err
	}
	e.unnamed = len(unnamed) > 0
	if l.operationKey != "" {
		if err := e.fromOperationKey(l.operationKey); err != nil {
			return err
		}
	}
	if err := e.fromMessages(l); err != nil {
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
func (e *effects) fromTags(causes, keys []tag.Tag, topic string) error {
	found, err := e.once.Effects(e.ctx, e.tx, causes, keys, topic, 4*e.limit)
	for _, f := range found {
		if f.Doubt != oncestore.NoDoubt {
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

func (e *effects) fromOperationKey(key string) error {
	own, err := e.once.WithKey(e.ctx, e.tx, key)
	if err != nil {
		return err
	}
	e.add(own...)
	return e.fromTags(nil, []tag.Tag{tag.OperationKey(key)}, "") // the operation itself may have been purged
}

func (e *effects) fromOperations() error {
	var (
		parents []oncestore.ID
		tags    []tag.Tag
	)
	for _, id := range e.certain[e.followed:] {
		if id.Conflict == 0 {
			parents, tags = append(parents, id), append(tags, tag.Operation(id.Name, id.Key))
		}
	}
	e.followed = len(e.certain)
	splits, err := e.once.Splits(e.ctx, e.tx, parents)
	if err != nil {
		return err
	}
	e.add(splits...)
	if e.untraced {
		children, err := e.once.UntracedChildren(e.ctx, e.tx, parents)
		if err != nil {
			return err
		}
		for _, c := range children {
			e.suspect(c.ID, oncestore.DoubtUntraced)
		}
		e.children = append(e.children, children...)
	}
	return e.fromTags(tags, nil, "")
}

func (e *effects) fromMessages(l lead) error {
	var causes, keys []tag.Tag
	if err := e.overflowed(l); err != nil {
		return err
	}
	if l.key != nil {
		keys = []tag.Tag{tag.Key(l.key), tag.Overflow}
		if len(l.key) > 0 && isText(string(l.key)) {
			typed, err := e.inbox().TypedIDs(e.ctx, e.tx, string(l.key), l.topic)
			if err != nil {
				return err
			}
			l.ids = slices.Concat(l.ids, typed)
		}
	}
	for _, id := range l.ids {
		causes = append(causes, tag.ID(id))
	}
	if err := e.fromTags(causes, keys, l.topic); err != nil {
		return err
	}
	return e.fromClaims(l)
}

// overflowed suspects the operations that had no room for a cause from the topic of one of l's ids.
func (e *effects) overflowed(l lead) error {
	topics, err := e.inbox().Topics(e.ctx, e.tx, l.ids)
	for _, claimed := range topics {
		if err == nil && (l.topic == "" || l.topic == claimed) {
			err = e.fromTags([]tag.Tag{tag.Overflow}, nil, claimed)
		}
	}
	return err
}

// fromClaims finds what does not name its causes, by what the inbox remembers of the messages:
// untraced operations, and the follow-ups of a batch whose handler named no cause.
func (e *effects) fromClaims(l lead) error {
	if !e.untraced && !e.unnamed {
		return nil
	}
	known, likely, err := e.idsOf(l)
	if err != nil {
		return err
	}
	ids := slices.Concat(known, likely)
	commits, err := e.inbox().Commits(e.ctx, e.tx, ids)
	if err != nil {
		return err
	}
	commits = slices.DeleteFunc(commits, func(c inboxstore.Commit) bool { return len(c.IDs) < 2 })
	var batches []tag.Tag
	for _, c := range commits {
		for _, id := range c.IDs {
			ids, batches = append(ids, id), append(batches, tag.BatchWith(id))
		}
	}
	if e.unnamed && len(batches) > 0 {
		unnamed, err := e.storedFollowUps(batches, e.limit)
		if err != nil {
			return err
		}
		for _, m := range unnamed {
			e.doubtfulFollowUps[messageID{m.Topic, m.ID}] = true
		}
	}
	untraced, err := e.once.UntracedFrom(e.ctx, e.tx, ids)
	e.weigh(untraced, commits, setOf(known), setOf(likely))
	return err
}

// idsOf returns the ids of l's messages: those that are known, and those whose claims fit its key.
func (e *effects) idsOf(l lead) (known, likely []string, err error) {
	if l.key == nil {
		return l.ids, nil, nil
	}
	parked, err := e.inbox().ParkedIDs(e.ctx, e.tx, l.key, l.topic)
	if err != nil {
		return nil, nil, err
	}
	originals, err := relaystore.OriginalIDs(e.ctx, e.tx, e.schema, l.key, l.topic)
	if err == nil && e.rows == nil {
		likely, err = e.inbox().LikelyIDs(e.ctx, e.tx, l.key, l.topic)
	}
	return slices.Concat(l.ids, parked, originals), likely, err
}

// weigh decides which untraced operations belong. A batch's were all credited to one of its messages,
// so a source is believed only if each message of its commit is credited, or is itself sought.
func (e *effects) weigh(untraced []oncestore.Effect, commits []inboxstore.Commit, known, likely map[string]bool) {
	type claim struct{ consumer, id string }
	credited, shared := map[claim]bool{}, map[claim]bool{}
	for _, f := range untraced {
		credited[claim{f.Consumer, f.Source}] = true
	}
	for _, c := range commits {
		if slices.ContainsFunc(c.IDs, func(id string) bool { return !credited[claim{c.Consumer, id}] }) &&
			slices.ContainsFunc(c.IDs, func(id string) bool { return !known[id] }) {
			for _, id := range c.IDs {
				shared[claim{c.Consumer, id}] = true
			}
		}
	}
	for _, f := range untraced {
		switch inBatch := shared[claim{f.Consumer, f.Source}]; {
		case known[f.Source] && !inBatch:
			e.add(f.ID)
		case inBatch, likely[f.Source]:
			e.suspect(f.ID, oncestore.DoubtUntraced)
		}
	}
}

func setOf(list []string) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, v := range list {
		set[v] = true
	}
	return set
}

func (e *effects) storedFollowUps(tags []tag.Tag, limit int) ([]tag.FollowUp, error) {
	q := tag.Search{Tags: tags, Rows: e.rows, Limit: limit}
	found, err := relaystore.FollowUps(e.ctx, e.tx, e.schema, q)
	if err != nil {
		return nil, err
	}
	parked, err := e.inbox().FollowUps(e.ctx, e.tx, q)
	return slices.DeleteFunc(append(found, parked...), func(m tag.FollowUp) bool {
		e.cut = e.cut || m.ID == ""
		return m.ID == ""
	}), err
}

// toFollowUps adds the next generation of follow-ups, and what they asked for.
func (e *effects) toFollowUps() error {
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
		m, tags := messageID{f.Topic, f.ID}, tag.Split(f.Cause)
		if !e.seenMessages[m] && slices.ContainsFunc(tags, func(t tag.Tag) bool {
			topic, ok := wanted[t]
			return ok && (topic == "" || slices.Contains(tags, tag.Topic(topic)))
		}) {
			e.seenMessages[m], e.followUps, byTopic[m.topic] = true, append(e.followUps, m), append(byTopic[m.topic], m.id)
		}
	}
	for topic, ids := range byTopic {
		if err := e.fromMessages(lead{ids: ids, topic: topic}); err != nil {
			return err
		}
	}
	return nil
}

func (e *effects) followUpColumns() (topics, ids pq.StringArray) {
	for _, m := range e.followUps {
		topics, ids = append(topics, m.topic), append(ids, m.id)
	}
	return topics, ids
}

// selectionsOf picks the operations and conflicts among ids, a thousand at a time.
// A conflict whose operation is among them is left out, unless all is set.
func selectionsOf(ids []oncestore.ID, all bool) (selections []*selection) {
	var (
		operations []oncestore.ID
		conflicts  []int64
	)
	among := map[oncestore.ID]bool{}
	for _, id := range ids {
		among[id] = true
	}
	for _, id := range ids {
		if id.Conflict == 0 {
			operations = append(operations, id)
		} else if all || !among[oncestore.ID{Name: id.Name, Key: id.Key}] {
			conflicts = append(conflicts, id.Conflict)
		}
	}
	for chunk := range slices.Chunk(operations, 1000) {
		names, keys := oncestore.Columns(chunk)
		selections = append(selections, operationTable.where("(c.name, c.key) IN (SELECT * FROM unnest(%s::text[], %s::text[]))", names, keys))
	}
	for chunk := range slices.Chunk(conflicts, 1000) {
		selections = append(selections, conflictTable.where("c.id = ANY (%s::bigint[])", pq.Int64Array(chunk)))
	}
	return selections
}

// Content can also arrive after an erasure: a conflict, or a webhook's response.
const operationHasContent = `(c.erased_at IS NULL OR c.response <> '' OR c.result IS NOT NULL
    OR EXISTS (SELECT FROM postroom.operation_conflict x WHERE x.name = c.name AND x.key = c.key AND x.erased_at IS NULL OFFSET 0)
    OR EXISTS (SELECT FROM postroom.operation_event x WHERE x.name = c.name AND x.key = c.key AND (x.response <> '' OR x.result IS NOT NULL) OFFSET 0))`

// withContent picks those of ids that are not erased. An operation stands for its conflicts, which are erased with it.
func withContent(ids []oncestore.ID) []*selection {
	selections := selectionsOf(ids, false)
	for _, q := range selections {
		if q.table == operationTable {
			q.conditions = append(q.conditions, operationHasContent)
		} else {
			q.conditions = append(q.conditions, "c.erased_at IS NULL")
		}
	}
	return selections
}

// unreached names what may belong and has content, and counts it all.
func (e *effects) unreached() (list []Unreached, n int64, err error) {
	var ids []oncestore.ID
	for id := range e.doubtful {
		if !e.seen[oncestore.ID{Name: id.Name, Key: id.Key}] {
			ids = append(ids, id)
		}
	}
	list = []Unreached{}
	for _, q := range withContent(ids) {
		cases, err := q.cases(e.session, 1000)
		if err != nil {
			return nil, 0, err
		}
		for _, c := range cases {
			id := oncestore.ID{Name: c.Name, Key: c.ID}
			if c.Kind == KindConflict {
				id.Conflict = mustRef(c.Ref).number(0)
			}
			list = append(list, Unreached{string(c.Kind), c.Name, c.ID, doubtTexts[e.doubtful[id]]})
		}
	}
	for m := range e.doubtfulFollowUps {
		if !e.seenMessages[m] {
			list = append(list, Unreached{"message", m.topic, m.id, doubtTexts[oncestore.DoubtBatch]})
		}
	}
	slices.SortFunc(list, func(a, b Unreached) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return list[:min(len(list), maxUnreached)], int64(len(list)), nil
}
