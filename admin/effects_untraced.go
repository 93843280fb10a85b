package admin

import (
	"slices"

	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/wire/tag"
)

// fromClaims finds what does not name its causes, by what the inbox remembers of the messages:
// untraced operations, and the follow-ups of a batch whose handler named no cause.
func (e *effectSearch) fromClaims(start searchStart) error {
	if !e.untraced && !e.unnamed {
		return nil
	}
	known, likely, err := e.idsOf(start)
	if err != nil {
		return err
	}
	ids := slices.Concat(known, likely)
	commits, err := inboxadmin.Commits(e.tx, ids)
	if err != nil {
		return err
	}
	commits = slices.DeleteFunc(commits, func(c inboxadmin.Commit) bool { return len(c.IDs) < 2 })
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
			e.doubtfulFollowUps[cases.MessageID{Topic: m.Topic, ID: m.ID}] = true
		}
	}
	untraced, err := onceadmin.UntracedFrom(e.tx, ids)
	e.sortUntraced(untraced, commits, setOf(known), setOf(likely))
	return err
}

// idsOf returns the ids of the messages that a search starts from: those that are known, and those whose claims fit its key.
func (e *effectSearch) idsOf(start searchStart) (known, likely []string, err error) {
	if start.key == nil {
		return start.ids, nil, nil
	}
	inInbox, err := inboxadmin.ParkedIDs(e.tx, start.key, start.topic)
	if err != nil {
		return nil, nil, err
	}
	originals, err := relayadmin.OriginalIDs(e.tx, start.key, start.topic)
	if err == nil && e.rows == nil {
		likely, err = inboxadmin.LikelyIDs(e.tx, start.key, start.topic)
	}
	return slices.Concat(start.ids, inInbox, originals), likely, err
}

// sortUntraced decides which untraced operations belong. A batch's were all credited to one of its messages,
// so a source is believed only if each message of its commit is credited, or is itself sought.
func (e *effectSearch) sortUntraced(untraced []onceadmin.Effect, commits []inboxadmin.Commit, known, likely map[string]bool) {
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
			e.suspect(f.ID, onceadmin.DoubtUntraced)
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
