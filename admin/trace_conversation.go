package admin

import (
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// maxConversation is how many of a conversation's messages are followed.
const maxConversation = 1000

// findConversation takes the text for a correlation id.
func (t *tracer) findConversation(tx *session.Tx) error {
	if t.id == "" {
		return nil
	}
	claimed, err := inConversation(t, tx, "inbox_conversation", inboxadmin.ConversationsIndexed, inboxadmin.InConversation)
	if err != nil {
		return err
	}
	t.conversation, err = inConversation(t, tx, "operation_conversation", onceadmin.ConversationsIndexed, onceadmin.InConversation)
	if err != nil {
		return err
	}
	unpublished, err := relayadmin.InConversation(tx, t.id, t.scanLimit(), maxConversation+1)
	ids := slices.Concat(claimed, unpublished)
	if len(ids) > maxConversation {
		ids = ids[:maxConversation]
		t.note(fmt.Sprintf("The conversation has more messages than the %d shown.", maxConversation))
	}
	t.extra = len(ids)
	for _, id := range ids {
		t.follow(id)
	}
	return err
}

// inConversation searches a table, unless that would read all of it for a search that is not thorough.
func inConversation[T any](t *tracer, tx *session.Tx, index string, indexed func(*session.Tx) (bool, error),
	search func(*session.Tx, string, int) ([]T, error),
) ([]T, error) {
	if !t.Thorough {
		if ok, err := indexed(tx); !ok {
			t.note("The index " + index + " is missing, so its table was not searched by correlation id; `postroom trace` searches all.")
			return nil, err
		}
	}
	return search(tx, t.id, maxConversation+1)
}
