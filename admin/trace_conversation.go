package admin

import (
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// maxConversation is how many of a conversation's messages are followed.
const maxConversation = 1000

// findConversations takes the text and each message's id for a correlation id, which a message's follow-ups have unless
// it was given another. It reports whether that found anything new.
func (t *tracer) findConversations(tx *session.Tx) (grew bool, _ error) {
	ids := slices.DeleteFunc(slices.Clone(t.ids), func(id string) bool { return t.asked[id] })
	if len(ids) == 0 {
		return false, nil
	}
	roots := map[tag.Tag]string{}
	for _, id := range ids {
		t.asked[id], roots[tag.Conversation(id)] = true, id
	}
	claimed, err := inConversations(t, tx, ids, "inbox_conversation", inboxadmin.ConversationsIndexed, inboxadmin.InConversations)
	if err != nil {
		return false, err
	}
	calls, err := inConversations(t, tx, ids, "operation_conversation", onceadmin.ConversationsIndexed, onceadmin.InConversations)
	if err != nil {
		return false, err
	}
	members, err := relayadmin.InConversations(tx, ids, t.id, t.scanLimit(), maxConversation+1)
	for _, m := range claimed {
		members = append(members, relayadmin.Member{ID: m.ID, Cause: roots[m.Conversation]})
	}
	if room := maxConversation - t.extra; len(members) > room {
		members = members[:room]
		t.note(fmt.Sprintf("The conversation has more messages than the %d shown.", maxConversation))
	}
	before := len(t.ids)
	t.extra += len(members)
	for _, m := range members {
		t.follow(m.ID)
		t.ledTo(m.Cause, m.ID)
	}
	t.conversation = append(t.conversation, calls...)
	return len(t.ids) > before || len(calls) > 0, err
}

// inConversations searches a table, unless that would read all of it for a search that is not thorough.
func inConversations[T any](t *tracer, tx *session.Tx, ids []string, index string, indexed func(*session.Tx) (bool, error),
	search func(*session.Tx, []string, int) ([]T, error),
) ([]T, error) {
	if !t.Thorough {
		if ok, err := indexed(tx); !ok {
			t.note("The index " + index + " is missing, so its table was not searched by correlation id; `postroom trace ID-or-KEY` searches all.")
			return nil, err
		}
	}
	return search(tx, ids, maxConversation+1)
}
