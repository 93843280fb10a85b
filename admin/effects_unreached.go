package admin

import (
	"cmp"
	"slices"

	"github.com/postroom/postroom/internal/store/once/onceadmin"
)

// An Unreached is an operation, a conflict or a message that may belong to what was erased or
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

var doubtTexts = map[onceadmin.Doubt]string{
	onceadmin.DoubtBatch:    "a batch handler asked for it and named no cause (see inbox.WithCause)",
	onceadmin.DoubtOverflow: "more messages asked for it than it records",
	onceadmin.DoubtUntraced: "an earlier release stored it without its causes",
}

// unreached names what may belong and has content, and counts it all.
func (e *effectSearch) unreached() (list []Unreached, n int64, err error) {
	var ids []onceadmin.ID
	for id := range e.doubtful {
		if !e.seen[onceadmin.ID{Name: id.Name, Key: id.Key}] {
			ids = append(ids, id)
		}
	}
	list = []Unreached{}
	for _, q := range onceadmin.Erasable(ids) {
		rows, err := q.First(e.tx, onceadmin.MaxSelected)
		if err != nil {
			return nil, 0, err
		}
		for _, r := range rows {
			list = append(list, Unreached{string(q.Kind), r.Name, r.ID, doubtTexts[e.doubtful[onceadmin.IDOf(r)]]})
		}
	}
	for m := range e.doubtfulFollowUps {
		if !e.seenMessages[m] {
			list = append(list, Unreached{"message", m.Topic, m.ID, doubtTexts[onceadmin.DoubtBatch]})
		}
	}
	slices.SortFunc(list, func(a, b Unreached) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return list[:min(len(list), maxUnreached)], int64(len(list)), nil
}
